//! How other workloads bear on where one can restart.

use foldhash::{HashMap, HashSet};

use super::table::Restartable;
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Key, Mount, Name, Pod, PodTerm, Sharing, Unsatisfiable},
};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct TieSummary {
    /// The most hosts that anti-affinity can close to it, wherever the others go.
    pub closed_hosts: usize,
    /// Only a rehearsal can tell where it may go, as with a spread rule, an affinity or a host port.
    pub is_intricate: bool,
    /// It has to be near others, so it restarts after them.
    pub follows: bool,
}

impl TieSummary {
    pub fn are_any(self) -> bool {
        self.closed_hosts > 0 || self.is_intricate
    }
}

pub(super) struct TieSurvey<'l, 'a> {
    layout: &'l Layout<'a>,
    pending: Vec<&'a Pod>,
    /// The pods that others have to be near.
    followed: HashSet<PodId>,
    pub domain_sizes: HashMap<&'a Name, usize>,
}

impl<'l, 'a> TieSurvey<'l, 'a> {
    pub fn new(layout: &'l Layout<'a>, subjects: &[Restartable<'a>]) -> Self {
        let terms: HashSet<&PodTerm> =
            subjects.iter().flat_map(|it| it.spec(layout).rules.affinity.iter()).collect();
        let followed =
            terms.into_iter().flat_map(|term| layout.selected_by(term)).map(|(id, _)| id).collect();
        let pending =
            subjects.iter().filter(|it| matches!(it, Restartable::Pending(_))).map(|it| it.pod(layout));
        Self { layout, pending: pending.collect(), followed, domain_sizes: HashMap::default() }
    }

    pub fn ties(&mut self, subject: Restartable<'a>) -> TieSummary {
        let layout = self.layout;
        let (pod, spec) = (subject.pod(layout), subject.spec(layout));
        let mut all: HashSet<(&Key, &'a Name)> = rivals(layout, subject)
            .into_iter()
            .map(|rival| (&layout.pod(rival.pod).key, rival.topology))
            .collect();
        for other in self.pending.iter().filter(|other| other.key != pod.key) {
            all.extend(keys_apart(layout, subject, other).map(|topology| (&other.key, topology)));
        }
        let follows = !spec.rules.affinity.is_empty();
        let is_intricate = follows
            || matches!(subject, Restartable::Bound(id) if self.followed.contains(&id))
            || spec.rules.spread.iter().any(|spread| spread.when == Unsatisfiable::DoNotSchedule)
            || !spec.host_ports.is_empty()
            || !spec.device_claims.is_empty()
            || spec.mounts.iter().any(|mount| is_contested(layout, pod, mount));
        let closed_hosts = all.into_iter().map(|(_, topology)| self.domain_size(topology)).sum();
        TieSummary { closed_hosts, is_intricate, follows }
    }

    fn domain_size(&mut self, key: &'a Name) -> usize {
        *self.domain_sizes.entry(key).or_insert_with(|| {
            let mut sizes = HashMap::<&Name, usize>::default();
            for value in self.layout.cluster().nodes().filter_map(|node| node.labels.get(key)) {
                *sizes.entry(value).or_default() += 1;
            }
            sizes.into_values().max().unwrap_or(0)
        })
    }
}

fn is_contested(layout: &Layout<'_>, pod: &Pod, mount: &Mount) -> bool {
    match mount {
        Mount::Disk(_) => true,
        Mount::Ephemeral(_) => false,
        Mount::Claim(name) => {
            let key = pod.key.sibling(name);
            let is_shared = || layout.mounting(&key).any(|other| layout.pod(other).key != pod.key);
            let claim = layout.cluster().claims.get(&key);
            claim.is_some_and(|claim| claim.terminating || (claim.sharing == Sharing::OnePod && is_shared()))
        }
    }
}

/// A running pod that a workload must not share a domain with, by the rule of either.
pub(super) struct Rival<'a> {
    pub pod: PodId,
    pub node: NodeId,
    pub topology: &'a Name,
}

pub(super) fn rivals<'a>(layout: &Layout<'a>, subject: Restartable<'a>) -> Vec<Rival<'a>> {
    let mut all = Vec::new();
    for term in subject.spec(layout).rules.anti_affinity.iter() {
        all.extend(layout.present_for(term).map(|(pod, node)| Rival {
            pod,
            node,
            topology: &term.topology_key,
        }));
    }
    for (pod, node, term) in layout.repelling(subject.pod(layout)) {
        all.push(Rival { pod, node, topology: &term.topology_key });
    }
    all.retain(|rival| !matches!(subject, Restartable::Bound(id) if id == rival.pod));
    all
}

/// The topology keys in which a workload and a pending pod must be apart.
fn keys_apart<'a>(
    layout: &Layout<'a>,
    subject: Restartable<'a>,
    pending: &'a Pod,
) -> impl Iterator<Item = &'a Name> {
    let (cluster, pod) = (layout.cluster(), subject.pod(layout));
    let own =
        subject.spec(layout).rules.anti_affinity.iter().filter(move |term| term.matches(pending, cluster));
    let theirs = pending.spec.rules.anti_affinity.iter().filter(move |term| term.matches(pod, cluster));
    own.chain(theirs).map(|term| &term.topology_key)
}

/// Whether a pending pod, which no layout holds, keeps a workload off `node` by starting on `taken`.
pub(super) fn clashes<'a>(
    layout: &Layout<'a>,
    (subject, node): (Restartable<'a>, NodeId),
    (pending, taken): (&'a Pod, NodeId),
) -> bool {
    let is_shared = |key: &Name| {
        layout
            .node(node)
            .labels
            .get(key)
            .is_some_and(|value| layout.node(taken).labels.get(key) == Some(value))
    };
    let spec = subject.spec(layout);
    // The scheduler may allow some skew, so this errs towards no.
    let mut spreads = spec.rules.spread.iter().filter(|spread| {
        spread.when == Unsatisfiable::DoNotSchedule
            && pending.key.namespace == subject.pod(layout).key.namespace
            && spread.selector.as_ref().is_some_and(|selector| selector.matches(&pending.labels))
    });
    let shares_port =
        || spec.host_ports.iter().any(|port| pending.spec.host_ports.iter().any(|it| it.clashes_with(port)));
    keys_apart(layout, subject, pending).any(is_shared)
        || spreads.any(|spread| is_shared(&spread.topology_key))
        || (node == taken && shares_port())
}
