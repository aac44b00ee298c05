//! `MendVirtualMachineRules`: migrates VMs to where their required rules are met, and then their preferred ones.

use std::sync::Arc;

use foldhash::HashMap;

use super::ScopeArgs;
use crate::{
    framework::{
        Aim, Balance, Cycle, Deschedule, Eviction, NodeId, PodId, Problem, Purpose, Roles, Scope, Setup,
        Stop, Verdict,
    },
    model::NodeRules,
    placement::breaches,
    plan::Severity,
    reason::{Cause, Reason},
};

pub(crate) const NAME: &str = "MendVirtualMachineRules";

#[derive(Clone)]
struct Mender {
    scope: Scope,
}

pub(super) fn build(args: ScopeArgs, _: &Setup) -> Result<Roles, Problem> {
    let mender = Mender { scope: args.scope()?.of_vms() };
    let roles = Roles { before_balancing: Some(Arc::new(mender.clone())), ..Roles::default() };
    Ok(roles.moving(&mender.scope).balance(mender).checks_fit())
}

/// Required rules come before any move for load.
impl Deschedule for Mender {
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        [Aim::Required, Aim::Affinity, Aim::HardSpread]
            .into_iter()
            .try_for_each(|aim| self.mend_all(cycle, aim))
    }
}

impl Balance for Mender {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        self.mend_all(cycle, Aim::Preferences)
    }
}

impl Mender {
    fn mend_all(&self, cycle: &mut Cycle<'_, '_>, aim: Aim) -> Result<(), Stop> {
        let mut best_weights = HashMap::default();
        for id in cycle.victims(|pod, _| pod.runs_vm() && self.scope.contains(pod), |_| ()) {
            // Each move changes the layout, so the other VM of a pair is found to be in order.
            if cycle.layout().has_moved(id) || !needs_mending(cycle, id, aim, &mut best_weights) {
                continue;
            }
            if aim == Aim::Preferences && cycle.lacks_limits() {
                cycle.note(Severity::Info, "No preferred rule is mended while the nodes' load is not known");
                break;
            }
            match cycle.gate().check_departure(id, &self.scope, aim.ground()) {
                Ok(()) => self.mend(cycle, id, aim)?,
                Err(reason) => put_off(cycle, id, aim, reason)?,
            }
        }
        Ok(())
    }

    fn mend(&self, cycle: &mut Cycle<'_, '_>, id: PodId, aim: Aim) -> Result<(), Stop> {
        // The gate offers no host again that the reserve has refused.
        loop {
            let target = match find_target(cycle, id, aim) {
                Ok(target) => target,
                Err(reason) => {
                    cycle.keep(id, reason);
                    return Ok(());
                }
            };
            let name = |node| &cycle.layout().node(node).name;
            let reason = match cycle.draft.appraise(id).most_mended(aim, target) {
                Some(rule) => {
                    format!(
                        "{rule} is met better on {} than on {}",
                        name(target),
                        name(cycle.layout().home(id))
                    )
                }
                None => breaches(cycle.layout(), id).first().map(ToString::to_string).unwrap_or_default(),
            };
            let eviction = Eviction::new(&self.scope, &reason).to(target).aiming_at(aim);
            if cycle.evict(id, eviction)? != Verdict::Kept(Cause::FailoverReserve) {
                return Ok(());
            }
        }
    }
}

/// If a required rule only has to wait, its host is not filled meanwhile.
fn put_off(cycle: &mut Cycle<'_, '_>, id: PodId, aim: Aim, reason: Reason) -> Result<(), Stop> {
    let cause = reason.cause;
    cycle.keep(id, reason);
    let passes = cause.is_cap() || matches!(cause, Cause::Cooldown | Cause::Window);
    if passes
        && aim < Aim::Overload
        && let Ok(target) = find_target(cycle, id, aim)
    {
        cycle.draft.promise(target, cycle.layout().pod(id), cycle.layout().replacement(id));
    }
    if cause == Cause::TotalLimit { Err(Stop::Full) } else { Ok(()) }
}

/// `best_weights` remembers, for a set of node rules, the most that any node meets of its preferences.
fn needs_mending<'a>(
    cycle: &Cycle<'_, 'a>,
    id: PodId,
    aim: Aim,
    best_weights: &mut HashMap<*const NodeRules, i64>,
) -> bool {
    let layout = cycle.layout();
    let rules = &*layout.rules(id).node;
    let mut prefers_another_node = || {
        let weight = |node| rules.preference_for(layout.node(node));
        let allowed = |node: &NodeId| rules.allows(layout.node(*node));
        let best = || cycle.nodes().iter().copied().filter(allowed).map(weight).max().unwrap_or(0);
        rules.has_preferences() && *best_weights.entry(rules).or_insert_with(best) > weight(layout.home(id))
    };
    match aim {
        Aim::Required => !breaches(layout, id).is_empty(),
        Aim::Preferences if prefers_another_node() => true,
        _ => cycle.draft.appraise(id).is_at_odds(aim),
    }
}

/// The node that mends most and, among equals, ranks best.
fn find_target(cycle: &Cycle<'_, '_>, id: PodId, aim: Aim) -> Result<NodeId, Reason> {
    let hosts = cycle.gate().hosts_for(id, Purpose::of(aim));
    let mut nodes = cycle.nodes().to_vec();
    nodes.retain(|node| aim == Aim::Required || hosts.appraisal().loss(aim, *node) < 0);
    if nodes.is_empty() {
        return Err(Cause::NoFit.with("no other node meets its rules better"));
    }
    nodes.sort_by_cached_key(|&node| (hosts.appraisal().loss(aim, node), hosts.rank(node)));
    hosts.choose(nodes)
}
