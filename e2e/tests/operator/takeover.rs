//! A cluster on which Red Hat's operator was removed and left its resource and objects.

use e2e::builders::merge;
use e2e::kubelet::LINGER_ANNOTATION;
use e2e::prelude::*;

use crate::support::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const TAINTER: &str = "openshift-descheduler-softtainter";

fn with(mut object: Value, patch: Value) -> Value {
    merge(&mut object, patch);
    object
}

/// Its pods run no process here.
fn go_deployment(name: &str, app: &str, container: &str) -> Value {
    let labels = json!({"app": app});
    let template = json!({
        "metadata": {"labels": labels, "annotations": {"configmaps/cluster": "41"}},
        "spec": {
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": [{"name": "policy-volume", "configMap": {"name": "cluster"}}],
            "containers": [{
                "name": container,
                "image": "go-descheduler:unset",
                "volumeMounts": [{"name": "policy-volume", "mountPath": "/policy-dir"}],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    });
    let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template});
    with(own_object("apps/v1", "Deployment", name), json!({"spec": spec}))
}

fn binding(kind: &str, name: &str) -> Value {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": TAINTER});
    with(own_object(RBAC, kind, name), json!({"roleRef": role}))
}

fn cluster_scoped(object: Value) -> Value {
    with(object, json!({"metadata": {"namespace": null}}))
}

/// Creates the resource as Red Hat's operator leaves it. Ours must not be running.
pub async fn inherit(cluster: &Cluster, spec: Value) -> Result<()> {
    cluster.create(resource(spec)).await?;
    let condition =
        |kind| json!({"type": kind, "status": "False", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let conditions = ["TargetConfigControllerDegraded", "ResourceSyncControllerDegraded"].map(condition);
    cluster
        .patch_status("kubedeschedulers", &own("cluster"), json!({"conditions": conditions}))
        .await
        .map(drop)
}

#[test]
fn objects_are_adopted_in_place_once_the_go_descheduler_has_gone() -> Result<()> {
    on_plain(async |cluster| {
        scale_operator(cluster, 0).await?;
        inherit(cluster, simple("Automatic")).await?;
        let uid = cluster.kube_descheduler().await?.uid().to_owned();
        let owner = json!({"apiVersion": "operator.openshift.io/v1", "kind": "KubeDescheduler", "name": "cluster", "uid": uid});
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]});
        let guard = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy",
            "metadata": {"name": "openshift-descheduler-softtainter-vap", "ownerReferences": [owner]},
            "spec": {
                "matchConstraints": {"resourceRules": [rule]},
                "matchConditions": [{"name": "theirs", "expression": "false"}],
                "validations": [{"expression": "true"}],
            },
        });
        let adopted = [
            (
                "configmaps",
                with(own_object("v1", "ConfigMap", "cluster"), json!({"data": {"policy.yaml": "go: 1"}})),
            ),
            ("deployments", go_deployment("descheduler", "descheduler", "openshift-descheduler")),
            ("serviceaccounts", own_object("v1", "ServiceAccount", DESCHEDULER_ACCOUNT)),
            (
                "clusterroles",
                with(
                    cluster_scoped(own_object(RBAC, "ClusterRole", DESCHEDULER_ACCOUNT)),
                    json!({"metadata": {"ownerReferences": [owner]}}),
                ),
            ),
        ];
        let retired = [
            ("validatingadmissionpolicies", guard),
            ("deployments", go_deployment("softtainter", "softtainer", "openshift-softtainer")),
            ("serviceaccounts", own_object("v1", "ServiceAccount", TAINTER)),
            ("roles", own_object(RBAC, "Role", TAINTER)),
            ("rolebindings", binding("RoleBinding", TAINTER)),
            ("clusterroles", cluster_scoped(own_object(RBAC, "ClusterRole", TAINTER))),
            ("clusterrolebindings", cluster_scoped(binding("ClusterRoleBinding", TAINTER))),
            (
                "clusterrolebindings",
                cluster_scoped(binding("ClusterRoleBinding", &format!("{TAINTER}-monitoring"))),
            ),
        ];
        let mut uids = Vec::new();
        for (_, object) in adopted.iter().chain(&retired) {
            uids.push(cluster.create(object).await?.uid().to_owned());
        }
        set_taints(cluster, "n1", json!([soft_taint()])).await?;
        cluster.rolled_out(&own("descheduler")).await?;
        let pods = cluster.running_pods(OPERATOR_NAMESPACE).await?;
        let go =
            pods.iter().find(|pod| pod["metadata"]["labels"]["app"] == "descheduler").context("no pod")?;
        let linger = |on: Value| json!({"metadata": {"annotations": {LINGER_ANNOTATION: on}}});
        cluster.patch("pods", &go.key(), linger(json!(""))).await?;

        scale_operator(cluster, 1).await?;
        assert!(reason(cluster, "Progressing", "TakingOver").await?.contains(go.name()));
        at_rest(&cluster.operator().await?).await?;
        assert_eq!(descheduler_deployment(cluster).await?["spec"]["replicas"], 0);
        assert_eq!(policy(cluster).await?, json!({"go": 1}));

        cluster.patch("pods", &go.key(), linger(Value::Null)).await?;
        let resource = running(cluster).await?;
        assert_eq!(resource.condition("ResourceSyncControllerDegraded"), &Value::Null);
        for ((kind, object), uid) in adopted.iter().zip(&uids) {
            let object = cluster.get(kind, &object.key()).await?;
            assert_eq!(object.uid(), uid);
            let spec = object["spec"].to_string();
            assert!(!["policy-volume", "configmaps/cluster"].iter().any(|it| spec.contains(it)), "{spec}");
        }
        // With their owner beside ours, the garbage collector would never take it.
        let role = cluster.get("clusterroles", DESCHEDULER_ACCOUNT).await?;
        let owners: Vec<_> =
            role["metadata"]["ownerReferences"].items().iter().map(|it| &it["kind"]).collect();
        assert_eq!(owners, ["Namespace"]);
        for (kind, object) in &retired {
            gone(cluster, kind, &object.key()).await?;
        }
        has_taints(cluster, "n1", &[]).await
    })
}

#[test]
fn whatever_red_hats_schemas_stored_passes_olms_check_and_is_named_in_the_status() -> Result<()> {
    on_plain(async |cluster| {
        scale_operator(cluster, 0).await?;
        // OLM checks stored resources against a new schema, less its CEL rules.
        let ours = descheduler_core::resource::definition();
        let mut as_olm_checks = ours.clone();
        let schema = &mut as_olm_checks["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let no_rules = json!({"x-kubernetes-validations": null});
        merge(&mut schema["properties"]["spec"]["properties"]["profiles"], no_rules.clone());
        merge(schema, no_rules);
        let install = async |definition: &Value| {
            cluster.patch("customresourcedefinitions", ours.name(), json!({"spec": definition["spec"]})).await
        };
        let stored = async {
            install(&as_olm_checks).await?;
            let custom = json!({"devLowNodeUtilizationThresholds": "Highest"});
            let profiles = vec!["LongLifecycle"; 12];
            let spec = json!({"profiles": profiles, "deschedulingIntervalSeconds": 0, "profileCustomizations": custom});
            eventually("the rules are lifted", async || cluster.create(resource(spec.clone())).await).await?;
            let status = json!({"conditions": [{"type": "Any text", "status": ""}], "generations": [{}, {}]});
            cluster.patch_status("kubedeschedulers", &own("cluster"), status).await?;
            cluster.create(own_object("operator.openshift.io/v1", "KubeDescheduler", "no-spec")).await
        };
        stored.await.and(install(&ours).await)?;
        eventually("the rules are back", async || {
            let twice = json!({"spec": {"profiles": ["LongLifecycle", "LongLifecycle"]}}).to_string();
            let patch =
                ["patch", "kubedescheduler", "cluster", "--type=merge", "--dry-run=server", "-p", &twice];
            ensure!(cluster.kubectl(&[&patch[..], &["-n", OPERATOR_NAMESPACE]].concat()).await.is_err());
            Ok(())
        })
        .await?;

        scale_operator(cluster, 1).await?;
        for (named, cure) in [
            ("devLowNodeUtilizationThresholds", json!({"profileCustomizations": null})),
            ("LongLifecycle is listed twice", json!({"profiles": ["LongLifecycle"]})),
            ("deschedulingIntervalSeconds", json!({"deschedulingIntervalSeconds": 1})),
        ] {
            let message = reason(cluster, "Degraded", "InvalidSpec").await?;
            assert!(message.contains(named), "{message}");
            edit(cluster, cure).await?;
        }
        assert_eq!(running(cluster).await?.condition("Degraded")["status"], "False");
        let other = cluster.get("kubedeschedulers", &own("no-spec")).await?;
        assert_eq!(other.condition("Degraded")["reason"], "Misplaced");
        Ok(())
    })
}
