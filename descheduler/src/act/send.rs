//! Sends one move, by the first way that takes it.

use std::time::Duration;

use descheduler_core::executor::{Answer, Attempt, Executor, Fault};
use descheduler_core::model::Name;
use descheduler_core::plan::{Method, Move};
use jiff::Timestamp;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::answer::interpret;
use super::plugin::{DynEvict, Handling};
use super::{Actuator, Live, requests};
use crate::api;

/// KubeVirt may be upgraded, or the right granted, while we run.
const RETRY_AIMING_AFTER: Duration = Duration::from_secs(600);

/// Why a move was not sent, or not taken in.
pub enum Obstacle {
    /// The executor has something else in mind by now.
    Outdated,
    Fault(Fault),
    /// We may move nothing any more.
    Forbidden(String),
}

impl From<Fault> for Obstacle {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// A move that the executor has given us to send.
pub struct Order<'a> {
    pub planned: &'a Move,
    pub executor: &'a mut Executor,
    pub live: &'a Live<'a>,
    /// Whether nothing has been awaited since.
    pub is_fresh: bool,
}

impl Actuator {
    pub(super) async fn send(
        &mut self,
        mut order: Order<'_>,
        announce: &mut impl AsyncFnMut(Move, Method, Option<Name>),
    ) -> Result<Attempt, Obstacle> {
        let planned = order.planned;
        self.throttle.take();
        let taken = match planned.method {
            Method::Migrate => self.aim(&mut order, announce).await?,
            Method::Evict => self.offer_to_plugins(&mut order).await?,
            _ => None,
        };
        if let Some(attempt) = taken {
            return Ok(attempt);
        }
        let method = if planned.method.migrates() { Method::Evacuate } else { Method::Evict };
        if method.migrates() {
            self.clear(&mut order)?;
            announce(planned.clone(), method, None).await;
        }
        let sent = self.clear(&mut order)?;
        let grace = order.live.policy.document().grace_period_seconds;
        Ok(interpret(method, sent, requests::evict(&self.client, planned, method, grace).await)?)
    }

    /// Runs every check, and returns the time. Nothing may be awaited between this and the request.
    fn clear(&self, order: &mut Order<'_>) -> Result<Timestamp, Obstacle> {
        let is_fresh = std::mem::take(&mut order.is_fresh);
        if !is_fresh && !order.live.ask(|input| order.executor.confirm(order.planned, input))? {
            return Err(Obstacle::Outdated);
        }
        if !self.leads() {
            return Err(Obstacle::Forbidden("the Lease was lost".to_owned()));
        }
        if self.stop.is_cancelled() {
            return Err(Obstacle::Forbidden("the process is stopping".to_owned()));
        }
        (order.live.permit)().map(|()| Timestamp::now()).map_err(Obstacle::Forbidden)
    }

    /// `None` where KubeVirt cannot aim, so that the VM is to be evicted instead.
    async fn aim(
        &mut self,
        order: &mut Order<'_>,
        announce: &mut impl AsyncFnMut(Move, Method, Option<Name>),
    ) -> Result<Option<Attempt>, Obstacle> {
        let planned = order.planned;
        let hostname = |target: &Name| order.live.cache.last_seen().node(target)?.hostname().cloned();
        let may_aim = self.failed_to_aim.is_none_or(|at| at.elapsed() > RETRY_AIMING_AFTER);
        let Some(hostname) = planned.target.as_ref().and_then(hostname).filter(|_| may_aim) else {
            return Ok(None);
        };
        let name = Name::from(requests::migration_name(self.clear(order)?));
        announce(planned.clone(), Method::Migrate, Some(name.clone())).await;
        let sent = self.clear(order)?;
        match requests::migrate(&self.client, planned, &name, &hostname).await {
            Err(err) if requests::cannot_aim(&err) => {
                info!(%err, "Migrations cannot be aimed here, so VMs are evicted and the scheduler places them");
                self.failed_to_aim = Some(Instant::now());
                Ok(None)
            }
            reply => Ok(Some(Attempt { migration: Some(name), ..interpret(Method::Migrate, sent, reply)? })),
        }
    }

    async fn offer_to_plugins(&self, order: &mut Order<'_>) -> Result<Option<Attempt>, Obstacle> {
        let planned = order.planned;
        for plugin in order.live.policy.evict_plugins::<Box<dyn DynEvict>>(&planned.profile) {
            let sent = self.clear(order)?;
            let answer = match timeout(api::CALL_TIMEOUT, plugin.as_ref().evict(planned, &self.client)).await
            {
                Ok(Handling::Pass) => continue,
                Ok(Handling::Evicted) => Answer::Evicted,
                Ok(Handling::Refused(why)) => Answer::Refused(why),
                Err(_) => Answer::Unknown("an evict plugin did not answer in time".to_owned()),
            };
            return Ok(Some(Attempt { by_plugin: true, ..Attempt::new(answer, Method::Evict, sent) }));
        }
        Ok(None)
    }
}
