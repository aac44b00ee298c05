//! The descheduler's Deployment.

use descheduler_core::resource::{KeyReference, PsiMachineConfig};
use serde_json::{Value, json};

use super::{Inputs, uses_service_ca};
use crate::{
    catalog,
    pod::{self, WORKLOAD_PORT},
    rights::WORKLOAD_LEASE,
};

pub const SERVING_SECRET: &str = "kube-descheduler-serving-cert";
const CONTAINER: &str = "openshift-descheduler";

pub fn labels() -> Value {
    json!({"app": "descheduler"})
}

/// A volume, mounted at `/<name>`, and the flags that name files in it.
struct Mount<'a> {
    name: &'static str,
    source: Value,
    files: Vec<(&'static str, &'a str)>,
}

pub fn body(inputs: &Inputs) -> Value {
    let mounts = mounts(inputs);
    let volumes = mounts.iter().map(|mount| {
        let mut volume = mount.source.clone();
        volume["name"] = mount.name.into();
        volume
    });
    let volume_mounts = mounts
        .iter()
        .map(|mount| json!({"name": mount.name, "mountPath": format!("/{}", mount.name), "readOnly": true}));
    let mut annotations = inputs.setup.revision.annotations();
    annotations["openshift.io/required-scc"] = "restricted-v2".into();
    let health = json!({"path": "/healthz", "port": WORKLOAD_PORT, "scheme": "HTTPS"});
    json!({
        "metadata": {"labels": labels()},
        "spec": {
            "replicas": 1,
            "revisionHistoryLimit": 2,
            "selector": {"matchLabels": labels()},
            // The old pod is told to stop first. Recreate would wait for ever for one on a dead node;
            // the Lease keeps the two apart instead.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "template": {
                "metadata": {"labels": labels(), "annotations": annotations},
                "spec": {
                    "serviceAccountName": catalog::ACCOUNT.name,
                    "priorityClassName": "system-cluster-critical",
                    "securityContext": pod::security(),
                    "volumes": volumes.collect::<Value>(),
                    "containers": [{
                        "name": CONTAINER,
                        "image": inputs.image,
                        "command": ["/bin/descheduler"],
                        "args": args(inputs, &mounts),
                        "ports": [{"name": "https", "containerPort": WORKLOAD_PORT, "protocol": "TCP"}],
                        "readinessProbe": {"httpGet": health, "periodSeconds": 5},
                        "livenessProbe": {"httpGet": health, "periodSeconds": 30, "timeoutSeconds": 10},
                        "resources": pod::workload_resources(),
                        "securityContext": pod::container_security(),
                        "terminationMessagePolicy": "FallbackToLogsOnError",
                        "volumeMounts": volume_mounts.collect::<Value>(),
                    }],
                },
            },
        },
    })
}

fn mounts<'a>(Inputs { setup, facts, .. }: &Inputs<'a>) -> Vec<Mount<'a>> {
    let config_map = |name: &str| json!({"configMap": {"name": name}});
    let secret = |name: &str| json!({"secret": {"secretName": name}});
    let key = |reference: &'a KeyReference, default| reference.key.as_deref().unwrap_or(default);
    let mut mounts = Vec::new();
    let mut mount = |name, source, files| mounts.push(Mount { name, source, files });

    mount("policy-dir", config_map(catalog::POLICY.name), vec![("policy-config-file", "policy.yaml")]);
    // Elsewhere the descheduler signs its own certificate.
    if facts.is_openshift() {
        let files = vec![("tls-cert-file", "tls.crt"), ("tls-private-key-file", "tls.key")];
        mount("certs-dir", secret(SERVING_SECRET), files);
    }
    let prometheus = setup.spec.prometheus.as_ref().filter(|_| setup.reads_prometheus());
    if let Some(token) = prometheus.and_then(|it| it.token_secret.as_ref()) {
        mount("prometheus-token", secret(&token.name), vec![("prometheus-token-file", key(token, "token"))]);
    }
    if let Some(ca) = prometheus.and_then(|it| it.ca_config_map.as_ref()) {
        mount("prometheus-ca", config_map(&ca.name), vec![("prometheus-ca-file", key(ca, "ca.crt"))]);
    }
    if uses_service_ca(setup, facts) {
        // Naming the key holds the pod back until OpenShift has filled it in.
        let file = "service-ca.crt";
        let source =
            json!({"configMap": {"name": catalog::SERVICE_CA.name, "items": [{"key": file, "path": file}]}});
        mount("prometheus-ca", source, vec![("prometheus-ca-file", file)]);
    }
    mounts
}

fn args(Inputs { setup, facts, .. }: &Inputs, mounts: &[Mount]) -> Vec<String> {
    let namespace = &facts.namespace;
    let files = mounts
        .iter()
        .flat_map(|mount| mount.files.iter().map(|(flag, file)| format!("--{flag}=/{}/{file}", mount.name)));
    let fixed = [
        format!("--policy-hash={}", setup.revision.policy_hash),
        format!("--status-configmap={namespace}/{}", catalog::REPORT.name),
        "--leader-elect=true".to_owned(),
        format!("--leader-elect-resource-namespace={namespace}"),
        format!("--leader-elect-resource-name={WORKLOAD_LEASE}"),
        "--leader-elect-lease-duration=30s".to_owned(),
        "--leader-elect-renew-deadline=20s".to_owned(),
        "--leader-elect-retry-period=2s".to_owned(),
        "--logging-format=text".to_owned(),
    ];
    let may_reboot = setup.reads_pressure()
        && facts.has_machine_configs()
        && setup.spec.psi_machine_config.unwrap_or_default() == PsiMachineConfig::Auto;
    let blockers = may_reboot.then(|| "--report-drain-blockers".to_owned());
    files.chain(fixed).chain(blockers).chain(setup.configuration.flags.iter().cloned()).collect()
}
