//! `LoadAwareRebalance` from end to end: history in, aimed migrations out.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use http::{StatusCode, Uri};

use crate::fixture::*;
use crate::safety::fleet;

const HISTORY: Duration = Duration::from_secs(70 * 60);

fn balancer() -> Descheduler {
    Descheduler::new("balance", "LoadAwareRebalance", json!({}))
}

fn on_prometheus(cluster: &Cluster) -> Descheduler {
    let provider = json!({"source": "Prometheus", "prometheus": {"url": cluster.prometheus().url()}});
    balancer().with(json!({"metricsProviders": [provider]}))
}

fn busy(name: &str, cores: f64) -> Vm {
    vm(name).vcpus(4).usage(Usage::new(cores, 1.0))
}

/// Gives Prometheus an hour in which the nodes had this load besides that of their VMs.
async fn steady_hour(cluster: &Cluster, background: [f64; 3]) -> Result<()> {
    for (node, cores) in ["n1", "n2", "n3"].into_iter().zip(background) {
        cluster.load().set_background(node, Usage::new(cores, 1.0));
    }
    cluster.prometheus().backfill(HISTORY, |_, _| ()).await
}

/// `n1` is hot. `n3` is idle but has the most requested, so the scheduler alone would choose `n2`.
async fn one_hot_node(kubevirt: &KubeVirt, cluster: &Cluster) -> Result<()> {
    let sleeper = busy("sleeper", 0.0).on("n3").vcpus(40).memory_gib(16);
    kubevirt.start([busy("mover", 2.5), sleeper]).await?;
    steady_hour(cluster, [5.0, 4.0, 0.0]).await
}

pub async fn lands_where_planned(kubevirt: &KubeVirt, cluster: &Cluster) -> Result<()> {
    one_hot_node(kubevirt, cluster).await?;
    let preview = on_prometheus(cluster).flag("--dry-run").start(cluster).await?;
    let planned = eventually("a move is planned", async || {
        let cycle = status(cluster).await?["lastCycle"].take();
        ensure!(cycle["planned"] == 1, "{cycle:#}");
        Ok(cycle["moves"][0].clone())
    })
    .await?;
    ensure!(planned["workload"]["name"] == "mover" && planned["target"] == "n3", "{planned:#}");
    preview.stop(Signal::TERM).await?;
    ensure!(kubevirt.record().migrations.is_empty());

    let descheduler = on_prometheus(cluster).start(cluster).await?;
    landed(kubevirt, 1).await?;
    descheduler.cycles(2).await?;
    let record = kubevirt.record();
    ensure!(record.landings() == [("mover", "n3")] && record.migrations.len() == 1, "{record:#?}");
    ensure!(
        record.migrations[0].aimed_at.as_deref() == Some("n3") && record.evictions.is_empty(),
        "{record:#?}"
    );
    descheduler.stop(Signal::TERM).await.map(drop)
}

#[test]
fn a_vm_lands_where_planned_and_moves_again_despite_the_selector_on_its_pod() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        lands_where_planned(kubevirt, cluster).await?;
        ensure!(kubevirt.launcher("mover").await?["spec"]["nodeSelector"]["kubernetes.io/hostname"] == "n3");

        // The aim must use the label, which need not be the node's name.
        let relabel = json!({"metadata": {"labels": {"kubernetes.io/hostname": "first.example"}}});
        cluster.patch("nodes", "n1", relabel).await?;
        steady_hour(cluster, [0.0, 4.0, 5.4]).await?;
        on_prometheus(cluster).start(cluster).await?;
        let record = landed(kubevirt, 2).await?;
        ensure!(record.landings() == [("mover", "n3"), ("mover", "n1")], "{record:#?}");
        Ok(())
    })
}

#[test]
fn an_aimed_migration_bypasses_no_guard() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        set_limits(kubevirt, 50, 50).await?;
        let (vms, movable) = fleet("None");
        // Those that must stay are the ones most worth moving.
        let loaded = vms.into_iter().map(|vm| {
            let cores = if movable.contains(vm.name()) { 0.15 } else { 0.19 };
            vm.usage(Usage::new(cores, 0.1))
        });
        kubevirt.start(loaded.chain([busy("budgeted", 0.5).label("app", "budgeted")])).await?;
        let key = cluster.create(budget(NAMESPACE, "budgeted", 1)).await?.key();
        eventually("the budget has its status", async || {
            ensure!(cluster.get("poddisruptionbudgets", &key).await?["status"]["currentHealthy"] == 1);
            Ok(())
        })
        .await?;
        steady_hour(cluster, [0.0; 3]).await?;

        on_prometheus(cluster).once(cluster).await?;
        let record = kubevirt.settled().await?;
        ensure!(moved(&record).into_iter().eq(&movable), "{record:#?}");
        Ok(())
    })
}

#[test]
fn our_stuck_migration_frees_its_slot_and_anothers_is_left_alone() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        set_limits(kubevirt, 2, 1).await?;
        kubevirt.start([busy("stuck", 2.5), busy("next", 1.5), busy("theirs", 0.0).on("n2")]).await?;
        kubevirt.set_fault("stuck", Some(Fault::Unschedulable));
        kubevirt.set_fault("theirs", Some(Fault::Unschedulable));
        kubevirt.migrate(NAMESPACE, "theirs", None).await?;
        steady_hour(cluster, [3.5, 4.0, 0.0]).await?;

        let impatient = on_prometheus(cluster).flag("--migration-timeout=3s");
        let first = impatient.start(cluster).await?;
        let record = landed(kubevirt, 1).await?;
        let outcomes: Vec<_> = record.migrations.iter().map(|m| (m.vm.as_str(), m.outcome.clone())).collect();
        let expected = [
            ("theirs", None),
            ("stuck", Some(Outcome::Aborted)),
            ("next", Some(Outcome::Landed("n3".into()))),
        ];
        ensure!(outcomes == expected, "{record:#?}");

        first.cycles(1).await?;
        first.stop(Signal::KILL).await?;
        steady_hour(cluster, [5.0, 4.0, 0.0]).await?;
        keeps(&impatient.start(cluster).await?, "BackedOff").await?;
        let record = kubevirt.record();
        ensure!(record.migrations.len() == 3 && record.migrations[0].outcome.is_none(), "{record:#?}");
        Ok(())
    })
}

#[test]
fn a_migration_whose_creator_was_killed_is_cancelled_by_its_successor() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        one_hot_node(kubevirt, cluster).await?;
        kubevirt.set_fault("mover", Some(Fault::Unschedulable));
        let impatient = on_prometheus(cluster).flag("--migration-timeout=1s");
        killed_while_asking(cluster, &impatient, Harm::HoldMigrations).await?;
        recorded(kubevirt, "the request has arrived", |record| !record.migrations.is_empty()).await?;
        impatient.start(cluster).await?;
        let is_aborted = |record: &Record| record.migrations[0].outcome == Some(Outcome::Aborted);
        recorded(kubevirt, "it is cancelled", is_aborted).await.map(drop)
    })
}

#[test]
fn soft_taints_steer_an_eviction_in_place_of_aiming_on_an_older_kubevirt() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.set_release(Release::V1_5).await?;
        one_hot_node(kubevirt, cluster).await?;
        on_prometheus(cluster).with(json!({"softTainter": true})).start(cluster).await?;
        let record = landed(kubevirt, 1).await?;
        ensure!(record.landings() == [("mover", "n3")] && record.migrations[0].evacuation, "{record:#?}");
        ensure!(record.evictions.iter().all(|eviction| !eviction.could_delete), "{record:#?}");
        Ok(())
    })
}

#[test]
fn a_vms_history_follows_it_across_a_migration() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([busy("heavy", 4.0).on("n2"), busy("light", 1.0)]).await?;
        steady_hour(cluster, [2.0, 1.0, 0.0]).await?;
        kubevirt.migrate(NAMESPACE, "heavy", Some("n1")).await?;
        landed(kubevirt, 1).await?;
        eventually("Prometheus has the series of both nodes", async || {
            let query = r#"rate(kubevirt_vmi_cpu_usage_seconds_total{name="heavy"}[5m])"#;
            ensure!(cluster.prometheus().query(query).await?.len() == 2);
            Ok(())
        })
        .await?;

        // The nodes' own series still say 38% and 62%, but the VM has taken its four cores along.
        let descheduler = on_prometheus(cluster).flag("--dry-run").start(cluster).await?;
        descheduler.cycles(1).await?;
        for (node, expected) in [("n1", 7.0 / 8.0), ("n2", 1.0 / 8.0)] {
            let load = descheduler.metric("descheduler_node_load_ratio", &[("node", node)]).await?;
            ensure!((load - expected).abs() < 0.05, "{node} is at {load}, not {expected}");
        }
        Ok(())
    })
}

#[test]
fn a_host_is_relieved_before_its_nightly_peak_once_the_week_has_come() -> Result<()> {
    const HOUR: u64 = 3600;
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([busy("etl", 0.5), busy("backup", 0.5)]).await?;
        let week = cluster.prometheus().backfill(Duration::from_secs(7 * 24 * HOUR), |ago, load| {
            // The next night begins in an hour.
            let is_night = (19 * HOUR..23 * HOUR).contains(&(ago.as_secs() % (24 * HOUR)));
            for vm in ["etl", "backup"] {
                load.set(&format!("{NAMESPACE}/{vm}"), Usage::new(if is_night { 3.9 } else { 0.5 }, 1.0));
            }
        });
        week.await?;

        let (refuses, answered) = (Arc::new(AtomicBool::new(true)), Arc::new(Mutex::new(Vec::new())));
        let (is_refusing, ranges) = (Arc::clone(&refuses), Arc::clone(&answered));
        let prometheus = e2e::web::client(cluster.prometheus().url())?;
        let relay = async move |uri: Uri| {
            if uri.path().ends_with("query_range") {
                if is_refusing.load(Ordering::SeqCst) {
                    return Err(StatusCode::SERVICE_UNAVAILABLE);
                }
                ranges.lock().unwrap().push(uri.to_string());
            }
            e2e::web::get(&prometheus, &uri.to_string()).await.map_err(|_| StatusCode::BAD_GATEWAY)
        };
        let address = cluster.serve_tls(Router::new().fallback(relay)).await?;
        let provider = json!({"source": "Prometheus", "prometheus": {"url": format!("https://{address}")}});
        let contention = Descheduler::new("balance", "LoadAwareRebalance", json!({"goal": "Contention"}));
        let descheduler = contention.with(json!({"metricsProviders": [provider]})).start(cluster).await?;

        // The last hour alone gives no reason to move, and cycles go on with it.
        descheduler.logged("Only 0% of the last week's peaks").await?;
        descheduler.cycles(2).await?;
        let load = descheduler.metric("descheduler_node_load_ratio", &[("node", "n1")]).await?;
        ensure!((load - 1.0 / 8.0).abs() < 0.02 && kubevirt.record().migrations.is_empty(), "{load}");

        refuses.store(false, Ordering::SeqCst);
        landed(kubevirt, 1).await?;
        descheduler.cycles(2).await?;
        let (record, ranges) = (kubevirt.record(), answered.lock().unwrap().clone());
        ensure!(record.migrations.len() == 1 && record.migrations[0].from == "n1", "{record:#?}");
        ensure!(ranges.iter().collect::<BTreeSet<_>>().len() == ranges.len(), "asked twice: {ranges:#?}");
        Ok(())
    })
}

/// The latest move in `descheduler history`, once the load after it has been measured.
async fn measured_move(cluster: &Cluster) -> Result<Value> {
    eventually("the load after the move has been measured", async || {
        let stored = cluster.get("configmaps", "kube-system/descheduler-status").await?;
        let file = cluster.write_file("status.json", stored.to_string())?;
        let history: Value =
            cluster.descheduler(&["history", "--cluster", &file, "-ojson"]).await?.parse()?;
        ensure!(history["moves"][0]["hosts"][1]["after"].is_object(), "{history:#}");
        Ok(history["moves"][0].clone())
    })
    .await
}

#[test]
fn the_metrics_api_alone_is_enough() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        one_hot_node(kubevirt, cluster).await?;
        let one_shot = balancer().once(cluster).await?;
        ensure!(one_shot.logs().contains("history"), "it does not say why it did nothing");
        ensure!(kubevirt.settled().await?.migrations.is_empty());

        balancer().flag("--usage-step=1s").start(cluster).await?;
        let record = landed(kubevirt, 1).await?;
        ensure!(record.landings() == [("mover", "n3")], "{record:#?}");
        let past = measured_move(cluster).await?;
        let source = &past["hosts"][0];
        ensure!(source["before"].is_object() && source["after"]["cpu"].as_f64() < Some(70.0), "{past:#}");
        Ok(())
    })
}

#[test]
fn the_history_has_the_load_of_both_hosts_before_and_after_a_move() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        one_hot_node(kubevirt, cluster).await?;
        let descheduler = on_prometheus(cluster).flag("--usage-step=15s").start(cluster).await?;
        let past = measured_move(cluster).await?;
        ensure!(
            past["vm"] == "vms/mover" && past["origin"] == "automatic" && past["landedOn"] == "n3",
            "{past:#}"
        );
        // The VM takes 2.5 of a host's 8 cores from `n1`, which keeps 5, to the idle `n3`.
        for (host, before, after) in [(0, 93.75, 62.5), (1, 0.0, 31.25)] {
            for (reading, expected) in [("before", before), ("after", after)] {
                let cpu = past["hosts"][host][reading]["cpu"].as_f64();
                ensure!(cpu.is_some_and(|cpu| (cpu - expected).abs() < 8.0), "{reading} of {host}: {past:#}");
            }
            let predicted = past["hosts"][host]["predicted"]["cpu"].as_f64().context("no prediction")?;
            let is_in_the_reason = |percent: f64| text(&past["reason"]).contains(&format!("to {percent}%"));
            ensure!([predicted.floor(), predicted.ceil()].into_iter().any(is_in_the_reason), "{past:#}");
        }
        let events =
            cluster.kubectl(&["events", "-n", NAMESPACE, "--for=virtualmachineinstance/mover"]).await?;
        ensure!(events.contains("Live-migrating from n1 to n3: n1 "), "{events}");
        descheduler.stop(Signal::TERM).await.map(drop)
    })
}
