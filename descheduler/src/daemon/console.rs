//! Starts the console, and keeps it supplied from the engine.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use descheduler_core::model::Kind;
use descheduler_core::policy::Policy;
use descheduler_runtime::{client, server};
use kube::Config;
use tokio::sync::watch;
use tracing::warn;

use super::Controller;
use crate::console::{self, Feed, Findings, Home, Login, Sessions};
use crate::engine::Engine;
use crate::flags::Flags;
use crate::report::Settings;
use crate::watch::Cache;

/// So that browsers cannot take the file descriptors that a cycle needs.
pub const MAX_CONNECTIONS: usize = 256;
/// When the CPU is short, the console gets about a tenth of what any other thread does.
const NICENESS: i32 = 10;

pub struct ConsoleSupply {
    findings: watch::Sender<Findings>,
    /// The one in the findings.
    policy: Option<Rc<Policy>>,
}

pub async fn start_console(
    flags: &Flags,
    config: &Config,
    cache: &mut Cache,
) -> Result<Option<ConsoleSupply>> {
    let Some(address) = flags.serving.console_address() else { return Ok(None) };
    ensure!(!flags.descheduling_interval.is_zero(), "--console-port needs a --descheduling-interval");
    // It shows VMs and plans drains, whatever the policy reads.
    cache.follow(Kind::ALL.iter().copied()).await;
    let home = Home {
        status: flags.status_configmap.clone(),
        has_resource: flags.resource.is_some(),
        is_automatic: !flags.dry_run,
        is_occasional: false,
    };
    let (findings, shown) = watch::channel(Findings { home: Some(home), ..Findings::default() });
    let (view, config, tls) = (cache.view(), config.clone(), flags.serving.console_tls()?);
    let oauth_client = flags.serving.console_oauth_client.clone();
    let started = console::on_own_thread(move || async move {
        // On Linux that is this thread's priority, which those that it starts inherit.
        if let Err(err) = rustix::process::setpriority_process(None, NICENESS) {
            warn!(%err, "Cannot lower the console's priority");
        }
        let feed = Feed::live(view, shown, client::for_calls(&config)?);
        let login = Login::Cluster(Box::new(Sessions::new(&config, oauth_client)?));
        Ok(server::serve_routes(address, &tls, console::routes(feed, login), MAX_CONNECTIONS).await?)
    });
    started.await?;
    Ok(Some(ConsoleSupply { findings, policy: None }))
}

impl Controller {
    /// Cycles may be an hour apart, and a page should not show the load of an hour ago.
    pub(super) async fn measure_for_console(&mut self, engine: &mut Engine) {
        let policy = self.inputs.policy_file.last_valid().filter(|policy| policy.needs().history);
        if let Some(policy) = policy.filter(|_| self.console.is_some() && self.inputs.is_usage_old()) {
            // The pages say so if the view is stale.
            let _ = self.measure(engine, &policy).await;
        }
    }

    pub(super) fn supply_console(&mut self, engine: &Engine) {
        let Some(supply) = &mut self.console else { return };
        let policy = self.inputs.policy_file.last_valid();
        let new_policy = policy.filter(|new| supply.policy.as_ref().is_none_or(|old| !Rc::ptr_eq(old, new)));
        supply.findings.send_if_modified(|findings| {
            let new_plan = engine
                .plan
                .as_ref()
                .filter(|new| findings.plan.as_ref().is_none_or(|old| !Arc::ptr_eq(old, new)));
            let is_new =
                new_policy.is_some() || new_plan.is_some() || !Arc::ptr_eq(&findings.usage, &engine.usage);
            findings.usage = Arc::clone(&engine.usage);
            if let Some(plan) = new_plan {
                findings.plan = Some(Arc::clone(plan));
            }
            if let Some(policy) = &new_policy {
                findings.settings =
                    Settings { policy: Policy::clone(policy), installed: true, ..Settings::default() };
                findings.prometheus = policy.prometheus().map(|_| self.inputs.collector.source(policy));
            }
            is_new
        });
        if new_policy.is_some() {
            supply.policy = new_policy;
        }
    }
}
