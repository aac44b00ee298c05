//! Balancing on measured load. These tests share the nodes, so they run one at a time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::RawQuery;
use axum::routing::get;
use e2e::prelude::*;
use http::{HeaderMap, StatusCode};

use crate::{CLUSTER, EVERY_SECOND, Scene, policy};

const MEMORY_IN_USE: &str = "1 - node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes";

/// Six pods that request nothing, and use three quarters of `n1`.
async fn crowd<'a>(cluster: &'a Cluster, name: &'static str, rules: Value) -> Result<Scene<'a>> {
    cluster.reset().await?;
    cluster.deploy_on(&["n1"], deployment(name, "web").replicas(6).usage(Usage::new(1.0, 4.0))).await?;
    Scene::with_rights(cluster, name, rules).await
}

fn from_prometheus(prometheus: Value) -> Value {
    json!({"metricsProviders": [{"source": "Prometheus", "prometheus": prometheus}]})
}

fn by_score(top: Value) -> Value {
    let args = json!({
        "thresholds": {"MetricResource": 20}, "targetThresholds": {"MetricResource": 60},
        "metricsUtilization": {"source": "Prometheus", "prometheus": {"query": MEMORY_IN_USE}},
    });
    policy("balance", "LowNodeUtilization", args, top)
}

async fn scores_become(cluster: &Cluster, expected: &[(&str, f64)]) -> Result<()> {
    eventually("Prometheus has the load", async || {
        let scores = cluster.prometheus().query_by("instance", MEMORY_IN_USE).await?;
        ensure!(
            scores.iter().map(|(node, score)| (node.as_str(), *score)).eq(expected.iter().copied()),
            "{scores:?}"
        );
        Ok(())
    })
    .await
}

#[test]
fn a_node_without_a_sample_is_not_taken_for_idle_and_an_outage_moves_nothing() -> Result<()> {
    CLUSTER.run(async |cluster| {
        let scene = crowd(cluster, "scores", json!([])).await?;
        let policy = by_score(from_prometheus(json!({"url": cluster.prometheus().url()})));
        cluster.load().set_background("n2", Usage::new(0.0, 16.0));
        cluster.load().set_silent("n3", true);
        scores_become(cluster, &[("n1", 0.75), ("n2", 0.5)]).await?;
        let process = scene.start(&policy, &[EVERY_SECOND])?;
        process.cycles(1).await?;
        process.logged("n3").await?;

        cluster.prometheus().stop();
        let outage = async {
            process.shows("descheduler_usage_errors_total", &[], 1.0).await?;
            cluster.load().set_silent("n3", false);
            process.cycles(1).await?;
            process.health().await
        };
        let health = outage.await;
        let during = scene.evictions();
        cluster.prometheus().resume().await?;
        assert!(health?.contains("Prometheus"));
        assert!(during?.is_empty());
        scene.evicted(1).await.map(drop)
    })
}

#[test]
fn soft_taints_come_before_the_moves_and_go_when_nothing_maintains_them() -> Result<()> {
    CLUSTER.run(async |cluster| {
        let rules = json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"]}]);
        let scene = crowd(cluster, "tainted", rules).await?;
        let foreign = json!({"key": "theirs", "effect": "PreferNoSchedule"});
        cluster.patch("nodes", "n1", json!({"spec": {"taints": [foreign]}})).await?;
        // It stays hot whatever leaves it.
        cluster.load().set("tainted/web", Usage::new(0.0, 0.0));
        cluster.load().set_background("n1", Usage::new(0.0, 24.0));
        scores_become(cluster, &[("n1", 0.75), ("n2", 0.0), ("n3", 0.0)]).await?;
        let mut policy = by_score(from_prometheus(json!({"url": cluster.prometheus().url()})));
        policy["softTainter"] = true.into();
        let taints_become = async |count: usize| {
            eventually("n1 has the right taints", async || {
                let node = cluster.get("nodes", "n1").await?;
                let taints = node["spec"]["taints"].items();
                ensure!(taints.len() == 1 + count && taints[0] == foreign, "{taints:?}");
                Ok(())
            })
            .await
        };

        let process = scene.start(&policy, &[EVERY_SECOND])?;
        let first_move = scene.evicted(1).await?[0].received;
        let audit = cluster.audit()?;
        let taint = audit
            .iter()
            .find(|entry| entry.resource == "nodes" && entry.user.ends_with(":tainted") && entry.is_write());
        assert!(taint.context("no node was patched")?.received < first_move);
        taints_become(2).await?;

        let with = |key: &str, value: Value| {
            let mut changed = policy.clone();
            changed[key] = value;
            changed
        };
        let unreachable =
            from_prometheus(json!({"url": format!("http://{}", cluster.sandbox().free_port()?)}));
        for unmaintained in [
            with("softTainter", false.into()),
            with("profiles", "invalid".into()),
            with("metricsProviders", unreachable["metricsProviders"].clone()),
        ] {
            scene.write_policy(&unmaintained)?;
            taints_become(0).await?;
            scene.write_policy(&policy)?;
            taints_become(2).await?;
        }
        assert!(process.stop(Signal::TERM).await?.success());
        taints_become(0).await
    })
}

#[test]
fn prometheus_is_reached_over_https_with_a_login_that_rotates_and_is_never_logged() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["token"], "verbs": ["get"]}]);
        let scene = Scene::with_rights(cluster, "tokens", rules).await?;
        let last = Arc::new(Mutex::new(String::new()));
        let seen = Arc::clone(&last);
        let query = async move |headers: HeaderMap| {
            let login = headers.get("authorization").map_or("none", |login| login.to_str().unwrap());
            *seen.lock().unwrap() = login.to_owned();
            // As a careless gateway does.
            (StatusCode::UNAUTHORIZED, format!("{headers:?}"))
        };
        let address = cluster.serve_tls(Router::new().route("/prefix/api/v1/query", get(query))).await?;
        let receives = async |start: &str| {
            eventually("the token arrives", async || {
                ensure!(last.lock().unwrap().starts_with(start));
                Ok(())
            })
            .await
        };

        let url = format!("https://{address}/prefix/");
        let process = scene.start(&by_score(from_prometheus(json!({"url": url}))), &[EVERY_SECOND, "-v=9"])?;
        process.health_says("sendServiceAccountToken").await?;
        receives("none").await?;
        let mut with_own_token = from_prometheus(json!({"url": url}));
        with_own_token["prometheusClient"] = json!({"sendServiceAccountToken": true, "headers": {"X-Api-Key": "hush-key"}});
        scene.write_policy(&by_score(with_own_token))?;
        // A service account's token is a JWT.
        receives("Bearer eyJ").await?;
        let secret = json!({"secretReference": {"namespace": "tokens", "name": "token"}});
        scene.write_policy(&by_score(from_prometheus(json!({"url": url, "authToken": secret}))))?;
        for token in ["hush-first", "hush-second"] {
            let metadata = json!({"namespace": "tokens", "name": "token"});
            let data = json!({"prometheusAuthToken": format!("{token}\n"), "password": "hush"});
            cluster.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})).await?;
            receives(&format!("Bearer {token}")).await?;
        }
        let mut with_password = from_prometheus(json!({"url": url}));
        with_password["prometheusClient"]["basicAuth"] = json!({"username": "me", "secretReference": secret["secretReference"]});
        scene.write_policy(&by_score(with_password))?;
        receives("Basic bWU6aHVzaA==").await?;
        let logs = process.logs();
        assert!(logs.contains("HTTP 401") && !logs.contains("hush") && !logs.contains("Bearer") && !logs.contains("bWU6"));
        Ok(())
    })
}

#[test]
fn a_prometheus_under_its_own_authority_is_reached_with_the_files_that_the_flags_name() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let (scene, authority) = (Scene::new(cluster, "mounted").await?, e2e::pki::Authority::new()?);
        let listener = tokio::net::TcpListener::bind((cluster.sandbox().address(), 0)).await?;
        let address = listener.local_addr()?;
        let tls = authority.issue(&[&address.ip().to_string()])?.server_config()?;
        let query = async |headers: HeaderMap| match headers["authorization"] == "Bearer from-a-file" {
            true => StatusCode::IM_A_TEAPOT,
            false => StatusCode::UNAUTHORIZED,
        };
        cluster.spawn(e2e::web::serve_tls(
            listener,
            tls.into(),
            Router::new().route("/api/v1/query", get(query)),
        ));

        let flags = |authority: String, token: &str| -> Result<_> {
            Ok([
                format!("--prometheus-ca-file={}", cluster.write_file("mounted.crt", authority)?),
                format!("--prometheus-token-file={}", cluster.write_file("mounted.token", token)?),
            ])
        };
        let files = flags(e2e::pki::Authority::new()?.pem(), "outdated")?;
        let policy = by_score(from_prometheus(json!({"url": format!("https://{address}")})));
        let process = scene.start(&policy, &[EVERY_SECOND, &files[0], &files[1]])?;
        process.health_says("certificate").await?;
        flags(authority.pem(), "outdated")?;
        process.health_says("401").await?;
        flags(authority.pem(), "from-a-file\r\n")?;
        process.health_says("418").await
    })
}

#[test]
fn the_metrics_api_shows_load_that_requests_hide() -> Result<()> {
    CLUSTER.run(async |cluster| {
        let scene = crowd(cluster, "measured", json!([])).await?;
        let args = json!({
            "thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 55},
            "metricsUtilization": {"source": "KubernetesMetrics"},
        });
        let top = json!({"metricsProviders": [{"source": "KubernetesMetrics"}]});
        scene.run_once(&policy("balance", "LowNodeUtilization", args, top), &[]).await?;
        assert_eq!(scene.evicted(2).await?.len(), 2, "four of eight cores are the first count under 55%");
        Ok(())
    })
}

#[test]
fn without_prometheus_history_is_gathered_in_the_process() -> Result<()> {
    CLUSTER.run(async |cluster| {
        let scene = crowd(cluster, "gathered", json!([])).await?;
        let policy = policy("balance", "LoadAwareRebalance", json!({}), json!({}));
        scene.run_once(&policy, &[]).await?.logged("history").await?;
        assert!(scene.evictions()?.is_empty());
        let _process = scene.start(&policy, &[EVERY_SECOND, "--usage-step=1s"])?;
        scene.evicted(1).await.map(drop)
    })
}

#[test]
fn the_past_is_fetched_from_prometheus_only_once_and_never_acted_on_without_the_present() -> Result<()> {
    CLUSTER.run(async |cluster| {
        let scene = crowd(cluster, "history", json!([])).await?;
        cluster.prometheus().backfill(Duration::from_secs(70 * 60), |_, _| {}).await?;
        let past = Arc::new(Mutex::new(Vec::new()));
        let (asked, prometheus) = (Arc::clone(&past), e2e::web::client(cluster.prometheus().url())?);
        let hides_pressure = Arc::new(AtomicBool::new(false));
        let is_hiding = Arc::clone(&hides_pressure);
        let relay = async move |RawQuery(query): RawQuery| {
            let query = query.unwrap_or_default();
            if query.contains("node_pressure_memory") && is_hiding.load(Ordering::SeqCst) {
                return Err(StatusCode::SERVICE_UNAVAILABLE);
            }
            if query.contains("&time=") {
                asked.lock().unwrap().push(query.clone());
            }
            e2e::web::get(&prometheus, &format!("/api/v1/query?{query}"))
                .await
                .map_err(|_| StatusCode::BAD_GATEWAY)
        };
        let address = cluster.serve_tls(Router::new().route("/api/v1/query", get(relay))).await?;
        let top = from_prometheus(json!({"url": format!("https://{address}")}));
        let process = scene
            .start(&policy("balance", "LoadAwareRebalance", json!({}), top), &[EVERY_SECOND, "--dry-run"])?;
        process.logged("Evicted pod in dry run mode").await?;
        process.cycles(2).await?;

        let load = process.metric("descheduler_node_load_ratio", &[("node", "n1")]).await?;
        assert!((load - 0.75).abs() < 0.05, "{load}");

        hides_pressure.store(true, Ordering::SeqCst);
        process.shows("descheduler_usage_errors_total", &[], 1.0).await?;
        process.cycles(1).await?;
        assert_eq!(process.metric("descheduler_planned_moves", &[]).await?, 0.0);
        hides_pressure.store(false, Ordering::SeqCst);
        process.shows("descheduler_planned_moves", &[], 1.0).await?;

        let past = past.lock().unwrap().clone();
        assert!(past.len() >= 22, "CPU and memory for eleven steps: {past:#?}");
        assert_eq!(past.iter().collect::<std::collections::BTreeSet<_>>().len(), past.len());
        Ok(())
    })
}
