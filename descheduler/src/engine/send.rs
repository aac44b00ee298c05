//! Sends one move, by the first way that takes it.

use std::rc::Rc;
use std::time::Duration;

use descheduler_core::executor::{Answer, Attempt, Fault};
use descheduler_core::model::Name;
use descheduler_core::plan::{Method, Move};
use jiff::Timestamp;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::{Engine, Round, Task};
use crate::act::{DynEvict, Handling, interpret, requests};
use crate::api;

/// KubeVirt may be upgraded, or the right granted, while we run.
const RETRY_AIMING_AFTER: Duration = Duration::from_secs(600);

/// Why a move was not sent, or not taken in.
#[derive(Debug, PartialEq)]
pub enum Obstacle {
    /// The executor has something else in mind by now.
    Outdated,
    /// It may pass, so the round waits.
    Fault(Fault),
    /// We may move nothing any more.
    Forbidden(String),
}

impl From<Fault> for Obstacle {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// A move on its way out.
struct Sending<'s, 'a, T> {
    engine: &'s mut Engine,
    task: &'s mut T,
    round: &'s mut Round<'a>,
    planned: &'s Move,
    /// Whether nothing has been awaited since the executor last checked it.
    is_fresh: bool,
}

impl Engine {
    pub(super) async fn send<'a>(
        &mut self,
        task: &mut impl Task<'a>,
        round: &mut Round<'a>,
        planned: &Move,
    ) -> Result<Attempt, Obstacle> {
        self.actuator.throttle.take();
        let mut sending = Sending { engine: self, task, round, planned, is_fresh: true };
        let taken = match planned.method {
            Method::Migrate => sending.aim().await?,
            Method::Evict => sending.offer_to_plugins().await?,
            _ => None,
        };
        match taken {
            Some(attempt) => Ok(attempt),
            None => sending.evict().await,
        }
    }
}

impl<'a, T: Task<'a>> Sending<'_, 'a, T> {
    async fn evict(&mut self) -> Result<Attempt, Obstacle> {
        let method = if self.planned.method.migrates() { Method::Evacuate } else { Method::Evict };
        if method.migrates() {
            self.announce(method, None).await?;
        }
        let sent = self.clear().await?;
        let grace = self.round.policy.document().grace_period_seconds;
        let reply = requests::evict(&self.engine.actuator.client, self.planned, method, grace).await;
        Ok(interpret(method, sent, reply)?)
    }

    /// `None` where KubeVirt cannot aim, so that the VM is to be evicted instead.
    async fn aim(&mut self) -> Result<Option<Attempt>, Obstacle> {
        if self.engine.failed_to_aim.is_some_and(|at| at.elapsed() <= RETRY_AIMING_AFTER) {
            return Ok(None);
        }
        let Some(hostname) = self.hostname_of_target() else { return Ok(None) };
        let name = Name::from(requests::migration_name(Timestamp::now()));
        self.announce(Method::Migrate, Some(name.clone())).await?;
        let sent = self.clear().await?;
        match requests::migrate(&self.engine.actuator.client, self.planned, &name, &hostname).await {
            Err(err) if requests::cannot_aim(&err) => {
                info!(%err, "Migrations cannot be aimed here, so VMs are evicted and the scheduler places them");
                self.engine.failed_to_aim = Some(Instant::now());
                Ok(None)
            }
            reply => Ok(Some(Attempt { migration: Some(name), ..interpret(Method::Migrate, sent, reply)? })),
        }
    }

    fn hostname_of_target(&self) -> Option<Name> {
        self.engine.cache.last_seen().node(self.planned.target.as_ref()?)?.hostname().cloned()
    }

    async fn offer_to_plugins(&mut self) -> Result<Option<Attempt>, Obstacle> {
        let policy = Rc::clone(&self.round.policy);
        for plugin in policy.evict_plugins::<Box<dyn DynEvict>>(&self.planned.profile) {
            let sent = self.clear().await?;
            let handling = plugin.as_ref().evict(self.planned, &self.engine.actuator.client);
            let answer = match timeout(api::CALL_TIMEOUT, handling).await {
                Ok(Handling::Pass) => continue,
                Ok(Handling::Evicted) => Answer::Evicted,
                Ok(Handling::Refused(why)) => Answer::Refused(why),
                Err(_) => Answer::Unknown("an evict plugin did not answer in time".to_owned()),
            };
            return Ok(Some(Attempt { by_plugin: true, ..Attempt::new(answer, Method::Evict, sent) }));
        }
        Ok(None)
    }

    /// `migration` is the name of the object that we are about to create.
    async fn announce(&mut self, method: Method, migration: Option<Name>) -> Result<(), Obstacle> {
        let now = self.check()?;
        let mut intended = self.engine.history.clone();
        intended.started(self.planned, method, migration, &self.engine.cache.last_seen(), now);
        self.task.before_migration(intended).await;
        Ok(())
    }

    /// Runs every check, and returns the time. Nothing may be awaited between this and the request.
    async fn clear(&mut self) -> Result<Timestamp, Obstacle> {
        self.is_fresh &= self.engine.source.is_none();
        self.engine.check_source(&self.round.policy).await?;
        self.check()
    }

    /// The checks that take no request.
    fn check(&mut self) -> Result<Timestamp, Obstacle> {
        let engine = &self.engine;
        let is_fresh = std::mem::take(&mut self.is_fresh);
        if !is_fresh
            && !engine.ask_executor(self.round, |executor, live| executor.confirm(self.planned, live))?
        {
            return Err(Obstacle::Outdated);
        }
        if !engine.actuator.leads() {
            return Err(Obstacle::Forbidden("the Lease was lost".to_owned()));
        }
        if engine.is_stopping() {
            return Err(Obstacle::Forbidden("the process is stopping".to_owned()));
        }
        self.task.permit(&engine.cache).map_err(Obstacle::Forbidden)?;
        Ok(Timestamp::now())
    }
}
