//! `plan --roll` on a file.

use serde_json::{Value, json};

use crate::{
    estate::{list, node},
    shell::{Shell, says},
};

const ROLL: &str = "plan --cluster cluster.json --roll";

/// Four nodes of the pool `worker`, and these objects.
fn with(objects: &[Value]) -> Shell {
    let pooled = |name| {
        let mut node = node(name);
        node["metadata"]["annotations"] =
            json!({"machineconfiguration.openshift.io/currentConfig": "rendered-worker-1a"});
        node
    };
    let shell = Shell::new();
    shell.write("cluster.json", list(&[&["n1", "n2", "n3", "n4"].map(pooled), objects].concat()).to_string());
    shell
}

fn pool(spec: Value) -> Value {
    let metadata = json!({"name": "worker"});
    json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfigPool", "metadata": metadata, "spec": spec})
}

#[test]
fn a_blocker_is_named_with_its_namespace_and_remedy_and_marked_on_the_timeline() {
    let metadata = json!({"namespace": "lab", "name": "lone"});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": "n2"}, "status": {"phase": "Running"}});
    let shell = with(&[pod]);
    let text = shell.run(3, &format!("{ROLL} n1,n2")).0;
    says(&text, &["would not finish", "pod/lab/lone lab n2", "Run it under a controller"]);
    says(&shell.run(3, &format!("{ROLL} n1,n2 -o html")).0, &[r#"class="schedule""#, ", blocked"]);
    says(&shell.text(&format!("{ROLL} n1")), &["The last turn leaves n1 empty"]);
}

#[test]
fn a_pool_brings_its_own_limit() {
    let line = format!("{ROLL} --pool worker");
    let turns = |spec| with(&[pool(spec)]).json(&line)["turns"].as_array().unwrap().len();
    assert_eq!(
        [json!({}), json!({"maxUnavailable": 3}), json!({"maxUnavailable": "100%"})].map(turns),
        [4, 2, 1]
    );
    says(&with(&[pool(json!({"paused": true}))]).run(3, &line).0, &["the pool worker is paused"]);
    says(&with(&[]).refusal(&line), &["holds no MachineConfigPool worker"]);
}
