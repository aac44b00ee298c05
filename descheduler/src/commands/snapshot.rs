//! `descheduler snapshot`

use anyhow::Result;
use clap::ValueHint::FilePath;
use descheduler_core::{
    framework::Registry,
    model::{Access, Kind},
    redact,
    usage::Usage,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Exit,
    input::{self, Source},
    live::{Connection, Live, Monitoring},
    output::Terminal,
    saved::{SavedPolicy, Snapshot},
    sources::{Need, reading_load},
};
use crate::report::text::inert_json;

const EXAMPLES: &str = "\
Examples:
  descheduler snapshot > cluster.json                             Save the cluster
  descheduler plan --cluster cluster.json                         See what it would have done then
  descheduler plan --cluster cluster.json --policy edited.yaml    Try another policy on it";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Save this policy, and the usage that it needs, in place of the cluster's own
    #[arg(long, value_name = "FILE", value_hint = FilePath)]
    policy: Option<Source>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    monitoring: Monitoring,
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    let written = args.policy.as_ref().map(input::policy::read).transpose()?;
    let live = Live::connect(&args.connection, terminal).await?;
    let prometheus = args.monitoring.find(&live).await;
    let (settings, history) = live.settings(written.as_ref(), prometheus.url(), registry).await;
    let settings = match written {
        Some(_) => Some(settings?),
        None => {
            settings.inspect_err(|error| terminal.warn(format_args!("No policy is saved: {error:#}"))).ok()
        }
    };

    let mut list = List::open(terminal);
    let on_object =
        |kind, json: &str| list.push(&redact(kind, json).unwrap_or_else(|_| unreadable(kind, json)));
    let cluster = live.read(on_object).await?;
    // That there is none has been said already, or is no fault.
    live.packed_logbook().await.iter().for_each(|config_map| list.push(config_map));

    let policy = settings.as_ref().map(|settings| settings.policy.clone()).unwrap_or_default();
    let mut usage = prometheus.measure(&live, &policy, &cluster).await;
    usage.problems.iter().for_each(|problem| terminal.warn(problem));
    if let Some(named) = prometheus.choose(&policy).filter(|_| !policy.needs().history) {
        // So that LoadAwareRebalance can be tried on the snapshot of a cluster that does not run it yet.
        let reading = reading_load(named, &policy, Need::Load, registry)?;
        add_history(&mut usage, prometheus.measure(&live, &reading, &cluster).await, terminal);
    }

    list.close(&Snapshot {
        version: Snapshot::VERSION,
        time: Timestamp::now(),
        forbidden: Kind::ALL
            .iter()
            .copied()
            .filter(|kind| cluster.access(*kind) == Access::Forbidden)
            .collect(),
        policy: settings.as_ref().map(SavedPolicy::from),
        usage,
        history,
    })?;
    Ok(Exit::Done)
}

fn add_history(usage: &mut Usage, measured: Usage, terminal: &Terminal) {
    if let Some(problem) = measured.problems.first() {
        return terminal.warn(format_args!("No usage history is saved: {problem}"));
    }
    (usage.step_seconds, usage.end) = (measured.step_seconds, measured.end);
    (usage.pods, usage.vms, usage.nodes) = (measured.pods, measured.vms, measured.nodes);
}

/// Stands for an object that cannot be decoded, and so cannot be redacted. It fails to decode too, so
/// a plan on the snapshot steers clear of it as a live one does.
fn unreadable(kind: Kind, json: &str) -> Value {
    let object: Value = serde_json::from_str(json).unwrap_or_default();
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
    json!({
        "apiVersion": kind.api_version(),
        "kind": kind.name(),
        "metadata": {"namespace": namespace, "name": object["metadata"]["name"], "labels": "unreadable"},
        "spec": {"nodeName": object["spec"]["nodeName"].as_str()},
    })
}

/// Writes a List as its items arrive, one on each line.
struct List<'a> {
    terminal: &'a Terminal,
    unwritten: String,
    separator: &'static str,
    written: Result<()>,
}

impl<'a> List<'a> {
    const CHUNK_BYTES: usize = 1 << 20;

    fn open(terminal: &'a Terminal) -> Self {
        let unwritten = r#"{"apiVersion":"v1","items":["#.to_owned();
        Self { terminal, unwritten, separator: "\n", written: Ok(()) }
    }

    fn push(&mut self, item: &Value) {
        self.unwritten += std::mem::replace(&mut self.separator, ",\n");
        self.unwritten += &inert_json(item.to_string());
        if self.unwritten.len() >= Self::CHUNK_BYTES {
            let chunk = std::mem::take(&mut self.unwritten);
            if self.written.is_ok() {
                self.written = self.terminal.print_more(chunk);
            }
        }
    }

    fn close(self, snapshot: &Snapshot) -> Result<()> {
        self.written?;
        let snapshot = inert_json(serde_json::to_string(snapshot)?);
        self.terminal
            .print(format!("{}\n],\n\"snapshot\":{snapshot},\n\"kind\":\"List\"}}\n", self.unwritten))
    }
}
