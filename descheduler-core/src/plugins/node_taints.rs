//! `RemovePodsViolatingNodeTaints`: moves pods off a node that was tainted after they came.

use serde::Deserialize;

use crate::{
    framework::{
        Aim, Cycle, Deschedule, Eviction, Layout, Namespaces, NodeId, Objections, PodId, Problem, Roles,
        Scope, Setup, Stop, Upheld,
    },
    model::{Effect, Node, Rules, Selector, Taint},
};

const TAINTED: &str = "has a taint that the pod would be evicted for";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    namespaces: Namespaces,
    label_selector: Selector,
    include_prefer_no_schedule: bool,
    excluded_taints: Vec<String>,
    included_taints: Option<Vec<String>>,
}

#[derive(Clone)]
struct NodeTaints {
    scope: Scope,
    with_preferences: bool,
    excluded: Vec<String>,
    included: Option<Vec<String>>,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    if !args.excluded_taints.is_empty()
        && args.included_taints.as_ref().is_some_and(|listed| !listed.is_empty())
    {
        return Err(Problem::new("includedTaints", "give includedTaints or excludedTaints, not both"));
    }
    let plugin = NodeTaints {
        scope: Scope::new(args.namespaces, args.label_selector)?,
        with_preferences: args.include_prefer_no_schedule,
        excluded: args.excluded_taints,
        included: args.included_taints,
    };
    let roles = Roles::default().deschedule(plugin.clone());
    Ok(if plugin.with_preferences { roles.upholds(plugin) } else { roles })
}

impl NodeTaints {
    fn is_enforced(&self, taint: &Taint) -> bool {
        let listed_in = |list: &Vec<String>| {
            list.iter().any(|entry| match entry.split_once('=') {
                Some(pair) => pair == (&taint.key, &taint.value),
                None => **entry == *taint.key,
            })
        };
        (taint.effect == Effect::NoSchedule
            || (taint.effect == Effect::PreferNoSchedule && self.with_preferences))
            && self.included.as_ref().is_none_or(listed_in)
            && !listed_in(&self.excluded)
    }

    fn offence<'n>(&self, rules: &Rules, node: &'n Node) -> Option<&'n Taint> {
        let offences =
            node.taints.iter().filter(|taint| self.is_enforced(taint) && !rules.node.tolerates(taint));
        offences.min_by_key(|taint| taint.effect == Effect::PreferNoSchedule)
    }
}

impl Upheld for NodeTaints {
    fn aim(&self) -> Aim {
        Aim::Taints
    }

    fn objections<'l>(&'l self, layout: &'l Layout<'_>, _: &'l [NodeId], id: PodId) -> Objections<'l> {
        let offends = move |node| self.offence(layout.rules(id), layout.node(node)).is_some();
        let is_content = self.scope.contains(layout.pod(id)) && !offends(layout.home(id));
        Box::new(move |node| (is_content && offends(node)).then_some(TAINTED))
    }
}

impl Deschedule for NodeTaints {
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let victims = cycle.victims_by_rules(|rules, node| self.offence(rules, node).is_some());
        cycle.walk(victims, |cycle, id| {
            let (rules, home) = (cycle.layout().rules(id), cycle.layout().home(id));
            let Some(taint) = self.offence(rules, cycle.layout().node(home)) else { return Ok(()) };
            let reason = format!("it does not tolerate its node's taint {taint}");
            let is_clear = |layout: &Layout, other| self.offence(rules, layout.node(other)).is_none();
            let aim = if taint.effect == Effect::NoSchedule { Aim::Required } else { Aim::Taints };
            let eviction = Eviction::new(&self.scope, &reason).aiming_at(aim);
            cycle.evict(id, eviction.only_where(&is_clear, TAINTED)).map(drop)
        })
    }
}
