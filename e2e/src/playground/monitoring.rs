//! Plays OpenShift's monitoring: it loads every PrometheusRule, and needs no URL in the resource.

use anyhow::Result;
use axum::routing::post;
use axum::{Json, Router};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::prometheus::Windows;

pub async fn install(cluster: &Cluster) -> Result<()> {
    fill_in_the_url(cluster).await?;
    let task = cluster.clone();
    cluster.spawn(async move {
        let (mut loaded, mut last_error) = (Vec::new(), None);
        loop {
            super::end_pass(load_rules(&task, &mut loaded).await, &mut last_error).await;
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
