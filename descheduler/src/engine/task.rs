//! What the engine asks of whoever runs it.

use std::rc::Rc;

use anyhow::Result;
use descheduler_core::Input;
use descheduler_core::executor::{Attempt, Executor};
use descheduler_core::model::Cluster;
use descheduler_core::plan::{Move, Plan};
use descheduler_core::planner::PlanScope;
use descheduler_core::policy::Policy;
use descheduler_core::reason::Reason;
use descheduler_core::record::{History, Record, Stuck};
use tokio::time::Instant;

use super::{Engine, Round};
use crate::api;
use crate::tell::Reporter;
use crate::watch::Cache;

#[expect(clippy::large_enum_variant, reason = "each is used at once, and none is stored")]
pub enum Work<'a> {
    /// Make a plan, and carry it out.
    Plan {
        policy: Rc<Policy>,
        cluster: Cluster,
        scope: PlanScope<'a>,
    },
    /// Carry out moves that were planned earlier.
    Make {
        policy: Rc<Policy>,
        executor: Box<Executor>,
    },
    /// Ask again at this time, or after the next tick if that is sooner.
    Sleep(Instant),
    Done,
}

/// Why a round cannot go on yet.
pub struct Wait {
    pub until: Instant,
    /// `None` if it waits for moves to land.
    pub fault: Option<String>,
}

pub enum Event<'e> {
    Attempted(&'e Move, &'e Attempt),
    Skipped(&'e Move, &'e Reason),
    Ended(&'e Record),
    /// It has failed, and no [`Event::Ended`] follows.
    Cancelled(&'e Stuck),
    /// Told once. The move keeps its place under the caps, and cancelling it is tried again.
    CannotCancel(&'e Stuck, &'e api::Error),
}

/// Says what the [`Engine`] is to do and when, and hears what came of it.
pub trait Task<'a> {
    async fn next(&mut self, engine: &mut Engine) -> Result<Work<'a>>;

    /// Makes a round's first plan.
    fn plan(&mut self, input: Input<'_>, _: &mut Reporter) -> Plan {
        descheduler_core::plan(&input)
    }

    /// The very last check before a request. Its error says why the round must end.
    fn permit(&self, _: &Cache) -> Result<(), String> {
        Ok(())
    }

    /// Is given the history as it will be once a migration that is about to be asked for has begun.
    async fn before_migration(&mut self, _intended: History) {}

    async fn hear(&mut self, engine: &mut Engine, event: Event<'_>);

    /// Returns whether the round goes on. If so, it has called [`Engine::wait`].
    async fn wait(&mut self, engine: &mut Engine, round: &Round<'a>, wait: &Wait) -> bool;

    /// The round is over, and its plan is in [`Engine::plan`].
    async fn finish(
        &mut self,
        engine: &mut Engine,
        round: Round<'a>,
        cut_short: Option<String>,
    ) -> Result<()>;

    /// Whether a move in the history is this task's to report on and to cancel.
    fn owns(&self, record: &Record) -> bool;

    /// Completes to end a sleep early.
    async fn woken(&mut self) {
        std::future::pending().await
    }

    /// Runs after each sleep.
    async fn tick(&mut self, engine: &mut Engine);
}
