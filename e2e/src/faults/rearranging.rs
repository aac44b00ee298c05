//! Hosts that are emptied, drained and lost, and pending VMs that are given room, while the faults go on.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::holds::Level;
use super::stage::{AIMED, Stage};
use crate::builders::NodeBuilder;
use crate::kubevirt::{self, Vm};
use crate::wait::{eventually, eventually_within};
use crate::{Json, text};

/// The label and the taint that keep these hosts and their VMs apart from the churn.
const DOCK: &str = "dock";
const EVACUATE: &str = "descheduler.openshift.io/evacuate";
const INSTANCES: &str = "virtualmachineinstances";
/// One fault after another may hold each of the moves up.
const LIMIT: Duration = Duration::from_secs(600);

/// Three hosts of 32 GiB.
pub(super) fn docks() -> [NodeBuilder; 3] {
    ["dock-1", "dock-2", "dock-3"].map(|name| {
        kubevirt::host(name, &["Icelake-Server"]).label(DOCK, "true").taint(DOCK, "", "NoSchedule")
    })
}

impl Stage {
    /// The host's VM fits nowhere until another has moved.
    pub async fn empty_host(&self) -> Result<()> {
        self.crowd_docks(16).await?;
        self.announce(format_args!("    Emptying dock-1"));
        self.order_evacuation(json!("true")).await?;
        eventually_within("dock-1 is reported empty", LIMIT, async || {
            let reports = self.status().await?["evacuations"].take();
            ensure!(reports[0]["state"] == "Empty", "the status says {reports}");
            Ok(())
        })
        .await?;
        let vms = eventually("the VMs are listed", async || self.docked_vms().await).await?;
        let hosts: Vec<&str> = vms.iter().map(|vm| text(&vm["status"]["nodeName"])).collect();
        ensure!(
            hosts.len() == 4 && !hosts.contains(&"dock-1"),
            "dock-1 is called empty, with VMs on {hosts:?}"
        );
        self.notes.borrow_mut().hosts_emptied += 1;
        self.order_evacuation(Value::Null).await?;
        self.clear_docks().await
    }

    pub async fn start_pending_vm(&self) -> Result<()> {
        self.crowd_docks(28).await?;
        self.announce(format_args!("    Starting a VM that fits nowhere"));
        self.run_docked(self.docked_vm(16)).await?;
        self.notes.borrow_mut().pending_vms_started += 1;
        self.clear_docks().await
    }

    /// Someone else's drain, whose VM fits nowhere until another has moved.
    pub async fn drain_host(&self) -> Result<()> {
        // The drain's migration is none of ours, so the caps do not count it.
        let vm = self.docked_vm(16).on("dock-1").stuck();
        self.run_docked(self.with_level(vm.clone(), Level::Disabled)).await?;
        self.crowd_other_docks().await?;
        self.announce(format_args!("    Draining dock-1"));
        self.set_dock(true, true).await?;
        // The mark that an eviction leaves. A real one would stop the VM while the webhook fails open.
        self.kubevirt.amend(vm.name(), json!({"status": {"evacuationNodeName": "dock-1"}})).await?;
        eventually_within("dock-1 is drained", LIMIT, async || {
            let host = self.kubevirt.placement().await?.remove(vm.name());
            ensure!(host.as_ref().is_some_and(|host| host != "dock-1"), "its VM is on {host:?}");
            Ok(())
        })
        .await?;
        let dock = eventually("dock-1 is read", async || self.cluster.get("nodes", "dock-1").await).await?;
        ensure!(dock["spec"]["unschedulable"] == true, "dock-1 was uncordoned");
        ensure!(
            !self.kubevirt.record().cancelled.iter().any(|it| it == vm.name()),
            "the drain was cancelled"
        );
        self.notes.borrow_mut().hosts_drained += 1;
        self.set_dock(true, false).await?;
        self.clear_docks().await
    }

    /// A host dies, and the VM that restarts in place of its own fits nowhere until another has moved.
    pub async fn lose_host(&self) -> Result<()> {
        self.crowd_docks(16).await?;
        self.announce(format_args!("    Losing dock-1"));
        self.set_dock(false, true).await?;
        eventually("its VM is fenced", async || {
            for vm in self.docked_vms().await?.iter().filter(|vm| vm["status"]["nodeName"] == "dock-1") {
                self.cluster.delete(INSTANCES, &vm.key()).await?;
            }
            Ok(())
        })
        .await?;
        self.run_docked(self.docked_vm(16)).await?;
        self.notes.borrow_mut().hosts_lost += 1;
        self.set_dock(true, false).await?;
        self.clear_docks().await
    }

    async fn set_dock(&self, is_ready: bool, is_cordoned: bool) -> Result<()> {
        eventually("dock-1 is patched", async || {
            self.cluster.kubelet().set_ready("dock-1", is_ready).await?;
            if is_cordoned {
                self.cluster.cordon("dock-1").await
            } else {
                self.cluster.uncordon("dock-1").await
            }
        })
        .await
    }

    /// Leaves room for 16 GiB on no other host, until the smallest VM has gone from the second to the third.
    async fn crowd_docks(&self, first_gib: u32) -> Result<()> {
        // It leaves only when its host is emptied.
        self.run_docked(self.with_level(self.docked_vm(first_gib).on("dock-1"), Level::Disabled)).await?;
        self.crowd_other_docks().await
    }

    async fn crowd_other_docks(&self) -> Result<()> {
        for (host, gib) in [("dock-3", 20), ("dock-2", 13), ("dock-2", 6)] {
            self.run_docked(self.docked_vm(gib).on(host)).await?;
        }
        Ok(())
    }

    fn docked_vm(&self, gib: u32) -> Vm {
        Vm::new(AIMED, &self.fresh_name(DOCK))
            .memory_gib(gib)
            .spec(&["nodeSelector", DOCK], "true")
            .spec(&["tolerations"], json!([{"key": DOCK, "operator": "Exists"}]))
    }

    /// Creates a VM and waits until it runs, through any outage.
    async fn run_docked(&self, vm: Vm) -> Result<()> {
        let key = format!("{AIMED}/{}", vm.name());
        eventually_within(&format!("{key} runs"), LIMIT, async || {
            if self.cluster.find(INSTANCES, &key).await?.is_none() {
                self.kubevirt.start([vm.clone()]).await?;
            }
            let found = self.cluster.find(INSTANCES, &key).await?.context("it is gone")?;
            ensure!(found["status"]["phase"] == "Running", "it is {}", found["status"]["phase"]);
            Ok(())
        })
        .await
    }

    /// A null takes the order back, and uncordons.
    async fn order_evacuation(&self, order: Value) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {EVACUATE: order}}, "spec": {"unschedulable": !order.is_null()}});
        eventually("dock-1 is patched", async || {
            self.cluster.patch("nodes", "dock-1", patch.clone()).await?;
            let reports = self.status().await?["evacuations"].take();
            ensure!(!order.is_null() || reports.is_null(), "the status still says {reports}");
            Ok(())
        })
        .await
    }

    async fn docked_vms(&self) -> Result<Vec<Value>> {
        let mut vms = self.cluster.list(INSTANCES, AIMED).await?;
        vms.retain(|vm| vm.name().starts_with(DOCK));
        Ok(vms)
    }

    async fn clear_docks(&self) -> Result<()> {
        eventually("the docks are empty", async || {
            for vm in self.docked_vms().await? {
                self.cluster.delete(INSTANCES, &vm.key()).await?;
            }
            let pods = self.cluster.list("pods", AIMED).await?;
            let holds_room = |pod: &&Value| {
                text(&pod["spec"]["nodeName"]).starts_with(DOCK) && pod["status"]["phase"] == "Running"
            };
            let left: Vec<&str> = pods.iter().filter(holds_room).map(|pod| pod.name()).collect();
            ensure!(left.is_empty(), "{left:?} are left");
            Ok(())
        })
        .await
    }
}
