//! `explain --at`, on a real Prometheus with a week of planted incidents.

use e2e::prometheus::Batch;
use jiff::Timestamp;

use crate::fixture::*;

const MINUTE: Duration = Duration::from_secs(60);

/// `db` shares `n1` with another tenant's `etl`.
async fn plant(kubevirt: &KubeVirt, cluster: &Cluster) -> Result<()> {
    let vm = |namespace, name, node, vcpus| Vm::new(namespace, name).on(node).vcpus(vcpus);
    let others = [vm("vms", "small", "n2", 2), vm("vms", "roamer", "n3", 2), vm("vms", "gone", "n2", 2)];
    kubevirt.start([vm("vms", "db", "n1", 4), vm("bank", "etl", "n1", 8)].into_iter().chain(others)).await?;
    let week = cluster.prometheus().backfill(7 * 24 * 60 * MINUTE, |ago, load| {
        let during = |hours: u32| (hours * 60 * MINUTE..(hours + 1) * 60 * MINUTE).contains(&ago);
        load.set("vms/db", Usage::new(3.0, 1.0));
        load.set("bank/etl", Usage::new(if during(6) { 7.5 } else { 0.5 }, 1.0));
        load.set("vms/small", Usage::new(if during(50) { 2.0 } else { 0.3 }, 1.0));
        load.set("vms/gone", Usage::new(0.7, 1.0));
        load.set("vms/roamer", Usage::new(0.5, 1.0));
        load.set_past_node("vms/roamer", (ago >= 100 * 60 * MINUTE).then_some("n2"));
        load.set_silent("n1", during(140));
    });
    week.await?;
    cluster.delete("virtualmachineinstances", "vms/gone").await
}

#[test]
fn each_planted_incident_gets_its_verdict() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        plant(kubevirt, cluster).await?;
        let url = cluster.prometheus().url();
        let explain = |line: &str| descheduler(cluster, &format!("explain {line} --prometheus-url {url}"));
        for (line, finding, words) in [
            (
                "vm/vms/db --at 390m",
                "contention",
                "with vm/bank/etl (5.7 cores, usually 0.5 there) the busiest",
            ),
            ("vm/vms/db --at 20h", "calm", "The host was not the cause"),
            ("vm/vms/db --at 1s", "calm", "used 3.0 cores"),
            ("vm/vms/small --at 50h30m", "ownLimit", "was at its own limit"),
            ("vm/vms/roamer --at 100h", "migration", "changed host from n2 to n3"),
            ("vm/vms/db --at 140h30m", "noData", "This cannot be told"),
            ("vm/gone -n vms --at 20h", "calm", "used 0.7 cores"),
            ("vm/vms/never --at 20h", "noData", "or has another name"),
            ("db --since 5d", "contention", "The host was the cause"),
            ("node/n1 --at 390m", "contention", "n1 was overloaded"),
            ("n2 --since 6d", "calm", "n2 was not overloaded"),
        ] {
            let answer = explain(line)?.json(0).await?;
            assert_eq!(answer["finding"], finding, "{line}: {}", answer["minutes"]);
            says(explain(line)?.exits(0).await?.stdout.lines().next().unwrap_or_default(), words);
        }
        let beside = explain("vm/vms/small --at 100h")?.json(0).await?;
        assert_eq!([&beside["migrations"][0]["name"], &beside["migrations"][0]["to"]], ["vms/roamer", "n3"]);
        let page = explain("vm/vms/roamer --at 100h -o html")?.exits(0).await?.stdout;
        assert_eq!((page.matches("<svg").count(), page.matches(r#"<b class="move own""#).count()), (4, 4));

        let typed = (Timestamp::now() - 390 * MINUTE).in_tz("Asia/Tokyo")?.strftime("%H:%M").to_string();
        let said =
            explain(&format!("vm/vms/db --at {typed}"))?.with("TZ", "Asia/Tokyo").exits(0).await?.stdout;
        for part in ["The host was the cause", &format!("{typed} JST"), "Asia/Tokyo (UTC+09:00)"] {
            says(&said, part);
        }
        let asked = selectors_of_an_explanation(cluster).await?;
        a_tenant_sees_no_other(kubevirt, cluster).await?;
        scores_count_the_one_bad_hour(cluster).await?;
        // Last, as the VMs that it adds would count in the score.
        none_reads_other_hosts(cluster, &asked).await
    })
}

/// The exporters' series that a query names, each with its matchers.
fn selectors(query: &str) -> Vec<&str> {
    let starts = ["kubevirt_vmi_", "node_", "container_"].into_iter().flat_map(|it| query.match_indices(it));
    let selector = |(start, _): (usize, &str)| {
        let rest = &query[start..];
        let name = rest.find(|c: char| !c.is_ascii_alphabetic() && c != '_').unwrap_or(rest.len());
        let matchers = rest[name..].find('}').filter(|_| rest[name..].starts_with('{'));
        &rest[..name + matchers.map_or(0, |end| end + 1)]
    };
    starts.map(selector).collect()
}

async fn selectors_of_an_explanation(cluster: &Cluster) -> Result<Vec<String>> {
    let prometheus = cluster.prometheus();
    prometheus.log_queries().await?;
    let line = format!("explain vm/vms/db --at 390m --prometheus-url {}", prometheus.url());
    descheduler(cluster, &line)?.exits(0).await?;
    let logged = prometheus.logged_queries()?;
    let asked = logged.iter().flat_map(|entry| selectors(text(&entry["params"]["query"])));
    Ok(asked.map(String::from).collect())
}

async fn none_reads_other_hosts(cluster: &Cluster, asked: &[String]) -> Result<()> {
    let prometheus = cluster.prometheus();
    let (mut batch, then) = (Batch::new(), Timestamp::now() - 400 * MINUTE);
    for host in (0..1000).map(|index| format!("far-{index}")) {
        let samples: Vec<_> =
            (0..20).map(|it| ((then + it * MINUTE).as_millisecond(), Some(f64::from(it)))).collect();
        let of_vm = [("node", &*host), ("namespace", "far"), ("name", &*host)];
        let of_host = [("instance", &*host), ("cpu", "0"), ("mode", "user")];
        for (name, labels) in [
            ("kubevirt_vmi_cpu_usage_seconds_total", of_vm),
            ("kubevirt_vmi_vcpu_delay_seconds_total", of_vm),
            ("node_cpu_seconds_total", of_host),
        ] {
            let labels =
                labels.into_iter().chain([("__name__", name)]).map(|(key, value)| (key, value.to_owned()));
            batch.insert(labels.collect(), samples.clone());
        }
    }
    prometheus.write(&batch).await?;
    let touches_them = async |selector: &str| {
        let series = prometheus.query(&format!("count_over_time({selector}[1d])")).await?;
        anyhow::Ok(series.iter().any(|it| it["metric"].to_string().contains("far-")))
    };
    ensure!(asked.len() > 10 && touches_them("node_cpu_seconds_total").await?, "{asked:?}");
    for selector in asked {
        ensure!(!touches_them(selector).await?, "{selector} reads other hosts");
    }
    Ok(())
}

async fn a_tenant_sees_no_other(kubevirt: &KubeVirt, cluster: &Cluster) -> Result<()> {
    let tenant = cluster.service_account("vms", "tenant", json!([])).await?;
    cluster
        .kubectl(&[
            "create",
            "role",
            "own",
            "-n",
            "vms",
            "--verb=get,list",
            "--resource=*.kubevirt.io,events,pods",
        ])
        .await?;
    cluster
        .kubectl(&["create", "rolebinding", "own", "-n", "vms", "--role=own", "--serviceaccount=vms:tenant"])
        .await?;
    kubevirt.migrate("vms", "small", Some("n3")).await?;
    kubevirt.migrate("bank", "etl", Some("n2")).await?;
    kubevirt.settled().await?;
    let past = format!("explain vm/db --at 390m --prometheus-url {}", cluster.prometheus().url());
    for (line, words) in [
        (&*past, "The host was the cause"),
        ("explain vm/small", "vm/vms/small runs on n3"),
        ("history", "1 landed"),
        ("history vm/small", "a person"),
    ] {
        let said = descheduler(cluster, line)?.by(&tenant).exits(0).await?;
        says(&said.stdout, words);
        assert_eq!(said.stderr, "");
        let data = descheduler(cluster, line)?.by(&tenant).json(0).await?;
        assert!(!format!("{data}{}", said.stdout).contains("bank"), "{}", said.stdout);
    }
    says(
        &descheduler(cluster, "explain vm/bank/etl")?.by(&tenant).exits(1).await?.stderr,
        "name one of yours",
    );
    says(&descheduler(cluster, "explain node/n1")?.by(&tenant).exits(1).await?.stderr, "a VM of your own");
    Ok(())
}

async fn scores_count_the_one_bad_hour(cluster: &Cluster) -> Result<()> {
    let spec = json!({
        "profiles": ["KubeVirtRelieveAndMigrate"],
        "profileCustomizations": {"balancer": "LoadAwareRebalance"},
        "prometheus": {"url": cluster.prometheus().url()},
    });
    cluster.configure(spec).await?;
    let is_near = |value: &Value, expected: f64| value.as_f64().is_some_and(|it| (it - expected).abs() < 0.6);
    // Two VMs of five waited for one hour.
    let of_cluster = eventually("the status has the score", async || {
        let score = cluster.kube_descheduler().await?["status"]["score"].take();
        ensure!(
            score["hour"] == 100.0 && is_near(&score["day"], 98.3) && is_near(&score["week"], 99.7),
            "{score}"
        );
        Ok(score)
    })
    .await?;
    let metric =
        cluster.descheduler_process().await?.metric("descheduler_score_ratio", &[("window", "1d")]).await?;
    ensure!(is_near(&of_cluster["day"], 100.0 * metric), "{metric}");
    let answer = descheduler(cluster, "explain vm/vms/db")?.json(0).await?;
    ensure!(
        is_near(&answer["score"]["day"], 95.8) && is_near(&answer["clusterScore"]["day"], 98.3),
        "{answer:#}"
    );
    Ok(())
}
