//! Whatever pod the API server accepts without our patch, it accepts with it.
//!
//! The webhook here is the product's code for a patch, behind a server that also answers dry runs.

#[path = "../../../descheduler/src/webhook/review.rs"]
#[allow(dead_code, reason = "only the patch is tried")]
mod review;

use std::fs::File;

use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use e2e::kubevirt::monday::{NAMESPACE, PLACED_ON};
use e2e::kubevirt::{KubeVirt, Vm, hosts};
use e2e::prelude::*;
use fastrand::Rng;
use flate2::read::GzDecoder;
use http::Method;

use self::review::{Choice, Request};

/// Only pods of this namespace are patched.
const PATCHED: &str = "patched";

async fn register(cluster: &Cluster) -> Result<()> {
    let answer = async |body: Bytes| {
        let request = Request::read(&body).expect("the API server sends a review");
        let shortlist = ["n1.example", "N_2", "", "no label", &"long".repeat(16)].map(Into::into).into();
        Json(request.allow(request.patch(&Choice { host: "n1.example".into(), shortlist }).as_ref()))
    };
    let address = cluster.serve_tls(Router::new().route("/", post(answer))).await?;
    let bundle = BASE64_STANDARD.encode(cluster.authority().pem());
    let webhook = json!({
        "name": "patch.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://{address}/"), "caBundle": bundle},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": PATCHED}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
    });
    let (version, kind) = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
    let metadata = json!({"name": "z-patch"});
    cluster
        .apply(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "webhooks": [webhook]}))
        .await?;
    cluster.namespace(PATCHED).await
}

async fn admit(cluster: &Cluster, namespace: &str, pod: &Value) -> Result<Value> {
    let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
    cluster.call(Method::POST, &path, "application/json", pod).await
}

fn is_patched(pod: &Value) -> bool {
    pod["metadata"]["annotations"][PLACED_ON].is_string()
}

/// A stored pod as it was when it was sent.
fn unborn(pod: &Value) -> Value {
    let (stored, mut spec) = (&pod["metadata"], pod["spec"].clone());
    spec["nodeName"] = Value::Null;
    let metadata = json!({"generateName": "virt-launcher-", "labels": stored["labels"], "annotations": stored["annotations"]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn mutate(pod: &mut Value, rng: &mut Rng) {
    let term =
        json!({"weight": 1, "preference": {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}});
    let preferring =
        |terms| json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}});
    match rng.u8(..6) {
        0 => pod["spec"]["affinity"] = preferring(vec![term; rng.usize(..4)]),
        1 => {
            pod["spec"]["affinity"] =
                [json!(null), json!({}), json!({"nodeAffinity": {}})][rng.usize(..3)].clone()
        }
        2 => pod["metadata"]["annotations"] = Value::Null,
        3 => pod["metadata"]["annotations"] = json!({"a": "x".repeat(256 * 1024 - (1 << rng.u8(..12)))}),
        _ => empty_a_part(&mut pod["spec"], rng),
    }
}

fn empty_a_part(value: &mut Value, rng: &mut Rng) {
    let parts: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => return,
    };
    match rng.choice(parts) {
        Some(part) if rng.bool() && (part.is_object() || part.is_array()) => empty_a_part(part, rng),
        Some(part) => *part = Value::Null,
        None => {}
    }
}

async fn no_patch_refuses(cluster: &Cluster, launchers: &[Value], tries: usize) -> Result<()> {
    register(cluster).await?;
    for launcher in launchers {
        eventually("the launcher is patched", async || {
            ensure!(is_patched(&admit(cluster, PATCHED, &unborn(launcher)).await?));
            Ok(())
        })
        .await?;
    }
    let (mut rng, mut valid, mut patched) = (Rng::with_seed(1), 0, 0);
    for launcher in launchers.iter().cycle().take(tries) {
        let mut pod = unborn(launcher);
        for _ in 0..rng.usize(1..4) {
            mutate(&mut pod, &mut rng);
        }
        if admit(cluster, NAMESPACE, &pod).await.is_ok() {
            valid += 1;
            let admitted =
                admit(cluster, PATCHED, &pod).await.with_context(|| format!("{:.3000}", pod.to_string()))?;
            patched += usize::from(is_patched(&admitted));
        }
    }
    println!(
        "Of {tries} variants of {} launchers, {valid} were valid and {patched} were patched",
        launchers.len()
    );
    ensure!(patched > tries / 3 && patched < valid, "too little was tried");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn no_patch_refuses_a_variant_of_our_own_launchers() -> Result<()> {
    let kubevirt = KubeVirt::launch(Cluster::builder().nodes(hosts(2))).await?;
    let named_model = Vm::new(NAMESPACE, "named").spec(&["domain", "cpu", "model"], "Icelake-Server");
    kubevirt.start([Vm::new(NAMESPACE, "plain"), Vm::new(NAMESPACE, "moved"), named_model]).await?;
    kubevirt.migrate(NAMESPACE, "moved", None).await?;
    kubevirt.settled().await?;
    no_patch_refuses(kubevirt.cluster(), &kubevirt.cluster().list("pods", NAMESPACE).await?, 200).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs KUBEVIRT_OBJECTS, a gzipped JSON object of lists of what KubeVirt made"]
async fn real_launchers_are_refused_for_no_patch() -> Result<()> {
    let lists: Value =
        serde_json::from_reader(GzDecoder::new(File::open(std::env::var("KUBEVIRT_OBJECTS")?)?))?;
    let objects = lists.as_object().into_iter().flatten().flat_map(|(_, list)| list["items"].items());
    let is_launcher =
        |it: &&Value| it["kind"] == "Pod" && it["metadata"]["labels"]["kubevirt.io"] == "virt-launcher";
    let launchers: Vec<Value> = objects.filter(is_launcher).cloned().collect();
    let cluster = Cluster::builder().start().await?;
    cluster.namespace(NAMESPACE).await?;
    no_patch_refuses(&cluster, &launchers, 600).await
}
