//! The questions about room: goals of `plan`, `capacity`, a pending VM, and other nodes.

use serde_json::{Value, json};

use crate::{
    estate::{list, node},
    shell::{Shell, says},
};

const FILE: &str = "--cluster cluster.json";

fn vm(name: &str, node: Option<&str>, gib: u32) -> [Value; 2] {
    let (phase, memory) = (if node.is_some() { "Running" } else { "Pending" }, format!("{gib}Gi"));
    let owners = json!([{"kind": "VirtualMachineInstance", "name": name, "uid": name}]);
    [
        json!({
            "apiVersion": "v1", "kind": "Pod", "status": {"phase": phase},
            "metadata": {"namespace": "prod", "name": format!("virt-launcher-{name}"), "uid": name, "ownerReferences": owners},
            "spec": {"nodeName": node, "containers": [{"resources": {"requests": {"memory": memory}}}]},
        }),
        json!({
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance",
            "metadata": {"namespace": "prod", "name": name, "uid": name},
            "spec": {"evictionStrategy": "LiveMigrate"},
            "status": {"phase": phase, "nodeName": node, "conditions": [{"type": "LiveMigratable", "status": "True"}]},
        }),
    ]
}

/// Three nodes of 100 GiB, with no policy. `big` fits only on `n2`, once `small` has left it.
fn crowded() -> Shell {
    let sized = |name| {
        let (mut node, room) = (node(name), json!({"cpu": "16", "memory": "100Gi", "pods": "110"}));
        (node["status"]["allocatable"], node["status"]["capacity"]) = (room.clone(), room);
        node
    };
    let vms = [("big", "n1", 60), ("small", "n2", 20), ("base", "n2", 35), ("full", "n3", 75)];
    let vms =
        vms.into_iter().flat_map(|(name, node, gib)| vm(name, Some(node), gib)).chain(vm("new", None, 62));
    let (shell, objects): (_, Vec<_>) =
        (Shell::new(), ["n1", "n2", "n3"].map(sized).into_iter().chain(vms).collect());
    shell.write("cluster.json", list(&objects).to_string());
    shell
}

#[test]
fn a_step_that_loses_local_data_says_so() {
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "status": {"phase": "Running"},
        "metadata": {"namespace": "prod", "name": "cache", "ownerReferences": [{"kind": "ReplicaSet", "name": "cache"}]},
        "spec": {"nodeName": "n1", "volumes": [{"name": "scratch", "emptyDir": {}}]},
    });
    let mut nodes = ["n1", "n2"].map(node).to_vec();
    nodes.push(pod);
    let shell = Shell::new();
    shell.write("cluster.json", list(&nodes).to_string());
    says(&shell.run(3, &format!("plan --empty n1 {FILE}")).0, &["emptyDir"]);
    let plan = shell.text(&format!("plan --empty n1 --delete-emptydir-data {FILE}"));
    says(&plan, &["restart without its local data"]);
}

#[test]
fn a_goal_gives_steps_in_every_format_and_a_plan_that_apply_reads() {
    let (shell, line) = (crowded(), format!("plan --empty node/n1 {FILE}"));
    let rows = [
        "1 1 vm/prod/small 1 CPU, 20 GiB live-migrate n2 n3 makes room on n2",
        "2 2 vm/prod/big 1 CPU, 60 GiB live-migrate n1 n2",
    ];
    says(
        &shell.text(&line),
        &["It takes 2 live migrations, in 2 steps, to empty n1.", rows[0], rows[1], "60% → 0%"],
    );
    says(&shell.text(&format!("{line} -o html")), &["A plan to empty n1"]);
    let plan = shell.json(&line);
    assert_eq!((&plan["verdict"], &plan["emptied"]), (&json!("reached"), &json!(["n1"])));
    shell.write("plan.yaml", shell.text(&format!("{line} -o yaml")));
    // It gets as far as looking for a cluster.
    says(&shell.refusal("apply plan.yaml"), &["kubeconfig"]);

    says(
        &shell.text(&format!("plan --fit prod/new {FILE}")),
        &["1 live migration, in 1 step, to fit vm/prod/new on n2."],
    );
    assert_eq!(shell.json(&format!("plan --fit-size 2c,62Gi {FILE}"))["place"], "n2");
    assert_eq!(shell.json(&format!("plan --pack {FILE}"))["emptied"].as_array().unwrap().len(), 1);
}

#[test]
fn a_goal_out_of_reach_exits_with_3_and_a_wrong_one_is_an_error() {
    let shell = crowded();
    says(
        &shell.run(3, &format!("plan --empty n1,n2 {FILE}")).0,
        &["It is impossible to empty n1 and n2, because"],
    );
    says(&shell.refusal(&format!("plan --empty n9 {FILE}")), &["there is no node n9"]);
    says(&shell.refusal(&format!("plan --fit n1 {FILE}")), &["n1 is a node"]);
    says(&shell.refusal(&format!("capacity --without n9 {FILE}")), &["there is no node n9"]);
    for wrong in
        ["--pack --empty n1", "--pack --cycles 2", "--fit-size 32c,256", "--leave-behind", "--add-node n1"]
    {
        shell.run(2, &format!("plan {wrong} {FILE}"));
    }
}

#[test]
fn capacity_names_the_host_that_cannot_be_lost_until_a_node_is_added() {
    let shell = crowded();
    let table = shell.text(&format!("capacity {FILE}"));
    says(
        &table,
        &[
            "too little room already: there is none for 1 workload.",
            "Room is needed for 1 pending VM too",
            "n1 1 no: 2 without room",
            "now 1 CPU and 45 GiB n2 0",
        ],
    );
    says(&shell.text(&format!("capacity {FILE} -o html")), &["Hosts that can be down"]);
    let one_more = format!("capacity --add-node like=n1 {FILE}");
    says(&shell.text(&one_more), &["too little room to lose any of n1, n3 and new-1."]);
    assert_eq!(shell.json(&format!("{one_more} --add-node like=n1"))["tolerance"]["hosts"], 1);
}

#[test]
fn explain_says_what_would_help_a_pending_vm() {
    let shell = crowded();
    let help =
        ["1 live migration would make room on n2", "descheduler plan --fit vm/prod/new", "node like n1"];
    says(&shell.text(&format!("explain vm/prod/new {FILE}")), &help);
    let (answer, warning) = shell.run(0, &format!("explain big --without n1 {FILE}"));
    says(&answer, &["vm/prod/big is pending"]);
    says(&warning, &["Without n1, 1 workload would be pending, such as vm/prod/big"]);
    says(&shell.refusal(&format!("explain big {FILE}")), &["pass --policy"]);
}

#[test]
fn a_plan_for_other_nodes_cannot_be_applied() {
    let shell = crowded();
    let plan = shell.json(&format!("plan --empty n1 --add-node like=n1 {FILE}"));
    assert_eq!(
        (&plan["evictions"][0]["target"], &plan["supposed"]),
        (&json!("new-1"), &json!("with new-1 like n1"))
    );
    says(
        &shell.write("plan.json", plan.to_string()).refusal("apply plan.json"),
        &["a cluster with other nodes"],
    );
}
