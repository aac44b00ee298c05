//! What Prometheus needs to scrape the descheduler and to compute each node's load.

use k8s_openapi::api::core::v1::Service;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{access, deployment::SERVING_SECRET};
use crate::{
    builders::{DESCHEDULER_PORT, descheduler_labels, descheduler_service, map},
    catalog::{self, Id},
    facts::Facts,
    intent::Setup,
    rights, rules,
};

/// The account of OpenShift's Prometheus.
pub const SCRAPER: &str = "prometheus-k8s";
pub const SCRAPER_NAMESPACE: &str = "openshift-monitoring";

pub fn parts(setup: &Setup, facts: &Facts) -> Vec<(Id, Value)> {
    let groups = |groups: &[Value]| json!({"spec": {"groups": groups}});
    // Balancing by each VM's load reads the exporters' own series.
    let recording = setup.spec.virtual_machines.is_none().then(rules::recording_rules);
    let rules: Vec<Value> = recording.into_iter().chain([rules::health_alerts()]).collect();
    let mut parts = vec![
        (catalog::SERVICE, json!(service(facts))),
        (catalog::SERVICE_MONITOR, service_monitor(facts)),
        (catalog::RULES, groups(&rules)),
    ];
    if setup.reads_pressure() {
        parts.push((catalog::PSI_ALERT, groups(&[rules::psi_alert()])));
    }
    if facts.is_openshift() {
        let binding = access::binding(catalog::SCRAPE_ROLE, SCRAPER_NAMESPACE, SCRAPER);
        parts.push((catalog::SCRAPE_ROLE, access::role(rights::scrape_rules())));
        parts.push((catalog::SCRAPE_BINDING, binding));
    }
    parts
}

fn service(facts: &Facts) -> Service {
    let certificate = map([("service.beta.openshift.io/serving-cert-secret-name", SERVING_SECRET)]);
    let annotations = certificate.filter(|_| facts.is_openshift());

    Service {
        metadata: ObjectMeta { labels: descheduler_labels(), annotations, ..Default::default() },
        spec: Some(descheduler_service("https", DESCHEDULER_PORT.into())),
        status: None,
    }
}

fn service_monitor(facts: &Facts) -> Value {
    let tls = if facts.is_openshift() {
        json!({
            "caFile": "/etc/prometheus/configmaps/serving-certs-ca-bundle/service-ca.crt",
            "serverName": format!("{}.{}.svc", catalog::SERVICE.name, facts.namespace),
        })
    } else {
        // The certificate is self-signed.
        json!({"insecureSkipVerify": true})
    };
    json!({"spec": {
        "selector": {"matchLabels": descheduler_labels()},
        "namespaceSelector": {"matchNames": [facts.namespace]},
        "endpoints": [{
            "port": "https",
            "scheme": "https",
            "path": "/metrics",
            "interval": "30s",
            // Series that name workloads take a login. A Secret would need a right that the operator lacks.
            "bearerTokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token",
            "tlsConfig": tls,
            "metricRelabelings": [
                {"action": "replace", "sourceLabels": ["exported_namespace"], "targetLabel": "pod_namespace"},
            ],
        }],
    }})
}
