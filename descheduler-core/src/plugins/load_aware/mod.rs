//! `LoadAwareRebalance`: moves the workload that heats a node to the node that suits it, when that pays.

mod cost;
mod demand;
mod fleet;
mod host;
mod search;

use jiff::SignedDuration;
use serde::Deserialize;

pub use self::cost::Aggressiveness;
use self::{demand::Evidence, fleet::Fleet, search::Search};
use super::{EvictionLimits, roughly};
use crate::{
    framework::{
        Balance, Cycle, Finding, Measure, Namespaces, Observation, Problem, Roles, Scope, Setup, Stop,
        some_of,
    },
    model::ResourceName,
    plan::{Class, Severity},
};

const DEFAULT_BAND: f64 = 10.0;
/// History that ends longer ago than this, and than two of its steps, is not acted on.
const FRESH: SignedDuration = SignedDuration::from_mins(5);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    aggressiveness: Aggressiveness,
    band: Option<f64>,
    evictable_namespaces: Namespaces,
    eviction_limits: EvictionLimits,
}

struct LoadAware {
    scope: Scope,
    aggressiveness: Aggressiveness,
    /// How many points above the mean a node's CPU may be.
    band: f64,
    per_node: Option<usize>,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    let band = args.band.unwrap_or(DEFAULT_BAND);
    if !(1.0..=100.0).contains(&band) {
        return Err(Problem::new("band", "must be between 1 and 100"));
    }
    let plugin = LoadAware {
        scope: args.evictable_namespaces.into(),
        aggressiveness: args.aggressiveness,
        band,
        per_node: args.eviction_limits.node,
    };
    Ok(Roles::default().balance(plugin).checks_fit().reads_history())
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

impl Balance for LoadAware {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        check_freshness(cycle)?;
        let mut fleet = Fleet::take(cycle, &self.scope, self.band);
        if !fleet.guests.iter().flatten().any(|workload| matches!(workload.evidence, Evidence::Enough(_))) {
            return Err(Stop::Failed(
                "No workload has enough fresh usage history yet, so nothing is moved".to_owned(),
            ));
        }
        if let Some(names) = some_of(fleet.left_out.iter().map(|id| &cycle.layout().node(*id).name)) {
            cycle.note(Severity::Warning, format!("Left out for lack of fresh usage: {names}"));
        }

        let mut judged = Vec::new();
        for host in &fleet.hosts {
            let node = cycle.layout().node(host.id);
            let (class, before) = (host.class(node.cordoned), host.shares(&host.load));
            let usage = [
                Measure {
                    resource: ResourceName::Cpu,
                    amount: host.load.cpu.level * 1000.0,
                    percent: before[0],
                },
                Measure {
                    resource: ResourceName::Memory,
                    amount: host.load.memory.level,
                    percent: before[1],
                },
            ];
            cycle.observe(Observation::NodeClassified { node: &node.name, class, usage: &usage });
            judged.push((class, before));
        }
        let count = |wanted| judged.iter().filter(|(class, _)| *class == wanted).count();
        cycle.observe(Observation::ClassTotals {
            underutilized: count(Class::Underutilized),
            overutilized: count(Class::Overutilized),
        });

        let moved_before = cycle.layout().shifts().len();
        let outcome = Search::run(self, &mut fleet, cycle);
        if count(Class::Overutilized) == 0 {
            cycle.note(Severity::Info, "No node is overloaded, nothing to do here");
        } else if cycle.layout().shifts().len() == moved_before {
            cycle.note(
                Severity::Info,
                "Some nodes are overloaded, but no move that would help is both allowed and worth its cost",
            );
        }
        let findings = fleet.hosts.iter().zip(judged);
        cycle.report(findings.map(|(host, (class, before))| {
            (host.id, Finding::Usage { class, before, after: host.shares(&host.load) })
        }));
        outcome
    }
}
