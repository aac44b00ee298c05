//! The descheduler without the operator: the kustomize bases, and what the chart and Harvester's add-on
//! take from Rust. The rights are the ones that the operator gives its own descheduler.

use anyhow::Result;
use descheduler_core::resource::approval_definition;
use descheduler_operator::{
    approver_guard,
    builders::{self, descheduler_labels, named},
    rights, taint_guard,
};
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        batch::v1::{CronJob, CronJobSpec, Job, JobSpec, JobTemplateSpec},
        core::v1::{ConfigMap, PodSpec, PodTemplateSpec},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    File,
    operator::{Grants, IMAGE},
};

// The bases keep the names of the Go descheduler's, so they replace it in place, and overlays carry over.
const NAMESPACE: Option<&str> = Some("kube-system");
const ACCOUNT: &str = "descheduler-sa";
const POLICY: &str = "descheduler-policy-configmap";
const STATUS: &str = descheduler_core::status::CONFIG_MAP;

pub fn files() -> Result<Vec<File>> {
    let grants = Grants { account: ACCOUNT, namespace: NAMESPACE, binding_suffix: "-binding" };

    let rbac = [
        vec![grants.account()],
        grants.in_cluster(
            "descheduler-cluster-role",
            [rights::descheduler_cluster_rules(), rights::pause_rules()].concat(),
        ),
        grants.in_namespace("descheduler-role", rights::descheduler_namespace_rules()),
    ];
    let harvester = Grants { account: "descheduler", ..grants };
    let addon = harvester.in_cluster("descheduler-rs", rights::descheduler_cluster_rules());
    let status = ConfigMap { metadata: named(STATUS, NAMESPACE), ..Default::default() };
    let mut files = crate::placement::files(&grants)?;
    files.extend([
        File::yaml("manifests/descheduler/base/rbac.yaml", &rbac.concat())?,
        File::yaml("manifests/descheduler/base/crd.yaml", &[approval_definition()])?,
        File::yaml("manifests/chart/crds/moveapprovals.yaml", &[approval_definition()])?,
        File::yaml("manifests/descheduler/approvers.yaml", &approver_guard())?,
        File::yaml("manifests/descheduler/base/status.yaml", &[status])?,
        File::yaml("manifests/descheduler/job/job.yaml", &[job()])?,
        File::yaml("manifests/descheduler/cronjob/cronjob.yaml", &[cron_job()])?,
        File::yaml("manifests/descheduler/deployment/deployment.yaml", &[deployment()])?,
        File::yaml("manifests/chart/Chart.yaml", &[chart()])?,
        File::yaml("manifests/chart/rights.yaml", &[chart_rights()])?,
        File::yaml("manifests/chart/keys.yaml", &[chart_keys()?])?,
        File::yaml("manifests/harvester/addon-rbac.yaml", &addon)?,
    ]);
    Ok(files)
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
        let mut rules = rights::descheduler_namespace_rules();
        rules.retain(|rule| {
            rule.resources.iter().flatten().any(|named| named.split('/').next() == Some(resource))
        });
        rules
    };
    json!({
        "observe": rights::observe_rules(),
        "move": rights::move_rules(),
        "lease": on("leases"),
        "status": on("configmaps"),
        "approvals": on("moveapprovals"),
        "taints": rights::taint_rules(),
        "taintGuard": taint_guard(&["SERVICE_ACCOUNT".to_owned()]),
    })
}

/// Each value's name, with those of its own keys if they are fixed. A template cannot read the schema.
fn chart_keys() -> Result<Value> {
    let schema: Value = serde_json::from_str(include_str!("../../manifests/chart/values.schema.json"))?;
    let keys = |schema: &Value| schema["properties"].as_object().cloned().unwrap_or_default().into_iter();
    Ok(keys(&schema)
        .map(|(name, value)| (name, keys(&value).map(|(key, _)| key).collect::<Value>()))
        .collect())
}

fn job() -> Job {
    let spec = JobSpec { template: template("Never", &[]), ..Default::default() };
    Job { metadata: named("descheduler-job", NAMESPACE), spec: Some(spec), status: None }
}

fn cron_job() -> CronJob {
    let spec = CronJobSpec {
        schedule: "*/2 * * * *".into(),
        concurrency_policy: Some("Forbid".into()),
        job_template: JobTemplateSpec { metadata: None, spec: job().spec },
        ..Default::default()
    };
    CronJob { metadata: named("descheduler-cronjob", NAMESPACE), spec, status: None }
}

fn deployment() -> Deployment {
    let flags = [
        "--descheduling-interval=5m",
        "--leader-elect=true",
        "--leader-elect-resource-namespace=$(POD_NAMESPACE)",
    ];
    let metadata = ObjectMeta { labels: descheduler_labels(), ..named("descheduler", NAMESPACE) };
    Deployment { metadata, spec: builders::deployment(template("Always", &flags)), status: None }
}

fn template(restart_policy: &str, more_flags: &[&str]) -> PodTemplateSpec {
    let status = format!("--status-configmap=$(POD_NAMESPACE)/{STATUS}");
    let flags = [&["--policy-config-file=/policy-dir/policy.yaml", "--v=3", &status], more_flags].concat();
    let (args, port) = (flags.into_iter().map(Into::into).collect(), IntOrString::String("https".into()));
    let policy = builders::config_map_volume("policy-volume", POLICY, None);
    let mut container = builders::descheduler_container("descheduler", IMAGE, args, port);
    container.env = Some(vec![builders::pod_namespace()]);
    container.volume_mounts = Some(vec![builders::read_only(&policy, "/policy-dir".into())]);
    let pod = builders::descheduler_pod(ACCOUNT, container, vec![policy]);
    builders::template(
        descheduler_labels(),
        None,
        PodSpec { restart_policy: Some(restart_policy.into()), ..pod },
    )
}
