//! Faults that last longer, or are narrower, than those of the soak.

use e2e::faults::Fault;
use e2e::prelude::*;

use crate::{CLUSTER, EVERY_SECOND, Scene};

const QUICK_TO_DOUBT: &str = "--max-view-age=3s";

#[test]
fn a_token_that_has_ended_is_replaced_without_a_restart() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "renewal").await?;
        let process = scene.start(&scene.evict_all(json!({})), &[EVERY_SECOND, QUICK_TO_DOUBT])?;
        process.cycles(1).await?;
        // A token ends with its account, and the API server answers as it does to one that is too old.
        cluster.delete("serviceaccounts", "renewal/renewal").await?;
        process.health_says("Unauthorized").await?;
        process.shows("descheduler_paused", &[("reason", "StaleView")], 1.0).await?;

        // This rewrites the token's file, as a kubelet does.
        Scene::new(cluster, "renewal").await?.pods(&["a"]).await?;
        scene.evicted(1).await?;
        eventually("it is ready again", async || process.get(Process::SECURE_PORT, "/readyz").await)
            .await
            .map(drop)
    })
}

#[test]
fn a_status_that_is_damaged_between_cycles_is_written_again() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let rules =
            json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "create", "patch"]}]);
        let scene = Scene::with_rights(cluster, "mending", rules).await?;
        let flags = ["--descheduling-interval=1h", "--status-configmap=mending/last", QUICK_TO_DOUBT];
        let _process = scene.start(&scene.evict_all(json!({})), &flags)?;
        let has_a_cycle = async || {
            let stored = cluster.get("configmaps", "mending/last").await?;
            ensure!(text(&stored["data"]["status.json"]).contains("lastCycle"), "{}", stored["data"]);
            Ok(())
        };
        eventually("the status is written", has_a_cycle).await?;
        cluster.patch("configmaps", "mending/last", json!({"data": {"status.json": "{"}})).await?;
        eventually("the status is written again", has_a_cycle).await
    })
}

#[test]
fn a_cycle_whose_evictions_get_no_clear_answer_has_failed() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "unanswered").await?;
        scene.pods(&["a", "b", "c", "d"]).await?;
        let (_proxy, proxied) = scene.proxy(Fault::LoseEvictionReplies).await?;
        let process = scene.start(&scene.evict_all(json!({})), &["--descheduling-interval=1h", &proxied])?;
        process.health_says("the last cycle failed: the API server keeps giving no clear answer").await?;
        process.shows("descheduler_last_cycle_failed", &[], 1.0).await
    })
}
