//! `descheduler plan`

use anyhow::{Result, anyhow};
use descheduler_core::{framework::Registry, internal::drain_together, plan::Plan, preview, resource::Spec};
use jiff::SignedDuration;

use super::{
    Exit,
    output::{Console, Presentation},
    report,
    saved::SavedPlan,
    situation::{Need, Sources},
};

const EXAMPLES: &str = "\
Examples:
  descheduler plan                          What would the cluster's descheduler do now?
  descheduler plan --policy edited.yaml     What would it do after this edit?
  descheduler plan --cycles 20              How long until the cluster is at rest?
  descheduler plan --drain worker-3         Can I take this node down?
  descheduler plan -o html > report.html    A page to attach to a change request
  descheduler plan -o json > plan.json      A plan for `descheduler apply`";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Look up to this many cycles ahead, until nothing moves
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    cycles: Option<u16>,
    /// Show what draining these nodes together would do, in place of a cycle
    #[arg(long, value_name = "NODE,...", value_delimiter = ',', conflicts_with_all = ["cycles", "namespace"])]
    #[arg(action = clap::ArgAction::Append)]
    drain: Vec<String>,
    /// List only this namespace's workloads; the whole cluster is still planned
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    sources: Sources,
}

pub async fn run(args: Args, registry: &Registry, console: &Console) -> Result<Exit> {
    let Args { cycles, drain, namespace, presentation, sources } = args;
    let need = if drain.is_empty() { Need::Policy } else { Need::Nothing };
    let situation = sources.load(need, registry, console).await?;

    if !drain.is_empty() {
        let nodes: Vec<&str> = drain.iter().map(|node| node.trim().trim_start_matches("node/")).collect();
        let drain =
            drain_together(&situation.cluster, &nodes).map_err(|node| anyhow!("there is no node {node}"))?;
        let shown = console.present(&presentation, &drain, || report::drain(&situation, &drain));
        return if drain.is_clear() {
            shown.map(|()| Exit::Done)
        } else {
            super::output::even_unread(shown, Exit::No)
        };
    }
    let namespace = namespace.as_deref();
    if let Some(cycles) = cycles {
        let usual = SignedDuration::from_secs(Spec::default().interval_seconds().into());
        let interval = situation.settings.interval.unwrap_or(usual);
        let mut outlook = preview::look_ahead(&situation.input(), cycles.into(), interval);
        let elsewhere = outlook.plans.iter_mut().map(|plan| narrow(plan, namespace)).sum();
        let report = || report::outlook(&situation, &outlook, interval).narrowed(namespace, elsewhere);
        console.present(&presentation, &outlook, report)?;
    } else {
        let mut plan = descheduler_core::plan(&situation.input());
        let elsewhere = narrow(&mut plan, namespace);
        let saved = SavedPlan { plan, policy: (&situation.settings).into() };
        let report = || report::plan(&situation, &saved.plan).narrowed(namespace, elsewhere);
        console.present(&presentation, &saved, report)?;
    }
    Ok(Exit::Done)
}

/// Leaves out the workloads of other namespaces, and returns how many of them move.
fn narrow(plan: &mut Plan, namespace: Option<&str>) -> usize {
    let Some(namespace) = namespace else { return 0 };
    let planned = plan.evictions.len();
    plan.evictions.retain(|made| *made.pod.namespace == *namespace);
    plan.kept.retain(|kept| *kept.pod.namespace == *namespace);
    plan.in_flight.retain(|flight| *flight.workload.namespace == *namespace);
    planned - plan.evictions.len()
}
