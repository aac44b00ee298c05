//! What `plan`, `explain` and `policy` say.

use serde_json::{Value, json};

use crate::{
    estate::{Estate, FILES, PREFER_NO_EVICTION, RESOURCE},
    shell::{Shell, says},
};

fn each<'a>(array: &'a Value, key: &'a str) -> Vec<&'a str> {
    array.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}

fn virtual_machine(key: &str, own: Value, template: Value) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    json!({
        "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine",
        "metadata": {"namespace": namespace, "name": name, "annotations": own},
        "spec": {"template": {"metadata": {"annotations": template}}},
    })
}

/// The key of the VM that moves first.
fn first_to_move(plan: &Value) -> String {
    let workload = &plan["evictions"][0]["workload"];
    format!("{}/{}", workload["namespace"].as_str().unwrap(), workload["name"].as_str().unwrap())
}

#[test]
fn the_table_shows_the_plans_moves_loads_and_reasons() {
    let shell = Estate::of(4).saved();
    let (plan, table) = (shell.json(&format!("plan {FILES}")), shell.text(&format!("plan {FILES}")));
    let (moves, hot) = (plan["evictions"].as_array().unwrap().len(), &plan["nodes"][0]);
    let [before, after] = ["before", "after"].map(|when| hot[when]["cpu"].as_f64().unwrap().round());
    assert!(after < before);
    says(
        &table,
        &[
            &format!("would make {moves} live migration"),
            &format!("1 vm/{} 8 CPU, ", first_to_move(&plan)),
            &format!(" GiB live-migrate worker-1 {}", each(&plan["evictions"], "target")[0]),
            // Its six VMs request 76 of 160 GiB.
            "MEMORY REQUESTED",
            &format!("48% → {}%", hot["after"]["requestedMemory"].as_f64().unwrap().round()),
            &format!("worker-1 overutilized {before}% → {after}%"),
            "This VM cannot live-migrate (1)\n vm/prod/ledger-1 worker-1 DisksNotLiveMigratable\n To change that:",
        ],
    );
}

#[test]
fn a_long_table_is_cut_unless_all_is_asked_for() {
    let shell = Estate::of(30).saved();
    let rows = |table: &str| {
        table.lines().filter(|line| line.starts_with("  worker-") && line.contains('%')).count()
    };
    let glance = shell.text(&format!("plan {FILES}"));
    says(&glance, &["... and 10 more rows; --all lists them"]);
    assert_eq!((rows(&glance), rows(&shell.text(&format!("plan {FILES} --all")))), (20, 30));
}

#[test]
fn a_namespace_narrows_the_lists_and_says_what_it_hides() {
    let shell = Estate::of(8).saved();
    let whole = shell.json(&format!("plan {FILES}"));
    let mut wanted = each(&whole["evictions"], "pod");
    let all = wanted.len();
    wanted.retain(|pod| pod.starts_with("data/"));
    assert!(!wanted.is_empty() && wanted.len() < all);
    assert_eq!(each(&shell.json(&format!("plan {FILES} -n data"))["evictions"], "pod"), wanted);
    says(
        &shell.text(&format!("plan {FILES} -n data")),
        &[&format!("Not listed: {} move", all - wanted.len())],
    );
}

#[test]
fn cycles_look_ahead_until_the_cluster_is_at_rest() {
    let shell = Estate::of(8).saved();
    shell.write("policy.yaml", format!("{RESOURCE}  evictionLimits: {{total: 1}}\n"));
    let outlook = shell.json(&format!("plan {FILES} --cycles 30"));
    let cycles = outlook["plans"].as_array().unwrap().len() - 1;
    assert!(outlook["ending"] == "atRest" && cycles > 2, "{outlook}");
    assert_eq!(outlook["plans"][1]["time"], "2026-03-02T09:35:00Z");
    let yaml = shell.text(&format!("plan {FILES} --cycles 30 -o yaml"));
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), outlook);
    says(&shell.text(&format!("plan {FILES} --cycles 30")), &[&format!("At rest after {cycles} cycles")]);
    says(
        &shell.text(&format!("plan {FILES} --cycles 2")),
        &["Still moving after 2 cycles, with 2 live migrations"],
    );
}

#[test]
fn a_long_outlook_counts_every_move_and_lists_the_first() {
    let node = |name| {
        let status = json!({"allocatable": {"pods": "200"}});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status})
    };
    let pod = |index| {
        let metadata = json!({
            "namespace": "shop", "name": format!("p{index}"), "creationTimestamp": "2020-01-01T00:00:00Z",
            "ownerReferences": [{"kind": "ReplicaSet", "name": format!("app{index}"), "controller": true}],
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": "n1"}})
    };
    let objects = ["n1", "n2"].map(node).into_iter().chain((0..101).map(pod));
    let policy = json!({
        "apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy",
        "profiles": [{
            "name": "age",
            "pluginConfig": [
                {"name": "DefaultEvictor", "args": {"nodeFit": true}},
                {"name": "PodLifeTime", "args": {"maxPodLifeTimeSeconds": 1}},
            ],
            "plugins": {"deschedule": {"enabled": ["PodLifeTime"]}},
        }],
    });
    let shell = Shell::new();
    shell.write("old.json", objects.map(|it| it.to_string()).collect::<String>());
    let page = shell
        .write("age.json", policy.to_string())
        .text("plan --cluster old.json --policy age.json --cycles 100");
    says(
        &page,
        &["Still moving after 100 cycles, with 10,100 moves", "Only the first 10,000 moves are listed"],
    );
    assert_eq!(page.matches("pod/shop/").count(), 10_000);
}

#[test]
fn a_drain_needs_no_policy_and_answers_by_its_status() {
    let mut estate = Estate::of(4);
    estate.edit("VirtualMachineInstance", "etl-1")["spec"]["evictionStrategy"] = json!("None");
    let shell = estate.saved();
    let (no, _) = shell.run(3, "plan --cluster cluster.json --drain worker-1");
    says(
        &no,
        &["1 workload would block it and 1 workload would be stopped", "vm/prod/ledger-1 this VM cannot"],
    );
    says(&no, &["vm/data/etl-1 eviction would not live-migrate", "vm/prod/erp-1 live-migrates worker-"]);
    says(
        &shell.text("plan --cluster cluster.json --drain worker-3"),
        &["Yes, worker-3 can be drained: 3 workloads"],
    );
    says(&shell.refusal("plan --cluster cluster.json --drain worker-9"), &["there is no node worker-9"]);
}

#[test]
fn explain_names_the_budget_and_each_nodes_taint() {
    let mut estate = Estate::of(4).with(json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": "data", "name": "quorum"},
        "spec": {"selector": {"matchLabels": {"app": "kafka-1"}}}, "status": {"disruptionsAllowed": 0},
    }));
    estate.edit("Node", "worker-2")["spec"] =
        json!({"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]});
    let answer = estate.saved().text(&format!("explain kafka-1 {FILES}"));
    says(
        &answer,
        &["vm/data/kafka-1 stays on worker-1", "PodDisruptionBudget data/quorum", "loosen the budget"],
    );
    says(&answer, &["worker-3 yes", "worker-2 no: ", "gpu=yes:NoSchedule"]);
}

#[test]
fn explain_takes_a_name_in_any_of_kubectls_forms() {
    let shell = Estate::of(4).saved();
    for subject in [
        "erp-1",
        "prod/erp-1",
        "vm/erp-1 -n prod",
        "VMI prod/erp-1",
        "virtualmachine.kubevirt.io/erp-1",
        "pods/prod/virt-launcher-erp-1",
    ] {
        assert_eq!(
            shell.json(&format!("explain {subject} {FILES}"))["pod"],
            "prod/virt-launcher-erp-1",
            "{subject}"
        );
    }
    says(&shell.refusal(&format!("explain erp-1 -n dev {FILES}")), &["called erp-1 in the namespace dev"]);

    let shell = Estate::of(4).with(crate::estate::node("erp-1")).saved();
    says(&shell.refusal(&format!("explain erp-1 {FILES}")), &["such as node/erp-1 or vm/prod/erp-1"]);
}

#[test]
fn explain_of_a_node_shows_the_moves_that_wait_for_an_approval() {
    let manual = json!({"name": "prod", "labels": {"descheduler.openshift.io/automation": "Manual"}});
    let mut estate = Estate::of(8);
    for name in ["prod", "data", "dev"] {
        let mut namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": manual});
        namespace["metadata"]["name"] = name.into();
        estate = estate.with(namespace);
    }
    let (shell, line) = (estate.saved(), format!("explain worker-1 {FILES}"));
    let first = &shell.json(&line)["recommendations"][0];
    assert_eq!((&first["node"], &first["needsApproval"]), (&json!("worker-1"), &json!(true)));
    says(&shell.text(&line), &["Recommended", first["id"].as_str().unwrap()]);
}

#[test]
fn explain_of_a_node_shows_its_share_of_the_plan() {
    let shell = Estate::of(8).saved();
    let (plan, answer) =
        (shell.json(&format!("plan {FILES}")), shell.json(&format!("explain worker-1 {FILES}")));
    let own: Vec<_> =
        plan["evictions"].as_array().unwrap().iter().filter(|it| it["node"] == "worker-1").collect();
    assert_eq!(answer["evictions"], json!(own));
    let verdict = format!("worker-1 is overutilized: {} workloads would leave, 0 would arrive", own.len());
    says(&shell.text(&format!("explain node worker-1 {FILES}")), &[&verdict, "vm/prod/ledger-1"]);

    let mut estate = Estate::of(4);
    estate.edit("Node", "worker-2")["metadata"]["labels"] = json!({});
    says(
        &estate.saved().text(&format!("explain worker-2 {FILES}")),
        &["not selected by the policy's nodeSelector"],
    );
}

#[test]
fn an_opt_out_on_a_vms_own_metadata_keeps_it() {
    let vm = first_to_move(&Estate::of(4).saved().json(&format!("plan {FILES}")));
    let shell = Estate::of(4).with(virtual_machine(&vm, json!({PREFER_NO_EVICTION: ""}), json!({}))).saved();
    assert_eq!(shell.json(&format!("explain {vm} {FILES}"))["planned"], Value::Null);
}

#[test]
fn policy_prints_what_a_resource_means_and_that_plans_the_same() {
    let shell = Estate::of(4).saved();
    let from_resource = shell.json(&format!("plan {FILES}"));
    let policy = shell.text("policy policy.yaml");
    says(&policy, &["kind: DeschedulerPolicy", "- LoadAwareRebalance"]);
    shell.write("policy.yaml", policy);
    assert_eq!(shell.json(&format!("plan {FILES}"))["evictions"], from_resource["evictions"]);
}
