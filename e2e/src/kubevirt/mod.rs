//! A stand-in for KubeVirt: its kinds, its admission webhooks over real TLS, and controllers that
//! start, evacuate and migrate VMs that exist only as launcher pods.
//!
//! The real scheduler places each migration's target, and the exporter stand-ins let a VM's load
//! follow it. Tests judge by the [`Record`].
//!
//! Under [`KubeVirt::launch`], KubeVirt's real virt-api and virt-controller can take the place of our
//! webhooks and controllers. `handler`, `steering` and `record` are the same either way.

mod admission;
mod controller;
mod crds;
mod defaults;
mod handler;
mod instances;
mod machines;
mod migrations;
pub mod monday;
mod objects;
mod pods;
mod real;
mod record;
mod sizing;
mod steering;
pub mod story;
mod subresources;
mod vm;
mod webhooks;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

pub use self::crds::definitions;
use self::objects::{Kind, Object, Objects, World};
use self::real::{Distribution, Programs};
pub use self::record::{Eviction, Migration, Outcome, Record};
pub use self::vm::{Vm, host, hosts};
use self::webhooks::Endpoint;
use crate::Json;
use crate::builders::merge;
use crate::cluster::{Builder, Cluster};
use crate::wait::eventually;

/// The KubeVirt whose behaviour is played.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// As 1.5, but the webhook fails open and leaves a repeated eviction to the VM's budget.
    V1_4,
    /// Keeps a disruption budget for each VM. Cannot aim a migration or cancel an evacuation, and
    /// does not guard hotplug pods.
    V1_5,
    /// 1.7 and later.
    Current,
}

/// The state of the eviction webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Webhook {
    Up,
    /// Every call fails, and so does the eviction.
    Down,
    /// Every call fails, and the eviction goes ahead.
    DownFailingOpen,
    /// It cannot read pods, and so allows everything.
    Blind,
    /// It is not registered.
    Absent,
}

/// What goes wrong in a VM's migrations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No target pod is ever made, and nothing times out.
    StaysPending,
    /// The target pod fits nowhere, and holds a slot until it times out.
    Unschedulable,
    /// The target pod stays Pending without being unschedulable.
    TargetNeverStarts,
    /// The migration is handed off, and the target's virt-handler never answers.
    TargetNeverReady,
    /// The copy goes on until the fault is lifted.
    NeverConverges,
    /// The copy ends with both `completed` and `failed`.
    FailsMidCopy,
}

#[derive(Clone)]
struct Settings {
    release: Release,
    webhook: Webhook,
    faults: HashMap<String, Fault>,
    copy_time: Duration,
    retry_backoff: Option<Duration>,
    unschedulable_timeout: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            release: Release::Current,
            webhook: Webhook::Up,
            faults: HashMap::new(),
            copy_time: Duration::ZERO,
            retry_backoff: None,
            unschedulable_timeout: None,
        }
    }
}

/// What the webhooks, the controllers and the handle have in common.
struct Shared {
    objects: Objects,
    settings: Mutex<Settings>,
    record: Mutex<Record>,
    /// The registration of the webhooks by which the last probe came.
    probed: AtomicU32,
    real: Option<Programs>,
    /// Held for each pass of the controllers.
    pass: tokio::sync::Mutex<()>,
}

impl Shared {
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap()
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }
}

/// A handle to the stand-in, which runs for as long as its cluster.
pub struct KubeVirt {
    cluster: Cluster,
    endpoint: Endpoint,
    shared: Arc<Shared>,
}

impl AsRef<Cluster> for KubeVirt {
    fn as_ref(&self) -> &Cluster {
        &self.cluster
    }
}

impl KubeVirt {
    /// Starts a cluster with KubeVirt on it: the real programs if `E2E_KUBEVIRT_BIN` names their folder,
    /// and otherwise the stand-in.
    pub async fn launch(parts: Builder) -> Result<Self> {
        let Some(mut real) = Distribution::from_environment()? else {
            return Self::install(&parts.objects(definitions()).start().await?).await;
        };
        let cluster = parts.front_proxy().objects(real.take_definitions()).start().await?;
        cluster.namespace("kubevirt").await?;
        Self::install_beside(&cluster, Some(real.start(&cluster).await?)).await
    }

    /// Starts the stand-in on a cluster that has [`definitions`], or KubeVirt's real ones.
    pub async fn install(cluster: &Cluster) -> Result<Self> {
        cluster.namespace("kubevirt").await?;
        let kubevirt = Self::install_beside(cluster, None).await?;
        subresources::serve(cluster, kubevirt.shared.clone()).await?;
        Ok(kubevirt)
    }

    async fn install_beside(cluster: &Cluster, real: Option<Programs>) -> Result<Self> {
        let shared = Arc::new(Shared {
            objects: Objects { client: cluster.client(), impersonates_handler: real.is_some() },
            settings: Mutex::default(),
            record: Mutex::default(),
            probed: AtomicU32::default(),
            real,
            pass: tokio::sync::Mutex::default(),
        });
        let address = cluster.serve_tls(admission::router(shared.clone())).await?;
        let endpoint = Endpoint { url: format!("https://{address}"), ca_pem: cluster.authority().pem() };
        let kubevirt = Self { cluster: cluster.clone(), endpoint, shared: shared.clone() };

        kubevirt.configure(json!({})).await?;
        kubevirt.set_webhook(Webhook::Up).await?;
        cluster.spawn(controller::run(shared));
        Ok(kubevirt)
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Whether virt-api and virt-controller are KubeVirt's own.
    pub fn is_real(&self) -> bool {
        self.shared.real.is_some()
    }

    pub fn record(&self) -> Record {
        self.shared.record().clone()
    }

    /// Gives the KubeVirt resource this `spec.configuration`, over the defaults.
    pub async fn configure(&self, changes: Value) -> Result<()> {
        let mut configuration = json!({"developerConfiguration": {"cpuAllocationRatio": 10}});
        merge(&mut configuration, changes);
        let version = match self.shared.settings().release {
            Release::V1_4 => "v1.4.0",
            Release::V1_5 => "v1.5.0",
            Release::Current => "v1.9.0",
        };
        let resource = json!({
            "apiVersion": "kubevirt.io/v1",
            "kind": "KubeVirt",
            "metadata": {"namespace": "kubevirt", "name": "kubevirt"},
            "spec": {"configuration": configuration},
            "status": {"phase": "Deployed", "observedKubeVirtVersion": version, "defaultArchitecture": "amd64"},
        });
        let resource = self.cluster.apply(resource).await?;
        match &self.shared.real {
            Some(programs) => programs.have_read(&resource).await,
            None => Ok(()),
        }
    }

    /// Plays another release from now on, with its default configuration. Call it before starting VMs.
    pub async fn set_release(&self, release: Release) -> Result<()> {
        if self.is_real() {
            ensure!(release == Release::Current, "only the stand-in can play {release:?}");
            return self.configure(json!({})).await;
        }
        let webhook = {
            let mut settings = self.shared.settings();
            settings.release = release;
            settings.webhook
        };
        self.cluster.apply(crds::migration(release)).await?;
        let aimed = migration("kubevirt", "probe", Some("anywhere"));
        let path = Kind::Migration.collection("kubevirt") + "?dryRun=All&fieldValidation=Strict";
        eventually("the API server has the release's schema", async || {
            let answer = self.shared.objects.send(Method::POST, path.clone(), Some(aimed.clone())).await;
            let unknown = answer.is_err_and(|error| error.to_string().contains("unknown field"));
            ensure!(unknown == (release != Release::Current), "it has the previous one");
            Ok(())
        })
        .await?;
        self.configure(json!({})).await?;
        self.set_webhook(webhook).await
    }

    /// Returns once the API server acts on the new state.
    pub async fn set_webhook(&self, state: Webhook) -> Result<()> {
        self.shared.settings().webhook = state;
        let registration = self.cluster.sandbox().next_number();
        for configuration in self.endpoint.configurations(&self.shared, registration) {
            self.cluster.apply(configuration).await?;
        }
        eventually("the API server has the webhooks", async || {
            ensure!(webhooks::are_in_effect(&self.shared, registration).await, "they are not yet {state:?}");
            Ok(())
        })
        .await
    }

    /// Gives the VM of this name a fault, or lifts it.
    pub fn set_fault(&self, vm: &str, fault: Option<Fault>) {
        let faults = &mut self.shared.settings().faults;
        faults.remove(vm);
        faults.extend(fault.map(|fault| (vm.to_owned(), fault)));
    }

    /// How long a migration copies memory. At first it takes no time.
    pub fn set_copy_time(&self, time: Duration) {
        self.shared.settings().copy_time = time;
    }

    /// The longest wait after an evacuation's failure, in place of KubeVirt's 20 seconds and more.
    pub fn set_retry_backoff(&self, backoff: Duration) {
        self.shared.settings().retry_backoff = Some(backoff);
    }

    /// How long an unschedulable target may wait, in place of KubeVirt's five minutes.
    pub fn set_unschedulable_timeout(&self, timeout: Duration) {
        self.shared.settings().unschedulable_timeout = Some(timeout);
    }

    /// Creates VMs and their namespaces, and waits until all VMs run.
    pub async fn start(&self, vms: impl IntoIterator<Item = Vm>) -> Result<()> {
        let mut namespace = String::new();
        for vm in vms {
            if vm.0.namespace() != namespace {
                namespace = vm.0.namespace().into();
                self.cluster.namespace(&namespace).await?;
            }
            for object in vm.storage() {
                self.cluster.apply(object).await?;
            }
            self.cluster.create(vm.0).await?;
        }
        eventually("the VMs run", async || {
            let world = World::read(&self.shared.objects).await?;
            let has_started = |vmi: &Object| {
                let is_equipped = world.current_pod(vmi).is_some_and(|pod| world.is_equipped(vmi, pod));
                vmi.is_finished()
                    || vmi.annotation(vm::STUCK).is_some()
                    || (vmi.phase() == "Running" && is_equipped)
            };
            let starting: Vec<_> =
                world.vmis.iter().filter(|vmi| !has_started(vmi)).map(Object::name).collect();
            ensure!(starting.is_empty(), "{starting:?} do not; last error: {:?}", self.record().last_error);
            Ok(())
        })
        .await
    }

    /// Merges changes into the VMI of this name. On a running one only KubeVirt itself may make them, as it
    /// does when the VirtualMachine is edited.
    pub async fn amend(&self, vm: &str, changes: Value) -> Result<()> {
        eventually(&format!("{vm} is changed"), async || {
            let vmis = self.shared.objects.list(Kind::Vmi).await?;
            let mut vmi = vmis.into_iter().find(|vmi| vmi.name() == vm).context("there is no such VM")?;
            merge(&mut vmi.0, changes.clone());
            Ok(self.shared.objects.replace_vmi(vmi).await.map(drop)?)
        })
        .await
    }

    /// Begins a migration as an admin would, aimed at a node or not, and returns its `namespace/name`.
    pub async fn migrate(&self, namespace: &str, vm: &str, to: Option<&str>) -> Result<String> {
        let key = self.cluster.create(migration(namespace, vm, to)).await?.key();
        // The record has it before any later one, which a list might put first.
        self.observe().await?;
        Ok(key)
    }

    /// Brings the record up to date, between two passes.
    async fn observe(&self) -> Result<World> {
        let _between_passes = self.shared.pass.lock().await;
        let world = World::read(&self.shared.objects).await?;
        self.shared.record().observe(&world);
        Ok(world)
    }

    /// The node of each running VM, by name.
    pub async fn placement(&self) -> Result<BTreeMap<String, String>> {
        let vmis = self.shared.objects.list(Kind::Vmi).await?;
        let running = vmis.iter().filter(|vmi| vmi.phase() == "Running");
        Ok(running.map(|vmi| (vmi.name().into(), vmi.text("/status/nodeName").into())).collect())
    }

    /// The pod that the VM of this name runs in.
    pub async fn launcher(&self, vm: &str) -> Result<Value> {
        let world = World::read(&self.shared.objects).await?;
        let pod = world.vmis.iter().find(|vmi| vmi.name() == vm).and_then(|vmi| world.current_pod(vmi));
        pod.map(|pod| pod.0.clone()).ok_or_else(|| anyhow::anyhow!("{vm} has no launcher"))
    }

    /// Waits until no VM is marked or migrating and the record is up to date, and returns it.
    pub async fn settled(&self) -> Result<Record> {
        eventually("no VM is on the move", async || {
            let world = self.observe().await?;
            let unsettled: Vec<_> = (world.vmis.iter())
                .filter(|vmi| {
                    let losing_pod = world.current_pod(vmi).is_none_or(|pod| pod.is_deleting());
                    world.is_moving(vmi) || (vmi.phase() == "Running" && losing_pod)
                })
                .map(|vmi| vmi.name())
                .collect();
            ensure!(unsettled.is_empty(), "{unsettled:?} are; {:#?}", self.record());
            Ok(self.record())
        })
        .await
    }

    /// [`Cluster::reset`], and the same for VMs, settings and the record.
    pub async fn reset(&self) -> Result<()> {
        self.delete_machines().await?;
        let objects = &self.shared.objects;
        for vmi in objects.list(Kind::Vmi).await? {
            objects.delete(Kind::Vmi, &vmi).await?;
        }
        self.cluster.reset().await?;
        eventually("no VM or migration is left", async || {
            let migrations = objects.list(Kind::Migration).await?;
            for migration in &migrations {
                objects.delete(Kind::Migration, migration).await?;
            }
            let left = objects.list(Kind::Vmi).await?.len() + migrations.len();
            ensure!(left == 0, "{left} are; last error: {:?}", self.record().last_error);
            Ok(())
        })
        .await?;
        let before = std::mem::take(&mut *self.shared.settings());
        if before.release != Release::Current {
            self.set_release(Release::Current).await?;
        } else if before.webhook != Webhook::Up {
            self.set_webhook(Webhook::Up).await?;
        }
        self.configure(json!({})).await?;
        let _between_passes = self.shared.pass.lock().await;
        *self.shared.record() = Record::default();
        Ok(())
    }
}

fn migration(namespace: &str, vm: &str, to: Option<&str>) -> Value {
    let mut spec = json!({"vmiName": vm});
    if let Some(node) = to {
        spec["addedNodeSelector"] = json!({"kubernetes.io/hostname": node});
    }
    json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstanceMigration",
        "metadata": {"namespace": namespace, "generateName": "by-hand-"},
        "spec": spec,
    })
}
