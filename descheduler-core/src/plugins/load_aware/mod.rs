//! `LoadAwareRebalance`: moves the workload that heats a node to the node that suits it, when that pays.

mod clearing;
mod packing;
mod search;

use jiff::SignedDuration;
use serde::Deserialize;

use self::{packing::Packing, search::Search};
use super::EvictionLimits;
use crate::{
    duration::roughly,
    forecast::Evidence,
    framework::{
        Balance, Cycle, Measure, Namespaces, NodeFinding, Observation, Problem, Roles, Scope, Setup, Stop,
        some_of,
    },
    load::{Aggressiveness, Goal, Limits, Load, Overload, staleness},
    model::ResourceName,
    plan::{Class, Severity},
    status::WAITING_FOR_HISTORY,
};

pub(super) const NAME: &str = "LoadAwareRebalance";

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
    limits: Limits,
    aggressiveness: Aggressiveness,
    per_node: Option<usize>,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    let percentage = |key, given: Option<f64>, default| match given.unwrap_or(default) {
        percent @ 1.0..=100.0 => Ok(percent),
        _ => Err(Problem::new(key, "must be between 1 and 100")),
    };
    let usual = Limits::default();
    let limits = Limits {
        goal: args.goal,
        band: percentage("band", args.band, usual.band)?,
        cpu: percentage("cpuLimit", args.cpu_limit, usual.cpu)?,
        memory: percentage("memoryLimit", args.memory_limit, usual.memory)?,
    };
    let scope = Scope::from(args.evictable_namespaces);
    let scope = if args.virtual_machines_only { scope.of_vms() } else { scope };
    let roles = Roles { limits: Some(limits), ..Roles::default() }.moving(&scope).checks_fit();
    let roles = if limits.goal == Goal::Evenness { roles.reads_history() } else { roles.reads_peaks() };
    Ok(roles.balance(LoadAware {
        scope,
        limits,
        aggressiveness: args.aggressiveness,
        per_node: args.eviction_limits.node,
    }))
}

/// A history that is still building is no fault. One that is absent, or will never be longer, is.
fn wait_for_history(load: &Load<'_>, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
    let lacking = load.guests().filter_map(|guest| match guest.evidence {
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
        if let Some(age) = staleness(cycle.usage(), cycle.view().now) {
            return Err(Stop::Failed(format!(
                "The usage history ends {} ago, so nothing is moved",
                roughly(age)
            )));
        }
        let load = cycle.load();
        if !load.is_known() {
            return wait_for_history(&load, cycle);
        }
        let nodes = cycle.nodes();
        let left_out = nodes.iter().filter(|node| load.host(**node).is_none());
        if let Some(names) = some_of(left_out.map(|node| &cycle.layout().node(*node).name)) {
            cycle.note(Severity::Warning, format!("Left out for lack of fresh usage: {names}"));
        }
        let mut search = Search::new(self, load);
        let overutilized = classify(cycle, &search);

        let (mut outcome, mut has_moved) = (search.run(cycle), search.has_moved_any());
        if self.limits.goal == Goal::Packing {
            let packing = Packing { plugin: self };
            if outcome.is_ok() && !has_moved {
                let packed = packing.run(cycle);
                (has_moved, outcome) = (packed != Ok(false), packed.map(drop));
            }
            let spare = packing::spare_hosts(cycle);
            cycle.report_spare(spare);
        }
        if !has_moved {
            let objective = &search.objective;
            let peaks = search.load.hosts().any(|host| objective.overload(host) == Overload::Expected);
            let why = match overutilized {
                0 if peaks => {
                    "No node is over its limit now, but some are at their weekly peaks, and no move that would \
                     help is both allowed and worth its cost"
                }
                0 => "No node is overloaded, nothing to do here",
                _ => {
                    "Some nodes are overloaded, but no move that would help is both allowed and worth its cost"
                }
            };
            cycle.note(Severity::Info, why);
        }
        outcome
    }
}

/// Reports each host's class, and returns how many are overutilized.
fn classify(cycle: &mut Cycle<'_, '_>, Search { load, objective, .. }: &Search<'_, '_>) -> usize {
    let mut classes = Vec::new();
    for host in load.hosts() {
        let class = objective.class(host, cycle.layout().is_closed(host.id));
        let (cpu, memory) = (objective.cpu_share(host), host.memory_share(&host.load));
        let usage = [
            Measure { resource: ResourceName::Cpu, amount: cpu * host.cores * 10.0, percent: cpu },
            Measure { resource: ResourceName::Memory, amount: host.load.memory.level, percent: memory },
        ];
        cycle.observe(Observation::NodeClassified {
            node: &cycle.layout().node(host.id).name,
            class,
            usage: &usage,
        });
        classes.push((host.id, class));
    }
    let count = |wanted| classes.iter().filter(|(_, class)| *class == wanted).count();
    let (underutilized, overutilized) = (count(Class::Underutilized), count(Class::Overutilized));
    cycle.observe(Observation::ClassTotals { underutilized, overutilized });
    cycle.report(classes.into_iter().map(|(node, class)| (node, NodeFinding::Load(class))));
    overutilized
}
