//! Plays OpenShift's monitoring: it loads every PrometheusRule, scrapes the descheduler, and needs no URL in
//! the resource.

use std::net::SocketAddr;

use anyhow::Result;
use axum::routing::post;
use axum::{Json, Router};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::Json as _;
use crate::cluster::{Cluster, OPERATOR_NAMESPACE};
use crate::process::Process;
use crate::prometheus::Windows;

pub async fn install(cluster: &Cluster) -> Result<()> {
    fill_in_the_url(cluster).await?;
    let scraping = json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]);
    let token = cluster.service_account("monitoring", "prometheus", scraping).await?.token;
    let task = cluster.clone();
    cluster.spawn(async move {
        let (mut loaded, mut scraped, mut last_error) = (Vec::new(), None, None);
        loop {
            let outcome = load_rules(&task, &mut loaded).await.and(scrape(&task, &token, &mut scraped).await);
            super::end_pass(outcome, &mut last_error).await;
        }
    });
    Ok(())
}

async fn load_rules(cluster: &Cluster, loaded: &mut Vec<Value>) -> Result<()> {
    let rules = cluster.list("prometheusrules", "").await?;
    if rules != *loaded {
        cluster.prometheus().load_rules(&rules, Windows::Short).await?;
        *loaded = rules;
    }
    Ok(())
}

/// Follows the descheduler from pod to pod, as its ServiceMonitor would.
async fn scrape(cluster: &Cluster, token: &str, scraped: &mut Option<SocketAddr>) -> Result<()> {
    let mut pods = cluster.running_pods(OPERATOR_NAMESPACE).await?;
    pods.retain(|pod| pod["metadata"]["labels"]["app"] == "descheduler");
    let Some(process) = pods.iter().find_map(|pod| cluster.kubelet().process(&pod.key())) else {
        return Ok(());
    };
    let target = SocketAddr::from((process.address(), Process::SECURE_PORT));
    if *scraped != Some(target) {
        let settings = json!({
            "bearer_token": token,
            "relabel_configs": [{"target_label": "namespace", "replacement": OPERATOR_NAMESPACE}],
        });
        cluster.prometheus().scrape_with("descheduler", target, settings).await?;
        *scraped = Some(target);
    }
    Ok(())
}

/// No name resolves here, so a webhook gives `spec.prometheus` to a resource that would read OpenShift's.
async fn fill_in_the_url(cluster: &Cluster) -> Result<()> {
    let patch =
        json!([{"op": "add", "path": "/spec/prometheus", "value": {"url": cluster.prometheus().url()}}]);
    let patch = BASE64_STANDARD.encode(patch.to_string());
    let answer = async move |Json(review): Json<Value>| {
        let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
    };
    let address = cluster.serve_tls(Router::new().route("/", post(answer))).await?;
    let reads_load = "has(object.spec) && !has(object.spec.prometheus) && (\
        object.spec.?profiles.orValue([]).exists(profile, profile.endsWith('KubeVirtRelieveAndMigrate')) || \
        object.spec.?profileCustomizations.?devActualUtilizationProfile.hasValue() || \
        object.spec.?profileCustomizations.?balancer.orValue('') == 'LoadAwareRebalance')";
    let webhook = json!({
        "name": "prometheus.stand-in.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": format!("https://{address}/"), "caBundle": BASE64_STANDARD.encode(cluster.authority().pem())},
        "rules": [{
            "apiGroups": ["operator.openshift.io"], "apiVersions": ["v1"],
            "resources": ["kubedeschedulers"], "operations": ["CREATE", "UPDATE"],
        }],
        "matchConditions": [{"name": "reads-load", "expression": reads_load}],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "prometheus-url"}, "webhooks": [webhook],
    });
    cluster.create(configuration).await.map(drop)
}
