//! The descheduler without the operator: the kustomize bases, and what the chart and Harvester's add-on
//! take from Rust. The rights are the ones that the operator gives its own descheduler.

use anyhow::Result;
use descheduler_operator::{pod, rights, taint_guard};
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use crate::{
    File,
    operator::{self, IMAGE},
};

// The bases keep the names of the Go descheduler's, so they replace it in place, and overlays carry over.
const NAMESPACE: &str = "kube-system";
const ACCOUNT: &str = "descheduler-sa";
const POLICY: &str = "descheduler-policy-configmap";
const STATUS: &str = "descheduler-status";

pub fn files() -> Result<Vec<File>> {
    let rbac = [
        vec![object("v1", "ServiceAccount", ACCOUNT)],
        grant("ClusterRole", "descheduler-cluster-role", ACCOUNT, rights::workload_cluster_rules()),
        grant("Role", "descheduler-role", ACCOUNT, rights::workload_namespace_rules()),
    ];
    let addon = grant("ClusterRole", "descheduler-rs", "descheduler", rights::workload_cluster_rules());
    Ok(vec![
        File::yaml("manifests/descheduler/base/rbac.yaml", &rbac.concat())?,
        File::yaml("manifests/descheduler/base/status.yaml", &[object("v1", "ConfigMap", STATUS)])?,
        File::yaml("manifests/descheduler/job/job.yaml", &[job()])?,
        File::yaml("manifests/descheduler/cronjob/cronjob.yaml", &[cron_job()])?,
        File::yaml("manifests/descheduler/deployment/deployment.yaml", &[deployment()])?,
        File::yaml("manifests/chart/Chart.yaml", &[chart()])?,
        File::yaml("manifests/chart/rights.yaml", &[chart_rights()])?,
        File::yaml("manifests/harvester/addon-rbac.yaml", &addon)?,
    ])
}

fn chart() -> Value {
    let version = env!("CARGO_PKG_VERSION");
    json!({
        "apiVersion": "v2",
        "name": "descheduler",
        "description": "A workload balancer for Kubernetes and KubeVirt",
        "version": version,
        "appVersion": version,
    })
}

/// The chart's templates grant each part where it is needed, and fill in the release's names.
fn chart_rights() -> Value {
    let on = |resource: &str| {
        let mut rules = rights::workload_namespace_rules();
        rules.retain(|rule| rule.resources.iter().flatten().any(|named| named == resource));
        rules
    };
    json!({
        "cluster": rights::workload_cluster_rules(),
        "lease": on("leases"),
        "status": on("configmaps"),
        "taints": rights::taint_rules(),
        "taintGuard": taint_guard(&["SERVICE_ACCOUNT".to_owned()]),
    })
}

fn job() -> Value {
    let mut job = object("batch/v1", "Job", "descheduler-job");
    job["spec"] = json!({"template": template("Never", &[])});
    job
}

fn cron_job() -> Value {
    let mut cron_job = object("batch/v1", "CronJob", "descheduler-cronjob");
    cron_job["spec"] = json!({"schedule": "*/2 * * * *", "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": job()["spec"]}});
    cron_job
}

fn deployment() -> Value {
    let flags = [
        "--descheduling-interval=5m",
        "--leader-elect=true",
        "--leader-elect-resource-namespace=$(POD_NAMESPACE)",
    ];
    let mut deployment = object("apps/v1", "Deployment", "descheduler");
    deployment["metadata"]["labels"] = labels();
    deployment["spec"] =
        json!({"replicas": 1, "selector": {"matchLabels": labels()}, "template": template("Always", &flags)});
    deployment
}

fn labels() -> Value {
    json!({"app": "descheduler"})
}

fn template(restart_policy: &str, more_flags: &[&str]) -> Value {
    let status = format!("--status-configmap=$(POD_NAMESPACE)/{STATUS}");
    let flags = [&["--policy-config-file=/policy-dir/policy.yaml", "--v=3", &status], more_flags].concat();
    let health = json!({"path": "/healthz", "port": "https", "scheme": "HTTPS"});
    json!({
        "metadata": {"labels": labels()},
        "spec": {
            "restartPolicy": restart_policy,
            "serviceAccountName": ACCOUNT,
            "priorityClassName": "system-cluster-critical",
            "securityContext": pod::security(),
            "volumes": [{"name": "policy-volume", "configMap": {"name": POLICY}}],
            "containers": [{
                "name": "descheduler",
                "image": IMAGE,
                "command": ["/bin/descheduler"],
                "args": flags,
                "env": [{"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}],
                "ports": [{"name": "https", "containerPort": pod::WORKLOAD_PORT}],
                "livenessProbe": {"httpGet": health, "periodSeconds": 30, "timeoutSeconds": 10},
                "resources": pod::workload_resources(),
                "securityContext": pod::container_security(),
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": [{"name": "policy-volume", "mountPath": "/policy-dir", "readOnly": true}],
            }],
        },
    })
}

/// The role `name` of `kind`, and `<name>-binding`.
fn grant(kind: &str, name: &str, account: &str, rules: Vec<PolicyRule>) -> Vec<Value> {
    let mut objects = operator::grant(kind, account, rules);
    for (object, name) in objects.iter_mut().zip([name.to_owned(), format!("{name}-binding")]) {
        object["metadata"]["name"] = name.into();
        if kind == "Role" {
            object["metadata"]["namespace"] = NAMESPACE.into();
        }
    }
    objects[1]["roleRef"]["name"] = name.into();
    objects[1]["subjects"][0]["namespace"] = NAMESPACE.into();
    objects
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": NAMESPACE, "name": name}})
}
