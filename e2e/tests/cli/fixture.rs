//! The suite's cluster, what happens on it, and a way to run a command.

use std::{collections::BTreeSet, process::Stdio};

pub use e2e::{
    kubevirt::{KubeVirt, Vm},
    prelude::*,
};
use e2e::{
    kubevirt::{definitions, hosts},
    paths,
    wait::PATIENCE,
};
use tokio::{io::AsyncWriteExt, process::Command};

static KUBEVIRT: Shared<KubeVirt> = Shared::new(|| {
    Box::pin(async {
        let parts = Cluster::builder().prometheus().operator().nodes(hosts(3));
        KubeVirt::install(&parts.objects(definitions()).start().await?).await
    })
});

/// Runs a test on three empty hosts of 8 cores. No test may stop a VM.
pub fn on_cluster(test: impl AsyncFnOnce(&KubeVirt, &Cluster) -> Result<()>) -> Result<()> {
    KUBEVIRT.run(async |kubevirt| {
        kubevirt.reset().await?;
        test(kubevirt, kubevirt.cluster()).await?;
        assert_eq!(kubevirt.record().stopped, [""; 0]);
        Ok(())
    })
}

/// `n1` is hot, and `n2` and `n3` have been idle for an hour. Returns a spec that balances them.
pub async fn one_hot_node(kubevirt: &KubeVirt, cluster: &Cluster) -> Result<Value> {
    let vm = |(name, cores)| Vm::new("vms", name).on("n1").vcpus(4).usage(Usage::new(cores, 1.0));
    kubevirt.start([("db", 2.6), ("etl", 2.3), ("web", 2.0)].map(vm)).await?;
    cluster.prometheus().backfill(Duration::from_secs(70 * 60), |_, _| ()).await?;
    Ok(json!({
        "profiles": ["KubeVirtRelieveAndMigrate"],
        "profileCustomizations": {"balancer": "LoadAwareRebalance"},
        "prometheus": {"url": cluster.prometheus().url()},
    }))
}

/// Gives `n1` a taint that [`leave_tainted`] wants every pod to flee.
pub async fn taint(cluster: &Cluster) -> Result<()> {
    let taints = json!([{"key": "maintenance", "effect": "NoSchedule"}]);
    cluster.patch("nodes", "n1", json!({"spec": {"taints": taints}})).await.map(drop)
}

pub fn leave_tainted() -> Value {
    json!({
        "apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "protectedNamespaces": ["openshift-*"],
        "profiles": [{
            "name": "taints",
            "pluginConfig": [
                {"name": "DefaultEvictor", "args": {"evictLocalStoragePods": true, "nodeFit": true}},
                {"name": "RemovePodsViolatingNodeTaints"},
            ],
            "plugins": {"deschedule": {"enabled": ["RemovePodsViolatingNodeTaints"]}},
        }],
    })
}

pub fn resource(spec: &Value) -> Value {
    json!({"apiVersion": "operator.openshift.io/v1", "kind": "KubeDescheduler", "spec": spec})
}

/// An account that may only get and list, and nothing but these API groups.
pub async fn reader(cluster: &Cluster, name: &str, groups: &[&str]) -> Result<Account> {
    let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]}]);
    cluster.service_account("default", name, rules).await
}

pub fn planned_pods(plan: &Value) -> BTreeSet<String> {
    plan["evictions"].as_array().into_iter().flatten().map(|made| text(&made["pod"]).to_owned()).collect()
}

pub fn evicted_pods(cluster: &Cluster) -> Result<BTreeSet<String>> {
    Ok(cluster.evictions()?.iter().filter(|entry| entry.succeeded()).map(AuditEntry::key).collect())
}

/// One of our commands, as the admin.
pub struct Run {
    command: Command,
    input: &'static str,
}

pub struct Said {
    pub stdout: String,
    pub stderr: String,
}

pub fn descheduler(cluster: &Cluster, line: &str) -> Result<Run> {
    let mut command = cluster.command(&paths::binary("descheduler")?);
    command.args(line.split(' ')).current_dir(cluster.sandbox().folder());
    Ok(Run { command, input: "" })
}

impl Run {
    pub fn by(mut self, account: &Account) -> Self {
        self.command.args(["--kubeconfig", &account.kubeconfig]);
        self
    }

    pub fn with(mut self, variable: &str, value: &str) -> Self {
        self.command.env(variable, value);
        self
    }

    pub fn answering(self, input: &'static str) -> Self {
        Self { input, ..self }
    }

    pub async fn exits(mut self, status: i32) -> Result<Said> {
        let mut child =
            self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().context("no stdin")?.write_all(self.input.as_bytes()).await?;
        let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await??;
        let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        let line: Vec<_> = self.command.as_std().get_args().collect();
        ensure!(output.status.code() == Some(status), "{line:?}: {}\n{stdout}{stderr}", output.status);
        Ok(Said { stdout, stderr })
    }

    pub async fn json(mut self, status: i32) -> Result<Value> {
        self.command.args(["-o", "json"]);
        Ok(self.exits(status).await?.stdout.parse()?)
    }
}

#[track_caller]
pub fn says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
