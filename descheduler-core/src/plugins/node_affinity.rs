//! `RemovePodsViolatingNodeAffinity`: moves pods to a node that meets their node affinity.

use foldhash::HashMap;
use serde::Deserialize;

use crate::{
    framework::{
        Aim, Cycle, Deschedule, Eviction, Layout, Namespaces, Problem, Roles, Scope, Setup, Stop, Targets,
    },
    model::{NodeRules, Selector},
    plan::Severity,
    strict,
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    namespaces: Namespaces,
    label_selector: Selector,
    node_affinity_type: Vec<String>,
}

struct NodeAffinity {
    scope: Scope,
    passes: Vec<String>,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    if args.node_affinity_type.is_empty() {
        return Err(Problem::new("nodeAffinityType", format!("is required; list {REQUIRED} or {PREFERRED}")));
    }
    let scope = Scope::new(args.namespaces, args.label_selector)?;
    Ok(Roles::default().deschedule(NodeAffinity { scope, passes: args.node_affinity_type }).checks_fit())
}

impl NodeAffinity {
    fn enforce_required(&self, cycle: &mut Cycle<'_, '_>, targets: &mut Targets) -> Result<(), Stop> {
        let victims =
            cycle.victims_by_rules(|rules, node| rules.node.has_affinity() && rules.node.are_broken_on(node));
        cycle.walk(victims, |cycle, id| {
            let eviction = Eviction::new(&self.scope, &"its node no longer meets its required node affinity");
            cycle.evict(id, eviction.checking_fit().aiming_at(Aim::Required).among(targets)).map(drop)
        })
    }

    fn enforce_preferred(&self, cycle: &mut Cycle<'_, '_>, targets: &mut Targets) -> Result<(), Stop> {
        let nodes = cycle.nodes();
        let mut best_weights = HashMap::<&NodeRules, i64>::default();
        cycle.walk(cycle.victims_by_rules(|rules, _| rules.node.has_preferences()), |cycle, id| {
            let rules = &*cycle.layout().rules(id).node;
            let weight = |layout: &Layout, node| rules.preference_for(layout.node(node));
            let present = weight(cycle.layout(), cycle.layout().home(id));
            let best = || nodes.iter().map(|node| weight(cycle.layout(), *node)).max().unwrap_or(present);
            if *best_weights.entry(rules).or_insert_with(best) <= present {
                return Ok(());
            }
            let is_better = |layout: &Layout, node| weight(layout, node) > present;
            let eviction =
                Eviction::new(&self.scope, &"another node meets its preferred node affinity better");
            let eviction = eviction.only_where(&is_better, "is not preferred to the present node");
            cycle.evict(id, eviction.checking_fit().aiming_at(Aim::Preferences).among(targets)).map(drop)
        })
    }
}

impl Deschedule for NodeAffinity {
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let mut targets = Targets::new(cycle.layout(), cycle.nodes().iter().copied());
        for pass in &self.passes {
            if pass.eq_ignore_ascii_case(REQUIRED) {
                self.enforce_required(cycle, &mut targets)?;
            } else if pass.eq_ignore_ascii_case(PREFERRED) {
                self.enforce_preferred(cycle, &mut targets)?;
            } else {
                cycle.note(
                    Severity::Warning,
                    format!("Skipped {}", strict::unknown("nodeAffinityType", pass, [REQUIRED, PREFERRED])),
                );
            }
        }
        Ok(())
    }
}
