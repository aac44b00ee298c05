//! `RemovePodsViolatingInterPodAntiAffinity`: parts pods that must not be together.

use foldhash::HashMap;

use super::ScopeArgs;
use crate::{
    framework::{Aim, Cycle, Deschedule, Eviction, Layout, PodId, Problem, Roles, Scope, Setup, Stop},
    model::{Name, PodTerm},
};

struct AntiAffinity {
    scope: Scope,
}

pub(super) fn build(args: ScopeArgs, _: &Setup) -> Result<Roles, Problem> {
    Ok(Roles::default().deschedule(AntiAffinity { scope: args.scope()? }))
}

/// For each term, the pods that it selects by topology value. Replicas ask about the same term.
#[derive(Default)]
struct Peers<'a>(HashMap<&'a PodTerm, HashMap<&'a Name, Vec<PodId>>>);

impl<'a> Peers<'a> {
    /// A pod that is staying, and that `term` of the pod `id` does not want so near.
    fn conflict(&mut self, layout: &Layout<'a>, id: PodId, term: &'a PodTerm) -> Option<PodId> {
        let domain = |node| layout.node(node).labels.get(&term.topology_key);
        let by_domain = self.0.entry(term).or_insert_with(|| {
            let mut by_domain = HashMap::<_, Vec<_>>::default();
            for (peer, value) in
                layout.selected_by(term).into_iter().filter_map(|(peer, node)| Some((peer, domain(node)?)))
            {
                by_domain.entry(value).or_default().push(peer);
            }
            by_domain
        });
        let near = by_domain.get(domain(layout.home(id))?)?;
        near.iter().copied().find(|peer| layout.is_peer(id, *peer) && !layout.has_moved(*peer))
    }
}

impl Deschedule for AntiAffinity {
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let mut peers = Peers::default();
        for id in cycle.victims_by_rules(|rules, _| !rules.anti_affinity.is_empty()) {
            let layout = cycle.layout();
            let mut terms = layout.rules(id).anti_affinity.iter();
            if let Some((term, peer)) = terms.find_map(|term| Some((term, peers.conflict(layout, id, term)?)))
            {
                let reason = format!(
                    "it shares its {} with {}, against its anti-affinity",
                    term.topology_key,
                    layout.pod(peer).key
                );
                cycle.evict(id, Eviction::new(&self.scope, &reason).aiming_at(Aim::Required))?;
            }
        }
        Ok(())
    }
}
