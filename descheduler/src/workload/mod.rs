//! The long-running process: start, lead, run cycles, stop.

mod cycle;
mod follow_up;
mod policy_file;
mod schedule;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use descheduler_core::framework::Registry;
use descheduler_core::model::{Key, Name};
use descheduler_core::plan::{Pause, PauseReason};
use descheduler_core::status::Status;
use descheduler_runtime::health::Health;
use descheduler_runtime::lease::{Election, Leader};
use descheduler_runtime::shutdown::{self, CancellationToken};
use descheduler_runtime::{client, logging, server};
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{error, info, warn};

use self::policy_file::PolicyFile;
use self::schedule::Schedule;
use crate::act::Actor;
use crate::api::Throttle;
use crate::flags::{Flags, TraceFlags};
use crate::measure::{Meter, PrometheusAccess};
use crate::tell::status::StatusStore;
use crate::tell::{Events, Metrics, Teller, Traces};
use crate::watch::View;

/// Between cycles, moves are followed and health is judged this often.
const TICK: Duration = Duration::from_secs(5);
/// Longer than the slowest stretch of work whose every call meets its deadline.
const STUCK_AFTER: Duration = Duration::from_secs(30 * 60);
/// What is left to do at the end must fit a pod's grace period.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(10);

pub fn main(flags: Flags, registry: Registry) -> std::process::ExitCode {
    logging::init(flags.logs.output(), flags.logs.verbosity());
    // Planning runs on the main thread, so it never holds up the watches, the probes or the Lease.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let result = runtime.context("cannot start").and_then(|runtime| {
        let result = runtime.block_on(run(flags, registry));
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => std::process::ExitCode::SUCCESS,
        Err(err) => {
            error!(err = format!("{err:#}"), "Descheduler failed");
            std::process::ExitCode::FAILURE
        }
    }
}

async fn run(flags: Flags, registry: Registry) -> anyhow::Result<()> {
    let signalled = shutdown::on_signal()?;
    let path = flags.policy_config_file.clone().context("--policy-config-file is required; see --help")?;
    let mut policy_file = PolicyFile::new(path, flags.policy_hash.clone(), registry);
    if let Err(Pause { reason: PauseReason::InvalidPolicy, message }) = policy_file.load() {
        bail!(message);
    }
    let runs_once = flags.descheduling_interval.is_zero();
    ensure!(!(flags.election.enabled && runs_once), "--leader-elect needs a --descheduling-interval");
    let timing = (flags.election.enabled && !flags.dry_run).then(|| flags.election.timing()).transpose()?;

    let mut config = client::config(flags.client.kubeconfig().as_deref(), None).await?;
    // Inside a cluster, compression costs both ends more than it saves.
    config.disable_compression = true;
    let api = client::for_calls(&config)?;
    let (health, metrics) = (Health::default(), Arc::new(Metrics::default()));
    metrics.gauges.interval.set(flags.descheduling_interval.as_secs_f64());
    metrics.gauges.dry_run.set(flags.dry_run.into());
    if let Some(address) = flags.serving.address() {
        let registry = (!flags.serving.disable_metrics).then(|| metrics.registry());
        server::serve(address, &flags.serving.tls()?, health.clone(), registry).await?;
    }
    let traces = start_traces(&flags.traces)?;
    info!(v = 1, version = env!("CARGO_PKG_VERSION"), dryRun = flags.dry_run, "Starting the descheduler");

    let stop = signalled.child_token();
    let mut leader = None;
    if let Some(timing) = timing {
        let election = Election::new(api.clone(), &flags.election.namespace, &flags.election.name, timing)
            .reporting_to(health.clone());
        let Some(term) = signalled.run_until_cancelled(election.acquire()).await else { return Ok(()) };
        leader = Some(term);
    }
    metrics.gauges.leader.set(1.0);
    if let Some(term) = leader.clone() {
        let (stop, metrics) = (stop.clone(), Arc::clone(&metrics));
        tokio::spawn(async move {
            term.lost().await;
            // The process lives on until its last request is answered, and by then another may lead.
            metrics.gauges.leader.set(0.0);
            stop.cancel();
        });
    }

    let throttle = Throttle::new(flags.client.qps, flags.client.burst);
    let access = PrometheusAccess {
        ca_file: flags.usage.prometheus_ca_file.clone(),
        token_file: flags.usage.prometheus_token_file.clone(),
        ..PrometheusAccess::default()
    };
    let meter = Meter::new(api.clone(), config.clone(), access, flags.usage.usage_step);
    let events = (!flags.dry_run).then(|| Events::start(api.clone(), throttle.clone()));
    let mut status = Status::default();
    (status.policy_hash, status.dry_run) = (policy_file.hash(), flags.dry_run);
    let mut workload = Workload {
        view: View::new(&config, flags.max_view_age, Arc::clone(&metrics))?,
        meter: meter.reporting_pressure(flags.status_configmap.is_some()),
        actor: Actor::new(api.clone(), throttle, stop.clone()),
        teller: Teller::new(metrics, events),
        store: flags.status_configmap.clone().map(|name| StatusStore::new(api, name, flags.max_view_age)),
        status,
        is_restored: false,
        unseen: None,
        maintains_taints: false,
        uncancellable: BTreeSet::new(),
        flags,
        policy_file,
        traces,
        health,
        leader,
        stop,
    };
    let outcome = if runs_once { workload.run_once().await } else { workload.run_until_stopped().await };
    workload.finish().await;
    outcome?;
    ensure!(runs_once || signalled.is_cancelled(), "the Lease was lost");
    Ok(())
}

fn start_traces(flags: &TraceFlags) -> anyhow::Result<Traces> {
    if flags.endpoint.is_empty() {
        return Ok(Traces::default());
    }
    match Traces::start(flags).context("cannot export traces") {
        Err(err) if flags.optional => {
            warn!(err = format!("{err:#}"), "Running without traces");
            Ok(Traces::default())
        }
        result => result,
    }
}

struct Workload {
    flags: Flags,
    policy_file: PolicyFile,
    view: View,
    meter: Meter,
    actor: Actor,
    teller: Teller,
    traces: Traces,
    health: Health,
    leader: Option<Leader>,
    /// Cancelled by a signal, or by the loss of the Lease.
    stop: CancellationToken,

    status: Status,
    store: Option<StatusStore>,
    /// Whether `status` holds the stored history. Until then nothing may be moved or stored.
    is_restored: bool,
    /// Pods that we evicted and the view may still show as running, and when the last was.
    unseen: Option<(Vec<(Key, Name)>, Instant)>,
    /// Whether the soft taints are ours to remove. Otherwise another tainter may be at work.
    maintains_taints: bool,
    /// The stuck moves, by pod UID, that we have reported as beyond our reach.
    uncancellable: BTreeSet<Name>,
}

impl Workload {
    async fn run_once(&mut self) -> anyhow::Result<()> {
        self.cycle().await;
        match &self.status.paused {
            Some(pause) if pause.reason != PauseReason::NodesUpdating => bail!("{}", pause.message),
            _ => Ok(()),
        }
    }

    async fn run_until_stopped(&mut self) -> anyhow::Result<()> {
        let Flags { descheduling_interval, node_event_debounce, node_event_min_gap, .. } = self.flags;
        let mut schedule =
            Schedule::new(descheduling_interval, node_event_debounce, node_event_min_gap, Instant::now());
        let mut node_events = self.view.node_events();
        while !self.stop.is_cancelled() {
            schedule.cycle_started(Instant::now());
            node_events.mark_unchanged();
            let has_planned = self.cycle().await;
            let mut tick = Instant::now() + TICK;
            loop {
                tokio::select! {
                    biased;
                    () = self.stop.cancelled() => break,
                    () = sleep_until(schedule.due()) => break,
                    () = sleep_until(tick) => {
                        // A cycle that could not start is owed, however long the interval.
                        if !has_planned {
                            break;
                        }
                        self.stop.clone().run_until_cancelled(self.between_cycles()).await;
                        tick = Instant::now() + TICK;
                    }
                    _ = node_events.changed(), if self.flags.react_to_node_events => schedule.node_changed(Instant::now()),
                }
            }
        }
        Ok(())
    }

    async fn finish(mut self) {
        let farewell = async {
            self.publish().await;
            // A single cycle leaves its taints to steer the replacements, and the operator sees to its own.
            if !self.flags.descheduling_interval.is_zero() && self.flags.policy_hash.is_none() {
                self.remove_taints().await;
            }
        };
        let _ = timeout(FAREWELL_TIMEOUT, farewell).await;
        if let Some(leader) = self.leader {
            leader.release().await;
        }
        tokio::join!(self.teller.flush(), self.traces.flush());
    }

    fn leads(&self) -> bool {
        self.leader.as_ref().is_none_or(Leader::is_held)
    }

    fn set_paused(&mut self, pause: Option<Pause>) {
        match (&self.status.paused, &pause) {
            (Some(_), None) => info!("Resumed"),
            (old, Some(new)) if old.as_ref() != Some(new) => {
                warn!(reason = ?new.reason, why = new.message, "Paused, so nothing is moved")
            }
            _ => {}
        }
        self.status.paused = pause;
    }

    /// Brings health, gauges and the status ConfigMap up to date.
    async fn publish(&mut self) {
        self.show_health();
        let may_write = self.is_restored && self.leads();
        if let Some(store) = self.store.as_mut().filter(|_| may_write) {
            store.save(&self.status).await;
            self.show_health();
        }
    }

    fn show_health(&self) {
        let (pause, metrics) = (self.status.paused.as_ref(), &self.teller.metrics);
        metrics.set_paused(pause.map(|pause| pause.reason));
        metrics.gauges.view_age.set(self.view.age().unwrap_or_default().as_secs_f64());
        let cycle = self.status.last_cycle.as_ref();
        let failure = cycle.and_then(|cycle| cycle.strategy_failure().or(cycle.cut_short.as_deref()));
        metrics.gauges.last_cycle_failed.set(failure.is_some().into());
        let problem = (pause
            .filter(|pause| pause.reason != PauseReason::NodesUpdating)
            .map(|pause| pause.message.clone()))
        .or_else(|| self.view.check().err().map(|pause| pause.message))
        .or_else(|| self.meter.failure().map(String::from))
        .or_else(|| failure.map(|why| format!("the last cycle failed: {why}")))
        .or_else(|| self.store.as_ref()?.problem());
        self.health.set_problem(problem);
        self.health.expect_progress_within(STUCK_AFTER);
    }
}
