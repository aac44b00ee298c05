//! `descheduler evacuate`

mod delegated;
mod job;
mod roll;
mod usage;

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, ensure};
use descheduler_core::{
    framework::Registry,
    planner::{EVACUATE, EvacuationPlan, Order, plan_evacuation},
    policy::Policy,
    reason::Cause,
};
use descheduler_runtime::shutdown;
use tokio::time::{Instant, sleep};

use self::{
    job::{Evacuator, PERIOD},
    roll::Rolling,
    usage::UsageRefresher,
};
use super::{
    Exit,
    live::{Activity, Connection, Live, Monitoring},
    moving::{check_alone, snapshot, start_engine, stop_engine},
    output::{Presentation, Terminal, even_unread},
    sources::{Need, reading_load},
    words::node_name,
};
use crate::{
    engine::Engine,
    flags::duration_from,
    report::{self, Settings, text::count},
};

const EXAMPLES: &str = "\
Examples:
  descheduler evacuate worker-3              Show the plan, ask, cordon, and empty the node
  descheduler evacuate worker-3 --dry-run    Only show the plan
  descheduler evacuate worker-3 --partial    Move the rest, although a VM cannot migrate
  descheduler evacuate worker-3 --override   Do not wait for a window, or for a pause to end
  descheduler evacuate worker-3 --yes && ssh worker-3 reboot
  descheduler evacuate --roll --run ./patch  Empty, patch and uncordon every host in turn";

/// How long the first plan waits for moves under way that may be all that is in its way.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The nodes to empty together
    #[arg(required_unless_present = "roll", value_name = "NODE", value_delimiter = ',')]
    nodes: Vec<String>,
    /// Move the rest even if a workload can never leave, such as a VM that cannot migrate
    #[arg(long)]
    partial: bool,
    /// Also evict pods that would lose the data in an emptyDir volume
    #[arg(long)]
    delete_emptydir_data: bool,
    /// Go ahead in a pause, and whatever the windows say
    #[arg(long = "override")]
    overrides: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Give up if the nodes are not empty in this time; with --roll, also if a patch or a return takes longer
    #[arg(long, value_name = "DURATION", default_value = "2h", value_parser = duration_from::<1>)]
    wait: Duration,
    /// Cancel a migration that has not begun to copy in this time
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration_from::<1>)]
    migration_timeout: Duration,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    rolling: Rolling,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    monitoring: Monitoring,
}

impl Args {
    fn order(&self, node: &str) -> Order {
        Order {
            node: node.into(),
            is_partial: self.partial,
            overrides: self.overrides,
            delete_emptydir_data: self.delete_emptydir_data,
        }
    }
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    let names: BTreeSet<&str> = args.nodes.iter().map(|node| node_name(node)).collect();
    let mut orders = Vec::from_iter(names.iter().map(|node| args.order(node)));
    let round = args.rolling.breadth.request(&args.nodes, args.delete_emptydir_data)?;
    let live = Live::connect(&args.connection, terminal).await?;
    let installation = live.installation_to_obey(args.dry_run).await?;
    let prometheus = args.monitoring.find(&live).await;
    let settings = installation.as_ref().map(|found| found.settings(prometheus.url(), registry, terminal));
    let Settings { policy, .. } = settings.transpose()?.unwrap_or_default();
    let automatic = installation.as_ref().filter(|found| found.activity == Activity::Evicting);
    let delegate = automatic.and_then(|found| found.status.as_ref());
    check_alone(installation.as_ref().filter(|_| delegate.is_none() && !args.dry_run), terminal)?;

    let mut engine =
        start_engine(&live, installation.as_ref(), "evacuate", args.migration_timeout, terminal).await?;
    let cluster = snapshot(&mut engine)?;
    for name in &names {
        ensure!(cluster.node(name).is_some(), "there is no node {name}");
    }
    let policy = Rc::new(policy);
    // A round judges load as its rehearsal does, whatever the policy reads.
    let measured = match prometheus.choose(&policy).filter(|_| args.rolling.roll) {
        Some(named) => Rc::new(reading_load(named, &policy, Need::Week, registry)?),
        None => Rc::clone(&policy),
    };
    let usage = UsageRefresher::new(&live, &prometheus, measured);
    usage.refresh(&mut engine, &cluster).await;
    let evacuator =
        Evacuator { policy: Rc::clone(&policy), delegate, usage: &usage, patience: args.wait, terminal };
    if args.rolling.roll {
        return roll::run(&args, &round, engine, &evacuator, &live).await;
    }

    let mut evacuation = first_plan(&mut engine, &policy, &orders, terminal).await?;
    // Neither --yes nor a script's piped answer gives data up.
    let may_ask = !args.yes && !args.dry_run && io::stdin().is_terminal();
    if may_ask && may_delete_data(&evacuation, terminal)? {
        for order in &mut orders {
            order.delete_emptydir_data = true;
        }
        evacuation = first_plan(&mut engine, &policy, &orders, terminal).await?;
    }
    let is_possible = evacuation.is_possible(args.partial);
    let page = || report::evacuation_plan(&live.address(), &cluster, &orders, &evacuation);
    if args.dry_run || !is_possible {
        let exit = if is_possible { Exit::Done } else { Exit::No };
        return even_unread(terminal.present(&args.presentation, &evacuation, page), exit);
    }
    terminal.preview(&page());
    let listed = Vec::from_iter(names).join(", ");
    if !args.yes && !terminal.confirm(format_args!("Cordon and empty {listed} on {}?", live.address()))? {
        terminal.note("Nothing was changed. Answer y, or pass --yes, to go ahead.");
        return Ok(Exit::No);
    }

    engine.actuator.stop = shutdown::on_signal()?;
    let results = evacuator.evacuate(&mut engine, &orders).await;
    let was_interrupted = engine.is_stopping();
    stop_engine(engine, terminal).await;
    let results = results?;

    let exit = match (results.is_done, was_interrupted) {
        (true, _) => Exit::Done,
        (false, true) => Exit::Interrupted,
        (false, false) => Exit::No,
    };
    if exit != Exit::Done {
        terminal.note("Moves under way go on, and cordons stay. Run this again to carry on.");
    }
    if exit != Exit::Done && delegate.is_some() {
        let advice = format!("The descheduler keeps trying until you remove the annotation {EVACUATE}.");
        terminal.note(advice);
    }
    let page = || report::evacuation_results(&live.address(), &results);
    even_unread(terminal.present(&args.presentation, &results, page), exit)
}

/// Lists the pods that would lose data, and asks. It is false if there is none.
fn may_delete_data(evacuation: &EvacuationPlan, terminal: &Terminal) -> Result<bool> {
    let pods: Vec<_> =
        evacuation.plan.kept.iter().filter(|kept| kept.reason.cause == Cause::EmptyDir).collect();
    if pods.is_empty() {
        return Ok(false);
    }
    for kept in &pods {
        terminal.note(format!("pod/{} on {}: {}", kept.pod, kept.node, kept.reason));
    }
    terminal.confirm(format_args!("Delete the emptyDir data of {}?", count(pods.len(), "pod")))
}

async fn first_plan(
    engine: &mut Engine,
    policy: &Policy,
    orders: &[Order],
    terminal: &Terminal,
) -> Result<EvacuationPlan> {
    let patience = Instant::now() + SETTLING;
    loop {
        terminal.working("Planning");
        let cluster = snapshot(engine)?;
        let evacuation = engine.ask(policy, &cluster, |input| plan_evacuation(&input, orders));
        if evacuation.obstacle.is_none() || !evacuation.is_settling || Instant::now() >= patience {
            return Ok(evacuation);
        }
        sleep(PERIOD).await;
    }
}
