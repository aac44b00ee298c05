//! VirtualMachines. The stand-in has no controller for them, so it makes each one's instance at once.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{KubeVirt, Vm};
use crate::Json;
use crate::builders::merge;
use crate::wait::eventually;

const MACHINES: &str = "virtualmachines";
const INSTANCES: &str = "virtualmachineinstances";

impl KubeVirt {
    /// Starts a VM from a VirtualMachine, which has `metadata` of its own.
    pub async fn start_machine(&self, Vm(mut instance): Vm, metadata: Value) -> Result<()> {
        let (namespace, name) = (instance.namespace(), instance.name());
        self.cluster.namespace(namespace).await?;
        let mut marks = instance["metadata"].clone();
        merge(&mut marks, json!({"namespace": null, "name": null}));
        let mut machine = json!({
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"runStrategy": "Always", "template": {"metadata": marks, "spec": instance["spec"]}},
        });
        merge(&mut machine["metadata"], metadata);
        let machine = self.cluster.create(machine).await?;
        if !self.is_real() {
            instance["metadata"]["ownerReferences"] = json!([{
                "apiVersion": machine["apiVersion"], "kind": machine["kind"],
                "name": machine.name(), "uid": machine.uid(), "controller": true,
            }]);
            self.cluster.create(instance).await?;
        }
        eventually("its instance is made", async || {
            self.cluster.find("virtualmachineinstances", &machine.key()).await?.context("there is none")
        })
        .await?;
        self.start([]).await
    }

    /// Ends the instance of a VM from [`Self::start_machine`], as fencing its host would. Returns once another
    /// has been made, which need not run yet.
    pub async fn restart_machine(&self, Vm(instance): Vm) -> Result<()> {
        let key = instance.key();
        let old = self.cluster.get(INSTANCES, &key).await?;
        self.cluster.delete(INSTANCES, &key).await?;
        eventually("its next instance is made", async || {
            let found = self.cluster.find(INSTANCES, &key).await?;
            if found.is_none() && !self.is_real() {
                let mut next = instance.clone();
                next["metadata"]["ownerReferences"] = old["metadata"]["ownerReferences"].clone();
                self.cluster.create(next).await?;
            }
            ensure!(found.is_some_and(|found| found.uid() != old.uid()), "there is no new one");
            Ok(())
        })
        .await
    }

    /// Shuts every VM down, and waits until their room is free.
    pub async fn shut_down_all(&self) -> Result<()> {
        self.delete_machines().await?;
        eventually("no VM is left", async || {
            let instances = self.cluster.list(INSTANCES, "").await?;
            for instance in &instances {
                self.cluster.delete(INSTANCES, &instance.key()).await?;
            }
            let mut launchers = self.cluster.list("pods", "").await?;
            launchers.retain(|pod| pod["metadata"]["labels"]["kubevirt.io"] == "virt-launcher");
            ensure!(instances.is_empty() && launchers.is_empty(), "{} launchers are", launchers.len());
            Ok(())
        })
        .await
    }

    pub(super) async fn delete_machines(&self) -> Result<()> {
        for machine in self.cluster.list(MACHINES, "").await? {
            self.cluster.delete(MACHINES, &machine.key()).await?;
        }
        Ok(())
    }
}
