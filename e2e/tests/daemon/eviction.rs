//! What is sent to the Eviction API, and what is made of its answers.

use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::*;

use e2e::prelude::*;

use crate::{CLUSTER, EVERY_SECOND, Scene, names};

#[test]
fn one_cycle_under_the_go_charts_rights_evicts_up_to_the_cap_and_flushes_its_events() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "once").await?;
        scene.pods(&["a", "b", "c"]).await?;
        let uid = cluster.get("pods", "once/a").await?.uid().to_owned();
        let top = json!({"maxNoOfPodsToEvictTotal": 2, "gracePeriodSeconds": 7, "evictionFailureEventNotification": true});
        let process = scene.run_once(&scene.evict_all(top), &[]).await?;

        let evicted = scene.evicted(2).await?;
        assert_eq!(names(&evicted), ["a", "b"]);
        let request = &evicted[0].request;
        assert_eq!(request["deleteOptions"]["preconditions"]["uid"], uid);
        assert_eq!(request["deleteOptions"]["gracePeriodSeconds"], 7);
        assert_eq!(request["metadata"]["annotations"]["requested-by"], "sigs.k8s.io/descheduler");
        assert!(text(&request["metadata"]["annotations"]["reason"]).starts_with("triggered by test/PodLifeTime: "));

        let line = process.logged(r#""Evicted pod" pod="once/a""#).await?;
        assert!(line.contains(r#"strategy="PodLifeTime" node="n1" profile="test""#), "{line}");
        process.logged(r#""Number of evictions/requests" totalEvicted=2 evictionRequests=0"#).await?;

        let events = cluster.list("events.events.k8s.io", "once").await?;
        let told = |pod: &str| {
            let mut ours = events.iter().filter(|event| event["reportingController"] == "sigs.k8s.io.descheduler");
            let event = ours.find(|event| event["regarding"]["name"] == pod);
            event.map(|event| ["type", "reason", "action", "note"].map(|key| text(&event[key])))
        };
        let note = "pod eviction from n1 node by sigs.k8s.io/descheduler";
        assert_eq!(told("a"), Some(["Normal", "PodLifeTime", "Descheduled", note]));
        let failed = format!("{note} failed: maximum number of evicted pods per a descheduling cycle reached");
        assert_eq!(told("c"), Some(["Warning", "EvictionFailed", "Descheduled", &failed]));

        let mut forbidden = cluster.audit()?;
        forbidden.retain(|entry| entry.user.ends_with(":once") && entry.code == 403 && entry.verb != "list");
        assert!(forbidden.is_empty(), "{forbidden:#?}");
        Ok(())
    })
}

/// Refuses the eviction of a pod called `<name>-<code>` with that code, and never answers about one
/// called `<name>-hangs`.
async fn refusing_webhook(cluster: &Cluster, scene: &Scene<'_>, timeout_seconds: u32) -> Result<()> {
    let review = async |Json(review): Json<Value>| {
        let request = &review["request"];
        if text(&request["name"]).ends_with("-hangs") {
            std::future::pending::<()>().await;
        }
        let code = text(&request["name"]).split('-').nth(1).and_then(|code| code.parse::<u16>().ok());
        let status = json!({"code": code, "message": "not today"});
        let response = json!({"uid": request["uid"], "allowed": code.is_none(), "status": status});
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let address = cluster.serve_tls(Router::new().route("/", post(review))).await?;
    let webhook = json!({
        "name": "refuse.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "timeoutSeconds": timeout_seconds,
        "clientConfig": {"url": format!("https://{address}/"), "caBundle": BASE64_STANDARD.encode(cluster.authority().pem())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": scene.name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": scene.name}, "webhooks": [webhook],
    });
    cluster.create(configuration).await?;
    eventually("the webhook answers", async || {
        let path = format!("/api/v1/namespaces/{}/pods/probe-429/eviction?dryRun=All", scene.name);
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "probe-429"}});
        let answer = cluster.call(http::Method::POST, &path, "application/json", &eviction).await;
        ensure!(answer.is_err_and(|error| e2e::cluster::status_code(&error) == Some(429)));
        Ok(())
    })
    .await
}

#[test]
fn a_refusal_uses_no_cap_an_unclear_answer_does_and_neither_is_sent_again() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "refusals").await?;
        scene.pods(&["a-429", "b-504", "c", "d"]).await?;
        refusing_webhook(cluster, &scene, 10).await?;
        let process = scene.run_once(&scene.evict_all(json!({"maxNoOfPodsToEvictTotal": 2})), &[]).await?;
        scene.evicted(1).await?;
        assert_eq!(names(&scene.evictions()?), ["a-429", "b-504", "c"]);
        assert!(process.logged("Error evicting pod").await?.contains("not today"));
        Ok(())
    })
}

#[test]
fn a_webhook_that_times_out_stops_the_cycle_and_is_named_in_the_status() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let rules =
            json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "create", "patch"]}]);
        let scene = Scene::with_rights(cluster, "hanging", rules).await?;
        scene.pods(&["a-hangs", "b-hangs", "c-hangs", "d-hangs"]).await?;
        refusing_webhook(cluster, &scene, 1).await?;
        let flags = ["--descheduling-interval=1h", "--status-configmap=hanging/last"];
        let _process = scene.start(&scene.evict_all(json!({})), &flags)?;
        let cycle = eventually("the status says so", async || {
            let stored = cluster.get("configmaps", "hanging/last").await?;
            let mut status: Value = serde_json::from_str(text(&stored["data"]["status.json"]))?;
            ensure!(status["lastCycle"]["cutShort"].is_string());
            Ok(status["lastCycle"].take())
        })
        .await?;
        let why = text(&cycle["cutShort"]);
        assert!(why.contains("webhook timed out") && why.contains("refuse.example.com"), "{why}");
        assert_eq!(cycle["refused"], 1);
        Ok(())
    })
}

#[test]
fn a_dry_run_fills_logs_and_metrics_and_writes_nothing() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "dry").await?;
        scene.pods(&["a", "b"]).await?;
        let flags = [EVERY_SECOND, "--dry-run", "--leader-elect", "--logging-format=json"];
        let process = scene.start(&scene.evict_all(json!({"maxNoOfPodsToEvictPerNode": 1})), &flags)?;

        let line: Value = serde_json::from_str(&process.logged("Evicted pod in dry run mode").await?)?;
        assert_eq!((&line["pod"], &line["v"]), (&json!("dry/a"), &json!(1)));
        let labels =
            |result| [("result", result), ("strategy", "PodLifeTime"), ("namespace", "dry"), ("node", "n1")];
        for name in ["descheduler_pods_evicted_total", "descheduler_pods_evicted"] {
            process.shows(name, &labels("success"), 2.0).await?;
            process.shows(name, &labels("maximum number of evicted pods per node reached"), 1.0).await?;
        }
        for prefix in ["descheduler", "descheduler_descheduler"] {
            process.shows(&format!("{prefix}_loop_duration_seconds_count"), &[], 1.0).await?;
            process
                .shows(&format!("{prefix}_strategy_duration_seconds_count"), &[("profile", "test")], 1.0)
                .await?;
        }
        process.shows("descheduler_pods_kept_total", &[("reason", "NodeLimit")], 1.0).await?;
        process.shows("descheduler_build_info", &[], 1.0).await?;
        let metrics = process.get(10258, "/metrics").await?;
        assert!(metrics.contains("descheduler_moves_total{method=\"eviction\",outcome=\"started\"} 0\n"));

        assert!(process.stop(Signal::TERM).await?.success());
        let mut writes = cluster.audit()?;
        writes.retain(|entry| entry.user.ends_with(":dry") && entry.is_write());
        assert!(writes.is_empty(), "{writes:#?}");
        Ok(())
    })
}
