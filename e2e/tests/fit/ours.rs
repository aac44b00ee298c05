//! Asks our fit check, through `descheduler explain`.

use std::collections::BTreeMap;

use e2e::prelude::*;

const NO_STRATEGY: &str =
    "{apiVersion: descheduler/v1alpha2, kind: DeschedulerPolicy, profiles: [{name: none}]}";

/// For each other node, why it is ruled out for `pod`, were that running on `source`.
pub async fn objections(
    cluster: &Cluster,
    world: &[Value],
    pod: &Value,
    source: &str,
) -> Result<BTreeMap<String, Option<String>>> {
    let mut pod = pod.clone();
    pod["spec"]["nodeName"] = json!(source);
    pod["status"]["phase"] = json!("Running");
    let items: Vec<_> = world.iter().chain([&pod]).collect();
    let dump =
        format!(r#"{{"apiVersion": "v1", "kind": "List", "items": {}}}"#, serde_json::to_string(&items)?);
    let (policy, dump) =
        (cluster.write_file("policy.yaml", NO_STRATEGY)?, cluster.write_file("dump.json", dump)?);
    let args =
        ["explain", pod.name(), "-n", pod.namespace(), "--policy", &policy, "--cluster", &dump, "-o", "json"];
    let explanation: Value = serde_json::from_str(&cluster.descheduler(&args).await?)?;
    let verdict =
        |node: &Value| (text(&node["name"]).to_owned(), node["ruledOut"].as_str().map(str::to_owned));
    Ok(explanation["nodes"].items().iter().map(verdict).collect())
}
