//! How many VMs could move.

use descheduler_core::{planner::mobility, reason::Cause};
use serde_json::json;

use crate::build::*;

#[test]
fn each_vm_is_judged_alone_by_the_policy_and_by_fit() {
    let mut rules = policy("LoadAwareRebalance", json!({}), json!({"nodeFit": true}));
    rules["maxNoOfPodsToEvictTotal"] = json!(1);
    let scene = Scene::of(nodes(2))
        .and(["a", "b", "c"].into_iter().flat_map(|name| vm(name, "n1")))
        .and(ruled_vm("tied", "n1", &json!({"nodeSelector": {HOST: "n1"}})))
        .and(ruled_vm("stops", "n2", &json!({"evictionStrategy": "None"})))
        .and([migration("m", "a", "Running"), pod("web-1", "n1")]);
    let causes = |rules: &_| {
        let found = mobility(&scene.input(&parse(rules)));
        assert_eq!((found.running, found.movable + found.staying.len()), (5, 5));
        found.staying.iter().map(|it| it.reason.cause).collect::<Vec<_>>()
    };
    // The migration under way has taken the only slot, which is no obstacle for long.
    assert_eq!(causes(&rules), [Cause::VmEvictionStrategy, Cause::NoFit]);
    rules["protectedNamespaces"] = json!(["shop"]);
    assert_eq!(causes(&rules).iter().filter(|cause| **cause == Cause::ProtectedNamespace).count(), 3);
}
