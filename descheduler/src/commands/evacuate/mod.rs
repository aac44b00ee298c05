//! `descheduler evacuate`

mod drive;
mod follow;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use descheduler_core::{
    framework::Registry,
    model::Name,
    plan::{Evacuation, EvacuationState as State},
    planner::{EVACUATE, Foresight, Order, cordons_last, foresee, stays_for_good},
};
use descheduler_runtime::shutdown;
use tokio::time::{Instant, sleep};

use super::{
    Exit,
    apply::{Session, check_alone},
    live::{Activity, Connection, Live, Monitoring},
    output::{Console, Presentation, even_unread},
    words::node_name,
};
use crate::{
    act::nodes,
    flags::duration_from,
    report::{self, Settings, evacuate::Results},
};

const EXAMPLES: &str = "\
Examples:
  descheduler evacuate worker-3              Show the plan, ask, cordon, and empty the node
  descheduler evacuate worker-3 --dry-run    Only show the plan
  descheduler evacuate worker-3 --partial    Move the rest, although a VM cannot migrate
  descheduler evacuate worker-3 --override   Do not wait for a window, or for a pause to end
  descheduler evacuate worker-3 --yes && ssh worker-3 reboot";

/// How often the cluster is looked at while moves are under way.
const PERIOD: Duration = Duration::from_secs(1);
/// How long the first plan waits for moves under way that may be all that is in its way.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The nodes to empty together
    #[arg(required = true, value_name = "NODE", value_delimiter = ',')]
    nodes: Vec<String>,
    /// Move the rest even if a workload can never leave, such as a VM that cannot migrate
    #[arg(long)]
    partial: bool,
    /// Go ahead in a pause, and whatever the windows say
    #[arg(long = "override")]
    overrides: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Give up if the nodes are not empty in this time
    #[arg(long, value_name = "DURATION", default_value = "2h", value_parser = duration_from::<1>)]
    wait: Duration,
    /// Cancel a migration that has not begun to copy in this time
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration_from::<1>)]
    migration_timeout: Duration,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    monitoring: Monitoring,
}

pub async fn run(args: Args, registry: &Registry, console: &Console) -> Result<Exit> {
    let names: BTreeSet<&str> = args.nodes.iter().map(|node| node_name(node)).collect();
    let orders = Vec::from_iter(names.iter().map(|&node| Order {
        node: node.into(),
        is_partial: args.partial,
        overrides: args.overrides,
        delete_emptydir_data: false,
    }));
    let live = Live::connect(&args.connection, console).await?;
    let (prometheus, installation) = (args.monitoring.find(&live).await, live.installation_if_any().await);
    let settings = installation.as_ref().map(|found| found.settings(prometheus.url(), registry, console));
    let Settings { policy, .. } = settings.transpose()?.unwrap_or_default();
    // Where a descheduler moves things by itself, it must be the one to own the caps and the cleared room.
    let automatic = installation.as_ref().filter(|found| found.activity == Activity::Evicting);
    let delegate = automatic.and_then(|found| found.status.as_ref());
    check_alone(installation.as_ref().filter(|_| delegate.is_none() && !args.dry_run), console)?;

    let history = live.history(installation.as_ref()).await;
    let mut session = Session::open(&live, &policy, history, console).await?;
    session.scribe = live.scribe(installation.as_ref(), "evacuate");
    let cluster = session.snapshot()?;
    for name in &names {
        ensure!(cluster.node(name).is_some(), "there is no node {name}");
    }
    session.usage = prometheus.measure(&live, &policy, &cluster).await;

    let foresight = first_plan(&mut session, &orders, console).await?;
    let is_stuck = !args.partial && foresight.plan.kept.iter().any(stays_for_good);
    let is_possible = foresight.obstacle.is_none() && !is_stuck;
    let page = || report::evacuation_plan(&live.address(), &cluster, &orders, &foresight);
    if args.dry_run || !is_possible {
        let exit = if is_possible { Exit::Done } else { Exit::No };
        return even_unread(console.present(&args.presentation, &foresight, page), exit);
    }
    console.preview(&page());
    let listed = Vec::from_iter(names).join(", ");
    if !args.yes && !console.confirm(format_args!("Cordon and empty {listed} on {}?", live.address()))? {
        console.note("Nothing was changed. Answer y, or pass --yes, to go ahead.");
        return Ok(Exit::No);
    }

    let stop = shutdown::on_signal()?;
    let mut job = Job {
        live: &live,
        console,
        orders: &orders,
        deadline: Instant::now() + args.wait,
        stop: stop.clone(),
        cordoned: BTreeSet::new(),
        results: Results::default(),
    };
    if !cordons_last(&cluster) {
        for order in &orders {
            job.cordon(&order.node).await?;
        }
    }
    match delegate {
        Some(status) => job.follow(&mut session, status).await?,
        None => job.drive(&mut session, args.migration_timeout).await?,
    }

    let exit = match (job.is_done(), stop.is_cancelled()) {
        (true, _) => Exit::Done,
        (false, true) => Exit::Interrupted,
        (false, false) => Exit::No,
    };
    if exit != Exit::Done {
        console.note("Moves under way go on, and cordons stay. Run this again to carry on.");
    }
    if exit != Exit::Done && delegate.is_some() {
        let advice = format!("The descheduler keeps trying until you remove the annotation {EVACUATE}.");
        console.note(advice);
    }
    let page = || report::evacuation_results(&live.address(), &job.results);
    even_unread(console.present(&args.presentation, &job.results, page), exit)
}

async fn first_plan(session: &mut Session<'_>, orders: &[Order], console: &Console) -> Result<Foresight> {
    let patience = Instant::now() + SETTLING;
    loop {
        console.working("Planning");
        let cluster = session.snapshot()?;
        let foresight = foresee(&session.input(&cluster), orders);
        if foresight.obstacle.is_none() || !foresight.is_settling || Instant::now() >= patience {
            return Ok(foresight);
        }
        sleep(PERIOD).await;
    }
}

/// An evacuation that the admin has agreed to.
struct Job<'a> {
    live: &'a Live<'a>,
    console: &'a Console,
    orders: &'a [Order],
    deadline: Instant,
    stop: shutdown::CancellationToken,
    /// Each node is cordoned once. Whoever uncordons it after that calls its evacuation off.
    cordoned: BTreeSet<Name>,
    results: Results,
}

impl Job<'_> {
    async fn cordon(&mut self, node: &Name) -> Result<()> {
        if self.cordoned.insert(node.clone()) {
            nodes::cordon(&self.live.client, node).await.with_context(|| format!("cannot cordon {node}"))?;
            self.console.note(format!("Cordoned {node}"));
        }
        Ok(())
    }

    /// Takes the nodes' latest states, and cordons those whose turn has come.
    async fn update(&mut self, evacuations: Vec<Evacuation>) -> Result<()> {
        for evacuation in &evacuations {
            if evacuation.state == State::NotCordoned {
                self.cordon(&evacuation.node).await?;
            } else if !self.results.nodes.contains(evacuation) {
                self.console.note(report::evacuation_progress(evacuation));
            }
        }
        self.results.nodes = evacuations;
        Ok(())
    }

    fn all_nodes(&self, holds: impl Fn(State) -> bool) -> bool {
        let nodes = &self.results.nodes;
        nodes.len() == self.orders.len() && nodes.iter().all(|node| holds(node.state))
    }

    fn is_done(&self) -> bool {
        self.all_nodes(|state| state == State::Empty)
    }

    /// Whether waiting would change nothing.
    fn has_ended(&self) -> bool {
        self.all_nodes(|state| matches!(state, State::Empty | State::Blocked))
    }

    /// Waits, and returns whether to go on.
    async fn pause(&self, time: Duration) -> bool {
        self.stop.run_until_cancelled(sleep(time)).await;
        let is_late = Instant::now() >= self.deadline;
        if is_late {
            self.console.warn("Giving up, as --wait has passed");
        }
        !is_late && !self.stop.is_cancelled()
    }
}
