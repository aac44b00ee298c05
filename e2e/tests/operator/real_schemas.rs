//! What the operator sends, against other projects' own CustomResourceDefinitions.

use e2e::kubevirt::hosts;
use e2e::machine_config::{CONFIGS, MachineConfigs};
use e2e::prelude::*;

use crate::psi::on_pressure;
use crate::support::*;

const DEFINITION: &str = "kubedeschedulers.operator.openshift.io";

static CLUSTER: Shared = Shared::new(|| Box::pin(Cluster::builder().nodes(hosts(2)).prometheus().start()));

/// Asserts that `ours` takes whatever `theirs` does, and means the same by it.
fn assert_admits(ours: &Value, theirs: &Value, path: &str) {
    for keyword in ["type", "format", "default", "nullable"] {
        assert_eq!(ours[keyword], theirs[keyword], "{keyword} of {path}");
    }
    for limit in ["minimum", "maximum", "maxItems", "minLength", "maxLength", "pattern"] {
        assert!(ours[limit].is_null() || ours[limit] == theirs[limit], "{limit} of {path}");
    }
    for name in ours["required"].items() {
        assert!(theirs["required"].items().contains(name), "{path} requires {name}");
    }
    for value in theirs["enum"].items() {
        assert!(ours["enum"].is_null() || ours["enum"].items().contains(value), "{path} lacks {value}");
    }
    for (name, field) in theirs["properties"].as_object().into_iter().flatten() {
        assert_admits(&ours["properties"][name], field, &format!("{path}.{name}"));
    }
    if theirs["items"].is_object() {
        assert_admits(&ours["items"], &theirs["items"], &format!("{path}[]"));
    }
}

#[test]
#[ignore = "needs REAL_SCHEMAS"]
fn real_schemas_accept_every_object_and_red_hats_resource_carries_over() -> Result<()> {
    CLUSTER.run(async |cluster| {
        for name in ["openshift", "monitoring", "red-hat-operator"] {
            cluster.install_real_schemas(name).await?;
        }
        let schema = async || {
            let mut definition = cluster.get("customresourcedefinitions", DEFINITION).await?;
            anyhow::Ok(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take())
        };
        let theirs = schema().await?;
        cluster.namespace(OPERATOR_NAMESPACE).await?;
        issue_serving_certificate(cluster).await?;
        cluster.apply(setting("APIServer", json!({}))).await?;
        cluster.apply(resource(simple("Predictive"))).await?;
        let machines = MachineConfigs::install(cluster).await?;

        cluster.install_operator().await?;
        assert_admits(&schema().await?, &theirs, "");
        running(cluster).await?;

        // The operator applies with strict validation, so a stray field fails the pass.
        cluster.configure(on_pressure(cluster, "Automatic", "Never")).await?;
        assert_eq!(cluster.list("prometheusrules", "").await?.len(), 2);
        assert_eq!(cluster.list("servicemonitors", "").await?.len(), 1);
        edit(cluster, json!({"psiMachineConfig": "Always"})).await?;
        reason(cluster, "PSIAvailable", "Enabled").await?;
        assert_eq!(machines.rebooted(), ["n1", "n2"]);
        let sent = operator_writes(cluster)?.into_iter().find(|write| write.resource == CONFIGS);
        let mut sent = sent.context("no MachineConfig was sent")?.request;
        sent["metadata"]["name"] = json!("strictly-validated-copy");
        cluster.create(sent).await?;

        // Whatever the API server adds to them, our objects still count as unchanged.
        edit(cluster, json!({"operatorLogLevel": "Debug"})).await?;
        cluster.forget_audit();
        edit(cluster, json!({"operatorLogLevel": "Normal"})).await?;
        let writes = operator_writes(cluster)?;
        assert!(writes.iter().all(|write| write.verb != "patch"), "{writes:#?}");

        // The documented way back leaves a resource that Red Hat's schema takes.
        let custom = json!({"nodeFit": true, "balancer": "LoadAwareRebalance", "aggressiveness": "Moderate"});
        edit(cluster, json!({"profileCustomizations": custom, "pod": {"priorityClassName": ""}})).await?;
        edit(cluster, json!({"profileCustomizations": {"softTainter": true, "reactToNodeEvents": true}}))
            .await?;
        run_documented(cluster, "docs/takeover.md", "Removed").await?;
        cluster.observed().await?;
        scale_operator(cluster, 0).await?;
        run_documented(cluster, "docs/takeover.md", "reactToNodeEvents").await?;
        run_documented(cluster, "docs/takeover.md", "deployment/descheduler-operator").await?;
        gone(cluster, "deployments", &own("descheduler-operator")).await?;
        let spec = cluster.kube_descheduler().await?["spec"].take();
        cluster.delete("customresourcedefinitions", DEFINITION).await?;
        gone(cluster, "customresourcedefinitions", DEFINITION).await?;
        cluster.install_real_schemas("red-hat-operator").await?;
        eventually("Red Hat's schema takes the spec", async || cluster.create(resource(spec.clone())).await)
            .await?;
        Ok(())
    })
}

/// A value that has every field of a schema.
fn filled(schema: &Value) -> Value {
    if let Some(fields) = schema["properties"].as_object() {
        return fields.iter().map(|(name, field)| (name, filled(field))).collect();
    }
    if let Some(choice) = schema["enum"].items().iter().find(|choice| *choice != "") {
        return choice.clone();
    }
    match (text(&schema["type"]), text(&schema["format"])) {
        ("object", _) => json!({"any": {"depth": [1]}}),
        ("array", _) => json!([filled(&schema["items"])]),
        ("integer", _) => json!(7),
        ("boolean", _) => json!(true),
        (_, "duration") => json!("90m"),
        (_, "date-time") => json!("2026-01-01T00:00:00Z"),
        // Every pattern of theirs admits this.
        _ => json!("Managed"),
    }
}

/// OLM replaces their definition before it finds that it must refuse our operator, and theirs runs on.
#[tokio::test]
#[ignore = "needs REAL_SCHEMAS"]
async fn real_schemas_lose_nothing_of_red_hats_resource_when_ours_replaces_theirs() -> Result<()> {
    let cluster = &Cluster::bare().start().await?;
    cluster.install_real_schemas("red-hat-operator").await?;
    cluster.namespace(OPERATOR_NAMESPACE).await?;
    let theirs = cluster.get("customresourcedefinitions", DEFINITION).await?;
    let full = filled(&theirs["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    let write = async || {
        cluster.create(resource(full["spec"].clone())).await?;
        cluster.patch_status("kubedeschedulers", &own("cluster"), full["status"].clone()).await
    };
    let is_whole = async || {
        let stored = cluster.kube_descheduler().await?;
        assert_eq!((&stored["spec"], &stored["status"]), (&full["spec"], &full["status"]));
        anyhow::Ok(())
    };
    write().await?;

    let ours = descheduler_core::resource::definition();
    cluster.patch("customresourcedefinitions", DEFINITION, json!({"spec": ours["spec"]})).await?;
    eventually("our schema is served", async || {
        let patch = r#"-p={"spec":{"pauseReason":"ours"}}"#;
        let args = ["patch", "kubedescheduler/cluster", "--type=merge", patch, "--dry-run=server", "-o=json"];
        let answer = cluster.kubectl(&[&args[..], &["-n", OPERATOR_NAMESPACE]].concat()).await?;
        ensure!(serde_json::from_str::<Value>(&answer)?["spec"]["pauseReason"] == "ours");
        Ok(())
    })
    .await?;
    is_whole().await?;

    cluster.delete("kubedeschedulers", &own("cluster")).await?;
    write().await?;
    is_whole().await
}
