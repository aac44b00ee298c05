//! `MendVirtualMachineRules`: migrates VMs to where their required rules are met, and then their preferred ones.

use foldhash::HashMap;
use serde::Deserialize;

use crate::{
    framework::{
        Aim, Balance, Cycle, Eviction, Layout, Namespaces, NodeId, PodId, Problem, Roles, Scope, Setup, Stop,
    },
    model::{Effect, NodeRules, PodTerm, Selector, Taint},
    plan::Severity,
    reason::{Cause, Reason},
};

pub(super) const NAME: &str = "MendVirtualMachineRules";
/// A cordon keeps new pods away, and asks nothing of those that are there.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    namespaces: Namespaces,
    label_selector: Selector,
}

struct Mender {
    scope: Scope,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    Ok(Roles::default()
        .balance(Mender { scope: Scope::new(args.namespaces, args.label_selector)? })
        .checks_fit())
}

impl Balance for Mender {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let vms = cycle.victims(|pod, _| pod.runs_vm() && self.scope.contains(pod), |_| ());
        let mut best_weights = HashMap::default();
        for aim in [Aim::Required, Aim::Affinity, Aim::HardSpread, Aim::Preferences] {
            for &id in &vms {
                // Each move changes the layout, so the other VM of a pair is found to be in order.
                if cycle.layout().has_moved(id) || !needs_mending(cycle, id, aim, &mut best_weights) {
                    continue;
                }
                if aim == Aim::Preferences && cycle.lacks_limits() {
                    cycle.note(
                        Severity::Info,
                        "No preferred rule is mended while the nodes' load is not known",
                    );
                    return Ok(());
                }
                self.mend(cycle, id, aim)?;
            }
        }
        Ok(())
    }
}

impl Mender {
    fn mend(&self, cycle: &mut Cycle<'_, '_>, id: PodId, aim: Aim) -> Result<(), Stop> {
        let target = match cycle.check_move(id, &self.scope).and_then(|()| find_target(cycle, id, aim)) {
            Ok(target) => target,
            Err(reason) => {
                let is_full = reason.cause == Cause::TotalLimit;
                cycle.keep(id, reason);
                return if is_full { Err(Stop::Full) } else { Ok(()) };
            }
        };
        let name = |node| &cycle.layout().node(node).name;
        let reason = match cycle.appraise(id).most_mended(aim, target) {
            Some(rule) => {
                format!("{rule} is met better on {} than on {}", name(target), name(cycle.layout().home(id)))
            }
            None => breach(cycle.layout(), id).unwrap_or_default(),
        };
        cycle.evict(id, Eviction::new(&self.scope, &reason).to(target).aiming_at(aim)).map(drop)
    }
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
        Aim::Required => breach(layout, id).is_some(),
        Aim::Preferences if prefers_another_node() => true,
        _ => cycle.appraise(id).is_at_odds(aim),
    }
}

/// A rule of [`Aim::Required`] that the VM breaks where it is.
fn breach(layout: &Layout<'_>, id: PodId) -> Option<String> {
    let (rules, node) = (layout.rules(id), layout.node(layout.home(id)));
    if rules.node.are_broken_on(node) {
        let rule = if rules.node.selector.matches(&node.labels) {
            "required node affinity"
        } else {
            "node selector"
        };
        return Some(format!("{} does not meet its {rule}", node.name));
    }
    let bars = |taint: &&Taint| {
        taint.effect == Effect::NoSchedule && &*taint.key != CORDON_TAINT && !rules.node.tolerates(taint)
    };
    if let Some(taint) = node.taints.iter().find(bars) {
        return Some(format!("it does not tolerate the taint {taint} of {}", node.name));
    }
    let is_near = |peer: PodId, term: &PodTerm| {
        let theirs = layout.location(peer).and_then(|at| layout.node(at).labels.get(&term.topology_key));
        theirs.is_some() && theirs == node.labels.get(&term.topology_key) && layout.is_peer(id, peer)
    };
    let own = rules
        .anti_affinity
        .iter()
        .flat_map(|term| layout.selected_by(term).into_iter().map(move |(peer, _)| (peer, term, "its")));
    // A launcher may still hold a term that its VM has dropped.
    let current = layout.repelling(layout.pod(id)).filter(|(peer, _, term)| {
        layout.shares_namespace(id, *peer) && layout.rules(*peer).anti_affinity.contains(term)
    });
    let (peer, term, whose) = own
        .chain(current.map(|(peer, _, term)| (peer, term, "that pod's")))
        .find(|(peer, term, _)| is_near(*peer, term))?;
    Some(format!(
        "it shares its {} with {}, against {whose} required anti-affinity",
        term.topology_key,
        layout.pod(peer).key
    ))
}

/// The node that mends most. Among equals it is one within the balancer's limits, then the one that meets
/// preferred rules best, and then the emptiest.
fn find_target(cycle: &mut Cycle<'_, '_>, id: PodId, aim: Aim) -> Result<NodeId, Reason> {
    cycle.consult_balancer();
    let mut nodes = cycle.nodes().to_vec();
    {
        let (layout, appraisal) = (cycle.layout(), cycle.appraise(id));
        nodes.retain(|node| aim == Aim::Required || appraisal.loss(aim, *node) < 0);
        if nodes.is_empty() {
            return Err(Cause::NoFit.with("no other node meets its rules better"));
        }
        nodes.sort_by_cached_key(|&node| {
            let is_overloaded = cycle.is_within_limits(id, node) == Some(false);
            let fullness = layout.share_with(node, &layout.replacement(id).requests);
            (appraisal.loss(aim, node), is_overloaded, appraisal.loss(Aim::Preferences, node), fullness)
        });
    }
    cycle.first_fit_for(Some(aim), id, nodes)
}
