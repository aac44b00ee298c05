//! `replay` on what a real Prometheus remembers.

use crate::fixture::*;

const HOUR: u64 = 3600;

#[test]
fn a_reader_sees_the_last_days_beside_what_each_aggressiveness_would_have_done() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        let vm = |(name, node)| Vm::new("vms", name).on(node).vcpus(4).usage(Usage::new(0.5, 1.0));
        kubevirt.start([("etl", "n1"), ("backup", "n2"), ("web", "n3")].map(vm)).await?;
        // Two VMs fill a host for four hours of each night, until someone parts them 40 hours ago.
        let week = cluster.prometheus().backfill(Duration::from_secs(7 * 24 * HOUR), |ago, load| {
            let is_night = (19 * HOUR..23 * HOUR).contains(&(ago.as_secs() % (24 * HOUR)));
            for vm in ["vms/etl", "vms/backup"] {
                load.set(vm, Usage::new(if is_night { 3.9 } else { 0.5 }, 1.0));
            }
            load.set_past_node("vms/backup", (ago.as_secs() >= 40 * HOUR).then_some("n1"));
        });
        week.await?;
        says(&descheduler(cluster, "replay --since 3d")?.exits(1).await?.stderr, "pass --prometheus-url");

        let account = reader(cluster, "historian", &["*"]).await?;
        let line = |flags| format!("replay {flags} --prometheus-url {}", cluster.prometheus().url());
        cluster.write_file(
            "query.json",
            resource(&json!({"profiles": ["KubeVirtRelieveAndMigrate"]})).to_string(),
        )?;
        says(
            &descheduler(cluster, &line("--since 3d --policy query.json"))?.exits(1).await?.stderr,
            "cannot be replayed",
        );
        let answer = descheduler(cluster, &line("--since 3d"))?.by(&account).json(0).await?;
        let (actual, number) = (&answer["actual"], |value: &Value| value.as_f64().unwrap());
        let [real] = actual["moves"].items() else { panic!("{:#}", actual["moves"]) };
        assert_eq!([&real["vm"], &real["node"], &real["target"]], ["vms/backup", "n1", "n2"]);
        let ago = jiff::Timestamp::now().duration_since(text(&real["time"]).parse()?);
        assert!((ago.as_mins() - 40 * 60).abs() < 10, "{ago:#}");
        assert_eq!((&actual["migrations"], &actual["gibCopied"]), (&json!(1), &json!(1.0)));
        // Two VMs of three, for eight hours of 72.
        let overloaded = number(&actual["overloadedPercent"]);
        assert!((overloaded - 7.4).abs() < 0.4, "{overloaded}");

        // The nights before the start are history enough to part them at once.
        let [first] = answer["moves"].items() else { panic!("{:#}", answer["moves"]) };
        assert_eq!((&first["time"], &first["node"]), (&answer["from"], &json!("n1")));
        assert_eq!((number(&answer["overloadedPercent"]), &answer["notes"]), (0.0, &json!({})));
        let levels: Vec<_> = answer["runs"].items().iter().map(|run| text(&run["aggressiveness"])).collect();
        assert_eq!(levels, ["Conservative", "Moderate", "Aggressive"]);

        let said = descheduler(cluster, &line("--since 9d --interval 6h"))?.by(&account).exits(0).await?;
        says(&said.stderr, "so the replay starts there");
        for part in ["In fact it was 1 migration", "Moderate (this policy)", "What this assumes"] {
            says(&said.stdout, part);
        }
        let page = descheduler(cluster, &line("--since 2d --interval 1h -o html"))?.exits(0).await?.stdout;
        assert_eq!(page.matches("<svg").count(), 6);
        says(&page, "vms/backup from n1 to n2");
        Ok(())
    })
}
