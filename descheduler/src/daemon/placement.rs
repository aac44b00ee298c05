//! Starts the placement webhook, and keeps it supplied from the engine.

use anyhow::{Result, ensure};
use descheduler_core::policy::Policy;
use kube::Client;
use tracing::warn;

use super::Controller;
use crate::api::Throttle;
use crate::engine::Engine;
use crate::flags::Flags;
use crate::tell::Events;
use crate::webhook::{Basis, Skip, Webhook, WebhookSettings};

pub fn start_webhook(flags: &Flags, api: &Client, policy: Option<&Policy>) -> Result<Option<Webhook>> {
    let Some(name) = flags.placement_webhook.clone() else {
        if policy.is_some_and(Policy::places_vms) {
            warn!("The policy's placement has no effect without --placement-webhook");
        }
        return Ok(None);
    };
    ensure!(!flags.descheduling_interval.is_zero(), "--placement-webhook needs a --descheduling-interval");
    let settings = WebhookSettings {
        name,
        address: flags.serving.placement_address(),
        tls: flags.serving.tls()?,
        is_dry_run: flags.dry_run,
    };
    let throttle = Throttle::new(flags.client.qps, flags.client.burst);
    let events = (!flags.dry_run).then(|| Events::start(api.clone(), throttle));
    Webhook::start(settings, api.clone(), events).map(Some)
}

impl Controller {
    /// VMs start between cycles too, so their hosts' load cannot wait for the next one.
    pub(super) async fn measure_for_webhook(&mut self, engine: &mut Engine) {
        let policy = self.inputs.policy_file.last_valid().filter(|policy| policy.places_vms());
        if let Some(policy) = policy.filter(|_| self.webhook.is_some() && self.inputs.is_usage_old()) {
            // A stale view stops the webhook too.
            let _ = self.measure(engine, &policy).await;
        }
    }

    pub(super) fn supply_webhook(&mut self, engine: &Engine) {
        let Some(webhook) = &self.webhook else { return };
        webhook.set_basis(self.basis(engine));
        let status = &mut self.publisher.status;
        status.placements = webhook.recent();
        let problem = webhook.problem(&engine.cache.last_seen());
        if let Some(problem) = problem.filter(|_| status.placement_problem.is_none()) {
            warn!("{problem}");
        }
        status.placement_problem = problem.map(str::to_owned);
    }

    fn basis(&self, engine: &Engine) -> Option<Basis> {
        if engine.is_stopping() || !engine.actuator.leads() {
            return None;
        }
        let hold = if self.inputs.collector.failure().is_some() || engine.cache.check().is_err() {
            Some(Skip::Stale)
        } else {
            self.publisher.status.paused.as_ref().map(|_| Skip::Paused)
        };
        Some(Basis {
            policy: self.inputs.policy_file.last_valid()?.as_ref().clone(),
            usage: engine.usage.clone(),
            measured: self.inputs.measured?.into_std(),
            history: engine.history.clone(),
            view: Box::new(engine.cache.viewer()),
            hold,
        })
    }
}
