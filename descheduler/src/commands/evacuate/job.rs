//! One evacuation, from the cordon until the nodes are empty or it is given up.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use anyhow::{Context, Result};
use descheduler_core::{
    model::{Cluster, Key, Name},
    plan::{Evacuation, EvacuationState as State},
    planner::{Order, PlanScope},
    policy::Policy,
    record::Record,
};
use tokio::time::Instant;

use super::{delegated::Delegation, usage::UsageRefresher};
use crate::{
    act::nodes,
    commands::{moving::Moves, output::Terminal},
    engine::{Engine, Event, Obstacle, Round, Task, Wait, Work},
    report::{self, evacuate::Results},
};

/// How often the cluster is looked at while moves are under way.
pub const PERIOD: Duration = Duration::from_secs(1);
/// A refused eviction is tried again this often, as in a drain.
const WHILE_WAITING: Duration = Duration::from_secs(5);
/// How long the watch may take to show a cordon.
const CATCH_UP: Duration = Duration::from_secs(10);

/// How nodes are to be emptied.
pub struct Evacuator<'a> {
    pub policy: Rc<Policy>,
    /// The status ConfigMap of a descheduler that moves things by itself. It must then be the one to make
    /// the moves, as it owns the caps and the cleared room.
    pub delegate: Option<&'a Key>,
    pub usage: &'a UsageRefresher<'a>,
    /// How long one evacuation may take.
    pub patience: Duration,
    pub terminal: &'a Terminal,
}

impl Evacuator<'_> {
    /// Cordons the nodes and empties them. It may be called again, for other nodes, with the same engine.
    pub async fn evacuate(&self, engine: &mut Engine, orders: &[Order]) -> Result<Results> {
        let mut job = Job {
            orders,
            nodes: Vec::new(),
            moves: Moves { entries: Vec::new(), policy: Rc::clone(&self.policy), terminal: self.terminal },
            usage: self.usage,
            delegation: None,
            deadline: Instant::now() + self.patience,
            next_look: Instant::now(),
            cordoned: BTreeSet::new(),
            uncordoned_since: None,
        };
        if !engine.cache.last_seen().drains_on_cordon() {
            for order in orders {
                job.cordon(engine, &order.node).await?;
            }
        }
        if let Some(status) = self.delegate {
            job.delegation = Some(Delegation::begin(engine, status, orders, self.terminal).await?);
        }
        engine.run(&mut job).await?;
        if let Some(delegation) = job.delegation.take() {
            delegation.end(engine, &mut job).await?;
        }
        Ok(Results { is_done: job.is_done(), nodes: job.nodes, moves: job.moves.entries })
    }
}

pub struct Job<'a> {
    pub orders: &'a [Order],
    pub nodes: Vec<Evacuation>,
    pub moves: Moves<'a>,
    usage: &'a UsageRefresher<'a>,
    delegation: Option<Delegation>,
    deadline: Instant,
    next_look: Instant,
    /// Each node is cordoned once. Whoever uncordons it after that calls its evacuation off.
    cordoned: BTreeSet<Name>,
    uncordoned_since: Option<Instant>,
}

impl<'a> Task<'a> for Job<'a> {
    async fn next(&mut self, engine: &mut Engine) -> Result<Work<'a>> {
        let is_in_doubt = self.delegation.as_ref().is_some_and(Delegation::is_in_doubt);
        if self.has_ended() && !is_in_doubt {
            return Ok(Work::Done);
        }
        if Instant::now() >= self.deadline {
            return Ok(self.give_up("--wait has passed"));
        }
        if Instant::now() < self.next_look {
            return Ok(Work::Sleep(self.next_look));
        }
        self.next_look = Instant::now() + PERIOD;
        let Some(mut delegation) = self.delegation.take() else { return Ok(self.next_step(engine).await) };
        delegation.look(engine, self).await?;
        self.delegation = Some(delegation);
        Ok(Work::Sleep(Instant::now()))
    }

    async fn hear(&mut self, engine: &mut Engine, event: Event<'_>) {
        self.moves.hear(engine, event).await;
    }

    /// No landing is waited for, as the next plan takes care of what this one has left.
    async fn wait(&mut self, engine: &mut Engine, _: &Round<'a>, wait: &Wait) -> bool {
        if wait.fault.is_none() {
            return false;
        }
        self.moves.warn_of(wait);
        engine.wait(self, wait.until.min(self.deadline)).await;
        Instant::now() < self.deadline
    }

    async fn finish(&mut self, engine: &mut Engine, _: Round<'a>, _: Option<String>) -> Result<()> {
        let evacuations = engine.plan.as_ref().map(|plan| plan.evacuations.clone());
        self.update(engine, evacuations.unwrap_or_default()).await?;
        let is_waiting = self.all_nodes(|state| !matches!(state, State::Emptying | State::NotCordoned));
        // On a large cluster the rest is at least as long as the step took.
        let took = (self.next_look - PERIOD).elapsed();
        self.next_look = Instant::now() + took.max(if is_waiting { WHILE_WAITING } else { PERIOD });
        Ok(())
    }

    fn owns(&self, record: &Record) -> bool {
        self.delegation.is_none() && self.moves.owns(record)
    }

    async fn tick(&mut self, engine: &mut Engine) {
        self.moves.record(engine).await;
    }
}

impl<'a> Job<'a> {
    async fn next_step(&mut self, engine: &mut Engine) -> Work<'a> {
        // Without this, a freeze that has been lifted would be waited for until the deadline.
        if let Err(Obstacle::Forbidden(why)) = engine.check_source(&self.moves.policy).await {
            return self.give_up(&why);
        }
        let last_seen = engine.cache.last_seen();
        self.usage.refresh(engine, &last_seen).await;
        engine.follow(self).await;
        let cluster = match engine.cache.snapshot() {
            Ok(cluster) => cluster,
            // A view that is out of date usually recovers, and until then nothing moves.
            Err(pause) => {
                self.moves.terminal.working(format_args!("Waiting: {}", pause.message));
                return Work::Sleep(self.next_look);
            }
        };
        if let Some(node) = self.uncordoned(&cluster) {
            return self.give_up(&format!("{node} has been uncordoned"));
        }
        self.moves.terminal.working("Emptying");
        Work::Plan { policy: Rc::clone(&self.moves.policy), cluster, scope: PlanScope::Nodes(self.orders) }
    }

    fn give_up(&self, why: &str) -> Work<'a> {
        self.moves.terminal.warn(format_args!("Giving up, as {why}"));
        Work::Done
    }

    /// A node that we cordoned, and that has been open for longer than the watch could lag.
    fn uncordoned(&mut self, cluster: &Cluster) -> Option<Name> {
        let is_open = |node: &&Name| cluster.node(node).is_some_and(|node| !node.cordoned);
        let Some(open) = self.cordoned.iter().find(is_open) else {
            self.uncordoned_since = None;
            return None;
        };
        let since = self.uncordoned_since.get_or_insert_with(Instant::now);
        (since.elapsed() > CATCH_UP).then(|| open.clone())
    }

    async fn cordon(&mut self, engine: &Engine, node: &Name) -> Result<()> {
        if self.cordoned.insert(node.clone()) {
            nodes::cordon(&engine.actuator.client, node)
                .await
                .with_context(|| format!("cannot cordon {node}"))?;
            self.moves.terminal.note(format!("Cordoned {node}"));
        }
        Ok(())
    }

    /// Takes the nodes' latest states, and cordons those whose turn has come.
    pub async fn update(&mut self, engine: &Engine, evacuations: Vec<Evacuation>) -> Result<()> {
        for evacuation in &evacuations {
            if evacuation.state == State::NotCordoned {
                self.cordon(engine, &evacuation.node).await?;
            } else if !self.nodes.contains(evacuation) {
                self.moves.terminal.note(report::evacuation_progress(evacuation));
            }
        }
        self.nodes = evacuations;
        Ok(())
    }

    fn all_nodes(&self, holds: impl Fn(State) -> bool) -> bool {
        self.nodes.len() == self.orders.len() && self.nodes.iter().all(|node| holds(node.state))
    }

    pub fn is_done(&self) -> bool {
        self.all_nodes(|state| state == State::Empty)
    }

    /// Whether waiting would change nothing.
    pub fn has_ended(&self) -> bool {
        self.all_nodes(|state| matches!(state, State::Empty | State::Blocked))
    }
}
