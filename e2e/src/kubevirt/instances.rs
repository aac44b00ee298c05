//! The life of a VMI outside a migration: its start, its pod's upkeep, its evacuation.

use serde_json::{Map, Value, json};

use super::objects::{self, CREATED_BY, EVACUATION, EVICTION_SOURCE, Kind, Object, World};
use super::vm::NOT_MIGRATABLE;
use super::{Release, Shared, pods};

const IN_PROGRESS: &str = "descheduler.alpha.kubernetes.io/eviction-in-progress";
const SYNCED: [&str; 2] =
    ["descheduler.alpha.kubernetes.io/evict", "descheduler.alpha.kubernetes.io/prefer-no-eviction"];

pub struct Instance<'a> {
    pub shared: &'a Shared,
    pub world: &'a World,
    pub vmi: &'a Object,
}

impl Instance<'_> {
    pub async fn reconcile(&self) -> kube::Result<()> {
        if self.vmi.is_finished() || self.vmi.is_deleting() {
            return Ok(());
        }
        if self.vmi.phase().is_empty() {
            return self.start().await;
        }
        let Some(pod) = self.world.current_pod(self.vmi).filter(|pod| !pod.is_deleting()) else {
            return Ok(());
        };
        self.annotate(pod).await?;
        self.tend_attachments().await?;
        self.evacuate().await
    }

    /// Makes the first launcher, and hands the VMI to virt-handler once that runs.
    async fn start(&self) -> kube::Result<()> {
        let Some(pod) = self.world.live_launchers(self.vmi).next() else {
            return self
                .shared
                .objects
                .create(Kind::Pod, pods::launcher(self.vmi, self.world))
                .await
                .map(drop);
        };
        self.tend_attachments().await?;
        if !self.world.is_equipped(self.vmi, pod) {
            return Ok(());
        }
        self.create_budget().await?;
        let (node, attachment) = (pod.text("/spec/nodeName"), self.world.attachment(pod).map(Object::name));
        let volumes: Vec<Value> = objects::hotplugged(self.vmi)
            .map(|volume| json!({"name": volume["name"], "target": "", "hotplugVolume": {"attachPodName": attachment}}))
            .collect();
        let scheduled = json!({
            "metadata": {"labels": {"kubevirt.io/nodeName": node}},
            "status": {
                "phase": "Scheduled",
                "nodeName": node,
                "conditions": [{"type": "Ready", "status": "True"}],
                "volumeStatus": volumes,
            },
        });
        self.shared.objects.patch(Kind::Vmi, self.vmi, scheduled).await.map(drop)
    }

    /// Up to 1.5, each VM that an eviction must not stop has a budget that allows no disruption.
    async fn create_budget(&self) -> kube::Result<()> {
        let guarded = match objects::eviction_strategy(self.vmi, &self.world.config) {
            "LiveMigrate" | "External" => true,
            "LiveMigrateIfPossible" => self.vmi.annotation(NOT_MIGRATABLE).is_none(),
            _ => false,
        };
        if !guarded || self.shared.settings().release == Release::Current {
            return Ok(());
        }
        let budget = json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {
                "namespace": self.vmi.namespace(),
                "generateName": "kubevirt-disruption-budget-",
                "ownerReferences": self.vmi.as_owner("kubevirt.io/v1", "VirtualMachineInstance"),
            },
            "spec": {"minAvailable": 1, "selector": {"matchLabels": {CREATED_BY: self.vmi.uid()}}},
        });
        self.shared.objects.create(Kind::Budget, budget).await.map(drop)
    }

    async fn annotate(&self, pod: &Object) -> kube::Result<()> {
        let wanted = if self.shared.settings().release == Release::Current {
            let mut wanted = SYNCED.map(|key| (key, self.vmi.annotation(key))).to_vec();
            wanted.push((IN_PROGRESS, objects::is_marked(self.vmi).then_some("true")));
            wanted
        } else {
            let evacuating = self.unfinished_migrations().any(|migration| {
                migration.annotation(EVACUATION).is_some() && self.world.target_pod(migration).is_some()
            });
            vec![(IN_PROGRESS, evacuating.then_some(""))]
        };
        let changes: Map<String, Value> = wanted
            .into_iter()
            .filter(|(key, value)| pod.annotation(key) != *value)
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        if !changes.is_empty() {
            self.shared.objects.patch(Kind::Pod, pod, json!({"metadata": {"annotations": changes}})).await?;
        }
        Ok(())
    }

    /// Each running launcher of a VM with hot-plugged disks has an attachment pod, a migration's target too.
    async fn tend_attachments(&self) -> kube::Result<()> {
        if objects::hotplugged(self.vmi).next().is_none() {
            return Ok(());
        }
        for launcher in self.world.pods.iter().filter(|pod| pod.label(CREATED_BY) == Some(self.vmi.uid())) {
            match self.world.attachment(launcher) {
                None if launcher.phase() == "Running" => {
                    self.shared.objects.create(Kind::Pod, pods::attachment(self.vmi, launcher)).await?;
                }
                Some(pod) if launcher.is_finished() => self.shared.objects.delete(Kind::Pod, pod).await?,
                _ => {}
            }
        }
        Ok(())
    }

    fn unfinished_migrations(&self) -> impl Iterator<Item = &Object> {
        self.world.migrations_of(self.vmi).filter(|migration| !migration.is_finished())
    }

    /// A marked VM gets one migration after another until it has left. `External` leaves it to its owner.
    async fn evacuate(&self) -> kube::Result<()> {
        let migrates = objects::eviction_strategy(self.vmi, &self.world.config).starts_with("LiveMigrate")
            && objects::is_migratable(self.vmi);
        let busy =
            self.unfinished_migrations().next().is_some() || self.world.live_launchers(self.vmi).count() > 1;
        if !objects::is_marked(self.vmi) || !migrates || busy {
            return Ok(());
        }
        let mut spec = json!({"vmiName": self.vmi.name()});
        if self.shared.settings().release == Release::Current {
            let descheduled = self.vmi.annotation(EVICTION_SOURCE) == Some("descheduler");
            spec["priority"] = if descheduled { "system-maintenance" } else { "system-critical" }.into();
        }
        let migration = json!({
            "apiVersion": "kubevirt.io/v1",
            "kind": "VirtualMachineInstanceMigration",
            "metadata": {
                "namespace": self.vmi.namespace(),
                "generateName": "kubevirt-evacuation-",
                "annotations": {EVACUATION: self.vmi.text("/status/nodeName")},
            },
            "spec": spec,
        });
        self.shared.objects.create(Kind::Migration, migration).await.map(drop)
    }
}
