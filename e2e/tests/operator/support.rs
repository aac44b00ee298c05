use e2e::kubevirt::{self, KubeVirt};
use e2e::machine_config::{self, MachineConfigs, open_definition};
use e2e::prelude::*;

pub const OPERATOR_ACCOUNT: &str = "openshift-descheduler";
pub const DESCHEDULER_ACCOUNT: &str = "openshift-descheduler-operand";
pub const GUARD: &str = "openshift-descheduler-guard";
pub const OPERATOR_PORT: u16 = 8443;
pub const SOFT_TAINT: &str = "nodeutilization.descheduler.openshift.io/appropriate";

static PLAIN: Shared =
    Shared::new(|| Box::pin(Cluster::builder().nodes(kubevirt::hosts(3)).prometheus().operator().start()));
static OPENSHIFT: Shared<OpenShift> = Shared::new(|| Box::pin(OpenShift::start()));

/// Runs a test on Kubernetes with none of OpenShift's, KubeVirt's or Prometheus's APIs.
pub fn on_plain(test: impl AsyncFnOnce(&Cluster) -> Result<()>) -> Result<()> {
    PLAIN.run(async |cluster| {
        scale_operator(cluster, 1).await?;
        cluster.reset().await?;
        test(cluster).await
    })
}

pub fn on_openshift(test: impl AsyncFnOnce(&Cluster, &OpenShift) -> Result<()>) -> Result<()> {
    OPENSHIFT.run(async |openshift| {
        let cluster = openshift.as_ref();
        openshift.kubevirt.reset().await?;
        openshift.machines.reset(machine_config::stock()).await?;
        cluster.delete("configmaps", &own("descheduler-psi-created")).await?;
        for resource in ["schedulers", "apiservers", "infrastructures"] {
            cluster.delete(resource, "cluster").await?;
        }
        test(cluster, openshift).await
    })
}

pub struct OpenShift {
    pub kubevirt: KubeVirt,
    pub machines: MachineConfigs,
}

impl OpenShift {
    async fn start() -> Result<Self> {
        let settings = ["Scheduler", "APIServer", "Infrastructure"];
        let cluster = Cluster::builder()
            .nodes(kubevirt::hosts(3))
            .objects(kubevirt::definitions())
            .objects(machine_config::definitions())
            .objects(settings.map(|kind| open_definition("config.openshift.io", kind, "Cluster")))
            .objects(["ServiceMonitor", "PrometheusRule"].map(monitoring_definition))
            .prometheus()
            .operator()
            .start()
            .await?;
        issue_serving_certificate(&cluster).await?;
        Ok(Self {
            kubevirt: KubeVirt::install(&cluster).await?,
            machines: MachineConfigs::install(&cluster).await?,
        })
    }
}

impl AsRef<Cluster> for OpenShift {
    fn as_ref(&self) -> &Cluster {
        self.kubevirt.cluster()
    }
}

pub fn monitoring_definition(kind: &str) -> Value {
    open_definition("monitoring.coreos.com", kind, "Namespaced")
}

/// As OpenShift's service CA would.
pub async fn issue_serving_certificate(cluster: &Cluster) -> Result<()> {
    let identity = cluster.authority().issue(&[&format!("metrics.{OPERATOR_NAMESPACE}.svc")])?;
    let mut secret = own_object("v1", "Secret", "kube-descheduler-serving-cert");
    secret["stringData"] = json!({"tls.crt": identity.certificate, "tls.key": identity.key});
    cluster.create(secret).await.map(drop)
}

/// One of OpenShift's settings, which are all called `cluster`.
pub fn setting(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": {"name": "cluster"}, "spec": spec})
}

/// The key of an object in the operator's namespace.
pub fn own(name: &str) -> String {
    format!("{OPERATOR_NAMESPACE}/{name}")
}

pub fn own_object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": OPERATOR_NAMESPACE, "name": name}})
}

pub fn resource(spec: Value) -> Value {
    let mut resource = own_object("operator.openshift.io/v1", "KubeDescheduler", "cluster");
    resource["spec"] = spec;
    resource
}

/// A profile that needs nothing from the cluster, and runs each second.
pub fn simple(mode: &str) -> Value {
    json!({"profiles": ["AffinityAndTaints"], "mode": mode, "deschedulingIntervalSeconds": 1})
}

/// The KubeVirt profile, on a query that needs no recording rules.
pub fn for_vms(cluster: &Cluster, mode: &str, query: &str) -> Value {
    json!({
        "profiles": ["KubeVirtRelieveAndMigrate"],
        "mode": mode,
        "deschedulingIntervalSeconds": 1,
        "prometheus": {"url": cluster.prometheus().url()},
        "profileCustomizations": {"devActualUtilizationProfile": query},
    })
}

/// Merges `spec` into the resource's, and waits until that is applied.
pub async fn edit(cluster: &Cluster, spec: Value) -> Result<Value> {
    cluster.patch("kubedeschedulers", &own("cluster"), json!({"spec": spec})).await?;
    cluster.observed().await
}

/// Waits until the status has `expected` at a JSON pointer, and returns the status.
pub async fn status_has(cluster: &Cluster, pointer: &str, expected: Value) -> Result<Value> {
    eventually(&format!("status has {expected} at {pointer}"), async || {
        let status = cluster.kube_descheduler().await?["status"].take();
        ensure!(status.pointer(pointer).unwrap_or(&Value::Null) == &expected, "{status:#}");
        Ok(status)
    })
    .await
}

/// Waits until a condition has this reason, and returns its message.
pub async fn reason(cluster: &Cluster, condition: &str, reason: &str) -> Result<String> {
    eventually(&format!("{condition} has the reason {reason}"), async || {
        let resource = cluster.kube_descheduler().await?;
        ensure!(resource.condition(condition)["reason"] == reason, "{:#}", resource["status"]["conditions"]);
        Ok(text(&resource.condition(condition)["message"]).to_owned())
    })
    .await
}

/// Waits until the spec is rolled out, and the descheduler has reported a cycle.
pub async fn running(cluster: &Cluster) -> Result<Value> {
    eventually("the spec is running", async || {
        let resource = cluster.observed().await?;
        let settled = resource.condition("Progressing")["status"] == "False";
        ensure!(settled && resource["status"]["lastCycle"].is_object(), "{:#}", resource["status"]);
        Ok(resource)
    })
    .await
}

pub async fn exists(cluster: &Cluster, resource: &str, key: &str) -> Result<Value> {
    eventually(&format!("{resource} {key} exists"), async || cluster.get(resource, key).await).await
}

pub async fn gone(cluster: &Cluster, resource: &str, key: &str) -> Result<()> {
    eventually(&format!("{resource} {key} is gone"), async || {
        ensure!(cluster.find(resource, key).await?.is_none());
        Ok(())
    })
    .await
}

pub async fn descheduler_deployment(cluster: &Cluster) -> Result<Value> {
    cluster.get("deployments", &own("descheduler")).await
}

pub async fn descheduler_args(cluster: &Cluster) -> Result<Vec<String>> {
    let mut deployment = descheduler_deployment(cluster).await?;
    Ok(serde_json::from_value(deployment["spec"]["template"]["spec"]["containers"][0]["args"].take())?)
}

pub async fn policy(cluster: &Cluster) -> Result<Value> {
    let config_map = cluster.get("configmaps", &own("cluster")).await?;
    Ok(serde_saphyr::from_str(text(&config_map["data"]["policy.yaml"]))?)
}

/// Starts a pod of the app `web` on n1, which then gets a taint that AffinityAndTaints evicts it for.
pub async fn misplace_a_pod(cluster: &Cluster) -> Result<()> {
    cluster.deploy_on(&["n1"], deployment("shop", "web")).await?;
    set_taints(cluster, "n1", json!([{"key": "retiring", "effect": "NoSchedule"}])).await
}

pub async fn set_taints(cluster: &Cluster, node: &str, taints: Value) -> Result<()> {
    cluster.patch("nodes", node, json!({"spec": {"taints": taints}})).await.map(drop)
}

pub fn soft_taint() -> Value {
    json!({"key": SOFT_TAINT, "value": "true", "effect": "PreferNoSchedule"})
}

pub async fn has_taints(cluster: &Cluster, node: &str, expected: &[Value]) -> Result<()> {
    eventually(&format!("{node} has the taints {expected:?}"), async || {
        let node = cluster.get("nodes", node).await?;
        ensure!(node["spec"]["taints"].items() == expected, "{}", node["spec"]);
        Ok(())
    })
    .await
}

/// What the operator has changed or tried to, but for its Lease.
pub fn operator_writes(cluster: &Cluster) -> Result<Vec<AuditEntry>> {
    let mut entries = cluster.audit()?;
    entries.retain(|it| it.is_write() && it.user.ends_with(OPERATOR_ACCOUNT) && it.resource != "leases");
    Ok(entries)
}

pub async fn scale_operator(cluster: &Cluster, replicas: usize) -> Result<()> {
    let name = "descheduler-operator";
    cluster.patch("deployments", &own(name), json!({"spec": {"replicas": replicas}})).await?;
    eventually(&format!("the operator has {replicas} pods"), async || {
        let pods = cluster.list("pods", OPERATOR_NAMESPACE).await?;
        ensure!(pods.iter().filter(|pod| pod.name().starts_with(name)).count() == replicas);
        Ok(())
    })
    .await
}

/// Starts an operator outside any pod. Without a Lease, it need not wait for one that was killed.
pub fn start_operator(cluster: &Cluster, account: &Account) -> Result<Process> {
    cluster.start_as(
        account,
        "descheduler-operator",
        &["--operand-image=descheduler:unset", "--leader-elect=false"],
    )
}

pub async fn reconciles(operator: &Process) -> Result<u64> {
    let page = operator.get(OPERATOR_PORT, "/metrics").await?;
    let count = page.lines().find_map(|line| line.strip_prefix("descheduler_operator_reconciles_total "));
    Ok(count.context("no count of reconciles")?.parse()?)
}

/// Waits until the operator has made no pass for a second, and returns how many it has made.
pub async fn at_rest(operator: &Process) -> Result<u64> {
    eventually("the operator is at rest", async || {
        let count = reconciles(operator).await?;
        let still = async || {
            ensure!(reconciles(operator).await? == count);
            Ok(())
        };
        consistently("it makes no pass", Duration::from_secs(1), still).await.map(|()| count)
    })
    .await
}

/// Runs the first shell block of a page that contains `word`, with kubectl for `oc` too.
pub async fn run_documented(cluster: &Cluster, page: &str, word: &str) -> Result<()> {
    let page = std::fs::read_to_string(e2e::paths::repository(page))?;
    let mut blocks = page.split("```").filter_map(|block| block.strip_prefix("sh\n"));
    let block = blocks.find(|block| block.contains(word)).context("no such block")?;
    let script = format!(r#"kubectl() {{ "$KUBECTL" "$@"; }}; oc() {{ kubectl "$@"; }}; {block}"#);
    let mut shell = cluster.command("/bin/sh".as_ref());
    shell.args(["-c", &script]).env("KUBECTL", e2e::paths::tool("kubectl")?).env("ns", OPERATOR_NAMESPACE);
    let output = shell.output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
