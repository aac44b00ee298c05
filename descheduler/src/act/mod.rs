//! Changes the cluster. Every write that moves a workload goes through [`Actuator::advance`].

mod answer;
pub mod nodes;
mod plugin;
mod requests;
mod send;
mod taints;
mod tracker;

use std::time::Duration;

use descheduler_core::Input;
use descheduler_core::history::{History, Stuck};
use descheduler_core::model::{Cluster, Key, Name};
use descheduler_core::plan::{Method, Move, SoftTaint};
use descheduler_core::policy::Policy;
use descheduler_core::reason::Reason;
use descheduler_core::usage::Usage;
use descheduler_core::{
    executor::{Attempt, Executor, Fault, Next},
    planner::Agenda,
};
use descheduler_runtime::health::Health;
use descheduler_runtime::lease::Leader;
use descheduler_runtime::shutdown::CancellationToken;
use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;
use tracing::{info, warn};

pub use self::plugin::{Evict, EvictRole, Handling, check_plugins};
use self::send::{Obstacle, Order};
pub use self::tracker::{MoveTracker, Update};
use crate::api::{self, Throttle};
use crate::watch::Cache;

/// How many faults in a row a process waits out when somebody is waiting for it to end.
pub const FEW_RETRIES: u32 = 3;
/// Longer than the slowest stretch of work whose every call meets its deadline.
pub const STUCK_AFTER: Duration = Duration::from_secs(30 * 60);

/// Makes the requests that an [`Executor`] asks for.
pub struct Actuator {
    client: Client,
    throttle: Throttle,
    stop: CancellationToken,
    leader: Option<Leader>,
    health: Health,
    failed_to_aim: Option<Instant>,
    /// Whether the soft taints are ours to remove. Otherwise another tainter may be at work.
    maintains_taints: bool,
}

/// What a move is checked against just before it is sent.
pub struct Live<'a> {
    pub cache: &'a Cache,
    pub policy: &'a Policy,
    pub usage: &'a Usage,
    /// With the moves made so far.
    pub history: &'a History,
    /// What a new plan would be for.
    pub agenda: Agenda<'a>,
    /// The very last check. Its error says why nothing may be done.
    pub permit: &'a dyn Fn() -> Result<(), String>,
}

impl Live<'_> {
    fn ask<T>(&self, question: impl FnOnce(&Input<'_>) -> T) -> Result<T, Fault> {
        let cluster = self.cache.snapshot().map_err(|pause| Fault::Unavailable(pause.message))?;
        let input = Input::new(self.policy, &cluster, self.usage, self.history, Timestamp::now());
        Ok(question(&input.with_agenda(self.agenda)))
    }
}

/// What [`Actuator::advance`] leaves to its caller.
pub enum Progress {
    /// To be passed on to [`Executor::answered`].
    Attempted(Move, Attempt),
    Skipped(Move, Reason),
    AwaitingLanding,
    BackingOff {
        wait: Duration,
        why: String,
    },
    Done {
        cut_short: Option<String>,
    },
}

impl Actuator {
    /// Once `stop` is cancelled or the Lease is lost, no move is begun.
    pub fn new(client: Client, throttle: Throttle, stop: CancellationToken, leader: Option<Leader>) -> Self {
        Self {
            client,
            throttle,
            stop,
            leader,
            health: Health::default(),
            failed_to_aim: None,
            maintains_taints: false,
        }
    }

    /// Shows `health` that a long run of writes is not a hang.
    pub fn reporting_to(self, health: Health) -> Self {
        Self { health, ..self }
    }

    pub fn stop(&self) -> CancellationToken {
        self.stop.clone()
    }

    pub fn leads(&self) -> bool {
        self.leader.as_ref().is_none_or(Leader::is_held)
    }

    pub async fn resign(self) {
        if let Some(leader) = self.leader {
            leader.release().await;
        }
    }

    /// Does as the executor says, up to the next thing that the caller must know. `announce` hears of each
    /// request for a migration before it is sent: its method, and the name of the object that we create.
    pub async fn advance(
        &mut self,
        executor: &mut Executor,
        live: &Live<'_>,
        mut announce: impl AsyncFnMut(Move, Method, Option<Name>),
    ) -> Progress {
        let stop = self.stop();
        loop {
            if executor.remaining().next().is_some() {
                stop.run_until_cancelled(self.throttle.ready()).await;
            }
            let now = Timestamp::now();
            let next = executor.held_back(now).map_or_else(|| live.ask(|input| executor.next(input)), Ok);
            match next {
                Ok(Next::Send(planned)) => {
                    let order = Order { planned: &planned, executor, live, is_fresh: true };
                    match self.send(order, &mut announce).await {
                        Ok(attempt) => return Progress::Attempted(planned, attempt),
                        Err(Obstacle::Outdated) => {}
                        Err(Obstacle::Fault(fault)) => executor.failed(fault, Timestamp::now()),
                        Err(Obstacle::Forbidden(why)) => return Progress::Done { cut_short: Some(why) },
                    }
                }
                Ok(Next::Taint(changes)) => {
                    let changes = changes.into_iter().map(|change| (change.node, change.taints));
                    stop.run_until_cancelled(self.set_taints(changes)).await;
                }
                Ok(Next::Skip(planned, reason)) => return Progress::Skipped(planned, reason),
                Ok(Next::AwaitLanding) => return Progress::AwaitingLanding,
                Ok(Next::BackOff { until, why }) => {
                    return Progress::BackingOff { wait: until.duration_since(now).unsigned_abs(), why };
                }
                Ok(Next::Done { cut_short }) => return Progress::Done { cut_short },
                Err(fault) => executor.failed(fault, now),
            }
        }
    }

    /// Calls off a migration of ours. The mark goes first, or KubeVirt would only start another.
    async fn cancel(&self, stuck: &Stuck) -> Result<(), api::Error> {
        if let Some(node) = &stuck.evacuating_from {
            requests::unmark(&self.client, &stuck.vm, node).await?;
        }
        for (migration, uid) in &stuck.migrations {
            requests::abort(&self.client, migration, uid).await?;
        }
        Ok(())
    }

    pub async fn delete_approval(&mut self, approval: &Key) -> Result<(), api::Error> {
        self.throttle.wait().await;
        requests::delete_approval(&self.client, approval).await
    }

    /// Takes the soft taints on, or removes them and lets go once `cluster` shows none.
    pub async fn maintain_taints(&mut self, is_wanted: bool, cluster: &Cluster) {
        if !is_wanted {
            self.stop().run_until_cancelled(self.remove_taints(cluster)).await;
        }
        let any_left = || cluster.nodes().any(|node| !node.soft_taints.is_empty());
        self.maintains_taints = is_wanted || (self.maintains_taints && any_left());
    }

    pub async fn remove_taints(&mut self, cluster: &Cluster) {
        if self.maintains_taints {
            let tainted = cluster.nodes().filter(|node| !node.soft_taints.is_empty());
            self.set_taints(tainted.map(|node| (node.name.clone(), Vec::new()))).await;
        }
    }

    /// Leaves each node with just these of our taints.
    async fn set_taints(&mut self, changes: impl Iterator<Item = (Name, Vec<SoftTaint>)>) {
        for (node, taints) in changes {
            self.health.expect_progress_within(STUCK_AFTER);
            self.throttle.wait().await;
            if !self.leads() {
                return;
            }
            match taints::set(&self.client, &node, &taints).await {
                Ok(()) => info!(v = 2, %node, ?taints, "Set soft taints"),
                Err(err) => {
                    warn!(%node, %err, "Cannot set soft taints");
                    // One node's trouble does not stop the rest, but the API server's does.
                    if err.code().is_none() {
                        return;
                    }
                }
            }
        }
    }
}
