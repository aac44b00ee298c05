//! `descheduler replay`

use anyhow::{Context, Result, bail};
use descheduler_core::{
    Input,
    duration::GoDuration,
    framework::Registry,
    policy::{Document, Policy},
    record::History,
    replay::{Events, Replay, ReplayError, Script, check_replay_size, recount, replay, rewind},
    resource::Aggressiveness,
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Exit, input,
    live::Live,
    output::{Presentation, Terminal},
    settings::{Form, Written},
    sources::{Need, Sources},
    words::{date_and_time, length_of_time},
};
use crate::{
    measure::{self, Recording},
    report::{self, Comparison, Settings, Situation},
};

const EXAMPLES: &str = "\
Examples:
  descheduler replay --since 7d                        Set the last week beside what would have been done
  descheduler replay --since 7d -o html > week.html    Draw each host's load, with the moves
  descheduler replay --policy p.yaml --cluster c.json --usage u.json --from 2026-06-01T00:00:00Z";

const BALANCER: &str = "LoadAwareRebalance";
const LEVELS: [Aggressiveness; 3] =
    [Aggressiveness::Conservative, Aggressiveness::Moderate, Aggressiveness::Aggressive];
/// Also the time between the samples that are read from Prometheus.
const DEFAULT_INTERVAL: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("start").required(true))]
pub struct Args {
    /// How far back to start, such as 7d or 36h
    #[arg(long, value_name = "DURATION", group = "start", value_parser = length_of_time)]
    since: Option<SignedDuration>,
    /// The time of the first cycle; the usage before it is history
    #[arg(long, value_name = "TIME", group = "start", value_parser = date_and_time)]
    from: Option<Timestamp>,
    /// The time between two cycles [default: the policy's, or 5m]
    #[arg(long, value_name = "DURATION")]
    interval: Option<GoDuration>,
    /// VMs that start and stop, and hosts that are drained or fail, as JSON or YAML
    #[arg(long, value_name = "FILE", requires = "usage")]
    events: Option<input::Source>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Serialize)]
struct Answer<'a> {
    /// Under the policy as it is written.
    #[serde(flatten)]
    replay: &'a Replay,
    assumptions: &'a [String],
    #[serde(flatten)]
    comparison: Option<&'a Comparison>,
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    if args.sources.cluster.is_none() && args.sources.usage.is_none() {
        return args.compare(registry, terminal).await;
    }
    let situation = args.sources.load(Need::Policy, registry, terminal).await?;
    check_replayable(&situation.settings)?;
    let from = args.start(situation.usage.end.unwrap_or(situation.now))?;
    let interval = args.interval.map(|it| it.0).or(situation.settings.interval).unwrap_or(DEFAULT_INTERVAL);
    let events: Events = args.events.as_ref().map(input::Source::parse).transpose()?.unwrap_or_default();
    // Whoever writes the events wants to see them answered, unless the policy says outright that it does not.
    let places = situation.settings.policy.document().placement != Some(false);
    let script = Script { from, interval, events: &events, places };
    let replay = play(&situation.input(), script, "Replaying", terminal).map_err(|error| {
        match (error.downcast_ref(), &args.events) {
            (Some(ReplayError::Events(_)), Some(file)) => error.context(file.to_string()),
            _ => error,
        }
    })?;
    args.present(&situation, &replay, None, &report::assumed_of_files(script), terminal)
}

impl Args {
    fn start(&self, end: Timestamp) -> Result<Timestamp> {
        self.from.or_else(|| end.checked_sub(self.since?).ok()).context("--since reaches too far back")
    }

    /// Sets what Prometheus remembers beside what each aggressiveness would have done.
    async fn compare(&self, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
        let Sources { policy, now, connection, monitoring, .. } = &self.sources;
        let given = policy.as_ref().map(input::policy::read).transpose()?;
        let now = now.map_or_else(Timestamp::now, |now| now.min(Timestamp::now()));
        let asked = self.start(now)?;
        let live = Live::connect(connection, terminal).await?;
        let prometheus = monitoring.find(&live).await;
        let settings = settings(&live, given, prometheus.url(), registry, terminal).await?;
        check_replayable(&settings)?;
        let named = (prometheus.choose(&settings.policy))
            .context("a replay reads the past from Prometheus, and none was found; pass --prometheus-url")?;
        let usual = settings.interval.map_or(DEFAULT_INTERVAL, |interval| interval.max(DEFAULT_INTERVAL));
        let interval = self.interval.map_or(usual, |it| it.0);
        let cluster = live.read(|_, _| {}).await?;
        check_replay_size(&cluster, now.duration_since(asked), interval)?;

        let (source, progress) = (
            prometheus.source(&live, &settings.policy, Some(&named)),
            terminal.progress("Reading Prometheus"),
        );
        let recording = measure::record(&source, &cluster, (asked, now), progress).await;
        let Recording { usage, arrivals, events, first, from } =
            recording.map_err(|error| prometheus.advising(error, &named))?;
        if from > asked {
            terminal.warn(format_args!(
                "Prometheus remembers the VMs only from {from}, so the replay starts there"
            ));
        }
        let situation = Situation {
            pools: Vec::new(),
            assumed: Vec::new(),
            origin: live.address(),
            namespace: live.config.default_namespace.clone(),
            settings,
            cluster: rewind(&cluster, &arrivals, from),
            usage: usage.into(),
            history: History::default(),
            now,
        };

        let Situation { settings, cluster, usage, history, .. } = &situation;
        let own = aggressiveness(settings.policy.document());
        let script = Script { from, interval, events: &events, places: settings.policy.places_vms() };
        let replay = play(&situation.input(), script, "Replaying the policy", terminal)?;
        let mut comparison = Comparison::new(recount(&situation.input(), from, &arrivals)?, own);
        for level in LEVELS.into_iter().filter(|_| own.is_some()) {
            let run = if own == Some(level) {
                replay.clone()
            } else {
                let policy = Policy::from_document(with_level(settings.policy.document(), level), registry)?;
                let input = Input::new(&policy, cluster, usage, history, now);
                play(&input, script, &format!("Replaying it as {level:?}"), terminal)?
            };
            comparison.add(level, run);
        }
        let assumptions = report::assumed_of_prometheus(script, from.duration_since(first));
        self.present(&situation, &replay, Some(&comparison), &assumptions, terminal)
    }

    fn present(
        &self,
        situation: &Situation,
        replay: &Replay,
        comparison: Option<&Comparison>,
        assumptions: &[String],
        terminal: &Terminal,
    ) -> Result<Exit> {
        let page = || report::replay(situation, replay, comparison, assumptions);
        terminal.present(&self.presentation, &Answer { replay, assumptions, comparison }, page)?;
        Ok(Exit::Done)
    }
}

/// A replay knows each workload's use, but not what anything else would have answered after other moves.
fn check_replayable(settings: &Settings) -> Result<()> {
    let needs = settings.policy.needs();
    let source = if !needs.queries.is_empty() {
        "a Prometheus query"
    } else if needs.metrics {
        "metrics.k8s.io"
    } else {
        return Ok(());
    };
    bail!(
        "{} cannot be replayed: it judges nodes by {source}, and what that would have answered after other \
         moves is unknown. Replay one with spec.virtualMachines, or with the strategy {BALANCER}",
        settings.origin
    )
}

fn play(input: &Input<'_>, script: Script<'_>, task: &str, terminal: &Terminal) -> Result<Replay> {
    let mut progress = terminal.progress(task);
    Ok(replay(input, script, &mut |done, cycles| progress(done as f64 / cycles as f64))?)
}

/// The given policy, or else the cluster's if it balances by each VM's load, or else the recommended one.
async fn settings(
    live: &Live<'_>,
    given: Option<Written>,
    prometheus: Option<&str>,
    registry: &Registry,
    terminal: &Terminal,
) -> Result<Settings> {
    if let Some(given) = given {
        return given.check(prometheus, registry, terminal);
    }
    let installed = live.installation_if_any().await.map(|it| it.settings(prometheus, registry, terminal));
    let (named, client) = match installed.transpose()? {
        Some(installed) if aggressiveness(installed.policy.document()).is_some() => return Ok(installed),
        Some(installed) => {
            let why = match check_replayable(&installed) {
                Ok(()) => format!("does not run {BALANCER}"),
                Err(_) => "cannot be replayed, as it judges nodes by a query or by metrics.k8s.io".to_owned(),
            };
            let Settings { origin, policy, .. } = installed;
            terminal.warn(format_args!("{origin} {why}, so the recommended settings are replayed"));
            (policy.prometheus().map(|named| named.url.clone()), policy.document().prometheus_client.clone())
        }
        None => Default::default(),
    };
    let manifest = json!({
        "apiVersion": "operator.openshift.io/v1", "kind": "KubeDescheduler",
        "spec": {"profiles": ["KubeVirtRelieveAndMigrate"], "virtualMachines": {"goal": "Contention"}},
    });
    let origin = "KubeVirtRelieveAndMigrate with virtualMachines.goal: Contention".to_owned();
    let recommended = Written { origin, form: Form::Resource { manifest, place: None } };
    let settings = recommended.check(named.as_deref().or(prometheus), registry, terminal)?;
    let mut document = settings.policy.document().clone();
    document.prometheus_client = client;
    Ok(Settings { policy: Policy::from_document(document, registry)?, ..settings })
}

/// That of the policy's first balancer, if it has one.
fn aggressiveness(document: &Document) -> Option<Aggressiveness> {
    let mut plugins = document.profiles.iter().flat_map(|profile| &profile.plugin_config);
    let written = &plugins.find(|plugin| plugin.name == BALANCER)?.args["aggressiveness"];
    Some(serde_json::from_value(written.clone()).unwrap_or_default())
}

fn with_level(document: &Document, level: Aggressiveness) -> Document {
    let mut document = document.clone();
    let plugins = document.profiles.iter_mut().flat_map(|profile| &mut profile.plugin_config);
    for plugin in plugins.filter(|plugin| plugin.name == BALANCER) {
        let mut args = plugin.args.as_object().cloned().unwrap_or_default();
        args.insert("aggressiveness".to_owned(), json!(level));
        plugin.args = Value::Object(args);
    }
    document
}
