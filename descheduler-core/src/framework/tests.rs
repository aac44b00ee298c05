//! What only the built-in balancer may ask of the gate.

use serde_json::{Value, json};

use super::*;
use crate::{
    Input, Store,
    history::History,
    model::Kind,
    plan::{Method, Move, Plan},
    policy::Policy,
};

/// Takes a node to be overloaded by two VMs, and moves one of them off, urgently if it must.
struct OneEach;

impl Balance for OneEach {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        cycle.leave_limits(|layout, _, node| layout.pods_on(node).is_empty());
        let (nodes, scope) = (cycle.nodes(), Scope::default());
        for id in cycle.victims(|_, _| true, |_| ()) {
            if cycle.layout().pods_on(cycle.layout().home(id)).len() > 1 {
                let eviction = Eviction::new(&scope, &"its node is overloaded");
                if let Ok(node) = cycle.first_fit(id, nodes.iter().copied()) {
                    cycle.evict(id, eviction.to(node))?;
                } else if let Ok(node) = cycle.first_fit_urgent(id, nodes.iter().copied()) {
                    cycle.evict(id, eviction.to(node).urgent())?;
                }
            }
        }
        Ok(())
    }
}

/// The nodes `n1` to `n3`, and VMs on the given ones that each give the three these weights.
fn store(vms_on: &[&str], weights: [u32; 3]) -> Store {
    let mut store = Store::default();
    let mut put = |kind, object: Value| drop(store.apply(kind, &object.to_string()).unwrap());
    let mut wishes = Vec::new();
    for (name, weight) in ["n1", "n2", "n3"].into_iter().zip(weights) {
        let metadata = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
        put(Kind::Node, json!({"metadata": metadata, "status": {"allocatable": {"pods": "9"}}}));
        let is_named = json!({"key": "metadata.name", "operator": "In", "values": [name]});
        wishes.push(json!({"weight": weight, "preference": {"matchFields": [is_named]}}));
    }
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wishes}});
    for (node, name) in vms_on.iter().zip(["a", "b"]) {
        let owners = json!([{"kind": "VirtualMachineInstance", "name": name, "uid": name}]);
        let metadata = json!({"namespace": "vms", "name": name, "uid": name, "ownerReferences": owners});
        put(
            Kind::Pod,
            json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Running"}}),
        );
        let conditions = json!([{"type": "LiveMigratable", "status": "True"}]);
        let status = json!({"phase": "Running", "nodeName": node, "conditions": conditions});
        let spec = json!({"evictionStrategy": "LiveMigrate", "affinity": affinity});
        put(Kind::VirtualMachineInstance, json!({"metadata": metadata, "spec": spec, "status": status}));
    }
    store
}

fn plan(store: &Store, deschedule: &[&str], balance: &[&str]) -> Plan {
    let mut registry = Registry::default();
    registry.register("OneEach", |_: Option<()>, _| {
        Ok(Roles { judges_load: true, ..Roles::default() }.balance(OneEach))
    });
    let policy = json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [{
        "name": "main",
        "pluginConfig": [
            {"name": "DefaultEvictor", "args": {"nodeFit": true}},
            {"name": "OneEach"},
            {"name": "MendVirtualMachineRules"},
            {"name": "RemovePodsViolatingNodeAffinity", "args": {"nodeAffinityType": ["preferredDuringSchedulingIgnoredDuringExecution"]}},
        ],
        "plugins": {"deschedule": {"enabled": deschedule}, "balance": {"enabled": balance}},
    }]});
    let policy = Policy::parse(&policy.to_string(), &registry).unwrap();
    let now = jiff::Timestamp::UNIX_EPOCH;
    crate::plan(&Input::new(&policy, store.cluster(), &Default::default(), &History::default(), now))
}

fn moves(plan: &Plan) -> Vec<String> {
    let told =
        |made: &Move| format!("{}>{}: {}", made.pod.name, made.target.as_deref().unwrap(), made.reason);
    plan.evictions.iter().map(told).collect()
}

#[test]
fn an_urgent_move_loses_least_and_says_what_it_breaks() {
    let relieved = |weights| moves(&plan(&store(&["n1", "n1"], weights), &[], &["OneEach"]));
    assert_eq!(relieved([9, 1, 9]), ["a>n3: its node is overloaded"]);
    assert_eq!(
        relieved([9, 1, 5]),
        ["a>n3: its node is overloaded; the move breaks its preferred node affinity"]
    );
}

#[test]
fn no_mender_undoes_it_whether_before_the_balancer_or_after() {
    const MEND: &str = "MendVirtualMachineRules";
    let orders: [(&[&str], &[&str]); 3] = [
        (&[], &["OneEach", MEND]),
        (&[], &[MEND, "OneEach"]),
        (&["RemovePodsViolatingNodeAffinity"], &["OneEach"]),
    ];
    for (deschedule, balance) in orders {
        let crowded = plan(&store(&["n3", "n1"], [9, 1, 5]), deschedule, balance);
        assert_eq!(moves(&crowded), [""; 0]);
        assert_eq!(crowded.kept[0].reason.detail.as_deref(), Some("n1: would go over its limits of load"));
        assert_eq!(plan(&store(&["n3"], [9, 1, 5]), deschedule, balance).evictions.len(), 1);
    }
}

#[test]
fn a_stateful_set_and_a_vm_of_one_name_are_told_apart() {
    let (store, mut history, now) = (store(&["n1"], [1; 3]), History::default(), jiff::Timestamp::UNIX_EPOCH);
    for kind in ["StatefulSet", "StatefulSet", "VirtualMachineInstance"] {
        let made = json!({
            "pod": "vms/a", "uid": "old", "workload": {"namespace": "vms", "kind": kind, "name": "a"},
            "node": "n2", "method": Method::Evict, "profile": "main", "strategy": "any", "reason": "",
        });
        history.foresee(&serde_json::from_value(made).unwrap(), Some(&"n1".into()), now);
    }
    let (view, vm) = (View::new(store.cluster(), &history, now), store.cluster().vms().next().unwrap());
    assert_eq!(view.recent_migrations(vm, jiff::SignedDuration::from_hours(1)), 1);
}
