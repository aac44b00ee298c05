//! Starting, pausing, waking and telling.

use e2e::pki::Authority;
use e2e::prelude::*;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::{CLUSTER, EVERY_SECOND, Scene, names};

const PORT: u16 = Process::SECURE_PORT;

#[test]
fn a_single_cycle_that_cannot_run_fails_and_says_why() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "failing").await?;
        let policy = scene.evict_all(json!({}));
        let rules = json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]}]);
        let powerless = cluster.service_account("failing", "powerless", rules).await?;
        let nowhere = json!({
            "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", cluster.sandbox().free_port()?)}}],
        });
        let nowhere = format!("--kubeconfig={}", cluster.write_file("nowhere.json", nowhere.to_string())?);
        let quickly = "--max-view-age=3s";

        let failures = [
            (scene.start_as(&powerless, "descheduler", &policy, &[quickly])?, "forbidden"),
            (scene.start(&policy, &[quickly, &nowhere])?, "Connection refused"),
            (scene.start(&policy, &["--leader-elect"])?, "--descheduling-interval"),
            (scene.start(&policy, &["--policy-config-file=absent.yaml"])?, "absent.yaml"),
        ];
        for (process, why) in failures {
            assert_eq!(process.exited().await?.code(), Some(1));
            assert!(process.last_lines(1).contains(why), "{}", process.logs());
        }
        Ok(())
    })
}

#[test]
fn an_invalid_policy_pauses_evictions_until_it_is_mended() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "reload").await?;
        let policy = scene.evict_all(json!({}));
        let process = scene.start(&policy, &[EVERY_SECOND])?;
        process.cycles(1).await?;

        scene.write_policy(&serde_json::from_str(&policy.to_string().replace("namespaces", "namespace"))?)?;
        process.shows("descheduler_paused", &[("reason", "InvalidPolicy")], 1.0).await?;
        let health = process.health().await?;
        assert!(["reload.yaml", "namespaces"].iter().all(|word| health.contains(word)), "{health}");
        assert!(process.get(PORT, "/readyz").await.is_err());
        scene.pods(&["a"]).await?;
        let paused = process.metric("descheduler_cycles_total", &[("result", "paused")]).await?;
        process.shows("descheduler_cycles_total", &[("result", "paused")], paused + 2.0).await?;
        assert!(scene.evictions()?.is_empty());

        scene.write_policy(&policy)?;
        scene.evicted(1).await?;
        eventually("it is ready again", async || process.get(PORT, "/readyz").await).await?;
        Ok(())
    })
}

#[test]
fn a_policy_with_another_hash_is_not_run() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "hash").await?;
        scene.pods(&["a"]).await?;
        let process = scene.start(&scene.evict_all(json!({})), &[EVERY_SECOND, "--policy-hash=0123"])?;
        process.shows("descheduler_cycles_total", &[("result", "paused")], 2.0).await?;
        process.shows("descheduler_paused", &[("reason", "PolicyMismatch")], 1.0).await?;
        assert!(scene.evictions()?.is_empty());
        Ok(())
    })
}

#[test]
fn editing_the_policy_ends_the_cycle_under_way() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "edit").await?;
        scene.pods(&["a", "b"]).await?;
        let slowly = ["--client-connection-qps=0.2", "--client-connection-burst=1"];
        let process = scene.start(&scene.evict_all(json!({})), &slowly)?;
        process.logged("Evicted pod").await?;
        scene.write_policy(&scene.evict_all(json!({"protectedNamespaces": ["edit"]})))?;
        process.exited().await?;
        assert_eq!(names(&scene.evictions()?), ["a"]);
        Ok(())
    })
}

#[test]
fn history_survives_a_restart_and_a_damaged_status_is_replaced() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "patch"]}]);
        let scene = Scene::with_rights(cluster, "status", rules).await?;
        let metadata = json!({"namespace": "status", "name": "last"});
        let data = json!({"status.json": "{\"version\": 1, \"hist"});
        cluster
            .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
            .await?;
        for pod in ["a", "b"] {
            scene.pods(&[pod]).await?;
            scene.run_once(&scene.evict_all(json!({})), &["--status-configmap=status/last"]).await?;
        }
        let stored = cluster.get("configmaps", "status/last").await?;
        let status: Value = serde_json::from_str(text(&stored["data"]["status.json"]))?;
        let moved: Vec<_> =
            status["history"]["moves"].items().iter().map(|made| &made["move"]["pod"]).collect();
        assert_eq!(moved, ["status/a", "status/b"]);
        assert_eq!(status["lastCycle"]["started"], 1);
        Ok(())
    })
}

#[test]
fn a_node_event_starts_an_early_cycle_but_our_own_taint_does_not() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "early").await?;
        let flags = [
            "--descheduling-interval=1h",
            "--react-to-node-events",
            "--node-event-debounce=100ms",
            "--node-event-min-gap=0s",
        ];
        let process = scene.start(&scene.evict_all(json!({})), &flags)?;
        process.shows("descheduler_cycles_total", &[], 1.0).await?;
        scene.pods(&["a"]).await?;

        let key = "nodeutilization.descheduler.openshift.io/appropriate";
        let ours = json!([{"key": key, "value": "true", "effect": "PreferNoSchedule"}]);
        cluster.patch("nodes", "n3", json!({"spec": {"taints": ours}})).await?;
        consistently("no cycle follows", Duration::from_secs(2), async || {
            ensure!(scene.evictions()?.is_empty());
            Ok(())
        })
        .await?;
        cluster.patch("nodes", "n3", json!({"metadata": {"labels": {"rack": "7"}}})).await?;
        scene.evicted(1).await.map(drop)
    })
}

#[test]
fn a_rotated_certificate_is_served_without_a_restart() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "rotation").await?;
        let rotate = || -> Result<(Authority, [String; 2])> {
            let authority = Authority::new()?;
            let identity = authority.issue(&["descheduler"])?;
            let certificate = cluster.write_file("serving.crt", identity.certificate)?;
            let key = cluster.write_file("serving.key", identity.key)?;
            Ok((
                authority,
                [format!("--tls-cert-file={certificate}"), format!("--tls-private-key-file={key}")],
            ))
        };
        let (old, files) = rotate()?;
        let process = scene.start(&scene.evict_all(json!({})), &[EVERY_SECOND, &files[0], &files[1]])?;
        let get_trusting = async |authority: &Authority| {
            let mut config = kube::Config::new(format!("https://{}:{PORT}", process.address()).parse()?);
            config.root_cert =
                Some(vec![CertificateDer::from_pem_slice(authority.pem().as_bytes())?.to_vec()]);
            config.tls_server_name = Some("descheduler".into());
            e2e::web::get(&config.try_into()?, "/healthz").await
        };
        eventually("it serves the first certificate", async || get_trusting(&old).await).await?;
        let (new, _) = rotate()?;
        get_trusting(&new).await?;
        assert!(get_trusting(&old).await.is_err());
        Ok(())
    })
}

#[test]
fn a_cycle_is_exported_as_a_trace() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "traced").await?;
        scene.pods(&["a"]).await?;
        let collector = TcpListener::bind((cluster.sandbox().address(), 0)).await?;
        let endpoint = format!("--otel-collector-endpoint={}", collector.local_addr()?);
        let _process = scene.start(&scene.evict_all(json!({})), &[&endpoint, "--otel-service-name=ours"])?;

        // Enough HTTP/2 to be sent a request: one empty SETTINGS frame. Protobuf keeps strings as they are.
        let receive = async {
            let (mut connection, _) = collector.accept().await?;
            connection.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).await?;
            let mut received = Vec::new();
            for word in ["ours", "runDeschedulerLoop", "PodLifeTime", "EvictPod", "traced"] {
                while !String::from_utf8_lossy(&received).contains(word) {
                    ensure!(connection.read_buf(&mut received).await? > 0, "the export lacks {word}");
                }
            }
            Ok(())
        };
        tokio::time::timeout(e2e::wait::PATIENCE, receive).await?
    })
}
