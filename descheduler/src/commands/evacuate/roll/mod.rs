//! `descheduler evacuate --roll`: empties, patches and brings back one host after another.
//!
//! The round's progress is kept on the nodes, so a run that was cut short is carried on by the next.

mod comeback;
mod host;
mod patch;

use std::{collections::BTreeMap, io, thread, time::Duration};

use anyhow::{Result, anyhow, bail};
use descheduler_core::{
    model::{Cluster, Name, Stage},
    planner::{Order, Roll, RollRequest, roll},
};
use descheduler_runtime::shutdown;
use futures::future::join_all;
use tokio::{
    sync::mpsc::{self, Receiver},
    time::Instant,
};

use self::host::{RollContext, RollHost};
use super::{Args, job::Evacuator};
use crate::{
    commands::{
        Exit,
        live::Live,
        moving::{snapshot, stop_engine},
        output::even_unread,
        roll::Breadth,
    },
    engine::Engine,
    flags::duration_from,
    report::{
        moves::TrackedMove,
        roll::{RollProgress, length, named, proposed, results},
    },
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "A round of maintenance")]
pub struct Rolling {
    /// Empty, patch and uncordon the nodes in turn [default: every host of VMs]
    #[arg(long, conflicts_with = "partial")]
    pub roll: bool,
    /// The shell command that patches a host, whose name is added as its last argument [default: wait for you]
    #[arg(long, value_name = "COMMAND", requires = "roll", value_parser = patch::command)]
    run: Option<String>,
    /// How long a host that has not rebooted must stay Ready after the command
    #[arg(long, value_name = "DURATION", default_value = "90s", requires = "run")]
    #[arg(value_parser = duration_from::<0>)]
    settle: Duration,
    #[command(flatten)]
    pub breadth: Breadth,
}

pub(super) async fn run(
    args: &Args,
    request: &RollRequest,
    mut engine: Engine,
    evacuator: &Evacuator<'_>,
    live: &Live<'_>,
) -> Result<Exit> {
    let (terminal, address) = (evacuator.terminal, live.address());
    terminal.working("Planning");
    let cluster = snapshot(&mut engine)?;
    let plan =
        engine.ask(&evacuator.policy, &cluster, |input| roll(&input, request)).map_err(|why| anyhow!(why))?;
    let page = || proposed(&address, &cluster, &plan);
    if args.dry_run || plan.blockers.iter().any(|blocker| blocker.lasts) {
        let exit = if plan.blockers.is_empty() { Exit::Done } else { Exit::No };
        return even_unread(terminal.present(&args.presentation, &plan, page), exit);
    }
    terminal.preview(&page());
    if !args.yes && !terminal.confirm(format_args!("Carry out this round on {address}?"))? {
        terminal.note("Nothing was changed. Answer y, or pass --yes, to go ahead.");
        return Ok(Exit::No);
    }

    engine.actuator.stop = shutdown::on_signal()?;
    let (client, stop) = (live.client.clone(), engine.actuator.stop.clone());
    let session = RollContext { client, stop, patience: args.wait, terminal };
    let mut hosts = BTreeMap::new();
    for name in plan.turns.iter().flat_map(|turn| &turn.nodes).chain(&plan.done) {
        let mark = cluster.node(name).and_then(|node| node.roll_mark());
        hosts.insert(name.clone(), RollHost::new(name.clone(), mark, &session));
    }
    let mut run = Run { args, evacuator, session: &session, hosts, moves: Vec::new() };
    let ending = run.carry_out(&mut engine, &cluster, &plan).await;
    let exit = match &ending {
        Ok(()) => Exit::Done,
        Err(_) if engine.is_stopping() => Exit::Interrupted,
        Err(_) => Exit::No,
    };
    stop_engine(engine, terminal).await;
    if exit != Exit::Done {
        terminal.note("Moves and patches under way go on, and cordons stay. Run this again to carry on.");
    }
    let progress = RollProgress {
        stopped_because: ending.err().map(|error| format!("{error:#}")),
        hosts: run.hosts.values().map(|host| (host.name.clone(), host.stage())).collect(),
        moves: run.moves,
    };
    even_unread(terminal.present(&args.presentation, &progress, || results(&address, &plan, &progress)), exit)
}

struct Run<'a> {
    args: &'a Args,
    evacuator: &'a Evacuator<'a>,
    session: &'a RollContext<'a>,
    hosts: BTreeMap<Name, RollHost<'a>>,
    moves: Vec<TrackedMove>,
}

impl Run<'_> {
    async fn carry_out(&mut self, engine: &mut Engine, cluster: &Cluster, plan: &Roll) -> Result<()> {
        // These are left from a round that never began a turn.
        for node in cluster.nodes().filter(|it| it.stage().is_some() && !self.hosts.contains_key(&it.name)) {
            self.session.unmark(&node.name).await?;
        }
        for host in self.hosts.values() {
            host.enlist().await?;
        }
        let mut yeses = self.args.rolling.run.is_none().then(listen_for_yeses);
        let (mut moving_left, mut patching) = (plan.seconds(), Duration::ZERO);
        for (index, turn) in plan.turns.iter().enumerate() {
            let left = match patching.as_secs().checked_div(index as u64) {
                Some(each) => length(moving_left + each * (plan.turns.len() - index) as u64),
                None => format!("{} plus the patching", length(moving_left)),
            };
            let (number, all, names) = (index + 1, plan.turns.len(), named(&turn.nodes));
            self.session.terminal.note(format!("Turn {number} of {all}: {names}. About {left} to go"));
            self.empty(engine, &turn.nodes).await?;
            let emptied = Instant::now();
            self.patch(&turn.nodes, &mut yeses).await?;
            patching += emptied.elapsed();
            moving_left -= turn.seconds;
        }
        for name in self.hosts.keys() {
            self.session.unmark(name).await?;
        }
        Ok(())
    }

    async fn empty(&mut self, engine: &mut Engine, nodes: &[Name]) -> Result<()> {
        if engine.is_stopping() {
            bail!("it was interrupted");
        }
        let mut orders = Vec::new();
        for host in nodes.iter().filter_map(|node| self.hosts.get(node)) {
            host.begin().await?;
            if host.stage() == Stage::Emptying {
                orders.push(self.args.order(&host.name));
            }
        }
        if orders.is_empty() {
            return Ok(());
        }
        self.catch_up(engine, &orders).await?;
        let results = self.evacuator.evacuate(engine, &orders).await?;
        for entry in results.moves {
            self.moves.push(TrackedMove { number: self.moves.len() + 1, ..entry });
        }
        if results.is_done {
            return Ok(());
        }
        if engine.is_stopping() {
            bail!("it was interrupted");
        }
        let states: Vec<String> =
            results.nodes.iter().map(|it| format!("{}: {}", it.node, it.message)).collect();
        bail!("{} could not be emptied ({})", named(nodes), states.join("; "))
    }

    /// Waits until the watch shows this turn's marks, and so also that the last turn's hosts are back.
    async fn catch_up(&self, engine: &mut Engine, orders: &[Order]) -> Result<()> {
        let since = Instant::now();
        loop {
            if let Ok(cluster) = engine.cache.snapshot() {
                let stage = |order: &Order| cluster.node(&order.node).and_then(|node| node.stage());
                if orders.iter().all(|order| stage(order) == Some(Stage::Emptying)) {
                    return Ok(());
                }
            }
            self.session.rest(since, "the view of the cluster to catch up").await?;
        }
    }

    /// If one host of a turn fails, the others are still seen through.
    async fn patch(&self, nodes: &[Name], yeses: &mut Option<Receiver<()>>) -> Result<()> {
        let hosts = nodes.iter().filter_map(|node| self.hosts.get(node));
        let Rolling { run, settle, .. } = &self.args.rolling;
        if let Some(command) = run {
            return join_all(hosts.map(|host| host.patch(command, *settle))).await.into_iter().collect();
        }
        for host in hosts {
            host.leave_to_admin(yeses.get_or_insert_with(listen_for_yeses)).await?;
        }
        Ok(())
    }
}

/// A thread of its own reads the terminal, since that cannot be interrupted.
fn listen_for_yeses() -> Receiver<()> {
    let (sender, receiver) = mpsc::channel(16);
    thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            if matches!(&*line.trim().to_lowercase(), "y" | "yes") && sender.blocking_send(()).is_err() {
                break;
            }
        }
    });
    receiver
}
