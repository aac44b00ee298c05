//! The demo's two scenes about pressure stall information (PSI).

use anyhow::{Result, ensure};

use super::MachineConfigs;
use crate::demo::Narrator;
use crate::text;

impl MachineConfigs {
    /// For Predictive mode, under a query that reads pressure.
    pub async fn show_psi_is_off(&self, narrator: &Narrator) -> Result<()> {
        let condition = self.cluster.reports("PSIAvailable", "False").await?;
        narrator
            .say("These nodes boot with PSI off. Turning it on reboots them, so the operator only says so:");
        narrator.quote(text(&condition["message"]));
        ensure!(self.rebooted().is_empty(), "Predictive mode rebooted {:?}", self.rebooted());
        Ok(())
    }

    /// For just after the switch to Automatic mode. Returns once every node has PSI.
    pub async fn show_psi_rollout(&self, narrator: &Narrator) -> Result<()> {
        narrator.say("The operator checks that every VM can be drained, and creates the MachineConfig.");
        self.cluster.reports("PSIAvailable", "True").await?;
        self.rolled_out().await?;
        narrator
            .kubectl(&self.cluster, &["get", "machineconfigs", "-l", "app.kubernetes.io/managed-by"])
            .await?;
        let rebooted = self.rebooted().join(", ");
        narrator.say(&format!("The machine config stand-in rebooted {rebooted} in turn, and PSI is on."));
        Ok(())
    }
}
