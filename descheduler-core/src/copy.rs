//! How long a VM's migration would take, and whether it can finish.
//!
//! A copy takes the VM's memory, divided by the bandwidth less the rate at which the VM changes that memory.

use std::cell::OnceCell;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use crate::{
    duration::GoDuration,
    forecast::usable,
    model::{Cluster, CopySettings, Pod, Vm},
    reason::{Cause, Reason},
    usage::Usage,
};

/// Bytes a second where no bandwidth is set and none has been learnt: 1 Gbit/s.
const USUAL_BANDWIDTH: f64 = 125e6;
/// An older copy says little about today's network, or about the memory that its VM had.
const LEARNS_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
const COPIES_TO_LEARN_FROM: usize = 3;
/// A smaller copy is nearly all setup. A shorter one shows only that the network is at least so fast.
const LEAST_BYTES: f64 = 1024.0 * MIB;
const LEAST_SECONDS: f64 = 30.0;
/// Auto-converge slows a VM until it changes no more than this share of what is copied meanwhile.
const THROTTLED_SHARE: f64 = 0.5;
const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub bytes: u64,
    /// Until it lands, or until KubeVirt gives up.
    pub lasts: SignedDuration,
    /// Why it cannot finish, if that is known.
    pub failure: Option<Reason>,
}

/// Bytes a second.
#[derive(Clone, Copy)]
struct Bandwidth {
    usual: f64,
    /// `None` if nothing is known to limit it.
    best: Option<f64>,
}

pub(crate) struct Copies<'a> {
    cluster: &'a Cluster,
    usage: &'a Usage,
    now: Timestamp,
    /// By the limit under which the copies ran, since a throttled one says nothing about the others.
    learnt: OnceCell<HashMap<Option<i64>, Bandwidth>>,
}

impl<'a> Copies<'a> {
    pub fn new(cluster: &'a Cluster, usage: &'a Usage, now: Timestamp) -> Self {
        Self { cluster, usage, now, learnt: OnceCell::new() }
    }

    /// `None` for a pod that runs no VM.
    pub fn estimate(&self, pod: &Pod) -> Option<Estimate> {
        let vm = self.vm_of(pod)?;
        let settings = self.cluster.copy_settings(vm);
        // Huge pages are all resident, and no metric of memory counts them.
        let huge = pod.requests().hugepages() as f64;
        let most = (vm.size.guest_memory as f64).max(pod.requests().memory as f64 + huge);
        // KubeVirt counts its "GiB" in powers of ten, and rounds up.
        let size = vm.size.memory();
        let gigabytes = (size.map_or(most, |bytes| bytes as f64) / 1e9).ceil();
        let timeout = settings.timeout_per_gib().map(|seconds| seconds as f64 * gigabytes);
        let copy = Job {
            bytes: self.resident_bytes(pod).unwrap_or(most),
            dirty_rate: self.dirty_rate(pod),
            timeout: timeout.filter(|seconds| *seconds > 0.0).unwrap_or(f64::INFINITY),
            settings,
        };
        let Bandwidth { usual, best } = self.bandwidth(settings.bandwidth());
        Some(Estimate {
            bytes: copy.bytes as u64,
            lasts: duration(copy.seconds_at(usual).unwrap_or(copy.timeout)),
            failure: best.filter(|best| copy.seconds_at(*best).is_none()).map(|best| copy.failure_at(best)),
        })
    }

    fn vm_of(&self, pod: &Pod) -> Option<&'a Vm> {
        self.cluster.vm(&pod.vm().filter(|_| pod.runs_vm())?)
    }

    fn resident_bytes(&self, pod: &Pod) -> Option<f64> {
        let history = self.usage.of_workload(pod);
        let sampled = history.and_then(|it| it.memory.iter().rev().find_map(|sample| usable(*sample)));
        let resident = sampled.or_else(|| Some(self.usage.pod_metrics.get(&pod.key)?.memory))?;
        Some(resident + pod.requests().hugepages() as f64)
    }

    fn dirty_rate(&self, pod: &Pod) -> f64 {
        self.usage.of_workload(pod).and_then(|history| usable(history.dirty_rate)).unwrap_or(0.0)
    }

    fn bandwidth(&self, limit: Option<i64>) -> Bandwidth {
        let learnt = self.learnt.get_or_init(|| self.learn()).get(&limit).copied();
        let limit = limit.map(|bytes| bytes as f64);
        learnt.unwrap_or(Bandwidth { usual: limit.unwrap_or(USUAL_BANDWIDTH), best: limit })
    }

    /// From each VM's last migration, whoever began it.
    fn learn(&self) -> HashMap<Option<i64>, Bandwidth> {
        let mut copies = HashMap::<_, Vec<PastCopy>>::default();
        for pod in self.cluster.pods() {
            let Some(vm) = self.vm_of(pod).filter(|vm| vm.node == pod.node) else { continue };
            if let Some(copy) = self.last_copy(pod, vm) {
                copies.entry(self.cluster.copy_settings(vm).bandwidth()).or_default().push(copy);
            }
        }
        let mut learnt = HashMap::default();
        for (limit, mut copies) in copies.into_iter().filter(|(_, it)| it.len() >= COPIES_TO_LEARN_FROM) {
            copies.sort_by(|one, other| other.rate.total_cmp(&one.rate));
            let (fastest, median) = (&copies[0], &copies[copies.len() / 2]);
            let most = limit.map(|bytes| bytes as f64);
            let limited = |rate: f64| most.map_or(rate, |most| rate.min(most));
            let best = if fastest.seconds < LEAST_SECONDS { most } else { Some(limited(fastest.rate)) };
            learnt.insert(limit, Bandwidth { usual: limited(median.rate), best });
        }
        learnt
    }

    fn last_copy(&self, pod: &Pod, vm: &Vm) -> Option<PastCopy> {
        let last = vm.arrived_by()?;
        let ended = last.ended.filter(|ended| self.now.duration_since(*ended) < LEARNS_FOR)?;
        let seconds = ended.duration_since(last.started?).as_secs_f64();
        let bytes = self.resident_bytes(pod).filter(|bytes| *bytes >= LEAST_BYTES)?;
        (seconds > 0.0).then(|| PastCopy { seconds, rate: bytes / seconds + self.dirty_rate(pod) })
    }
}

struct PastCopy {
    seconds: f64,
    /// The bandwidth that it must have had, if its VM then used and changed as much memory as now.
    rate: f64,
}

/// One VM's copy, in bytes and seconds.
struct Job {
    bytes: f64,
    dirty_rate: f64,
    timeout: f64,
    settings: CopySettings,
}

impl Job {
    /// `None` if it does not land.
    fn seconds_at(&self, bandwidth: f64) -> Option<f64> {
        let most_dirtied =
            if self.settings.auto_converges() { THROTTLED_SHARE * bandwidth } else { f64::INFINITY };
        let gain = bandwidth - self.dirty_rate.min(most_dirtied);
        if gain > 0.0 && self.bytes / gain <= self.timeout {
            return Some(self.bytes / gain);
        }
        // When its time is up, the rest is copied in one pass. A paused VM gets as long again for that.
        let last_pass = (self.bytes - gain.max(0.0) * self.timeout) / bandwidth;
        let is_forced = self.settings.forces_completion() && self.timeout.is_finite();
        let is_in_time = self.settings.allows_post_copy() || last_pass <= self.timeout;
        (is_forced && is_in_time).then_some(self.timeout + last_pass)
    }

    fn failure_at(&self, bandwidth: f64) -> Reason {
        let (dirtied, copied) = (self.dirty_rate / MIB, bandwidth / MIB);
        Cause::CannotFinish.with(if dirtied >= copied && !self.settings.auto_converges() {
            format!("it changes {dirtied:.0} MiB of memory a second, and {copied:.0} can be copied")
        } else {
            let timeout = GoDuration(duration(self.timeout));
            format!("at {copied:.0} MiB a second it needs more than the {timeout} that completionTimeoutPerGiB allows")
        })
    }
}

fn duration(seconds: f64) -> SignedDuration {
    SignedDuration::try_from_secs_f64(seconds).unwrap_or(SignedDuration::MAX)
}
