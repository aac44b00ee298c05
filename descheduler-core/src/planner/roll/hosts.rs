//! Which hosts a round takes, and what is settled about their order.

use std::collections::BTreeSet;

use super::{Blocker, RollRequest};
use crate::{
    framework::some_of,
    model::{Cluster, KUBEVIRT_NODE_LABEL, Name, Node, ROLL, Selector, Stage, Update},
};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Debug, PartialEq)]
pub enum Hosts {
    /// Those of the round that is under way, or else every host of VMs.
    All,
    Named(Vec<Name>),
    Selected(Selector),
    /// As the machine config operator would update it.
    Pool(Pool),
}

/// A MachineConfigPool.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: Name,
    pub max_unavailable: MaxUnavailable,
    pub is_paused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxUnavailable {
    Nodes(usize),
    Percent(usize),
}

impl MaxUnavailable {
    /// The operator rounds down, and takes 0 for 1.
    fn among(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count.max(1),
            Self::Percent(percent) => (nodes.saturating_mul(percent) / 100).max(1),
        }
    }
}

#[derive(Default)]
pub(super) struct Queue<'a> {
    /// Those whose turn has begun, and which so go first.
    pub begun: Vec<&'a Node>,
    /// For a pool, in the order of their turns.
    pub waiting: Vec<&'a Node>,
    pub done: Vec<&'a Node>,
    pub at_once: usize,
    pub is_pool: bool,
    pub blockers: Vec<Blocker>,
}

impl<'a> Queue<'a> {
    pub fn of(cluster: &'a Cluster, request: &RollRequest) -> Result<Self, String> {
        let chosen: Vec<&Node> = match &request.hosts {
            Hosts::Pool(pool) => return Self::of_pool(cluster, pool),
            Hosts::All => vm_hosts(cluster),
            Hosts::Selected(selector) => cluster.nodes().filter(|it| selector.matches(&it.labels)).collect(),
            Hosts::Named(names) => {
                let find = |name: &Name| cluster.node(name).ok_or_else(|| format!("there is no node {name}"));
                BTreeSet::from_iter(names).into_iter().map(find).collect::<Result<_, _>>()?
            }
        };
        let nodes = match under_way(cluster) {
            Some(marked) => check_same(&request.hosts, &chosen, &marked).map(|()| marked)?,
            None => chosen,
        };
        if nodes.is_empty() {
            return Err("no node is a host of VMs, or matches; name the nodes".to_owned());
        }
        let mut queue = Self { at_once: request.at_once.max(1), ..Self::default() };
        for node in nodes {
            match node.stage() {
                None | Some(Stage::Pending) => queue.waiting.push(node),
                Some(Stage::Done) => queue.done.push(node),
                Some(Stage::Emptying | Stage::Patching | Stage::Patched) => queue.begun.push(node),
            }
        }
        Ok(queue)
    }

    fn of_pool(cluster: &'a Cluster, pool: &Pool) -> Result<Self, String> {
        let name = &pool.name;
        let mut nodes: Vec<&Node> =
            cluster.nodes().filter(|node| node.maintenance.pool.as_ref() == Some(name)).collect();
        if nodes.is_empty() {
            return Err(format!("no node is in the MachineConfigPool {name}"));
        }
        // By zone, those without one last, and then the oldest first.
        nodes.sort_by_key(|node| {
            (node.labels.get(ZONE_LABEL).is_none(), node.labels.get(ZONE_LABEL), node.created)
        });
        let is_under_way = nodes.iter().any(|node| node.awaits_update());
        let (limit, mut unavailable) = (pool.max_unavailable.among(nodes.len()), Vec::new());
        let mut queue = Self { is_pool: true, ..Self::default() };
        for node in nodes {
            let update = node.maintenance.update;
            if update == Some(Update::Working) {
                queue.begun.push(node);
                continue;
            }
            let is_done = is_under_way && !node.awaits_update();
            if update == Some(Update::Degraded) || node.cordoned || !node.ready {
                unavailable.push(&node.name);
            }
            let blocker = if update == Some(Update::Degraded) {
                Some(Blocker::of_round(
                    "its update has failed",
                    "Mend what its machine config daemon reports.",
                ))
            } else if node.cordoned && !is_done {
                Some(Blocker::of_round("the operator passes over a cordoned node", "Uncordon it."))
            } else {
                None
            };
            queue.blockers.extend(blocker.map(|it| Blocker { node: Some(node.name.clone()), ..it }));
            if is_done { queue.done.push(node) } else { queue.waiting.push(node) }
        }
        if let Some(names) = some_of(&unavailable).filter(|_| unavailable.len() >= limit) {
            let why = format!("maxUnavailable is {limit}, and is used up by {names}");
            queue
                .blockers
                .push(Blocker::of_round(why, "Uncordon or mend those nodes, or raise maxUnavailable."));
        }
        if pool.is_paused {
            queue.blockers.push(Blocker::of_round(
                format!("the pool {name} is paused"),
                "Set its spec.paused to false.",
            ));
        }
        queue.at_once = limit.saturating_sub(unavailable.len()).max(1);
        Ok(queue)
    }
}

/// KubeVirt labels each of its hosts, whether or not it can use that host now.
fn vm_hosts(cluster: &Cluster) -> Vec<&Node> {
    let with_vms: BTreeSet<&Name> = cluster.vms().filter_map(|vm| vm.node.as_ref()).collect();
    let is_host =
        |node: &&Node| node.labels.get(KUBEVIRT_NODE_LABEL).is_some() || with_vms.contains(&node.name);
    cluster.nodes().filter(is_host).collect()
}

/// The hosts of a round in which some turn has begun. Until then, they may not all have been marked.
fn under_way(cluster: &Cluster) -> Option<Vec<&Node>> {
    let marked: Vec<&Node> = cluster.nodes().filter(|node| node.stage().is_some()).collect();
    marked.iter().any(|node| node.stage() > Some(Stage::Pending)).then_some(marked)
}

/// A command that was meant for some hosts must not carry on with others.
fn check_same(hosts: &Hosts, chosen: &[&Node], marked: &[&Node]) -> Result<(), String> {
    let chosen: BTreeSet<&Name> = chosen.iter().map(|node| &node.name).collect();
    // A host may lose labels while it reboots, such as KubeVirt's.
    let is_away = |node: &Node| matches!(node.stage(), Some(Stage::Patching | Stage::Patched));
    let is_chosen = |node: &Node| chosen.contains(&node.name);
    // The marks of a round that has ended are removed one by one.
    let has_ended = marked.iter().all(|node| node.stage() == Some(Stage::Done));
    let is_same = match hosts {
        Hosts::Named(_) => {
            marked.iter().all(|node| is_chosen(node)) && (has_ended || chosen.len() == marked.len())
        }
        Hosts::Selected(_) => marked.iter().all(|node| is_chosen(node) || is_away(node)),
        Hosts::All | Hosts::Pool(_) => true,
    };
    if is_same {
        return Ok(());
    }
    let names = some_of(marked.iter().map(|node| &node.name)).unwrap_or_default();
    Err(format!(
        "a round is under way on {names}; finish it, or give it up with `kubectl annotate nodes --all {ROLL}-`"
    ))
}
