//! VirtualMachines. The stand-in has no controller for them, so it makes each one's instance at once.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{KubeVirt, Vm};
use crate::Json;
use crate::builders::merge;
use crate::wait::eventually;

const MACHINES: &str = "virtualmachines";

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

    pub(super) async fn delete_machines(&self) -> Result<()> {
        for machine in self.cluster.list(MACHINES, "").await? {
            self.cluster.delete(MACHINES, &machine.key()).await?;
        }
        Ok(())
    }
}
