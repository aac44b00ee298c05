//! Caps on migrations in flight, the cooldown between them, and what follows a failure.

use crate::fixture::*;

fn caps_hold(background_gate: bool) -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        set_limits(kubevirt, 20, 20).await?;
        kubevirt.set_retry_backoff(Duration::from_secs(1));
        kubevirt.start(busy_vms("n1", 3, 0.0).chain(busy_vms("n2", 3, 0.0))).await?;
        let names: Vec<String> = kubevirt.placement().await?.into_keys().collect();
        for (name, fault) in
            names.iter().zip([Fault::NeverConverges, Fault::FailsMidCopy, Fault::StaysPending].iter().cycle())
        {
            kubevirt.set_fault(name, Some(*fault));
        }
        taint(cluster, "n1").await?;
        taint(cluster, "n2").await?;
        let capped = leave_tainted()
            .with(json!({"maxNoOfPodsToEvictTotal": 3, "maxNoOfPodsToEvictPerNode": 2}))
            .in_background(background_gate);

        let first = capped.start(cluster).await?;
        let has_failed =
            |record: &Record| record.migrations.iter().any(|m| m.outcome == Some(Outcome::Failed));
        recorded(kubevirt, "a migration has failed", has_failed).await?;
        first.stop(Signal::KILL).await?;
        // The successor has lost its memory too.
        capped.once(cluster).await?;
        let second = capped.start(cluster).await?;
        second.cycles(1).await?;
        names.iter().for_each(|name| kubevirt.set_fault(name, None));

        let is_done = |record: &Record| record.landings().len() + record.cancelled.len() >= names.len();
        let record = recorded(kubevirt, "each VM has moved or been given up on", is_done).await?;
        ensure!((record.peak_in_flight, record.peak_from_one_node) == (3, 2), "{record:#?}");
        Ok(())
    })
}

#[test]
fn caps_hold_across_cycles_failures_and_restarts_with_the_background_gate() -> Result<()> {
    caps_hold(true)
}

#[test]
fn caps_hold_across_cycles_failures_and_restarts_without_the_background_gate() -> Result<()> {
    caps_hold(false)
}

#[test]
fn kubevirts_live_limits_bind_and_count_the_migrations_of_others() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        set_limits(kubevirt, 1, 1).await?;
        kubevirt.start(busy_vms("n1", 4, 0.0).chain([vm("theirs").on("n2")])).await?;
        kubevirt.placement().await?.keys().for_each(|vm| kubevirt.set_fault(vm, Some(Fault::NeverConverges)));
        kubevirt.migrate(NAMESPACE, "theirs", None).await?;
        taint(cluster, "n1").await?;
        let descheduler = leave_tainted().start(cluster).await?;
        keeps(&descheduler, "MigrationLimit").await?;
        ensure!(cluster.evictions()?.is_empty());

        set_limits(kubevirt, 9, 2).await?;
        recorded(kubevirt, "two of ours have joined", |record| record.peak_in_flight >= 3).await?;
        descheduler.cycles(1).await?;
        ensure!(kubevirt.record().peak_in_flight == 3, "{:#?}", kubevirt.record());
        Ok(())
    })
}

#[test]
fn a_vm_that_ended_while_marked_holds_no_slot() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        set_limits(kubevirt, 1, 1).await?;
        kubevirt.start([vm("ended"), vm("next")]).await?;
        let shut_down = json!({"status": {"phase": "Succeeded", "evacuationNodeName": "n1"}});
        kubevirt.amend("ended", shut_down).await?;
        taint(cluster, "n1").await?;
        leave_tainted().once(cluster).await?;
        let record = kubevirt.settled().await?;
        ensure!(moved(&record) == ["next"].into(), "{record:#?}");
        Ok(())
    })
}

#[test]
fn the_cooldown_doubles_with_each_migration_and_survives_a_restart() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm("restless"), vm("fresh")]).await?;
        for (count, node) in [(1, "n2"), (2, "n3"), (3, "n1")] {
            kubevirt.migrate(NAMESPACE, "restless", Some(node)).await?;
            landed(kubevirt, count).await?;
        }
        taint(cluster, "n1").await?;
        let cooling = leave_tainted().filter("KubevirtMigrationAware", json!({"migrationCooldown": "1000s"}));
        for _ in ["first start", "restart"] {
            let descheduler = cooling.start(cluster).await?;
            keeps(&descheduler, "Cooldown").await?;
            eventually("the cooldown is four times its base", async || {
                let histogram = "descheduler_kubevirt_effective_cooldown_seconds";
                let sum = descheduler.metric(&format!("{histogram}_sum"), &[]).await?;
                let mean = sum / descheduler.metric(&format!("{histogram}_count"), &[]).await?;
                ensure!(mean == 4000.0, "it is {mean} s");
                Ok(())
            })
            .await?;
            descheduler.stop(Signal::KILL).await?;
        }
        let record = kubevirt.settled().await?;
        ensure!(record.of("restless").count() == 3 && record.of("fresh").count() == 1, "{record:#?}");

        leave_tainted()
            .filter("KubevirtMigrationAware", json!({"migrationCooldown": "1s"}))
            .start(cluster)
            .await?;
        landed(kubevirt, 5).await.map(drop)
    })
}

/// Starts an evacuation that fails at every try.
async fn fail_to_evacuate(kubevirt: &KubeVirt, cluster: &Cluster) -> Result<Process> {
    kubevirt.set_retry_backoff(Duration::ZERO);
    kubevirt.start([vm("unlucky"), vm("drained").on("n2")]).await?;
    kubevirt.set_fault("unlucky", Some(Fault::FailsMidCopy));
    kubevirt.set_fault("drained", Some(Fault::FailsMidCopy));
    let as_by_a_drain = json!({"status": {"evacuationNodeName": "n2"}});
    kubevirt.amend("drained", as_by_a_drain).await?;
    taint(cluster, "n1").await?;
    leave_tainted().start(cluster).await
}

async fn warned_of(cluster: &Cluster, vm: &str) -> Result<()> {
    let launcher = format!("virt-launcher-{vm}-");
    eventually("an event warns of the failure", async || {
        let events = cluster.list("events.events.k8s.io", NAMESPACE).await?;
        let warned: Vec<&str> = (events.iter())
            .filter(|event| {
                event["type"] == "Warning" && event["reportingController"] == "sigs.k8s.io.descheduler"
            })
            .map(|event| text(&event["regarding"]["name"]))
            .collect();
        ensure!(warned.iter().any(|name| *name == vm || name.starts_with(&launcher)), "only of {warned:?}");
        Ok(())
    })
    .await
}

#[test]
fn our_failing_evacuation_is_cancelled_and_stays_backed_off_after_a_restart() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let first = fail_to_evacuate(kubevirt, cluster).await?;
        recorded(kubevirt, "it is cancelled", |record| !record.cancelled.is_empty()).await?;
        warned_of(cluster, "unlucky").await?;
        keeps(&first, "BackedOff").await?;
        first.cycles(1).await?;
        first.stop(Signal::KILL).await?;

        keeps(&leave_tainted().start(cluster).await?, "BackedOff").await?;
        let record = kubevirt.record();
        ensure!(record.cancelled == ["unlucky"] && record.evictions.len() == 1, "{record:#?}");
        ensure!(record.of("unlucky").all(|migration| migration.outcome.is_some()), "{record:#?}");
        ensure!(
            record.of("drained").all(|migration| migration.outcome != Some(Outcome::Aborted)),
            "{record:#?}"
        );
        Ok(())
    })
}

#[test]
fn a_failing_evacuation_is_only_reported_on_an_older_kubevirt() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.set_release(Release::V1_5).await?;
        let descheduler = fail_to_evacuate(kubevirt, cluster).await?;
        warned_of(cluster, "unlucky").await?;
        descheduler.cycles(1).await?;
        ensure!(status(cluster).await?["lastCycle"]["inFlightCount"] == 2, "{:#}", status(cluster).await?);
        ensure!(kubevirt.record().evictions.len() == 1, "{:#?}", kubevirt.record());
        Ok(())
    })
}

#[test]
fn an_evacuation_is_seen_through_after_a_kill_and_under_a_broken_policy() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm("stuck")]).await?;
        kubevirt.set_fault("stuck", Some(Fault::Unschedulable));
        taint(cluster, "n1").await?;
        let hold = Harm::HoldEviction(kubevirt.launcher("stuck").await?.name().to_owned());
        killed_while_asking(cluster, &leave_tainted(), hold).await?;
        recorded(kubevirt, "the request has arrived", |record| !record.migrations.is_empty()).await?;

        leave_tainted().flag("--migration-timeout=8s").start(cluster).await?.cycles(1).await?;
        cluster.write_file("policy.json", "not a policy")?;
        recorded(kubevirt, "it is cancelled", |record| record.cancelled == ["stuck"]).await.map(drop)
    })
}
