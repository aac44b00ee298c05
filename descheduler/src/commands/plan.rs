//! `descheduler plan`

use anyhow::{Result, anyhow, ensure};
use descheduler_core::{
    framework::Registry,
    model::Name,
    plan::Plan,
    planner::{Batch, Feasibility, Rearrangement, rearrange},
    preview::{drain_together, look_ahead_each},
    resource::Spec,
};
use jiff::SignedDuration;
use serde::Serialize;

use super::{
    Exit, explain,
    output::{Presentation, StreamedList, Terminal, even_unread},
    roll::{self, Rehearsal},
    saved::SavedPlan,
    sources::{Need, Sources},
    supposition::Supposition,
    words::node_name,
};
use crate::report::{self, Outlook, Situation};

const EXAMPLES: &str = "\
Examples:
  descheduler plan                          What would the cluster's descheduler do now?
  descheduler plan --policy edited.yaml     What would it do after this edit?
  descheduler plan --cycles 20              How long until the cluster is at rest?
  descheduler plan --drain worker-3         Can I take this node down?
  descheduler plan --empty worker-3         The fewest moves that empty it, even on a full cluster
  descheduler plan --roll                   Would a round over every host finish, and how soon?
  descheduler plan --fit prod/db            The fewest moves that make room for this pending VM
  descheduler plan --pack                   How many nodes could be switched off?
  descheduler plan -o html > report.html    A page to attach to a change request
  descheduler plan -o json > plan.json      A plan for `descheduler apply`";

/// Nobody reads more, and a rule of age can make a million.
const MOST_LISTED: usize = 10_000;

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
    #[command(flatten)]
    goal: Goal,
    #[command(flatten)]
    rehearsal: Rehearsal,
    /// With --empty, leave the workloads that cannot move, and move the rest
    #[arg(long, requires = "empty")]
    leave_behind: bool,
    /// With --empty or --roll, also evict pods that would lose the data in an emptyDir volume
    #[arg(long, requires = "emptying")]
    delete_emptydir_data: bool,
    /// List only this namespace's workloads; the whole cluster is still planned
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    supposition: Supposition,
}

#[derive(Debug, clap::Args)]
#[group(multiple = false, conflicts_with_all = ["cycles", "drain"])]
struct Goal {
    /// Plan the fewest moves that leave these nodes without workloads
    #[arg(long, value_name = "NODE,...", value_delimiter = ',', conflicts_with = "namespace")]
    #[arg(group = "emptying")]
    empty: Vec<String>,
    /// Plan the fewest moves that make room for this pending VM or pod
    #[arg(long, value_name = "NAMESPACE/NAME")]
    fit: Option<String>,
    /// Plan the fewest moves that make room for a VM of this size, such as 32c,256Gi, or for several: 20x4c,16Gi
    #[arg(long, value_name = "[COUNTx]CPUS,MEMORY", conflicts_with = "namespace")]
    fit_size: Option<Batch>,
    /// Plan to empty as many nodes as can be, with few moves
    #[arg(long, conflicts_with = "namespace")]
    pack: bool,
}

/// A plan that `apply` accepts, and what it reaches.
#[derive(Serialize)]
struct GoalAnswer<'a> {
    #[serde(flatten)]
    verdict: &'a Feasibility,
    emptied: &'a [Name],
    place: &'a Option<Name>,
    #[serde(flatten)]
    saved: SavedPlan,
}

impl Goal {
    fn is_given(&self) -> bool {
        !self.empty.is_empty() || self.fit.is_some() || self.fit_size.is_some() || self.pack
    }

    fn resolve(
        self,
        situation: &Situation,
        leave_behind: bool,
        delete_emptydir_data: bool,
        namespace: Option<&str>,
    ) -> Result<Rearrangement> {
        Ok(match self {
            Self { pack: true, .. } => Rearrangement::Pack,
            Self { fit_size: Some(size), .. } => Rearrangement::FitSize(size),
            Self { fit: Some(subject), .. } => {
                Rearrangement::Fit(explain::find_pod(situation, &subject, namespace)?)
            }
            Self { empty, .. } => {
                let mut nodes: Vec<Name> = empty.iter().map(|node| node_name(node).into()).collect();
                nodes.sort();
                nodes.dedup();
                for node in &nodes {
                    ensure!(situation.cluster.node(node).is_some(), "there is no node {node}");
                }
                Rearrangement::Empty { nodes, leave_behind, delete_emptydir_data }
            }
        })
    }
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    let Args {
        cycles,
        drain,
        goal,
        rehearsal,
        leave_behind,
        delete_emptydir_data,
        namespace,
        presentation,
        sources,
        supposition,
    } = args;
    let need = match drain[..] {
        [] if rehearsal.is_given() => Need::Week,
        [] if goal.is_given() => Need::Load,
        [] => Need::Policy,
        _ => Need::Nothing,
    };
    let mut situation = sources.load(need, registry, terminal).await?;
    let supposed = supposition.impose(&mut situation, terminal)?;

    if rehearsal.is_given() {
        let request = rehearsal.request(delete_emptydir_data, &situation, &sources, terminal).await?;
        return roll::rehearse(&request, &situation, &presentation, terminal);
    }
    if goal.is_given() {
        let goal = goal.resolve(&situation, leave_behind, delete_emptydir_data, namespace.as_deref())?;
        let found = rearrange(&situation.input(), &goal);
        let saved = SavedPlan { supposed, ..SavedPlan::new(found.plan.clone(), &situation) };
        let answer =
            GoalAnswer { verdict: &found.verdict, emptied: &found.emptied, place: &found.place, saved };
        let shown =
            terminal.present(&presentation, &answer, || report::rearranged(&situation, &goal, &found));
        return even_unread(shown, if found.verdict == Feasibility::Reached { Exit::Done } else { Exit::No });
    }
    if !drain.is_empty() {
        let nodes: Vec<&str> = drain.iter().map(|node| node_name(node)).collect();
        let drain = drain_together(&situation.cluster, &nodes, situation.now)
            .map_err(|node| anyhow!("there is no node {node}"))?
            .weighed(&situation.input());
        let shown = terminal.present(&presentation, &drain, || report::drain(&situation, &drain));
        return if drain.is_clear() { shown.map(|()| Exit::Done) } else { even_unread(shown, Exit::No) };
    }
    let namespace = namespace.as_deref();
    if let Some(cycles) = cycles {
        look_ahead(&situation, cycles.into(), namespace, &presentation, terminal)?;
    } else {
        let mut plan = descheduler_core::plan(&situation.input());
        let elsewhere = narrow(&mut plan, namespace);
        let saved = SavedPlan { supposed, ..SavedPlan::new(plan, &situation) };
        let report = || report::plan(&situation, &saved.plan).narrowed(namespace, elsewhere);
        terminal.present(&presentation, &saved, report)?;
    }
    Ok(Exit::Done)
}

/// `--cycles`, which holds one cycle's plan at a time.
fn look_ahead(
    situation: &Situation,
    cycles: usize,
    namespace: Option<&str>,
    presentation: &Presentation,
    terminal: &Terminal,
) -> Result<()> {
    let usual = SignedDuration::from_secs(Spec::default().interval_seconds().into());
    let interval = situation.settings.interval.unwrap_or(usual);
    let mut data = presentation.data().map(|format| StreamedList::new(terminal, format, "plans"));
    let mut outlook =
        Outlook::listing(if presentation.shows_all() && data.is_none() { usize::MAX } else { MOST_LISTED });
    let mut elsewhere = 0;
    let ending = look_ahead_each(&situation.input(), cycles, interval, |mut plan| {
        elsewhere += narrow(&mut plan, namespace);
        let printed = data.as_mut().map_or(Ok(()), |data| data.push(&plan));
        outlook.add(plan);
        printed
    })?;
    let page = || outlook.page(situation, ending, interval).narrowed(namespace, elsewhere);
    match data {
        Some(data) => {
            data.finish("ending", &ending)?;
            terminal.warn_of(page());
            Ok(())
        }
        None => terminal.present(presentation, &(), page),
    }
}

/// Leaves out the workloads of other namespaces, and returns how many of them move.
fn narrow(plan: &mut Plan, namespace: Option<&str>) -> usize {
    let Some(namespace) = namespace else { return 0 };
    let planned = plan.evictions.len();
    plan.evictions.retain(|made| *made.pod.namespace == *namespace);
    plan.recommendations.retain(|it| *it.planned.pod.namespace == *namespace);
    plan.kept.retain(|kept| *kept.pod.namespace == *namespace);
    plan.in_flight.retain(|flight| *flight.workload.namespace == *namespace);
    planned - plan.evictions.len()
}
