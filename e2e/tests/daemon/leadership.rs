//! One evictor at a time.

use e2e::faults::Fault;
use e2e::prelude::*;

use crate::{CLUSTER, EVERY_SECOND, Running, Scene, account, names};

/// Starts a replica under an account of its own, so that the audit log tells it apart.
async fn replica(scene: &Scene<'_>, name: &str, timing: [&str; 2]) -> Result<Running> {
    let account = account(scene.cluster, scene.name, &format!("{}-{name}", scene.name), json!([])).await?;
    let flags = [
        EVERY_SECOND,
        "--leader-elect",
        &format!("--leader-elect-resource-namespace={}", scene.name),
        &format!("--leader-elect-lease-duration={}", timing[0]),
        &format!("--leader-elect-renew-deadline={}", timing[1]),
        "--leader-elect-retry-period=250ms",
    ];
    let process = scene.start_as(&account, "descheduler", &scene.evict_all(json!({})), &flags)?;
    process.logged("Attempting to acquire leader lease").await?;
    Ok(process)
}

/// Who asked for each eviction, granted or not.
fn evictors(scene: &Scene<'_>) -> Result<Vec<String>> {
    let evictions = scene.evictions()?;
    Ok(evictions.iter().filter_map(|entry| entry.user.rsplit('-').next()).map(String::from).collect())
}

#[test]
fn only_the_leader_evicts_and_the_standby_takes_over_from_a_frozen_one() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "frozen").await?;
        let first = replica(&scene, "first", ["5s", "4s"]).await?;
        first.shows("descheduler_leader", &[], 1.0).await?;
        let second = replica(&scene, "second", ["5s", "4s"]).await?;
        scene.pods(&["a", "b"]).await?;
        scene.evicted(2).await?;
        assert_eq!(second.health().await?, "ok");
        assert_eq!(second.metric("descheduler_leader", &[]).await?, 0.0);

        first.signal(Signal::STOP)?;
        scene.pods(&["c"]).await?;
        scene.evicted(3).await?;
        // The woken leader alone could evict this one.
        second.signal(Signal::STOP)?;
        scene.pods(&["d"]).await?;
        assert_eq!(first.stop(Signal::CONT).await?.code(), Some(1));
        assert_eq!(evictors(&scene)?, ["first", "first", "second"]);
        Ok(())
    })
}

#[test]
fn a_leader_that_is_stopped_hands_over_without_the_lease_running_out() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "handover").await?;
        let first = replica(&scene, "first", ["2h", "1h"]).await?;
        first.shows("descheduler_leader", &[], 1.0).await?;
        let _second = replica(&scene, "second", ["2h", "1h"]).await?;
        assert!(first.stop(Signal::TERM).await?.success());
        scene.pods(&["a"]).await?;
        scene.evicted(1).await?;
        assert_eq!(evictors(&scene)?, ["second"]);
        assert_eq!(cluster.get("leases", "handover/descheduler").await?["spec"]["leaseTransitions"], 1);
        Ok(())
    })
}

#[test]
fn a_deposed_leader_says_so_while_it_awaits_its_last_answer() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "deposed").await?;
        scene.pods(&["a", "b"]).await?;
        let (proxy, proxied) = scene.proxy(Fault::HoldEviction("a".to_owned())).await?;
        let flags = [
            EVERY_SECOND,
            &proxied,
            "--leader-elect",
            "--leader-elect-resource-namespace=deposed",
            "--leader-elect-retry-period=250ms",
        ];
        let process = scene.start(&scene.evict_all(json!({})), &flags)?;
        proxy.harmed(1).await?;
        assert_eq!(process.metric("descheduler_leader", &[]).await?, 1.0);

        cluster.patch("leases", "deposed/descheduler", json!({"spec": {"holderIdentity": "rival"}})).await?;
        eventually("it no longer claims to lead", async || {
            ensure!(process.metric("descheduler_leader", &[]).await? == 0.0, "it does");
            Ok(())
        })
        .await?;
        proxy.heal();
        assert_eq!(process.exited().await?.code(), Some(1));
        assert_eq!(names(&scene.evictions()?), ["a"]);
        Ok(())
    })
}
