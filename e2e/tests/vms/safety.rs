//! No policy, annotation, missing right or broken webhook stops a VM.

use std::collections::BTreeSet;

use crate::fixture::*;

const STRATEGIES: [Option<&str>; 5] =
    [Some("LiveMigrate"), Some("LiveMigrateIfPossible"), Some("None"), Some("External"), None];
const ANNOTATIONS: [(&str, &[&str]); 4] = [
    ("plain", &[]),
    ("evict", &[EVICT]),
    ("stay", &[PREFER_NO_EVICTION]),
    ("both", &[EVICT, PREFER_NO_EVICTION]),
];

/// One VM for each strategy, migratability and annotation, and the names of those that should move.
pub fn fleet(default_strategy: &str) -> (Vec<Vm>, BTreeSet<String>) {
    let (mut vms, mut movable) = (Vec::new(), BTreeSet::new());
    for strategy in STRATEGIES {
        for migratable in [true, false] {
            for (tag, annotations) in ANNOTATIONS {
                let mobility = if migratable { "mobile" } else { "fixed" };
                let name = format!("{}-{mobility}-{tag}", strategy.unwrap_or("unset").to_lowercase());
                let base = vm(&name)
                    .strategy(strategy)
                    .spec(&["domain", "resources", "requests", "memory"], "128Mi");
                let annotated = annotations.iter().fold(base, |vm, key| vm.annotation(key, ""));
                vms.push(if migratable { annotated } else { annotated.not_migratable() });
                let migrates = strategy.unwrap_or(default_strategy).starts_with("LiveMigrate");
                if migrates && migratable && !annotations.contains(&PREFER_NO_EVICTION) {
                    movable.insert(name);
                }
            }
        }
    }
    (vms, movable)
}

/// A policy with every protection off that can be turned off.
fn reckless() -> Descheduler {
    let all = ["PodsWithLocalStorage", "DaemonSetPods", "SystemCriticalPods", "FailedBarePods"];
    leave_tainted().evictor(json!({
        "evictLocalStoragePods": null,
        "nodeFit": false,
        "noEvictionPolicy": "Preferred",
        "podProtections": {"defaultDisabled": all},
    }))
}

fn matrix(release: Release, default_strategy: &str) -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.set_release(release).await?;
        let limits = json!({"parallelMigrationsPerCluster": 50, "parallelOutboundMigrationsPerNode": 50});
        kubevirt.configure(json!({"evictionStrategy": default_strategy, "migrations": limits})).await?;
        let (mut vms, movable) = fleet(default_strategy);
        vms.push(vm("with-disk").strategy(Some("None")).hotplug());
        kubevirt.start(vms).await?;
        for pod in cluster.list("pods", NAMESPACE).await?.iter().filter(|pod| pod.name().starts_with("hp-")) {
            cluster.patch("pods", &pod.key(), json!({"metadata": {"annotations": {EVICT: ""}}})).await?;
        }
        let launchers = cluster.list("pods", NAMESPACE).await?;
        let asked = || -> Result<BTreeSet<String>> {
            let evictions = cluster.evictions()?;
            let evicted =
                launchers.iter().filter(|pod| evictions.iter().any(|entry| entry.name == pod.name()));
            let vm =
                |pod: &Value| pod["metadata"]["annotations"]["kubevirt.io/domain"].as_str().map(String::from);
            Ok(evicted.map(|pod| vm(pod).unwrap_or_else(|| pod.name().into())).collect())
        };
        taint(cluster, "n1").await?;

        let blind = reckless().without(&["virtualmachineinstances"]).once(cluster).await?;
        ensure!(asked()?.is_empty(), "evictions without a view of VMIs: {:?}", asked()?);
        ensure!(blind.logs().contains("virtualmachineinstances"), "the missing right is not named");

        let broken = [Webhook::Down, Webhook::DownFailingOpen, Webhook::Blind, Webhook::Absent];
        for (turn, state) in broken.into_iter().enumerate() {
            kubevirt.set_webhook(state).await?;
            cluster.forget_audit();
            reckless().in_background(turn % 2 == 0).once(cluster).await?;
            let tried = asked()?;
            ensure!(!tried.is_empty() && tried.is_subset(&movable), "with the webhook {state:?}: {tried:?}");
        }
        reckless().without(&["kubevirts", "virtualmachineinstancemigrations"]).once(cluster).await?;
        ensure!(asked()?.is_subset(&movable), "without KubeVirt's settings: {:?}", asked()?);
        let record = kubevirt.settled().await?;
        ensure!(record.stopped.is_empty() && record.migrations.is_empty(), "{record:#?}");

        kubevirt.set_webhook(Webhook::Up).await?;
        cluster.forget_audit();
        reckless().once(cluster).await?;
        let record = kubevirt.settled().await?;
        ensure!(asked()? == movable, "asked for {:?}, not {movable:?}", asked()?);
        ensure!(moved(&record).into_iter().eq(&movable), "{record:#?}");
        ensure!(record.evictions.iter().all(|eviction| !eviction.could_delete), "{:#?}", record.evictions);
        Ok(())
    })
}

#[test]
fn only_vms_that_migrate_are_moved_and_none_is_stopped() -> Result<()> {
    matrix(Release::Current, "LiveMigrate")
}

#[test]
fn its_own_budgets_stop_no_move_and_no_vm_on_an_older_kubevirt() -> Result<()> {
    matrix(Release::V1_4, "None")
}

#[test]
fn a_users_budget_holds_although_the_webhook_answers_first() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        set_limits(kubevirt, 5, 5).await?;
        let member = |app: &str, i: usize| vm(&format!("{app}-{i}")).label("app", app);
        kubevirt
            .start((0..3).map(|i| member("one-spare", i)).chain((0..2).map(|i| member("no-spare", i))))
            .await?;
        for (app, allowed) in [("one-spare", 1), ("no-spare", 0)] {
            let key = cluster.create(budget(NAMESPACE, app, 2)).await?.key();
            eventually("the budget has its status", async || {
                let status = cluster.get("poddisruptionbudgets", &key).await?["status"].take();
                ensure!(
                    status["currentHealthy"] == 2 + allowed && status["disruptionsAllowed"] == allowed,
                    "{status}"
                );
                Ok(())
            })
            .await?;
        }
        // While it lasts, the budget counts the migration's target as one more healthy pod.
        (0..3).for_each(|i| kubevirt.set_fault(&format!("one-spare-{i}"), Some(Fault::NeverConverges)));
        taint(cluster, "n1").await?;
        let descheduler = leave_tainted().start(cluster).await?;
        recorded(kubevirt, "a migration has begun", |record| !record.migrations.is_empty()).await?;
        descheduler.cycles(3).await?;
        ensure!(kubevirt.record().peak_in_flight == 1, "{:#?}", kubevirt.record());
        keeps(&descheduler, "Budget").await?;

        (0..3).for_each(|i| kubevirt.set_fault(&format!("one-spare-{i}"), None));
        landed(kubevirt, 3).await?;
        descheduler.cycles(1).await?;
        let record = kubevirt.record();
        ensure!(record.peak_in_flight == 1 && record.migrations.len() == 3, "{record:#?}");
        Ok(())
    })
}

#[test]
fn harvesters_default_policy_balances_vms_and_touches_nothing_else() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        cluster.deploy_on(&["n1"], deployment("shop", "web").replicas(2).requests("100m", "512Mi")).await?;
        let guests = (0..6).map(|i| vm(&format!("guest-{i}")).memory_gib(4).hotplug());
        kubevirt.start(guests.chain([Vm::new("harvester-system", "upgrade").on("n1")])).await?;
        let args = json!({
            "thresholds": {"cpu": 30, "memory": 30},
            "targetThresholds": {"cpu": 50, "memory": 50},
            "evictableNamespaces": {"exclude": ["cattle-system", "harvester-system", "kube-system", "longhorn-system"]},
        });
        let launchers = json!([{"key": "kubevirt.io", "operator": "In", "values": ["virt-launcher"]}]);
        let descheduler = Descheduler::new("balance", "LowNodeUtilization", args)
            .evictor(json!({"ignorePvcPods": false, "labelSelector": {"matchExpressions": launchers}}))
            .with(json!({"maxNoOfPodsToEvictPerNode": 5, "protectedNamespaces": null}))
            .in_background(true)
            // The add-on is granted VMI reads and no more.
            .without(&["kubevirts", "virtualmachineinstancemigrations", "virtualmachineinstances/evacuate"])
            .start(cluster)
            .await?;

        // With their overhead, it takes three moves of 4 GiB to bring the node from 28 GiB of 32 under a half.
        landed(kubevirt, 3).await?;
        descheduler.cycles(2).await?;
        ensure!(kubevirt.settled().await?.migrations.len() == 3, "{:#?}", kubevirt.record());
        let evictions = cluster.evictions()?;
        ensure!(
            evictions.iter().all(|entry| entry.name.starts_with("virt-launcher-guest-")),
            "{evictions:#?}"
        );
        Ok(())
    })
}

#[test]
fn evict_opts_a_vm_in_and_prefer_no_eviction_opts_it_out_while_it_runs() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm("opted-in"), vm("opted-out").annotation(EVICT, ""), vm("silent")]).await?;
        for (vm, key) in [("opted-in", EVICT), ("opted-out", PREFER_NO_EVICTION)] {
            let annotate = json!({"metadata": {"annotations": {key: "true"}}});
            cluster.patch("virtualmachineinstances", &format!("{NAMESPACE}/{vm}"), annotate).await?;
            eventually("the launcher has the annotation", async || {
                ensure!(kubevirt.launcher(vm).await?["metadata"]["annotations"][key] == "true");
                Ok(())
            })
            .await?;
        }
        taint(cluster, "n1").await?;
        // A launcher has local storage, so by default only the annotation lets it go.
        leave_tainted().evictor(json!({"evictLocalStoragePods": false})).once(cluster).await?;
        let record = kubevirt.settled().await?;
        ensure!(moved(&record) == ["opted-in"].into(), "{record:#?}");
        Ok(())
    })
}
