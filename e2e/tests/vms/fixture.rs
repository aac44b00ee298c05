//! The suite's cluster, and a standalone descheduler to run on it.

use std::collections::BTreeSet;

use e2e::builders::merge;
pub use e2e::faults::Fault as Harm;
use e2e::faults::Proxy;
use e2e::kubevirt::hosts;
pub use e2e::kubevirt::{Fault, KubeVirt, Outcome, Record, Release, Vm, Webhook};
pub use e2e::prelude::*;

pub const NAMESPACE: &str = "vms";
pub const EVICT: &str = "descheduler.alpha.kubernetes.io/evict";
pub const PREFER_NO_EVICTION: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";
const STATUS: &str = "kube-system/descheduler-status";

static KUBEVIRT: Shared<KubeVirt> = Shared::new(|| {
    Box::pin(async {
        let parts = Cluster::builder().controllers(&["resourcequota"]).prometheus().metrics_api().operator();
        KubeVirt::launch(parts.nodes(hosts(3))).await
    })
});

/// Runs a test on three empty hosts of 8 cores and 32 GiB.
pub fn with_kubevirt(test: impl AsyncFnOnce(&KubeVirt, &Cluster) -> Result<()>) -> Result<()> {
    KUBEVIRT.run(async |kubevirt| {
        let cluster = kubevirt.cluster();
        kubevirt.reset().await?;
        cluster.delete("configmaps", STATUS).await?;
        for quota in cluster.list("resourcequotas", "").await? {
            cluster.delete("resourcequotas", &quota.key()).await?;
        }
        for event in
            cluster.list("events", NAMESPACE).await?.iter().filter(|event| event["type"] == "Warning")
        {
            cluster.delete("events", &event.key()).await?;
        }
        test(kubevirt, cluster).await?;
        let stopped = kubevirt.record().stopped;
        ensure!(stopped.iter().all(|vm| vm.starts_with("doomed")), "VMs were stopped: {stopped:?}");
        Ok(())
    })
}

/// A VM on `n1`.
pub fn vm(name: &str) -> Vm {
    Vm::new(NAMESPACE, name).on("n1")
}

/// VMs `<node>-0`, `<node>-1` and so on, each keeping this many cores busy.
pub fn busy_vms(node: &str, count: usize, cores: f64) -> impl Iterator<Item = Vm> {
    (0..count).map(move |i| vm(&format!("{node}-{i}")).on(node).vcpus(4).usage(Usage::new(cores, 1.0)))
}

/// Makes [`leave_tainted`] want every pod off this node.
pub async fn taint(cluster: &Cluster, node: &str) -> Result<()> {
    let taints = json!([{"key": "maintenance", "effect": "NoSchedule"}]);
    cluster.patch("nodes", node, json!({"spec": {"taints": taints}})).await.map(drop)
}

pub async fn set_limits(kubevirt: &KubeVirt, cluster: u32, per_node: u32) -> Result<()> {
    let limits =
        json!({"parallelMigrationsPerCluster": cluster, "parallelOutboundMigrationsPerNode": per_node});
    kubevirt.configure(json!({"migrations": limits})).await
}

/// Gives the namespace a quota, and waits until its status has caught up.
pub async fn ration(cluster: &Cluster, hard: Value) -> Result<()> {
    let metadata = json!({"namespace": NAMESPACE, "name": "ration"});
    let quota =
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}});
    let key = cluster.apply(quota).await?.key();
    eventually("the quota has its status", async || {
        let quota = cluster.get("resourcequotas", &key).await?;
        let (hard, status) = (&quota["spec"]["hard"], &quota["status"]);
        let is_counted =
            hard.as_object().into_iter().flatten().all(|(name, _)| status["used"][name].is_string());
        ensure!(status["hard"] == *hard && is_counted, "{status}");
        Ok(())
    })
    .await
}

/// The VMs that have completed a migration.
pub fn moved(record: &Record) -> BTreeSet<&str> {
    record.landings().into_iter().map(|(vm, _)| vm).collect()
}

/// Waits until this many migrations have landed.
pub async fn landed(kubevirt: &KubeVirt, count: usize) -> Result<Record> {
    recorded(kubevirt, &format!("{count} migrations have landed"), |record| record.landings().len() >= count)
        .await
}

pub async fn recorded(kubevirt: &KubeVirt, what: &str, holds: impl Fn(&Record) -> bool) -> Result<Record> {
    eventually(what, async || {
        let record = kubevirt.record();
        ensure!(holds(&record), "{record:#?}");
        Ok(record)
    })
    .await
}

/// Kills a descheduler while its request for a migration is on the way, and lets that arrive.
pub async fn killed_while_asking(cluster: &Cluster, descheduler: &Descheduler, hold: Harm) -> Result<()> {
    let direct = &cluster.control_plane().url;
    let proxy = Proxy::start(cluster, direct).await?;
    proxy.inject(hold);
    cluster.kubelet().set_api_url(proxy.url());
    let doomed = descheduler.start(cluster).await;
    cluster.kubelet().set_api_url(direct);
    proxy.harmed(1).await?;
    doomed?.stop(Signal::KILL).await?;
    proxy.heal();
    Ok(())
}

/// What the standalone descheduler stored last.
pub async fn status(cluster: &Cluster) -> Result<Value> {
    Ok(serde_json::from_str(text(&cluster.get("configmaps", STATUS).await?["data"]["status.json"]))?)
}

/// Waits until the descheduler's last cycle has kept a pod for this cause.
pub async fn keeps(descheduler: &Process, cause: &str) -> Result<()> {
    eventually(&format!("a pod is kept for {cause}"), async || {
        let kept = descheduler.metric("descheduler_last_cycle_kept_pods", &[("reason", cause)]).await?;
        ensure!(kept > 0.0, "none is");
        Ok(())
    })
    .await
}

/// A standalone descheduler with one strategy.
#[derive(Clone)]
pub struct Descheduler {
    policy: Value,
    flags: Vec<String>,
    hidden: Vec<&'static str>,
}

/// Moves every pod off the nodes that [`taint`] marked.
pub fn leave_tainted() -> Descheduler {
    Descheduler::new("deschedule", "RemovePodsViolatingNodeTaints", json!({}))
}

impl Descheduler {
    pub fn new(point: &str, strategy: &str, args: Value) -> Self {
        let policy = json!({
            "apiVersion": "descheduler/v1alpha2",
            "kind": "DeschedulerPolicy",
            "protectedNamespaces": ["openshift-*"],
            "profiles": [{
                "name": "default",
                "pluginConfig": [
                    {"name": "DefaultEvictor", "args": {"evictLocalStoragePods": true, "nodeFit": true}},
                    {"name": strategy, "args": args},
                ],
                "plugins": {point: {"enabled": [strategy]}},
            }],
        });
        Self { policy, flags: Vec::new(), hidden: Vec::new() }
    }

    /// Merges top-level keys into the policy.
    pub fn with(mut self, patch: Value) -> Self {
        merge(&mut self.policy, patch);
        self
    }

    pub fn evictor(mut self, patch: Value) -> Self {
        merge(&mut self.policy["profiles"][0]["pluginConfig"][0]["args"], patch);
        self
    }

    /// Adds a plugin at both filter points.
    pub fn filter(mut self, name: &str, args: Value) -> Self {
        let profile = &mut self.policy["profiles"][0];
        profile["pluginConfig"]
            .as_array_mut()
            .into_iter()
            .for_each(|list| list.push(json!({"name": name, "args": args})));
        for point in ["filter", "preevictionfilter"] {
            profile["plugins"][point] = json!({"enabled": [name]});
        }
        self
    }

    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.into());
        self
    }

    pub fn in_background(self, gate: bool) -> Self {
        self.flag(&format!("--feature-gates=EvictionsInBackground={gate}"))
    }

    /// Withholds every right on these of KubeVirt's resources.
    pub fn without(mut self, resources: &[&'static str]) -> Self {
        self.hidden.extend(resources);
        self
    }

    /// Starts it with a cycle each second, and its memory in the status ConfigMap.
    pub async fn start(&self, cluster: &Cluster) -> Result<Process> {
        let (namespace, name) = STATUS.split_once('/').context("not a key")?;
        let metadata = json!({"namespace": namespace, "name": name});
        cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await?;
        self.launch(cluster, &["--descheduling-interval=1s", &format!("--status-configmap={STATUS}")]).await
    }

    /// Runs one cycle, with no memory of earlier ones.
    pub async fn once(&self, cluster: &Cluster) -> Result<Process> {
        let process = self.launch(cluster, &[]).await?;
        let status = process.exited().await?;
        ensure!(status.success(), "{status}: {}", process.logs());
        Ok(process)
    }

    async fn launch(&self, cluster: &Cluster, mode: &[&str]) -> Result<Process> {
        let policy =
            format!("--policy-config-file={}", cluster.write_file("policy.json", self.policy.to_string())?);
        let mut args = vec![policy.as_str(), "-v=3", "--client-connection-qps=100"];
        args.extend(mode);
        args.extend(self.flags.iter().map(String::as_str));
        cluster.start_as(&self.account(cluster).await?, "descheduler", &args)
    }

    async fn account(&self, cluster: &Cluster) -> Result<Account> {
        let rule = |groups: &[&str], resources: &[&str], verbs: &[&str]| json!({"apiGroups": groups, "resources": resources, "verbs": verbs});
        let read = ["get", "list", "watch"];
        let mut rules = vec![
            rule(
                &["", "policy", "scheduling.k8s.io", "storage.k8s.io", "resource.k8s.io", "metrics.k8s.io"],
                &["*"],
                &read,
            ),
            rule(&["", "events.k8s.io"], &["pods/eviction", "events"], &["create", "patch"]),
            rule(&[""], &["configmaps", "nodes"], &["patch"]),
        ];
        let kubevirt = [
            ("kubevirt.io", "virtualmachineinstances", &read[..]),
            ("kubevirt.io", "virtualmachines", &read),
            ("kubevirt.io", "kubevirts", &read),
            ("migrations.kubevirt.io", "migrationpolicies", &read),
            (
                "kubevirt.io",
                "virtualmachineinstancemigrations",
                &["get", "list", "watch", "create", "delete"],
            ),
            ("subresources.kubevirt.io", "virtualmachineinstances/evacuate", &["update"]),
            ("subresources.kubevirt.io", "virtualmachineinstances/evacuate/cancel", &["update"]),
        ];
        let granted = kubevirt.into_iter().filter(|(_, resource, _)| !self.hidden.contains(resource));
        rules.extend(granted.map(|(group, resource, verbs)| rule(&[group], &[resource], verbs)));
        // An account's rights never change, so no run sees those of the one before.
        let name = ["descheduler"].iter().chain(&self.hidden).map(|part| part.replace('/', "-"));
        cluster.service_account("kube-system", &name.collect::<Vec<_>>().join("."), rules.into()).await
    }
}
