//! Loads a [`Situation`] from a live cluster or from files.

use anyhow::{Result, bail};
use clap::ValueHint::FilePath;
use descheduler_core::{
    framework::Registry,
    policy::{API_VERSION, KIND, Policy, Prometheus},
    usage::Usage,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    input::{self, Source, dump::Dump},
    live::{Connection, Live, Monitoring},
    output::Terminal,
    settings::{PLATFORM_PROMETHEUS, Written},
    words::date_and_time,
};
use crate::report::{Settings, Situation};

/// How far `--now` may be from the clock, and still mean the present.
const PRESENT: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, clap::Args)]
pub struct Sources {
    /// A policy, KubeDescheduler or policy ConfigMap to use in place of the cluster's own
    #[arg(long, value_name = "FILE", value_hint = FilePath, help_heading = "Files")]
    pub policy: Option<Source>,
    /// A snapshot, or the output of `kubectl get`, to use in place of a live cluster
    #[arg(long, value_name = "FILE", value_hint = FilePath, help_heading = "Files")]
    #[arg(conflicts_with_all = ["prometheus_url", "descheduler_namespace"])]
    pub cluster: Option<Source>,
    /// Usage to use in place of what would be measured
    #[arg(long, value_name = "FILE", value_hint = FilePath, help_heading = "Files")]
    pub usage: Option<Source>,
    /// Plan as at this time, such as 2026-01-31T12:00:00Z [default: now, or a snapshot's time]
    #[arg(long, value_name = "TIME", help_heading = "Files", value_parser = date_and_time)]
    pub now: Option<Timestamp>,
    #[command(flatten)]
    pub connection: Connection,
    #[command(flatten)]
    pub monitoring: Monitoring,
}

/// What a question needs beside the cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Policy,
    /// The policy if there is one.
    Any,
    /// That, and each workload's last hour if Prometheus has it.
    Load,
    /// That, and its last week.
    Week,
    Nothing,
}

impl Sources {
    pub async fn load(&self, need: Need, registry: &Registry, terminal: &Terminal) -> Result<Situation> {
        self.load_over(None, need, registry, terminal).await
    }

    /// `live` is a connection that the command has already made.
    pub async fn load_over(
        &self,
        live: Option<&Live<'_>>,
        need: Need,
        registry: &Registry,
        terminal: &Terminal,
    ) -> Result<Situation> {
        self.check_time(terminal)?;
        // The small files come first, so that a slip in one costs no wait.
        let written = self.policy.as_ref().map(input::policy::read).transpose()?;
        let usage = self.usage.as_ref().map(Source::parse).transpose()?;
        let mut situation = match (&self.cluster, live) {
            (Some(source), _) => from_file(source, written, usage, need, registry, terminal)?,
            (None, Some(live)) => self.read_live(live, written, usage, need, registry, terminal).await?,
            (None, None) => {
                let live = Live::connect(&self.connection, terminal).await?;
                self.read_live(&live, written, usage, need, registry, terminal).await?
            }
        };
        situation.now = self.now.unwrap_or(situation.now);
        situation.history.observe(&situation.cluster, situation.now);
        terminal.working("Planning");
        Ok(situation)
    }

    /// A live cluster shows only the present, whatever `--now` says.
    fn check_time(&self, terminal: &Terminal) -> Result<()> {
        let Some(now) = self.now.filter(|_| self.cluster.is_none()) else { return Ok(()) };
        let ahead = now.duration_since(Timestamp::now());
        if ahead < -PRESENT && self.usage.is_none() {
            bail!(
                "--now {now} is in the past, and a live cluster shows only the present; pass a snapshot of \
                 that time with --cluster, or see `descheduler history` or `descheduler replay`"
            );
        }
        if ahead.abs() > PRESENT {
            terminal.warn(format_args!(
                "The cluster is read as it is at present; only the clock is set to {now}"
            ));
        }
        Ok(())
    }

    async fn read_live(
        &self,
        live: &Live<'_>,
        written: Option<Written>,
        usage: Option<Usage>,
        need: Need,
        registry: &Registry,
        terminal: &Terminal,
    ) -> Result<Situation> {
        let prometheus = self.monitoring.find(live).await;
        let (settings, history) = match need {
            Need::Nothing => Default::default(),
            Need::Any | Need::Load | Need::Week if written.is_none() => {
                let found = live.installation_if_any().await;
                let settings =
                    found.as_ref().map(|found| found.settings(prometheus.url(), registry, terminal));
                (settings.transpose()?.unwrap_or_default(), live.history(found.as_ref()).await)
            }
            _ => {
                let (settings, history) = live.settings(written.as_ref(), prometheus.url(), registry).await;
                (settings?, history)
            }
        };
        let cluster = live.read(|_, _| {}).await?;
        let usage = match usage {
            Some(usage) => usage,
            None => {
                match prometheus.choose(&settings.policy).filter(|_| matches!(need, Need::Load | Need::Week))
                {
                    Some(named) => {
                        prometheus
                            .measure(live, &reading_load(named, &settings.policy, need, registry)?, &cluster)
                            .await
                    }
                    None => prometheus.measure(live, &settings.policy, &cluster).await,
                }
            }
        };
        let (origin, namespace) = (live.address(), live.config.default_namespace.clone());
        Ok(Situation {
            origin,
            namespace,
            settings,
            cluster,
            usage: usage.into(),
            history,
            now: Timestamp::now(),
            ..Situation::default()
        })
    }
}

/// A policy that needs each workload's use, whatever the cluster's own policy reads.
pub fn reading_load(
    prometheus: Prometheus,
    policy: &Policy,
    need: Need,
    registry: &Registry,
) -> Result<Policy> {
    let goal = if need == Need::Week { "Contention" } else { "Evenness" };
    let document = serde_json::from_value(json!({
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metricsProviders": [{"source": "Prometheus", "prometheus": prometheus}],
        "prometheusClient": policy.document().prometheus_client,
        "profiles": [{
            "name": "load",
            "pluginConfig": [{"name": "LoadAwareRebalance", "args": {"goal": goal}}],
            "plugins": {"balance": {"enabled": ["LoadAwareRebalance"]}},
        }],
    }))?;
    Ok(Policy::from_document(document, registry)?)
}

fn from_file(
    source: &Source,
    written: Option<Written>,
    usage: Option<Usage>,
    need: Need,
    registry: &Registry,
    terminal: &Terminal,
) -> Result<Situation> {
    // Nothing is measured, so any URL will do.
    let check = |written: &Written| written.check(Some(PLATFORM_PROMETHEUS), registry, terminal);
    let given = written.as_ref().map(check).transpose()?;
    let Dump { cluster, snapshot, mut policies, status, pools, assumed } =
        input::dump::read(source, terminal)?;
    // A snapshot has only a stub of its KubeDescheduler, and its policy apart.
    policies.retain(|written| snapshot.is_none() || !written.is_resource());
    // A KubeDescheduler outranks the ConfigMap that was made from it.
    if policies.iter().any(Written::is_resource) {
        policies.retain(Written::is_resource);
    }
    let settings = match (given, snapshot.as_ref().and_then(|it| it.policy.as_ref()), &policies[..]) {
        (Some(given), ..) => given,
        _ if need == Need::Nothing => Settings::default(),
        (_, Some(saved), _) => Settings {
            installed: saved.installed,
            interval: saved.interval.map(|it| it.0),
            ..check(&saved.written())?
        },
        (_, _, [only]) => Settings { installed: true, ..check(only)? },
        (_, _, []) if need != Need::Policy => Settings::default(),
        (_, _, []) => bail!("{source} holds no policy; pass --policy"),
        (_, _, several) => bail!("{source} holds {} policies; pass one with --policy", several.len()),
    };
    let (measured, history, now) = match snapshot {
        Some(snapshot) => (snapshot.usage, snapshot.history, snapshot.time),
        None => (Usage::default(), status.unwrap_or_default().history, Timestamp::now()),
    };
    let (origin, namespace) = (source.to_string(), "default".to_owned());
    Ok(Situation {
        origin,
        namespace,
        settings,
        cluster,
        usage: usage.unwrap_or(measured).into(),
        history,
        now,
        pools,
        assumed,
    })
}
