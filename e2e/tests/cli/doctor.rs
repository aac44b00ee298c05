//! `doctor`, on a cluster that runs our descheduler and on one that Red Hat's operator has.

use e2e::{builders::merge, machine_config::open_definition};

use crate::fixture::*;

const OLM: &str = "operators.coreos.com";

/// It may do anything, so that only the command itself keeps it from writing.
async fn doctor_account(cluster: &Cluster) -> Result<Account> {
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    cluster.service_account("default", "doctor", rules).await
}

/// The findings of one check at one level, as text. Each must have its remedy.
fn found(answer: &Value, check: &str, level: &str) -> String {
    let findings = answer["findings"].items();
    assert!(findings.iter().all(|it| (it["level"] == "ok") == text(&it["remedy"]).is_empty()), "{answer:#}");
    let chosen = findings.iter().filter(|it| it["check"] == check && it["level"] == level);
    chosen.map(|it| format!("{} {}\n", text(&it["message"]), text(&it["remedy"]))).collect()
}

/// An access review is a question, of which nothing is stored.
fn assert_changed_nothing(cluster: &Cluster, account: &Account) -> Result<()> {
    let mut writes = cluster.audit()?;
    writes.retain(|entry| entry.user == account.user && entry.is_write());
    assert!(!writes.is_empty(), "the log does not show this account");
    writes.retain(|entry| !["selfsubjectaccessreviews", "subjectaccessreviews"].contains(&&*entry.resource));
    assert!(writes.is_empty(), "{writes:#?}");
    Ok(())
}

#[test]
fn a_sound_installation_passes_and_each_fault_is_named() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        let account = doctor_account(cluster).await?;
        kubevirt.start([Vm::new("vms", "pinned").on("n2").not_migratable()]).await?;
        cluster.configure(one_hot_node(kubevirt, cluster).await?).await?;
        cluster.descheduler_process().await?.logged("Number of evictions/requests").await?;
        cluster.reports("Degraded", "False").await?;
        let doctor = |flags: &str| anyhow::Ok(descheduler(cluster, &format!("doctor{flags}"))?.by(&account));

        // The descheduler's own pod may be the only one on its node, and a rate needs two samples of it.
        let sound =
            eventually("every node has been scraped twice", async || doctor("")?.json(0).await).await?;
        says(&found(&sound, "rights", "ok"), "openshift-descheduler-operand has every right");
        says(&found(&sound, "kubevirt", "ok"), "KubeVirt v1.9.0");
        says(&found(&sound, "series", "ok"), "node_cpu_seconds_total");
        says(&found(&sound, "vms", "note"), "3 of 4 running VMs can move");
        says(&found(&sound, "takeover", "ok"), "this operator's");
        assert_eq!(sound["vms"]["staying"][0]["reason"]["cause"], "VmNotMigratable");

        // Nothing exports the series that this asks for.
        let blind = json!({
            "profiles": ["LifecycleAndUtilization"], "prometheus": {"url": cluster.prometheus().url()},
            "profileCustomizations": {"devActualUtilizationProfile": "query:no_such_series"},
        });
        cluster.write_file("blind.json", resource(&blind).to_string())?;
        kubevirt.configure(json!({"migrations": {"allowPostCopy": true}})).await?;
        let page = doctor(" --policy blind.json")?.exits(3).await?.stdout;
        for part in ["1 problem", "without no_such_series", "allowPostCopy is on", "vm/vms/pinned", "To do:"]
        {
            says(&page, part);
        }
        assert_changed_nothing(cluster, &account)?;

        let reader =
            reader(cluster, "no-budgets", &["", "kubevirt.io", "apps", "operator.openshift.io"]).await?;
        let partial = descheduler(cluster, "doctor")?.by(&reader).json(3).await?;
        says(&found(&partial, "rights", "problem"), "You may not list poddisruptionbudgets");
        says(&found(&partial, "rights", "unknown"), "subjectaccessreviews");
        says(&found(&partial, "vms", "unknown"), "poddisruptionbudgets");
        assert!(!partial.to_string().contains("harvester"), "no right is missing on an API that is absent");
        Ok(())
    })
}

#[test]
fn a_right_that_the_descheduler_lacks_is_named() -> Result<()> {
    on_cluster(async |_, cluster| {
        let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]);
        cluster.service_account("tools", "short", rules).await?;
        let metadata = json!({"namespace": "tools", "name": "policy"});
        let data = json!({"policy.yaml": leave_tainted().to_string()});
        cluster
            .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
            .await?;
        let container = json!({
            "name": "c", "image": "descheduler", "args": ["--policy-config-file=/p/policy.yaml", "--leader-elect"],
            "volumeMounts": [{"name": "p", "mountPath": "/p"}],
        });
        let volumes = json!([{"name": "p", "configMap": {"name": "policy"}}]);
        let pod = json!({"serviceAccountName": "short", "containers": [container], "volumes": volumes});
        cluster.apply(deployment("tools", "descheduler").pod_spec(pod)).await?;

        let problems = found(&descheduler(cluster, "doctor")?.json(3).await?, "rights", "problem");
        for part in [
            "tools/short may not watch nodes",
            "create pods/eviction",
            "may not patch leases named descheduler",
            "may not create leases",
        ] {
            says(&problems, part);
        }
        Ok(())
    })
}

#[tokio::test]
async fn what_a_takeover_would_meet_is_found_beforehand() -> Result<()> {
    let definitions = [
        ("operator.openshift.io", "KubeDescheduler", "v1"),
        (OLM, "OperatorGroup", "v1"),
        (OLM, "Subscription", "v1alpha1"),
        (OLM, "ClusterServiceVersion", "v1alpha1"),
    ];
    let definitions = definitions.map(|(group, kind, version)| {
        let mut definition = open_definition(group, kind, "Namespaced");
        definition["spec"]["versions"][0]["name"] = json!(version);
        definition
    });
    let cluster = &Cluster::bare().audit().objects(definitions).start().await?;
    let account = doctor_account(cluster).await?;
    cluster.namespace(OPERATOR_NAMESPACE).await?;
    let object = |version: &str, kind: &str, name: &str, spec: Value| {
        let metadata = json!({"namespace": OPERATOR_NAMESPACE, "name": name});
        json!({"apiVersion": format!("{OLM}/{version}"), "kind": kind, "metadata": metadata, "spec": spec})
    };
    let owned = json!({"customresourcedefinitions": {"owned": [{"kind": "KubeDescheduler"}]}});
    let own_namespace = json!({"targetNamespaces": [OPERATOR_NAMESPACE]});
    for object in [
        object("v1alpha1", "Subscription", "theirs", json!({"name": "cluster-kube-descheduler-operator"})),
        object("v1alpha1", "ClusterServiceVersion", "clusterkubedescheduleroperator.v5", owned),
        object("v1", "OperatorGroup", "first", own_namespace.clone()),
        object("v1", "OperatorGroup", "second", own_namespace),
    ] {
        cluster.apply(object).await?;
    }
    let mut spec =
        json!({"profiles": ["AffinityAndTaints"], "mode": "Automatic", "deschedulingIntervalSeconds": 0});
    cluster.set_spec(spec.clone()).await?;
    let doctor = || anyhow::Ok(descheduler(cluster, "doctor")?.by(&account));

    let before = doctor()?.json(3).await?;
    says(&found(&before, "takeover", "problem"), "spec.deschedulingIntervalSeconds");
    says(&found(&before, "takeover", "problem"), "several OperatorGroups");
    says(&found(&before, "takeover", "note"), "clusterkubedescheduleroperator.v5");
    assert_changed_nothing(cluster, &account)?;

    // Its own commands put things right.
    let commands = before["findings"].items().iter().map(|finding| text(&finding["command"]));
    for command in commands.flat_map(|line| line.split(" && ")).filter(|it| it.contains(" delete ")) {
        cluster.kubectl(&Vec::from_iter(command.split(' ').skip(1))).await?;
    }
    merge(&mut spec, json!({"deschedulingIntervalSeconds": 60}));
    cluster.set_spec(spec).await?;
    let notes = found(&doctor()?.json(0).await?, "takeover", "note");
    says(&notes, "moves would begin with the takeover");
    says(&notes, "create no second one");
    assert!(!notes.contains("is installed"), "{notes}");
    Ok(())
}
