//! Changes the cluster. Every write that moves a workload goes through [`Actor::carry_out`].

mod answer;
mod plugin;
mod requests;
mod taints;

use std::time::Duration;

use descheduler_core::history::{History, Stuck};
use descheduler_core::model::{Cluster, Name};
use descheduler_core::plan::{Method, Move, SoftTaint};
use descheduler_core::policy::Policy;
use descheduler_core::reason::Reason;
use descheduler_core::usage::Usage;
use descheduler_core::{Input, recheck};
use descheduler_runtime::shutdown::CancellationToken;
use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, timeout};
use tracing::info;

pub use self::answer::Answer;
use self::plugin::DynEvict;
pub use self::plugin::{Evict, EvictRole, Handling, check_plugins};
use crate::api::{self, Throttle};
use crate::watch::View;

/// KubeVirt may be upgraded, or the right granted, while we run.
const RETRY_AIMING_AFTER: Duration = Duration::from_secs(600);

pub struct Actor {
    client: Client,
    throttle: Throttle,
    stop: CancellationToken,
    failed_to_aim: Option<Instant>,
}

/// What a move is checked against just before it is sent.
pub struct Guards<'a> {
    pub view: &'a View,
    /// The snapshot on which the move was planned or verified.
    pub planned_on: &'a Cluster,
    pub policy: &'a Policy,
    pub usage: &'a Usage,
    /// With the moves made so far.
    pub history: &'a History,
    /// The very last check, such as that of the Lease. Its error says why nothing may be done.
    pub permit: &'a dyn Fn() -> Result<(), String>,
}

/// Why a move was not sent.
#[derive(Debug)]
pub enum Obstacle {
    /// This move no longer holds, though others may.
    Stale(Reason),
    /// No move may be made now.
    Halt(String),
}

/// A move that was sent.
#[derive(Debug)]
pub struct Attempt {
    pub answer: Answer,
    /// How it was really made.
    pub method: Method,
    pub sent: Timestamp,
    migration: Option<Name>,
    by_plugin: bool,
}

impl Attempt {
    /// Whether we set the workload moving, or may have.
    pub fn is_ours(&self) -> bool {
        matches!(self.answer, Answer::Evicted | Answer::Migrating | Answer::Unknown(_))
    }

    /// Whether the API server itself said that the pod is being deleted.
    pub fn deleted_the_pod(&self) -> bool {
        self.answer == Answer::Evicted && !self.by_plugin
    }

    /// Notes the move, if it is ours, so that it counts against the caps and is followed.
    pub fn record(&self, planned: &Move, planned_on: &Cluster, history: &mut History) {
        if self.is_ours() {
            history.started(planned, self.method, self.migration.clone(), planned_on, self.sent);
        }
    }
}

impl Actor {
    /// Once `stop` is cancelled, no move is begun.
    pub fn new(client: Client, throttle: Throttle, stop: CancellationToken) -> Self {
        Self { client, throttle, stop, failed_to_aim: None }
    }

    /// `announce` hears of each request for a migration before it is sent: its method, and the name of the
    /// object that we create for it.
    pub async fn carry_out(
        &mut self,
        planned: &Move,
        guards: &Guards<'_>,
        mut announce: impl AsyncFnMut(Method, Option<Name>),
    ) -> Result<Attempt, Obstacle> {
        self.stop.run_until_cancelled(self.throttle.wait()).await;
        let taken = match planned.method {
            Method::Migrate => self.aim(planned, guards, &mut announce).await?,
            Method::Evict => self.offer_to_plugins(planned, guards).await?,
            _ => None,
        };
        if let Some(attempt) = taken {
            return Ok(attempt);
        }
        let method = if planned.method.migrates() { Method::Evacuate } else { Method::Evict };
        if method.migrates() {
            announce(method, None).await;
        }
        let sent = self.clear(planned, guards)?;
        let reply =
            requests::evict(&self.client, planned, method, guards.policy.document().grace_period_seconds)
                .await;
        let answer = Answer::to_eviction(method, if_sent(reply)?);
        // Not only KubeVirt may take an eviction into the background.
        let method = if answer == Answer::Migrating { Method::Evacuate } else { method };
        Ok(Attempt { answer, method, sent, migration: None, by_plugin: false })
    }

    /// Calls off a migration of ours. The mark goes first, or KubeVirt would only start another.
    pub async fn cancel(&self, stuck: &Stuck) -> Result<(), api::Error> {
        if let Some(node) = &stuck.evacuating_from {
            requests::unmark(&self.client, &stuck.vm, node).await?;
        }
        for (migration, uid) in &stuck.migrations {
            requests::abort(&self.client, migration, uid).await?;
        }
        Ok(())
    }

    /// Leaves `node` with just these of our taints, unless `permit` objects. Returns whether it did.
    pub async fn taint(
        &mut self,
        node: &str,
        taints: &[SoftTaint],
        permit: impl Fn() -> bool,
    ) -> Result<bool, api::Error> {
        self.throttle.wait().await;
        if !permit() {
            return Ok(false);
        }
        taints::set(&self.client, node, taints).await.map(|()| true)
    }

    /// Runs every check, and returns the time. Nothing may be awaited between this and the request.
    fn clear(&self, planned: &Move, guards: &Guards<'_>) -> Result<Timestamp, Obstacle> {
        let now = Timestamp::now();
        let cluster = guards.view.snapshot().map_err(|pause| Obstacle::Halt(pause.message))?;
        let input = Input::new(guards.policy, &cluster, guards.usage, guards.history, now);
        recheck(&input, guards.planned_on, planned).map_err(Obstacle::Stale)?;
        if self.stop.is_cancelled() {
            return Err(Obstacle::Halt("the process is stopping".to_owned()));
        }
        (guards.permit)().map(|()| now).map_err(Obstacle::Halt)
    }

    /// `None` where KubeVirt cannot aim, so that the VM is to be evicted instead.
    async fn aim(
        &mut self,
        planned: &Move,
        guards: &Guards<'_>,
        announce: &mut impl AsyncFnMut(Method, Option<Name>),
    ) -> Result<Option<Attempt>, Obstacle> {
        let hostname = planned.target.as_ref().and_then(|target| guards.planned_on.node(target)?.hostname());
        let may_aim = self.failed_to_aim.is_none_or(|at| at.elapsed() > RETRY_AIMING_AFTER);
        let Some(hostname) = hostname.filter(|_| may_aim) else { return Ok(None) };
        let name = Name::from(requests::migration_name(Timestamp::now()));
        announce(Method::Migrate, Some(name.clone())).await;
        let sent = self.clear(planned, guards)?;
        match requests::migrate(&self.client, planned, &name, hostname).await {
            Err(err) if requests::cannot_aim(&err) => {
                info!(%err, "Migrations cannot be aimed here, so VMs are evicted and the scheduler places them");
                self.failed_to_aim = Some(Instant::now());
                Ok(None)
            }
            reply => {
                let (answer, migration) = (Answer::to_migration(if_sent(reply)?), Some(name));
                Ok(Some(Attempt { answer, method: Method::Migrate, sent, migration, by_plugin: false }))
            }
        }
    }

    async fn offer_to_plugins(
        &self,
        planned: &Move,
        guards: &Guards<'_>,
    ) -> Result<Option<Attempt>, Obstacle> {
        for plugin in guards.policy.evict_plugins::<Box<dyn DynEvict>>(&planned.profile) {
            let sent = self.clear(planned, guards)?;
            let answer = match timeout(api::CALL_TIMEOUT, plugin.as_ref().evict(planned, &self.client)).await
            {
                Ok(Handling::Pass) => continue,
                Ok(Handling::Evicted) => Answer::Evicted,
                Ok(Handling::Refused(why)) => Answer::Refused(why),
                Err(_) => Answer::Unknown("an evict plugin did not answer in time".to_owned()),
            };
            return Ok(Some(Attempt {
                answer,
                method: Method::Evict,
                sent,
                migration: None,
                by_plugin: true,
            }));
        }
        Ok(None)
    }
}

/// Stops at a failure that says nothing about this move, and that every other would meet too.
fn if_sent(reply: Result<(), api::Error>) -> Result<Result<(), api::Error>, Obstacle> {
    match reply {
        Err(api::Error::Unreachable(why)) => {
            Err(Obstacle::Halt(format!("cannot reach the API server: {why}")))
        }
        Err(api::Error::Status { code: 401, .. }) => {
            Err(Obstacle::Halt("the API server rejects our token".to_owned()))
        }
        // A budget and KubeVirt's webhook answer 429 too, in other words.
        Err(api::Error::Status { code: 429, message }) if message.contains("Too many requests") => {
            Err(Obstacle::Halt("the API server is overloaded".to_owned()))
        }
        reply => Ok(reply),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overloaded_server_is_not_asked_about_other_pods() {
        let halts = |body: &str| if_sent(Err(api::Error::from_reply(429, body.as_bytes()))).is_err();
        assert!(halts("Too many requests, please try again later.\n"));
        assert!(!halts(r#"{"message":"Cannot evict pod as it would violate the pod's disruption budget."}"#));
    }
}
