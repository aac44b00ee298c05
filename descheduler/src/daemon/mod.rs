//! The long-running process: start, lead, run cycles, stop.

mod answers;
mod console;
mod controller;
mod holds;
mod inputs;
mod orphan;
mod placement;
mod policy_file;
mod publisher;
mod relay;
mod schedule;
mod steps;
mod triggers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use descheduler_core::framework::Registry;
use descheduler_core::plan::{Pause, PauseReason};
use descheduler_runtime::health::Health;
use descheduler_runtime::lease::Election;
use descheduler_runtime::{client, logging, server, shutdown};
use tokio::time::{Instant, timeout};
use tracing::{error, info, warn};

use self::controller::Controller;
use self::holds::SeenApprovals;
use self::inputs::Inputs;
use self::policy_file::PolicyFile;
use self::publisher::Publisher;
use self::schedule::Schedule;
use crate::act::Actuator;
use crate::api::Throttle;
use crate::engine::{Engine, Options, PolicySource};
use crate::flags::{Flags, TraceFlags};
use crate::measure::{PrometheusAccess, UsageCollector};
use crate::recorder::Recorder;
use crate::tell::status::StatusStore;
use crate::tell::{Events, Metrics, Reporter, Traces};
use crate::watch::Cache;

/// How long a single cycle may wait for its moves, as no next one ends it.
const LONGEST_SINGLE_CYCLE: Duration = Duration::from_secs(3600);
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
    let path = flags
        .policy_config_file
        .clone()
        .context("--policy-config-file is required; see `descheduler flags`")?;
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
    let webhook = placement::start_webhook(&flags, &api, policy_file.last_valid().as_deref())?;
    if let Some(address) = flags.serving.address() {
        let mut series = (!flags.serving.disable_metrics).then(|| metrics.series(api.clone()));
        if let Some((webhook, series)) = webhook.as_ref().zip(series.as_mut()) {
            webhook.register_metrics(&mut series.open);
        }
        server::serve(address, &flags.serving.tls()?, health.clone(), series).await?;
    }
    let traces = start_traces(&flags.traces)?;
    info!(v = 1, version = env!("CARGO_PKG_VERSION"), dryRun = flags.dry_run, "Starting the descheduler");

    let stop = signalled.child_token();
    let mut leader = None;
    if let Some(timing) = timing {
        let election = Election::new(api.clone(), &flags.election.namespace, &flags.election.name, timing)
            .reporting_to(health.clone());
        leader = tokio::select! {
            term = election.acquire() => Some(term),
            Err(error) = relay::relay_to_leader(&flags, &api) => return Err(error),
            () = signalled.cancelled() => return Ok(()),
        };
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

    if let Some(resource) = &flags.resource {
        tokio::spawn(orphan::watch_over_operator(api.clone(), resource.namespace.to_string()));
    }

    let throttle = Throttle::new(flags.client.qps, flags.client.burst);
    let access = PrometheusAccess {
        ca_file: flags.usage.prometheus_ca_file.clone(),
        token_file: flags.usage.prometheus_token_file.clone(),
        password_file: flags.usage.prometheus_password_file.clone(),
        ..PrometheusAccess::default()
    };
    let collector = UsageCollector::new(api.clone(), config.clone(), access, flags.usage.usage_step);
    let collector = collector.reporting_pressure(flags.status_configmap.is_some()).running_once(runs_once);
    let events = (!flags.dry_run).then(|| Events::start(api.clone(), throttle.clone()));
    let home = flags.resource.as_ref().or(flags.status_configmap.as_ref()).map(|name| name.namespace.clone());
    let cache = Cache::new(&config, flags.max_view_age, Arc::clone(&metrics))?;
    let mut cache = cache.at_home(home.unwrap_or_default());
    let console = stop.run_until_cancelled(console::start_console(&flags, &config, &mut cache)).await;
    let console = console.transpose()?.flatten();

    let inputs = Inputs::new(policy_file, collector, cache.node_events(), &flags);
    let store =
        flags.status_configmap.clone().map(|name| StatusStore::new(api.clone(), name, flags.max_view_age));
    let mut publisher = Publisher::new(store, health.clone(), Arc::clone(&metrics));
    publisher.status.policy_hash = inputs.policy_file.hash();
    publisher.status.dry_run = flags.dry_run;

    let actuator = Actuator::new(api.clone(), throttle, stop, leader).reporting_to(health);
    let options = Options {
        is_dry_run: flags.dry_run,
        retries_for_ever: !runs_once,
        migration_timeout: flags.migration_timeout,
    };
    let mut engine = Engine::new(cache, actuator, Reporter::new(metrics, events), options);
    engine.source = flags.resource.clone().map(PolicySource::Resource);
    engine.recorder = flags.status_configmap.clone().map(|name| Recorder::new(api, name, None));

    let interval = if runs_once { LONGEST_SINGLE_CYCLE } else { flags.descheduling_interval };
    let schedule =
        Schedule::new(interval, flags.node_event_debounce, flags.node_event_min_gap, Instant::now());
    let mut controller = Controller {
        flags,
        inputs,
        schedule,
        publisher,
        traces,
        answers: answers::Answers::default(),
        webhook,
        console,
        cycle: None,
        triggers: BTreeSet::new(),
        approvals: SeenApprovals::default(),
    };
    let outcome = engine.run(&mut controller).await;
    let pause = controller.publisher.status.paused.clone();
    shut_down(engine, controller).await;
    outcome?;
    if let Some(pause) = pause.filter(|_| runs_once) {
        bail!(pause.message);
    }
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

async fn shut_down(mut engine: Engine, mut controller: Controller) {
    let farewell = async {
        controller.publish(&mut engine).await;
        // A single cycle leaves its taints to steer the replacements. Any other cannot count on an
        // operator to remove them, as that may have gone first.
        if !controller.runs_once() {
            engine.actuator.remove_taints(&engine.cache.last_seen()).await;
        }
    };
    let _ = timeout(FAREWELL_TIMEOUT, farewell).await;
    engine.actuator.resign().await;
    let logbook = async {
        if let Some(mut recorder) = engine.recorder.filter(|_| controller.publisher.is_stored()) {
            // It logs any failure, and the next start takes the moves from the status.
            let _ = timeout(FAREWELL_TIMEOUT, recorder.finish()).await;
        }
    };
    tokio::join!(engine.reporter.flush(), controller.traces.flush(), logbook);
}
