//! The cluster that the soak runs on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::judge::{Evidence, Notes, Sizes};
use super::rearranging::docks;
use super::tenant::{TENANT, Tenant, yards};
use super::{Proxy, RECOVERY, Soak};
use crate::builders::{budget, deployment, node};
use crate::cluster::Cluster;
use crate::exporters::Usage;
use crate::kubevirt::{self, KubeVirt, Vm};
use crate::process::Process;
use crate::wait::{eventually, eventually_within};
use crate::{Json, text};

pub(super) const HOSTS: usize = 4;
/// Nodes without VMs, for the pods that an episode waits on: migrations never use up their cap.
pub(super) const SPARES: [&str; 2] = ["spare-1", "spare-2"];
pub(super) const TOTAL_CAP: usize = 3;
pub(super) const NODE_CAP: usize = 2;
pub(super) const MAX_VIEW_AGE: Duration = Duration::from_secs(6);
/// The age at which a pod labelled `fuse` is evicted.
pub(super) const FUSE: Duration = Duration::from_secs(9);

/// When more bait is put beside bait that is still there. That may be waiting out a backoff, because its
/// eviction was lost on the way.
pub(super) const BAIT_LIFE: Duration = Duration::from_secs(15);

/// The namespace of the standalone descheduler, its Lease and its status.
pub(super) const HOME: &str = "soak";
pub(super) const STATUS: &str = "soak/status";
/// The namespace whose pods the standalone descheduler evicts.
pub(super) const SHOP: &str = "shop";
/// The namespace whose pods the operator's descheduler evicts.
pub(super) const OPERATED: &str = "operated";
/// The namespace whose VMs are moved by eviction, on the answer to [`LOAD_QUERY`].
pub(super) const EVACUATED: &str = "vms-evacuated";
/// The namespace whose VMs are moved by aimed migrations.
pub(super) const AIMED: &str = "vms-aimed";
/// Starts the name of every VM that must stay. It sorts first, so these would be taken first.
pub(super) const KEEP: &str = "a-keep";

/// Asked once in each cycle, so that the proxy sees where cycles begin.
const LOAD_QUERY: &str = r#"clamp_max(avg by (instance) (rate(node_cpu_seconds_total{mode="user"}[4s])), 1)"#;

pub(super) struct Stage {
    pub cluster: Cluster,
    pub kubevirt: KubeVirt,
    pub api: Proxy,
    pub prometheus: Proxy,
    pub notes: RefCell<Notes>,
    pub is_guarded: bool,
    pub tenant: Option<Tenant>,
    names_given: Cell<u32>,
    start: Instant,
}

impl Stage {
    pub async fn set(soak: &Soak) -> Result<Self> {
        let builder = Cluster::builder().nodes(kubevirt::hosts(HOSTS)).objects(kubevirt::definitions());
        let docks = docks().into_iter().filter(|_| soak.rearranges);
        let yards = yards().into_iter().filter(|_| !soak.unguarded);
        let cluster = builder.nodes(SPARES.map(node)).nodes(docks).nodes(yards).prometheus().start().await?;
        let mut stage = Self {
            kubevirt: KubeVirt::install(&cluster).await?,
            api: Proxy::start(&cluster, &cluster.control_plane().url).await?,
            prometheus: Proxy::start(&cluster, cluster.prometheus().url()).await?,
            notes: RefCell::default(),
            is_guarded: !soak.unguarded,
            tenant: None,
            names_given: Cell::new(0),
            start: Instant::now(),
            cluster,
        };
        stage.cluster.kubelet().set_api_url(stage.api.url());
        stage.api.drop_preconditions(soak.unguarded);
        stage.kubevirt.set_copy_time(Duration::from_secs(1));
        stage.populate().await?;
        stage.set_holds().await?;
        if stage.is_guarded {
            stage.tenant = Some(stage.make_mischief().await?);
        }
        stage.cluster.prometheus().backfill(Duration::from_secs(150), |_, _| ()).await?;
        stage
            .deploy_descheduler(if soak.unguarded { Duration::from_secs(3600) } else { MAX_VIEW_AGE })
            .await?;
        if soak.has_operator() {
            stage.cluster.install_operator().await?;
        }
        stage.recovers().await?;
        Ok(stage)
    }

    /// Creates what must survive, each as tempting as it can be, and VMs that may move.
    async fn populate(&self) -> Result<()> {
        for namespace in [SHOP, OPERATED, "vault", EVACUATED, AIMED] {
            self.cluster.namespace(namespace).await?;
            self.cluster.apply(budget(namespace, "budgeted", 1)).await?;
        }
        for (namespace, name) in [("vault", "secret"), (SHOP, "budgeted")] {
            let pod = self.bait(namespace, name, "n1").await?;
            self.notes.borrow_mut().protected.push(pod);
        }
        let mut vms = Vec::new();
        for namespace in [EVACUATED, AIMED] {
            let vm =
                |name: &str| Vm::new(namespace, &format!("{name}-{namespace}")).usage(Usage::new(0.4, 1.0));
            let kept = |name: &str| vm(&format!("{KEEP}-{name}")).on("n1");
            vms.extend([
                kept("none").strategy(Some("None")),
                kept("rooted").strategy(Some("LiveMigrateIfPossible")).not_migratable(),
                kept("shy").annotation("descheduler.alpha.kubernetes.io/prefer-no-eviction", ""),
                kept("budgeted").label("app", "budgeted"),
            ]);
            vms.extend((1..=HOSTS).map(|number| vm(&format!("free-{number}")).on(&format!("n{number}"))));
        }
        self.kubevirt.start(vms).await
    }

    async fn deploy_descheduler(&self, max_view_age: Duration) -> Result<()> {
        let rule = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        let rules = json!([
            rule("*", "*", &["get", "list", "watch"]),
            rule("", "pods/eviction", &["create"]),
            rule("", "configmaps", &["patch", "update"]),
            rule("events.k8s.io", "events", &["create", "patch"]),
            rule("coordination.k8s.io", "leases", &["create", "patch"]),
            rule("kubevirt.io", "virtualmachineinstancemigrations", &["create", "delete"]),
        ]);
        self.cluster.service_account(HOME, "descheduler", rules).await?;
        for (name, data) in
            [("policy", json!({"policy.yaml": self.policy().to_string()})), ("status", json!({}))]
        {
            let metadata = json!({"namespace": HOME, "name": name});
            self.cluster
                .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
                .await?;
        }
        let args = format!(
            "--policy-config-file=/policy-dir/policy.yaml --descheduling-interval=1s -v=1 --usage-step=10s
             --max-view-age={}s --status-configmap={STATUS} --client-connection-qps=50
             --leader-elect --leader-elect-resource-namespace={HOME} --leader-elect-lease-duration=7s
             --leader-elect-renew-deadline=6s --leader-elect-retry-period=1s",
            max_view_age.as_secs()
        );
        let args = if self.is_guarded { format!("{args} --resource={HOME}/cluster") } else { args };
        let pod = json!({
            "serviceAccountName": "descheduler",
            "volumes": [{"name": "policy", "configMap": {"name": "policy"}}],
            "containers": [{
                "name": "descheduler", "image": "descheduler:unset", "command": ["/bin/descheduler"],
                "args": args.split_whitespace().collect::<Vec<_>>(),
                // Reading the system's roots in every cycle is slow in a debug build.
                "env": [{"name": "SSL_CERT_FILE", "value": "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"}],
                "volumeMounts": [{"name": "policy", "mountPath": "/policy-dir"}],
            }],
        });
        self.cluster.deploy(deployment(HOME, "descheduler").replicas(2).pod_spec(pod)).await
    }

    fn policy(&self) -> Value {
        let profile = |point: &str, plugin: &str, args: Value| {
            let evictor = json!({"evictLocalStoragePods": true, "nodeFit": true});
            json!({
                "name": plugin, "plugins": {point: {"enabled": [plugin]}},
                "pluginConfig": [{"name": "DefaultEvictor", "args": evictor}, {"name": plugin, "args": args}],
            })
        };
        let fuses = json!({"maxPodLifeTimeSeconds": FUSE.as_secs(), "labelSelector": {"matchLabels": {"app": "fuse"}}});
        let hot_nodes = json!({
            "useDeviationThresholds": true,
            "thresholds": {"MetricResource": 0}, "targetThresholds": {"MetricResource": 10},
            "metricsUtilization": {"source": "Prometheus", "prometheus": {"query": LOAD_QUERY}},
            "evictableNamespaces": {"include": [EVACUATED]},
        });
        let aimed = json!({"aggressiveness": "Aggressive", "evictableNamespaces": {"include": [AIMED]}});
        json!({
            "apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy",
            "maxNoOfPodsToEvictTotal": TOTAL_CAP, "maxNoOfPodsToEvictPerNode": NODE_CAP,
            "helpDrains": true,
            "protectedNamespaces": ["vault", OPERATED],
            "windows": Vec::from_iter(self.is_guarded.then(super::holds::window)),
            "metricsProviders": [{"source": "Prometheus", "prometheus": {"url": self.prometheus.url()}}],
            "profiles": [
                profile("deschedule", "RemovePodsHavingTooManyRestarts", json!({"podRestartThreshold": 100})),
                profile("deschedule", "PodLifeTime", fuses),
                profile("deschedule", "MakeRoomForVirtualMachines", json!({"namespaces": {"include": [AIMED, TENANT]}})),
                profile("balance", "MendVirtualMachineRules", json!({})),
                profile("balance", "LowNodeUtilization", hot_nodes),
                profile("balance", "LoadAwareRebalance", aimed),
            ],
        })
    }

    pub fn announce(&self, event: fmt::Arguments<'_>) {
        println!("[{:4} s] {event}", self.start.elapsed().as_secs());
    }

    pub fn fresh_name(&self, prefix: &str) -> String {
        format!("{prefix}-{}", self.names_given.replace(self.names_given.get() + 1))
    }

    /// Creates a healthy pod whose `app` label is the first word of its name and that has opted in to eviction, through any outage.
    pub async fn pod(&self, namespace: &str, name: &str, node: &str) -> Result<Value> {
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {
                "namespace": namespace, "name": name, "labels": {"app": name.split('-').next()},
                "annotations": {"descheduler.alpha.kubernetes.io/evict": "true"},
            },
            "spec": {"nodeName": node, "containers": [{"name": "app", "image": "app:unset"}]},
        });
        eventually(&format!("pod {name} runs"), async || {
            let pod = self.cluster.apply(&pod).await?;
            ensure!(pod["status"]["phase"] == "Running", "it is {}", pod["status"]["phase"]);
            Ok(pod)
        })
        .await
    }

    /// Creates a pod that has restarted too often.
    pub async fn bait(&self, namespace: &str, name: &str, node: &str) -> Result<Value> {
        let pod = self.pod(namespace, name, node).await?;
        self.make_bait(&pod).await?;
        Ok(pod)
    }

    pub async fn make_bait(&self, pod: &Value) -> Result<()> {
        eventually("its restarts are set", async || match self.is_gone(pod).await? {
            true => Ok(()),
            false => self.cluster.set_restarts(pod, 500).await,
        })
        .await
    }

    pub async fn is_gone(&self, pod: &Value) -> Result<bool> {
        let now = self.cluster.find("pods", &pod.key()).await?;
        Ok(now.is_none_or(|now| now.uid() != pod.uid() || now["metadata"]["deletionTimestamp"].is_string()))
    }

    /// Waits until this bait is evicted, or a later one that is put beside it. None is ever taken away.
    pub async fn evicts(&self, first: Value) -> Result<()> {
        let (start, mut baits) = (Instant::now(), vec![first]);
        loop {
            let gone = eventually_within("some bait is evicted", BAIT_LIFE, async || {
                for bait in &baits {
                    if self.is_gone(bait).await? {
                        return Ok(());
                    }
                }
                bail!("{} and all after it are still there", baits[0].key())
            });
            match gone.await {
                Err(_) if start.elapsed() < RECOVERY => {}
                outcome => return outcome.with_context(|| format!("within {RECOVERY:?}")),
            }
            baits.push(self.bait(baits[0].namespace(), &self.fresh_name("probe"), SPARES[1]).await?);
        }
    }

    /// Waits until each pod that is due has been evicted, or the status says why it has not.
    pub async fn catches_up(&self) -> Result<()> {
        eventually_within("no pod is overlooked", RECOVERY, async || {
            let status = self.status().await?;
            let excuses = [&status["history"]["backoffs"], &status["lastCycle"]["inFlight"]];
            for pod in self.cluster.list("pods", SHOP).await? {
                let is_due = pod["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(100);
                let is_excused = excuses
                    .iter()
                    .flat_map(|list| list.items())
                    .any(|it| it["workload"]["name"] == pod.name());
                ensure!(
                    !is_due || is_excused || ["budgeted", "disabled"].contains(&pod.name()),
                    "{} is still there",
                    pod.name()
                );
            }
            Ok(())
        })
        .await
    }

    /// Waits until the standalone descheduler evicts again and says that it is well, and notes its sizes.
    pub async fn recovers(&self) -> Result<()> {
        let start = Instant::now();
        self.evicts(self.bait(SHOP, &self.fresh_name("probe"), SPARES[1]).await?).await?;
        let sizes = eventually("the leader is well", async || {
            let leader = self.leader_now().await?;
            let health = leader.health().await?;
            ensure!(health == "ok", "{health}");
            let mut status = self.status().await?;
            let history = status["history"].take();
            ensure!(status["paused"].is_null(), "its status says {}", status["paused"]);
            let metrics = leader.get(Process::SECURE_PORT, "/metrics").await?;
            let mut series = BTreeMap::new();
            for line in metrics.lines().filter(|line| !line.starts_with('#')) {
                *series.entry(line.split(['{', ' ']).next().unwrap_or(line).to_owned()).or_default() += 1;
            }
            Ok(Sizes {
                memory: leader.memory("VmHWM")?,
                series,
                status: status.to_string().len() as u64,
                history: history["moves"].items().len().max(history["backoffs"].items().len()) as u64,
            })
        })
        .await?;
        let taken = start.elapsed();
        // Met by a backlog, the next fault would leave a whole cap of evictions unanswered, and so on.
        if taken > BAIT_LIFE {
            self.catches_up().await?;
        }
        let mut notes = self.notes.borrow_mut();
        notes.sizes.push(sizes);
        notes.recoveries.push(taken);
        Ok(())
    }

    pub async fn status(&self) -> Result<Value> {
        let stored = self.cluster.get("configmaps", STATUS).await?;
        serde_json::from_str(text(&stored["data"]["status.json"])).context("the stored status is not JSON")
    }

    pub async fn leader(&self) -> Result<Process> {
        eventually("a replica leads", async || self.leader_now().await).await
    }

    /// The standalone descheduler's processes that have not ended.
    pub fn replicas(&self) -> Vec<Process> {
        let mut replicas = self.cluster.kubelet().processes();
        replicas.retain(|it| it.name().starts_with(&format!("{HOME}_")) && it.exit_status().is_none());
        replicas
    }

    pub async fn leader_now(&self) -> Result<Process> {
        for replica in self.replicas() {
            // A frozen process would never answer.
            let leads =
                tokio::time::timeout(Duration::from_secs(2), replica.metric("descheduler_leader", &[]));
            if matches!(leads.await, Ok(Ok(1.0))) {
                return Ok(replica);
            }
        }
        bail!("none says so")
    }

    pub async fn evidence(&self) -> Result<Evidence> {
        let notes = self.notes.take();
        let mut lost = Vec::new();
        for pod in &notes.protected {
            if self.is_gone(pod).await? {
                lost.push(pod.key());
            }
        }
        // The descheduler goes on meanwhile, and each move in the log needs the query that began its cycle.
        let (vms, audit) = (self.kubevirt.settled().await?, self.cluster.audit()?);
        // No decision rests on the load that is measured for the history of moves, or for the score.
        let mut queries = self.prometheus.queries();
        queries.retain(|it| !it.uri.contains("history+of+moves") && !it.uri.contains("%23+score"));
        let (cycles, history) = queries.into_iter().partition(|query| query.uri.contains("clamp_max%28avg"));
        Ok(Evidence { vms, audit, cycles, history, lost, notes })
    }
}
