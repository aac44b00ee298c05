//! `descheduler explain`

mod past;
mod tenant;

use anyhow::{Context, Result, bail, ensure};
use descheduler_core::{
    framework::Registry,
    model::{Cluster, Key, Name},
    policy::Policy,
    preview::{self, explain_pending, explain_start, past::When},
    score::Score,
};
use jiff::Timestamp;

use super::{
    Exit,
    live::Live,
    output::{Presentation, Terminal},
    sources::{Need, Sources},
    supposition::Supposition,
    words::past_time,
};
use crate::{
    measure,
    report::{self, Scored, Situation, explain::NodeAnswer},
};

const EXAMPLES: &str = "\
Examples:
  descheduler explain vm/db -n prod                       Why was this VM not moved?
  descheduler explain vm/prod/db --at 02:00               Why was it slow last night?
  descheduler explain node/worker-3 --since 24h           Was this node overloaded?
  descheduler explain shop/web-5d9c7-x2k8f                The same for a pod
  descheduler explain vm/prod/new                         Why is it pending, and what would help?
  descheduler explain vm/prod/stopped                     Where would it start?
  descheduler explain node/worker-3                       Why is this node still busy?
  descheduler explain vm/prod/db --policy edited.yaml     Would this edit move it?";

/// The past is read from Prometheus, so it cannot be asked of files or of a changed cluster.
const PRESENT_ONLY: [&str; 5] = ["cluster", "usage", "now", "without", "add_node"];

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A pod, VM or node, as [pod/|vm/|node/][NAMESPACE/]NAME, or as a kind and a name
    #[arg(value_name = "SUBJECT", required = true, num_args = 1..=2)]
    subject: Vec<String>,
    /// The pod's or VM's namespace [default: the context's, or the only one that has the name]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Say what it was like then, such as 02:00, 'yesterday 02:00' or '2026-01-31 02:00', in the local zone
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "since", conflicts_with_all = PRESENT_ONLY)]
    at: Option<Timestamp>,
    /// Say what it has been like since then, such as 12h, 7d or monday
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with_all = PRESENT_ONLY)]
    since: Option<Timestamp>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    supposition: Supposition,
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    past_time(text, Timestamp::now())
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    if args.sources.cluster.is_some() || args.sources.now.is_some() {
        return present(&args, None, registry, terminal).await;
    }
    let live = Live::connect(&args.sources.connection, terminal).await?;
    match args.at.map(When::At).or(args.since.map(When::Since)) {
        Some(when) => past::run(&args, when, &live, registry, terminal).await,
        None if live.is_tenant().await => tenant::run(&args, &live, terminal).await,
        None => present(&args, Some(&live), registry, terminal).await,
    }
}

async fn present(
    args: &Args,
    live: Option<&Live<'_>>,
    registry: &Registry,
    terminal: &Terminal,
) -> Result<Exit> {
    let mut situation = args.sources.load_over(live, Need::Any, registry, terminal).await?;
    args.supposition.impose(&mut situation, terminal)?;
    let cluster = &situation.cluster;
    let found = find(cluster, &args.subject.join("/"), args.namespace.as_deref(), &situation.namespace)?;
    if let Some(answer) =
        pod_of(cluster, found.clone()).ok().and_then(|pod| explain_pending(&situation.input(), &pod))
    {
        terminal.present(&args.presentation, &answer, || report::pending(&situation, &answer))?;
        return Ok(Exit::Done);
    }
    ensure!(!situation.settings.origin.is_empty(), "found no policy in {}; pass --policy", situation.origin);
    if let Some(answer) = explain_start(&situation.input(), &found.1).filter(|_| found.0 == Type::Vm) {
        terminal.present(&args.presentation, &answer, || report::start(&situation, &answer))?;
        return Ok(Exit::Done);
    }
    let pod = match found {
        (Type::Node, node) => {
            let answer = node_answer(&situation, node.name);
            terminal.present(&args.presentation, &answer, || report::node(&situation, &answer))?;
            return Ok(Exit::Done);
        }
        found => pod_of(cluster, found)?,
    };
    let explanation = preview::explain(&situation.input(), &pod)
        .with_context(|| format!("pod {pod} is on no node, so there is nothing to move"))?;
    let mut scored = Scored { answer: &explanation, score: None, cluster_score: None };
    if let Some((live, vm)) = live.zip(cluster.pod(&pod).and_then(|pod| pod.vm())) {
        scored.score = vm_score(args, live, &situation.settings.policy, &vm).await;
        scored.cluster_score = live.cluster_score().await;
    }
    terminal
        .present(&args.presentation, &scored, || scored.onto(report::workload(&situation, &explanation)))?;
    Ok(Exit::Done)
}

/// `None` if no Prometheus answers, which the rest of an answer can do without.
async fn vm_score(args: &Args, live: &Live<'_>, policy: &Policy, vm: &Key) -> Option<Score> {
    let endpoint = args.sources.monitoring.find(live).await;
    let source = endpoint.source(live, policy, Some(&endpoint.choose(policy)?));
    measure::vm_score(&source, vm, Timestamp::now()).await.ok()
}

/// The pod that a name stands for. For a VM it is the one that runs it, or else the one that waits to.
pub fn find_pod(situation: &Situation, subject: &str, namespace: Option<&str>) -> Result<Key> {
    pod_of(&situation.cluster, find(&situation.cluster, subject, namespace, &situation.namespace)?)
}

fn pod_of(cluster: &Cluster, (kind, key): (Type, Key)) -> Result<Key> {
    match kind {
        Type::Node => bail!("{key} is a node; name a VM or a pod"),
        Type::Pod => Ok(key),
        Type::Vm => {
            // Until its pod is running, a VM names no node.
            let starting = || cluster.pods().find(|pod| pod.runs_vm() && pod.vm().as_ref() == Some(&key));
            let vm = cluster.vm(&key);
            let launcher =
                vm.and_then(|vm| cluster.launcher(vm).or_else(|| vm.node.is_none().then(starting)?));
            Ok(launcher
                .with_context(|| format!("VM {key} is not running, so there is nothing to move"))?
                .key
                .clone())
        }
    }
}

fn node_answer(situation: &Situation, node: Name) -> NodeAnswer {
    let mut plan = descheduler_core::plan(&situation.input());
    let touches = |from: &Name, to: &Option<Name>| *from == node || to.as_ref() == Some(&node);
    plan.evictions.retain(|made| touches(&made.node, &made.target));
    plan.recommendations.retain(|it| touches(&it.planned.node, &it.planned.target));
    plan.in_flight.retain(|flight| touches(&flight.node, &flight.target));
    plan.kept.retain(|kept| kept.node == node);
    let records = situation.history.records().iter();
    NodeAnswer {
        history: records.filter(|record| touches(&record.made.node, &record.made.target)).cloned().collect(),
        node_report: plan.nodes.into_iter().find(|report| report.name == node),
        paused: plan.paused,
        evictions: plan.evictions,
        recommendations: plan.recommendations,
        in_flight: plan.in_flight,
        kept: plan.kept,
        notes: plan.notes,
        node,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Pod,
    Vm,
    Node,
}

impl Type {
    /// Takes the names that kubectl takes and prints.
    fn named(word: &str) -> Option<Self> {
        match word.to_lowercase().trim_end_matches(".kubevirt.io").trim_end_matches('s') {
            "po" | "pod" => Some(Self::Pod),
            "vm" | "vmi" | "virtualmachine" | "virtualmachineinstance" => Some(Self::Vm),
            "no" | "node" => Some(Self::Node),
            _ => None,
        }
    }

    /// `vms/db` may name a kind or a namespace, so there may be two.
    pub fn readings(subject: &str) -> Vec<(Option<Self>, Key)> {
        let typed = subject
            .split_once('/')
            .and_then(|(word, rest)| Some((Some(Self::named(word)?), Key::from(rest))));
        typed.into_iter().chain([(None, Key::from(subject))]).collect()
    }

    fn word(self) -> &'static str {
        match self {
            Self::Pod => "pod",
            Self::Vm => "vm",
            Self::Node => "node",
        }
    }
}

fn find(
    cluster: &Cluster,
    subject: &str,
    namespace: Option<&str>,
    usual_namespace: &str,
) -> Result<(Type, Key)> {
    let readings = Type::readings(subject);
    let is_meant = |(kind, key): &(Type, Key)| {
        readings.iter().any(|(wanted_kind, wanted)| {
            let wanted_namespace = Some(&*wanted.namespace).filter(|it| !it.is_empty()).or(namespace);
            let is_named_node = *wanted_kind == Some(Type::Node);
            wanted.name == key.name
                && wanted_kind.is_none_or(|wanted| wanted == *kind)
                && (is_named_node || wanted_namespace.is_none_or(|wanted| *wanted == *key.namespace))
        })
    };
    let nodes = cluster.nodes().map(|node| (Type::Node, Key::global(node.name.clone())));
    let vms = cluster.vms().map(|vm| &vm.key).chain(cluster.stopped_vms()).map(|vm| (Type::Vm, vm.clone()));
    let pods = cluster.pods().map(|pod| (Type::Pod, pod.key.clone()));
    let mut found: Vec<_> = nodes.chain(vms).chain(pods).filter(is_meant).collect();
    if found.iter().any(|(_, key)| *key.namespace == *usual_namespace) {
        found.retain(|(kind, key)| *kind == Type::Node || *key.namespace == *usual_namespace);
    }
    let place = namespace.map(|namespace| format!(" in the namespace {namespace}")).unwrap_or_default();
    ensure!(!found.is_empty(), "found no pod, VM or node called {subject}{place}");
    if found.len() > 1 {
        let names: Vec<_> =
            found.iter().take(5).map(|(kind, key)| format!("{}/{key}", kind.word())).collect();
        bail!("{subject} fits {} objects; name one, such as {}", found.len(), names.join(" or "));
    }
    Ok(found.remove(0))
}
