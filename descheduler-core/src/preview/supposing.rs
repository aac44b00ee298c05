//! A cluster with more nodes or fewer, on which any question can then be asked.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    layout::NodeId,
    model::{Cluster, Fixture, HOSTNAME_LABEL, Key, Labels, Name, Node, Phase, Pod, PodState, Role, Vm},
    record::History,
    reserve::Reserve,
    simulation::Simulation,
};

/// Adds a node like another: with its size, labels, taints and DaemonSets, but ready, open and without
/// workloads. Returns its name, or `None` if there is no such other node.
pub fn add_node(cluster: &mut Cluster, like: &str) -> Option<Name> {
    let model = cluster.restored(cluster.node(like)?);
    let name: Name =
        (1..).map(|number| format!("new-{number}")).find(|name| cluster.node(name).is_none())?.into();
    let label = |(key, value): (&Name, &Name)| {
        (key.clone(), if **key == *HOSTNAME_LABEL { &name } else { value }.clone())
    };
    let labels: Labels = model.labels.iter().map(label).collect();

    let is_daemon =
        |pod: &&Pod| pod.node.as_ref() == Some(&model.name) && pod.fixture() == Some(Fixture::Daemon);
    for pod in cluster.pods().filter(is_daemon).cloned().collect::<Vec<_>>() {
        let key = pod.key.sibling(&format!("{}:{name}", pod.key.name).into());
        let uid = format!("{}:{name}", pod.uid).into();
        cluster.put_pod(Pod { key, uid, node: Some(name.clone()), ..pod });
    }
    if let Some(limits) = cluster.csi_nodes.named(&model.name).cloned() {
        cluster.csi_nodes.insert(Key::global(name.clone()), limits);
    }
    cluster.put_node(Node { name: name.clone(), labels, ..model });
    Some(name)
}

/// Takes nodes away. Their workloads start again on the others, and those that find no place are pending and
/// are returned. The error is a name that no node has.
pub fn remove_nodes<'n>(
    cluster: &mut Cluster,
    names: &[&'n str],
    now: Timestamp,
) -> Result<Vec<Key>, &'n str> {
    let no_history = History::default();
    let simulation = Simulation::new(cluster, &no_history, now);
    let is_gone = |node: &Name| names.contains(&&**node);
    let must_land = simulation
        .flights()
        .iter()
        .any(|(_, flight)| flight.target.iter().chain([&flight.node]).any(is_gone));
    let before = if must_land {
        simulation.into_scenario(&no_history, &[], now).cluster
    } else {
        simulation.layout().cluster().clone()
    };

    let mut simulation = Simulation::new(&before, &no_history, now);
    let find = |name: &&'n str| simulation.layout().find_node(name).ok_or(*name);
    let mut nodes = names.iter().map(find).collect::<Result<Vec<NodeId>, _>>()?;
    nodes.sort_unstable();
    nodes.dedup();
    let mut reserve = Reserve::new(simulation.layout(), None);
    let mut rehearsal = reserve.rehearsal(simulation.layout());
    let outage = rehearsal.lose_only(&mut simulation, &nodes);
    let layout = simulation.layout();
    let barred =
        rehearsal.barred().iter().filter(|it| it.host(layout).is_some_and(|host| nodes.contains(&host)));

    *cluster = before.clone();
    for pod in before.pods().filter(|pod| pod.node.iter().any(is_gone)) {
        cluster.remove_pod(&pod.key);
    }
    for name in names {
        cluster.nodes.remove(&Key::global(*name));
    }
    cluster.forget_target_pods();
    let pending: Vec<_> =
        outage.stranded.iter().map(|(it, _)| it).chain(barred).filter_map(|it| it.id()).collect();
    let restarted = outage
        .restarted
        .iter()
        .filter_map(|(it, node)| Some((it.id()?, Some(layout.node(*node).name.clone()))));
    for (id, node) in restarted.chain(pending.iter().map(|id| (*id, None))) {
        let old = layout.pod(id);
        let state = match node {
            Some(_) => old.state.clone(),
            None => Arc::new(PodState { phase: Phase::Pending, ..PodState::default() }),
        };
        if let Some(vm) = before.vm_of(old) {
            let (running, last_migration, evacuating_from) = (node.is_some(), None, None);
            let vm = Vm { node: node.clone(), running, last_migration, evacuating_from, ..vm.clone() };
            cluster.put_vm(vm);
        }
        // A launcher may still carry the selector that aimed its last migration.
        let spec = match *old.role {
            Role::Launcher { .. } if node.is_none() => Arc::new(layout.replacement(id).clone()),
            _ => old.spec.clone(),
        };
        let transitions = if node.is_some() { old.transitions.clone() } else { Default::default() };
        cluster.put_pod(Pod { node, state, spec, transitions, ..old.clone() });
    }
    Ok(pending.into_iter().map(|id| layout.pod(id).key.clone()).collect())
}
