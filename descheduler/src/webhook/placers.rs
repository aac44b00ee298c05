//! Keeps a fresh [`Placer`] ready to answer.
//!
//! A placer is slow to build, and cannot leave its thread. So each gets a thread of its own, and takes over
//! once it is built, while the one before it answers meanwhile. The [`Ledger`] carries bookings between them.

use std::io;
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use descheduler_core::Input;
use descheduler_core::model::{Cluster, Name, Pod};
use descheduler_core::placing::{Booking, Placer, Unplaced};
use descheduler_core::plan::HeldBy;
use descheduler_core::policy::Policy;
use descheduler_core::record::History;
use descheduler_core::status::PlacedVm;
use descheduler_core::usage::Usage;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::{info, warn};
use typed_arena::Arena;

use super::landings::{self, Landings};
use super::ledger::{Launch, Ledger};
use super::review::{Choice, HOSTNAME, Skip};
use super::silence::Silence;

const POLL: Duration = Duration::from_millis(250);
/// A placer serves this many times as long as it took to build, within the two bounds below.
const SERVICE_PER_BUILD: u32 = 20;
const LEAST_SERVICE: Duration = Duration::from_secs(2);
/// A booking runs out 30 seconds after its placer was begun, and must outlast that placer.
const MOST_SERVICE: Duration = Duration::from_secs(15);
/// Only a placer whose successor is stuck gets this old.
const MAX_PLACER_AGE: Duration = Duration::from_secs(60);
const MAX_USAGE_AGE: Duration = Duration::from_secs(300);
/// KubeVirt may see a new VM or migration, and create its launcher, before our watch shows it.
const WATCH_LAG: Duration = Duration::from_millis(500);
const WATCH_POLL: Duration = Duration::from_millis(2);

/// What the engine hands over to choose by.
pub struct Basis {
    pub policy: Policy,
    pub usage: Arc<Usage>,
    pub measured: Instant,
    pub history: History,
    /// The cluster as it is now, unless the view is stale.
    pub view: Box<dyn Fn() -> Option<Cluster> + Send + Sync>,
    /// Why the engine wants nothing placed.
    pub hold: Option<Skip>,
}

pub struct Placers {
    basis: Mutex<Option<Arc<Basis>>>,
    current: Mutex<Result<Current, Skip>>,
    /// Held during each choice, so that two placers never choose at once.
    ledger: Arc<Mutex<Ledger>>,
    landings: Mutex<Landings>,
    is_dry_run: bool,
    pub silence: Silence,
}

/// The placer that answers. Its thread ends once this is dropped.
#[derive(Clone)]
struct Current {
    questions: mpsc::Sender<Question>,
    as_of: Instant,
    replace_at: Instant,
}

struct Question {
    pod: Pod,
    launch: Launch,
    reply: oneshot::Sender<Result<Choice, Skip>>,
}

impl Placers {
    pub fn start(landings: Landings, is_dry_run: bool) -> io::Result<Arc<Self>> {
        let placers = Arc::new(Self {
            basis: Mutex::default(),
            current: Mutex::new(Err(Skip::Standby)),
            ledger: Arc::default(),
            landings: Mutex::new(landings),
            is_dry_run,
            silence: Silence::new(),
        });
        let weak = Arc::downgrade(&placers);
        thread::Builder::new().name("placers".to_owned()).spawn(move || keep_fresh(&weak))?;
        Ok(placers)
    }

    pub fn set_basis(&self, basis: Option<Basis>) {
        let places = |basis: Option<&Basis>| basis.is_some_and(|basis| basis.policy.places_vms());
        let mut current = self.basis.lock();
        if !places(current.as_deref()) || !places(basis.as_ref()) {
            self.silence.end();
        }
        *current = basis.map(Arc::new);
    }

    pub fn recent(&self) -> Vec<PlacedVm> {
        self.landings.lock().recent.iter().cloned().collect()
    }

    /// Chooses a host for a launcher, and books it there.
    pub async fn choose(&self, pod: Pod) -> Result<Choice, Skip> {
        let basis = self.basis.lock().clone().ok_or(Skip::Standby)?;
        basis.check()?;
        let launch = basis.launch_of(&pod).await?;
        let current = self.current.lock().clone()?;
        if current.as_of.elapsed() > MAX_PLACER_AGE {
            return Err(Skip::Stale);
        }
        let (reply, answer) = oneshot::channel();
        current.questions.send(Question { pod, launch, reply }).map_err(|_| Skip::Doubt)?;
        let choice = answer.await.map_err(|_| Skip::Doubt)??;
        if self.is_dry_run { Err(Skip::Predictive) } else { Ok(choice) }
    }

    fn refresh(&self) -> Result<(), Skip> {
        let basis = self.basis.lock().clone().ok_or(Skip::Standby)?;
        let cluster = (basis.view)().ok_or(Skip::Stale)?;
        self.follow_landings(&cluster);
        basis.check()?;
        let hold = basis.policy.standstill(&cluster, Timestamp::now());
        if hold.is_some_and(|hold| hold.held_by == HeldBy::Pause) {
            return Err(Skip::Paused);
        }
        if self.current.lock().as_ref().is_ok_and(|current| Instant::now() < current.replace_at) {
            return Ok(());
        }
        let next = self.build(basis)?;
        *self.current.lock() = Ok(next);
        Ok(())
    }

    fn follow_landings(&self, cluster: &Cluster) {
        let entries = self.ledger.lock().entries();
        for ended in landings::ended(entries, cluster, self.is_dry_run) {
            self.ledger.lock().remove(&ended.entry);
            self.landings.lock().tell(ended, cluster);
        }
    }

    /// Returns once the new placer can answer.
    fn build(&self, basis: Arc<Basis>) -> Result<Current, Skip> {
        let as_of = Instant::now();
        let cluster = (basis.view)().ok_or(Skip::Stale)?;
        let (ledger, (hand_over, built)) = (Arc::clone(&self.ledger), mpsc::channel());
        let thread = thread::Builder::new().name("placer".to_owned());
        if let Err(err) = thread.spawn(move || answer_from(&basis, &cluster, &ledger, hand_over)) {
            warn!(%err, "Cannot start a thread to place VMs");
        }
        let questions = built.recv().map_err(|_| Skip::Doubt)?;
        let service = (as_of.elapsed() * SERVICE_PER_BUILD).clamp(LEAST_SERVICE, MOST_SERVICE);
        Ok(Current { questions, as_of, replace_at: as_of + service })
    }
}

impl Basis {
    fn check(&self) -> Result<(), Skip> {
        match self.hold {
            _ if !self.policy.places_vms() => Err(Skip::Off),
            Some(skip) => Err(skip),
            None if self.measured.elapsed() > MAX_USAGE_AGE => Err(Skip::Stale),
            None => Ok(()),
        }
    }

    /// Anyone can ask, at our port or by creating a pod, so room is booked only for a start or a migration
    /// that is really under way.
    async fn launch_of(&self, pod: &Pod) -> Result<Launch, Skip> {
        let (key, launch) = pod.vm().zip(Launch::of(pod)).ok_or(Skip::NotAVm)?;
        let asked = Instant::now();
        loop {
            let cluster = (self.view)().ok_or(Skip::Stale)?;
            let is_migration =
                |uid: &Name| cluster.migrations_of(&key).any(|it| it.uid == *uid && !it.is_finished());
            match cluster.vm(&key).filter(|vm| vm.uid == launch.vm_uid) {
                Some(vm) if vm.node.is_some() && launch.migration_uid.is_none() => return Err(Skip::NotAVm),
                Some(_) if launch.migration_uid.iter().all(is_migration) => return Ok(launch),
                _ if asked.elapsed() > WATCH_LAG => return Err(Skip::NotAVm),
                _ => drop(cluster),
            }
            tokio::time::sleep(WATCH_POLL).await;
        }
    }
}

fn keep_fresh(placers: &Weak<Placers>) {
    let mut last = Err(Skip::Standby);
    while let Some(placers) = placers.upgrade() {
        let outcome = placers.refresh();
        if let Err(skip) = outcome {
            *placers.current.lock() = Err(skip);
        }
        match outcome {
            _ if outcome == last => {}
            Ok(()) => info!("Choosing the hosts of VMs"),
            Err(why) => info!(?why, "Leaving the hosts of VMs to the scheduler"),
        }
        last = outcome;
        thread::sleep(POLL);
    }
}

/// The life of one placer.
fn answer_from(
    basis: &Basis,
    cluster: &Cluster,
    ledger: &Mutex<Ledger>,
    hand_over: mpsc::Sender<mpsc::Sender<Question>>,
) {
    let now = Timestamp::now();
    let (mut known, bookings) = {
        let ledger = ledger.lock();
        (ledger.last_number(), ledger.bookings_after(0))
    };
    let booked: Vec<Booking> = bookings.filter(|booking| !booking.is_settled(cluster, now)).collect();
    let (pods, later_bookings) = (Arena::new(), Arena::new());
    let input = Input::new(&basis.policy, cluster, &basis.usage, &basis.history, now);
    let mut placer = Placer::new(&input, &booked);

    let (sender, questions) = mpsc::channel::<Question>();
    if hand_over.send(sender).is_err() {
        return;
    }
    for Question { pod, launch, reply } in questions {
        // It has been let through already.
        if reply.is_closed() {
            continue;
        }
        let mut ledger = ledger.lock();
        for booking in ledger.bookings_after(known) {
            placer.book(later_bookings.alloc(booking));
        }
        let choice = if ledger.has(&launch) {
            Err(Skip::Retry)
        } else {
            place(&mut placer, pods.alloc(pod), launch, &mut ledger, cluster)
        };
        known = ledger.last_number();
        // If nobody waits any more, the booking runs out by itself.
        let _ = reply.send(choice);
    }
}

fn place<'a>(
    placer: &mut Placer<'a>,
    pod: &'a Pod,
    launch: Launch,
    ledger: &mut Ledger,
    cluster: &Cluster,
) -> Result<Choice, Skip> {
    let placement = placer.place(pod).map_err(|why| {
        info!(v = 2, vm = %pod.workload(), %why, "Left a VM's host to the scheduler");
        match why {
            Unplaced::NoLauncher => Skip::NotAVm,
            Unplaced::Paused(_) => Skip::Paused,
            Unplaced::UnknownLoad => Skip::Stale,
            Unplaced::OutsidePolicy(_) | Unplaced::Refused(_) => Skip::NoHost,
        }
    })?;
    let hostname = |host| cluster.node(host)?.labels.get(HOSTNAME).cloned();
    let shortlist = placement.shortlist.iter().filter_map(|host| hostname(host)).collect();
    let choice = Choice { host: placement.host.clone(), shortlist };
    ledger.add(launch, placement);
    Ok(choice)
}
