//! The `descheduler` process on its own, run as someone who replaces the Go descheduler would.

mod eviction;
mod health;
mod leadership;
mod midway;
mod plugins;
mod process;
mod usage;

use e2e::faults::{Fault, Proxy};
use e2e::prelude::*;

static CLUSTER: Shared =
    Shared::new(|| Box::pin(Cluster::builder().nodes(nodes(3)).prometheus().metrics_api().start()));

const EVERY_SECOND: &str = "--descheduling-interval=1s";

/// An account with the rights that the Go descheduler's Helm chart grants, and `more`.
async fn account(cluster: &Cluster, namespace: &str, name: &str, more: Value) -> Result<Account> {
    let read = ["get", "watch", "list"];
    let leases = ["coordination.k8s.io"];
    let chart = json!([
        {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "update"]},
        {"apiGroups": [""], "resources": ["nodes", "namespaces", "pods", "persistentvolumeclaims"], "verbs": read},
        {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
        {"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": read},
        {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": read},
        {"apiGroups": leases, "resources": ["leases"], "verbs": ["create", "update"]},
        {"apiGroups": leases, "resources": ["leases"], "resourceNames": ["descheduler"], "verbs": ["get", "patch", "delete"]},
        {"apiGroups": ["metrics.k8s.io"], "resources": ["pods", "nodes"], "verbs": ["get", "list"]},
    ]);
    cluster.namespace(namespace).await?;
    cluster.service_account(namespace, name, [chart.items(), more.items()].concat().into()).await
}

/// A policy of one profile, `test`, that runs one strategy. `top` holds its other keys.
fn policy(point: &str, strategy: &str, args: Value, mut top: Value) -> Value {
    top["apiVersion"] = "descheduler/v1alpha2".into();
    top["kind"] = "DeschedulerPolicy".into();
    top["profiles"] = json!([{
        "name": "test",
        "pluginConfig": [{"name": strategy, "args": args}],
        "plugins": {point: {"enabled": [strategy]}},
    }]);
    top
}

/// A namespace, an account and a policy file, all of one test alone.
struct Scene<'a> {
    cluster: &'a Cluster,
    name: &'static str,
    account: Account,
}

impl<'a> Scene<'a> {
    async fn new(cluster: &'a Cluster, name: &'static str) -> Result<Self> {
        Self::with_rights(cluster, name, json!([])).await
    }

    async fn with_rights(cluster: &'a Cluster, name: &'static str, rules: Value) -> Result<Self> {
        Ok(Self { cluster, name, account: account(cluster, name, name, rules).await? })
    }

    async fn pods(&self, names: &[&str]) -> Result<()> {
        for name in names {
            self.pod(name, json!({})).await?;
        }
        Ok(())
    }

    /// Starts a pod that may be evicted, and that nothing replaces. `patch` is merged into it.
    async fn pod(&self, name: &str, patch: Value) -> Result<()> {
        let annotations = json!({"descheduler.alpha.kubernetes.io/evict": ""});
        let mut pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"namespace": self.name, "name": name, "annotations": annotations},
            "spec": {"nodeName": "n1", "containers": [{"name": "app", "image": "app"}]},
        });
        e2e::builders::merge(&mut pod, patch);
        let key = self.cluster.create(pod).await?.key();
        eventually("the pod has started", async || {
            ensure!(
                self.cluster.find("pods", &key).await?.is_none_or(|pod| pod["status"]["phase"] != "Pending")
            );
            Ok(())
        })
        .await
    }

    /// A policy that evicts this namespace's running pods, oldest first.
    fn evict_all(&self, top: Value) -> Value {
        let args = json!({"states": ["Running"], "namespaces": {"include": [self.name]}});
        policy("deschedule", "PodLifeTime", args, top)
    }

    /// Returns the flag that names the file.
    fn write_policy(&self, policy: &Value) -> Result<String> {
        let path = self.cluster.write_file(&format!("{}.yaml", self.name), format!("{policy:#}"))?;
        Ok(format!("--policy-config-file={path}"))
    }

    /// Puts a fault before the API server. Also returns the flag that sends a process that way.
    async fn proxy(&self, fault: Fault) -> Result<(Proxy, String)> {
        let direct = &self.cluster.control_plane().url;
        let proxy = Proxy::start(self.cluster, direct).await?;
        proxy.inject(fault);
        let kubeconfig = std::fs::read_to_string(&self.account.kubeconfig)?.replace(direct, proxy.url());
        let path = self.cluster.write_file(&format!("{}-proxied.json", self.name), kubeconfig)?;
        Ok((proxy, format!("--kubeconfig={path}")))
    }

    fn start(&self, policy: &Value, flags: &[&str]) -> Result<Running> {
        self.start_as(&self.account, "descheduler", policy, flags)
    }

    fn start_as(&self, account: &Account, binary: &str, policy: &Value, flags: &[&str]) -> Result<Running> {
        let policy = self.write_policy(policy)?;
        Ok(Running(self.cluster.start_as(account, binary, &[&[policy.as_str(), "-v=3"], flags].concat())?))
    }

    /// Runs one cycle, which must succeed.
    async fn run_once(&self, policy: &Value, flags: &[&str]) -> Result<Running> {
        let process = self.start(policy, flags)?;
        ensure!(process.exited().await?.success(), "{}", process.logs());
        Ok(process)
    }

    /// The evictions asked for in this namespace, whatever the answer.
    fn evictions(&self) -> Result<Vec<AuditEntry>> {
        Ok(self.cluster.evictions()?.into_iter().filter(|entry| entry.namespace == self.name).collect())
    }

    /// Waits until `count` evictions have succeeded, and returns all that have.
    async fn evicted(&self, count: usize) -> Result<Vec<AuditEntry>> {
        eventually("pods are evicted", async || {
            let evicted: Vec<_> = self.evictions()?.into_iter().filter(AuditEntry::succeeded).collect();
            ensure!(evicted.len() >= count, "{} of {count}", evicted.len());
            Ok(evicted)
        })
        .await
    }
}

fn names(evictions: &[AuditEntry]) -> Vec<&str> {
    evictions.iter().map(|entry| entry.name.as_str()).collect()
}

/// A process that ends with its test.
struct Running(Process);

impl std::ops::Deref for Running {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.signal(Signal::KILL);
    }
}

impl Running {
    async fn health_says(&self, words: &str) -> Result<()> {
        eventually(&format!("its health says {words:?}"), async || {
            let health = self.health().await?;
            ensure!(health.contains(words), "{health}");
            Ok(())
        })
        .await
    }

    async fn shows(&self, metric: &str, labels: &[(&str, &str)], at_least: f64) -> Result<()> {
        eventually(metric, async || {
            ensure!(self.metric(metric, labels).await? >= at_least, "{labels:?} is below {at_least}");
            Ok(())
        })
        .await
    }
}
