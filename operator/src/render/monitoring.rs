//! What Prometheus needs to scrape the descheduler and to compute each node's load.

use serde_json::{Value, json};

use super::{
    access,
    deployment::{SERVING_SECRET, labels},
};
use crate::{
    catalog::{self, Id},
    facts::Facts,
    intent::Setup,
    pod::WORKLOAD_PORT,
    rights, rules,
};

pub fn parts(setup: &Setup, facts: &Facts) -> Vec<(Id, Value)> {
    let groups = |groups: &[Value]| json!({"spec": {"groups": groups}});
    let mut parts = vec![
        (catalog::SERVICE, service(facts)),
        (catalog::SERVICE_MONITOR, service_monitor(facts)),
        (catalog::RULES, groups(&[rules::recording_rules(), rules::health_alerts()])),
    ];
    if setup.reads_pressure() {
        parts.push((catalog::PSI_ALERT, groups(&[rules::psi_alert()])));
    }
    if facts.is_openshift() {
        let binding = access::binding(catalog::SCRAPE_ROLE, "openshift-monitoring", "prometheus-k8s");
        parts.push((catalog::SCRAPE_ROLE, json!({"rules": rights::scrape_rules()})));
        parts.push((catalog::SCRAPE_BINDING, binding));
    }
    parts
}

fn service(facts: &Facts) -> Value {
    let mut service = json!({
        "metadata": {"labels": labels()},
        "spec": {
            "selector": labels(),
            "ports": [{"name": "https", "port": WORKLOAD_PORT, "targetPort": WORKLOAD_PORT, "protocol": "TCP"}],
        },
    });
    if facts.is_openshift() {
        let annotations = &mut service["metadata"]["annotations"];
        annotations["service.beta.openshift.io/serving-cert-secret-name"] = SERVING_SECRET.into();
    }
    service
}

fn service_monitor(facts: &Facts) -> Value {
    let tls = if facts.is_openshift() {
        json!({
            "caFile": "/etc/prometheus/configmaps/serving-certs-ca-bundle/service-ca.crt",
            "serverName": format!("{}.{}.svc", catalog::SERVICE.name, facts.namespace),
        })
    } else {
        // The certificate is self-signed, and the scrape carries no credentials.
        json!({"insecureSkipVerify": true})
    };
    json!({"spec": {
        "selector": {"matchLabels": labels()},
        "namespaceSelector": {"matchNames": [facts.namespace]},
        "endpoints": [{
            "port": "https",
            "scheme": "https",
            "path": "/metrics",
            "interval": "30s",
            "tlsConfig": tls,
            "metricRelabelings": [
                {"action": "replace", "sourceLabels": ["exported_namespace"], "targetLabel": "pod_namespace"},
            ],
        }],
    }})
}
