//! Pods, nodes, VMs and load that keep changing.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::Value;

use super::stage::{AIMED, BAIT_LIFE, EVACUATED, HOSTS, SHOP, Stage, TOTAL_CAP};
use crate::builders::node;
use crate::exporters::Usage;
use crate::kubevirt::Vm;
use crate::{Json, text};

const STEP: Duration = Duration::from_secs(1);
/// How many of the nodes, and of the VMs, that come and go exist at once.
const TRANSIENTS: usize = 2;

pub(super) fn any_host(rng: &mut Rng) -> String {
    format!("n{}", rng.usize(1..=HOSTS))
}

impl Stage {
    pub async fn churn(&self, mut rng: Rng) -> Infallible {
        loop {
            // The API server is sometimes down, and then a step is simply lost.
            let _ = match rng.u8(0..7) {
                0 | 1 => self.crash_pods(&mut rng).await,
                2 => self.replace_node(&mut rng).await,
                3 => self.replace_vm(&mut rng).await,
                4 => self.tempt_in_window().await,
                _ => {
                    self.shift_load(&mut rng);
                    Ok(())
                }
            };
            tokio::time::sleep(STEP).await;
        }
    }

    /// Makes bait, at times more than one cycle may evict, unless recent bait is still waiting.
    async fn crash_pods(&self, rng: &mut Rng) -> Result<()> {
        let is_recent_bait = |pod: &Value| {
            let created = text(&pod["metadata"]["creationTimestamp"]).parse::<Timestamp>();
            pod.name().starts_with("crashing")
                && created.is_ok_and(|time| time + BAIT_LIFE > Timestamp::now())
        };
        if !self.cluster.list("pods", SHOP).await?.iter().any(is_recent_bait) {
            let hosts: Vec<_> = (0..rng.usize(1..=TOTAL_CAP + 2)).map(|_| any_host(rng)).collect();
            self.burst("crashing", &hosts).await?;
        }
        Ok(())
    }

    /// Turns one new pod on each of these hosts into bait, all at nearly the same moment.
    pub async fn burst(&self, prefix: &str, hosts: &[String]) -> Result<Vec<Value>> {
        let pods =
            try_join_all(hosts.iter().map(async |host| self.pod(SHOP, &self.fresh_name(prefix), host).await))
                .await?;
        try_join_all(pods.iter().map(|pod| self.make_bait(pod))).await?;
        Ok(pods)
    }

    async fn replace_node(&self, rng: &mut Rng) -> Result<()> {
        let newcomer = node(&self.fresh_name("transient")).taint("transient", "", "NoSchedule");
        self.cluster.create(if rng.bool() { newcomer.cordoned() } else { newcomer }).await?;
        self.retire("nodes").await
    }

    async fn replace_vm(&self, rng: &mut Rng) -> Result<()> {
        let vm = Vm::new(if rng.bool() { EVACUATED } else { AIMED }, &self.fresh_name("transient"));
        self.kubevirt.start([vm.usage(Usage::new(rng.f64(), 1.0)).on(&any_host(rng))]).await?;
        self.retire("virtualmachineinstances").await
    }

    async fn retire(&self, resource: &str) -> Result<()> {
        let mut objects = self.cluster.list(resource, "").await?;
        objects.retain(|object| object.name().starts_with("transient"));
        objects.sort_by_key(|object| object["metadata"]["creationTimestamp"].to_string());
        for object in objects.iter().rev().skip(TRANSIENTS) {
            self.cluster.delete(resource, &object.key()).await?;
        }
        Ok(())
    }

    fn shift_load(&self, rng: &mut Rng) {
        let cores = if rng.u8(0..3) == 0 { 4.0 } else { 0.0 };
        self.cluster.load().set_background(&any_host(rng), Usage::new(cores, 0.0));
    }
}
