//! `LoadAwareRebalance`: moves the workload that heats a node to the node that suits it, when that pays.

mod clearing;
mod contention;
mod evenness;
mod fleet;
mod goal;
mod host;
mod packing;
mod price;
mod search;

use std::rc::Rc;

use jiff::SignedDuration;
use serde::Deserialize;

use self::{
    contention::Contention, evenness::Evenness, fleet::Fleet, goal::Judge, host::Host, packing::Packing,
    search::Search,
};
pub use self::{goal::Goal, price::Aggressiveness};
use super::{EvictionLimits, roughly};
use crate::{
    forecast::Evidence,
    framework::{
        Balance, Cycle, Finding, Measure, Namespaces, Observation, PodId, Problem, Roles, Scope, Setup, Stop,
        some_of,
    },
    model::ResourceName,
    plan::{Class, Severity},
    reason::{Cause, Reason},
    status::WAITING_FOR_HISTORY,
};

pub(crate) const NAME: &str = "LoadAwareRebalance";
pub(crate) const DEFAULT_CPU_LIMIT: f64 = 90.0;
const DEFAULT_MEMORY_LIMIT: f64 = 80.0;
const DEFAULT_BAND: f64 = 10.0;
/// History that ends longer ago than this, and than two of its steps, is not acted on.
const FRESH: SignedDuration = SignedDuration::from_mins(5);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    goal: Goal,
    aggressiveness: Aggressiveness,
    band: Option<f64>,
    cpu_limit: Option<f64>,
    memory_limit: Option<f64>,
    virtual_machines_only: bool,
    evictable_namespaces: Namespaces,
    eviction_limits: EvictionLimits,
}

struct LoadAware {
    scope: Scope,
    only_vms: bool,
    goal: Goal,
    aggressiveness: Aggressiveness,
    /// How many points above the mean a node's CPU may be.
    band: f64,
    /// In percent of a node.
    cpu_limit: f64,
    memory_limit: f64,
    per_node: Option<usize>,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    let percentage = |key, given: Option<f64>, default| match given.unwrap_or(default) {
        percent @ 1.0..=100.0 => Ok(percent),
        _ => Err(Problem::new(key, "must be between 1 and 100")),
    };
    let plugin = LoadAware {
        scope: args.evictable_namespaces.into(),
        only_vms: args.virtual_machines_only,
        goal: args.goal,
        aggressiveness: args.aggressiveness,
        band: percentage("band", args.band, DEFAULT_BAND)?,
        cpu_limit: percentage("cpuLimit", args.cpu_limit, DEFAULT_CPU_LIMIT)?,
        memory_limit: percentage("memoryLimit", args.memory_limit, DEFAULT_MEMORY_LIMIT)?,
        per_node: args.eviction_limits.node,
    };
    let reads = if plugin.reads_week() { Roles::reads_peaks } else { Roles::reads_history };
    Ok(reads(Roles { judges_load: true, ..Roles::default() }.balance(plugin).checks_fit()))
}

impl LoadAware {
    fn reads_week(&self) -> bool {
        self.goal != Goal::Evenness
    }

    /// Evenness is not worth two moves for one.
    fn clears_room(&self) -> bool {
        self.goal != Goal::Evenness
    }

    /// Whether a pod is one that the balancer may move at all.
    fn check(&self, cycle: &Cycle<'_, '_>, pod: PodId) -> Result<(), Reason> {
        if self.only_vms && !cycle.layout().pod(pod).runs_vm() {
            return Err(Cause::NotVm.into());
        }
        cycle.check(pod, &self.scope)
    }
}

fn check_freshness(cycle: &Cycle<'_, '_>) -> Result<(), Stop> {
    let usage = cycle.usage();
    let two_steps = SignedDuration::from_secs(2 * i64::from(usage.step_seconds.unwrap_or(0)));
    match usage.end.map(|end| cycle.view().age(end)) {
        Some(age) if age > FRESH.max(two_steps) => {
            Err(Stop::Failed(format!("The usage history ends {} ago, so nothing is moved", roughly(age))))
        }
        _ => Ok(()),
    }
}

/// A history that is still building is no fault. One that is absent, or will never be longer, is.
fn wait_for_history(fleet: &Fleet<'_>, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
    let lacking = fleet.guests().filter_map(|guest| match guest.evidence {
        Evidence::Short(periods) => Some(periods),
        _ => None,
    });
    let step = cycle.usage().step_seconds.filter(|_| cycle.usage().is_growing);
    let Some((periods, step)) = lacking.min().zip(step) else {
        return Err(Stop::Failed(
            "No workload has enough fresh usage history yet, so nothing is moved".to_owned(),
        ));
    };
    let wait = roughly(SignedDuration::from_secs(periods as i64 * i64::from(step)));
    cycle.note(Severity::Warning, format!("{WAITING_FOR_HISTORY}: balancing can begin in about {wait}"));
    Ok(())
}

impl Balance for LoadAware {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        check_freshness(cycle)?;
        let mut fleet = Fleet::survey(self, cycle);
        if !fleet.guests().any(|guest| matches!(guest.evidence, Evidence::Enough(_))) {
            return wait_for_history(&fleet, cycle);
        }
        let nodes = cycle.nodes();
        let left_out = nodes.iter().filter(|node| fleet.host(**node).is_none());
        if let Some(names) = some_of(left_out.map(|node| &cycle.layout().node(*node).name)) {
            cycle.note(Severity::Warning, format!("Left out for lack of fresh usage: {names}"));
        }

        let contention = self
            .reads_week()
            .then(|| Rc::new(Contention::new(self.cpu_limit, &fleet, self.goal == Goal::Packing)));
        let judge: Rc<dyn Judge> = match &contention {
            Some(contention) => contention.clone(),
            None => Rc::new(Evenness::new(self, &fleet, cycle)),
        };
        let shares = |host: &Host| [judge.cpu_share(host), host.memory_share(&host.load)];
        let mut judged = Vec::new();
        for host in fleet.hosts() {
            let node = cycle.layout().node(host.id);
            let (class, before @ [cpu, memory]) = (judge.class(host, node.cordoned), shares(host));
            let usage = [
                Measure { resource: ResourceName::Cpu, amount: cpu * host.cores * 10.0, percent: cpu },
                Measure { resource: ResourceName::Memory, amount: host.load.memory.level, percent: memory },
            ];
            cycle.observe(Observation::NodeClassified { node: &node.name, class, usage: &usage });
            judged.push((class, before));
        }
        let count = |wanted| judged.iter().filter(|(class, _)| *class == wanted).count();
        let (underutilized, overutilized) = (count(Class::Underutilized), count(Class::Overutilized));
        cycle.observe(Observation::ClassTotals { underutilized, overutilized });

        let mut search = Search::new(self, &*judge, &mut fleet);
        let (mut outcome, mut has_moved) = (search.run(cycle), search.has_moved_any());
        if let Some(judge) = contention.as_deref().filter(|_| self.goal == Goal::Packing) {
            let mut packing = Packing { plugin: self, judge, fleet: &mut fleet };
            if outcome.is_ok() && !has_moved {
                let packed = packing.run(cycle);
                (has_moved, outcome) = (packed != Ok(false), packed.map(drop));
            }
            let spare = packing.spare_hosts(cycle);
            cycle.report_spare(spare);
        }
        if !has_moved {
            let why = match overutilized {
                0 => "No node is overloaded, nothing to do here",
                _ => {
                    "Some nodes are overloaded, but no move that would help is both allowed and worth its cost"
                }
            };
            cycle.note(Severity::Info, why);
        }
        let findings = fleet.hosts().zip(judged);
        cycle.report(
            findings.map(|(host, (class, before))| {
                (host.id, Finding::Usage { class, before, after: shares(host) })
            }),
        );
        cycle.leave_limits(move |layout, pod, node| {
            fleet.follow(layout);
            let known = fleet.host(node).zip(fleet.guest(pod));
            known.is_some_and(|(host, guest)| judge.has_headroom(host, &fleet.weight(guest)))
        });
        outcome
    }
}
