//! The faults. Each lasts until it has been felt, and is followed by a wait for recovery.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::churn::any_host;
use super::stage::{EVACUATED, FUSE, OPERATED, SHOP, SPARES, STATUS, Stage, TOTAL_CAP};
use super::{Fault, RECOVERY};
use crate::Json;
use crate::exporters::Usage;
use crate::kubevirt::{Vm, Webhook};
use crate::process::Signal;
use crate::wait::{eventually, eventually_within};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Episode {
    ApiServerRestart,
    EtcdRestart,
    ExpiredWatches,
    StalledWatches,
    TooManyRequests,
    ServerErrors,
    LostEvictionReplies,
    ExpiredTokens,
    UndecodablePod,
    ReplacedPod,
    DamagedStatus,
    WebhookFailsOpen,
    KilledLeader,
    FrozenLeader,
    Pause,
    Approval,
}

use Episode::*;

impl Episode {
    pub const ALL: [Self; 16] = [
        ApiServerRestart,
        EtcdRestart,
        ExpiredWatches,
        StalledWatches,
        TooManyRequests,
        ServerErrors,
        LostEvictionReplies,
        ExpiredTokens,
        UndecodablePod,
        ReplacedPod,
        DamagedStatus,
        WebhookFailsOpen,
        KilledLeader,
        FrozenLeader,
        Pause,
        Approval,
    ];

    /// A long soak gives up what resets the history or ends a process early, so that growth has time to show.
    pub(super) fn share_of_the_run(self) -> f32 {
        match self {
            DamagedStatus => 1.0 / 3.0,
            ApiServerRestart | EtcdRestart | KilledLeader | FrozenLeader | Pause | Approval => 2.0 / 3.0,
            _ => 1.0,
        }
    }
}

/// Every fault between the descheduler and Prometheus, in a seeded order.
pub(super) fn prometheus_faults(rng: &mut Rng) -> [Fault; 6] {
    let omit = Fault::OmitNode(any_host(rng));
    let mut faults =
        [Fault::Delay, Fault::Truncate, Fault::NotANumber, Fault::Oversize, Fault::Refuse(503), omit];
    rng.shuffle(&mut faults);
    faults
}

impl Stage {
    pub async fn play(&self, episode: Episode, rng: &mut Rng) -> Result<()> {
        self.announce(format_args!("{episode:?}"));
        let control_plane = self.cluster.control_plane();
        let outcome = async {
            match episode {
                ApiServerRestart | EtcdRestart => {
                    let server =
                        if episode == EtcdRestart { &control_plane.etcd } else { &control_plane.api_server };
                    self.both_replicas_run().await?;
                    server.stop();
                    self.admits_no_api().await;
                    sleep(Duration::from_millis(rng.u64(..1000))).await;
                    server.start()?;
                    control_plane.ready().await?;
                }
                ExpiredWatches => {
                    self.api.inject(Fault::ExpireWatches);
                    self.api.harmed(1).await?;
                }
                TooManyRequests => self.refuse(Fault::Refuse(429)).await?,
                ServerErrors => self.refuse(Fault::Refuse([500, 502, 503, 504][rng.usize(..4)])).await?,
                ExpiredTokens => self.refuse(Fault::ExpireTokens).await?,
                StalledWatches => self.stall_watches().await?,
                LostEvictionReplies => self.lose_replies().await?,
                UndecodablePod => self.garble_pod().await?,
                ReplacedPod => self.replace_pod().await?,
                DamagedStatus => self.damage_status(rng).await?,
                WebhookFailsOpen => self.fail_webhook().await?,
                KilledLeader => {
                    self.burst("crashing", &[any_host(rng), any_host(rng)]).await?;
                    sleep(Duration::from_millis(rng.u64(..1000))).await;
                    self.leader().await?.stop(Signal::KILL).await?;
                }
                FrozenLeader => self.freeze_leader().await?,
                Pause => self.pause().await?,
                Approval => self.approve().await?,
            }
            self.api.heal();
            self.recovers().await
        };
        outcome.await.with_context(|| format!("during or after {episode:?}"))
    }

    /// The kubelet stand-in starts nothing without the API server, and the standby must outlast the leader.
    pub async fn both_replicas_run(&self) -> Result<()> {
        eventually("both replicas run", async || {
            let running = self.replicas().len();
            ensure!(running == 2, "{running} do");
            Ok(())
        })
        .await
    }

    async fn refuse(&self, fault: Fault) -> Result<()> {
        self.api.inject(fault);
        self.api.harmed(20).await?;
        self.admits_no_api().await;
        Ok(())
    }

    /// A pod comes of age during the stall, so a descheduler that trusts its old view has work to do.
    async fn stall_watches(&self) -> Result<()> {
        self.pod(SHOP, &self.fresh_name("fuse"), SPARES[0]).await?;
        sleep(Duration::from_millis(300)).await;
        self.api.inject(Fault::StallWatches);
        let start = Timestamp::now();
        tokio::join!(self.admits_stalled_watches(), sleep(FUSE + Duration::from_secs(2)));
        self.notes.borrow_mut().stalls.push(start..Timestamp::now());
        Ok(())
    }

    /// More pods are due than a cycle may evict, so a lost reply that is not counted breaks the cap.
    async fn lose_replies(&self) -> Result<()> {
        self.api.inject(Fault::LoseEvictionReplies);
        self.burst("crashing", &[0, 0, 1, 1].map(|spare| SPARES[spare].to_owned())).await?;
        self.api.harmed(TOTAL_CAP + 1).await
    }

    async fn garble_pod(&self) -> Result<()> {
        let name = self.fresh_name("garbled");
        self.api.inject(Fault::GarblePod(name.clone()));
        let pod = self.pod(SHOP, &name, SPARES[0]).await?;
        self.admits_undecodable(&name).await;
        self.api.harmed(1).await?;
        self.api.heal();
        self.cluster.delete("pods", &pod.key()).await
    }

    /// While a pod's eviction is on its way, a healthy pod takes its name.
    async fn replace_pod(&self) -> Result<()> {
        let name = self.fresh_name("twin");
        self.api.inject(Fault::HoldEviction(name.clone()));
        let first = self.bait(SHOP, &name, SPARES[0]).await?;
        self.api.harmed(1).await?;
        self.remove(&first).await?;
        let second = self.pod(SHOP, &name, SPARES[0]).await?;
        self.api.heal();
        self.recovers().await?;
        if self.is_gone(&second).await? {
            self.notes.borrow_mut().protected.push(second);
            return Ok(());
        }
        self.remove(&second).await
    }

    async fn remove(&self, pod: &Value) -> Result<()> {
        eventually("the pod is removed", async || {
            self.cluster.delete("pods", &pod.key()).await?;
            ensure!(self.cluster.find("pods", &pod.key()).await?.is_none(), "it is terminating");
            Ok(())
        })
        .await
    }

    /// The damage is done as the leader ends, so that its successor reads it.
    async fn damage_status(&self, rng: &mut Rng) -> Result<()> {
        let damage = ["{\"version\":1,\"history\":{\"mo", "\u{feff}<html>", "{\"version\":1,\"history\":7}"]
            [rng.usize(..3)];
        self.leader().await?.stop(Signal::TERM).await?;
        self.cluster.patch("configmaps", STATUS, json!({"data": {"status.json": damage}})).await?;
        eventually("the status is written afresh", async || {
            ensure!(self.status().await?["lastCycle"].is_object(), "it has no cycle");
            Ok(())
        })
        .await
    }

    /// A VM is due to move while nothing but our own precondition stands between it and a shutdown.
    async fn fail_webhook(&self) -> Result<()> {
        self.kubevirt.set_webhook(Webhook::DownFailingOpen).await?;
        let name = self.fresh_name("exposed");
        self.kubevirt.start([Vm::new(EVACUATED, &name).usage(Usage::new(0.1, 1.0))]).await?;
        let launcher = self.kubevirt.launcher(&name).await?;
        self.api.inject(Fault::HoldEviction(launcher.name().to_owned()));
        self.make_bait(&launcher).await?;
        self.api.harmed(1).await?;
        self.admits_asking_to_move(launcher.uid()).await;
        self.api.heal();
        self.recovers().await?;
        self.cluster.delete("virtualmachineinstances", &format!("{EVACUATED}/{name}")).await?;
        self.kubevirt.set_webhook(Webhook::Up).await
    }

    /// The leader freezes with evictions still to make, and thaws once another has taken over.
    async fn freeze_leader(&self) -> Result<()> {
        let name = self.fresh_name("a-first");
        self.api.inject(Fault::HoldEviction(name.clone()));
        let hosts = [SPARES[1]; 2].map(String::from);
        tokio::try_join!(self.bait(SHOP, &name, SPARES[0]), self.burst("crashing", &hosts))?;
        self.api.harmed(1).await?;
        let leader = self.leader().await?;
        leader.signal(Signal::STOP)?;
        self.api.heal();
        self.recovers().await?;
        leader.stop(Signal::CONT).await.map(drop)
    }

    pub async fn trouble_prometheus(&self, fault: Fault, rng: &mut Rng) -> Result<()> {
        sleep(Duration::from_millis(rng.u64(2000..5000))).await;
        self.announce(format_args!("    Prometheus: {fault:?}"));
        self.prometheus.inject(fault.clone());
        self.prometheus.harmed(1).await?;
        match fault {
            Fault::Delay => sleep(Duration::from_millis(rng.u64(..4000))).await,
            _ => self.admits_bad_usage(&fault).await,
        }
        self.prometheus.heal();
        eventually_within("the leader is well again", RECOVERY, async || {
            let health = self.leader_now().await?.health().await?;
            ensure!(health == "ok", "{health}");
            Ok(())
        })
        .await
    }

    /// Has the operator go to Predictive and back, with bait waiting, and at times kills it on the way.
    pub async fn change_mode(&self, rng: &mut Rng) -> Result<()> {
        self.set_mode("Predictive", rng).await?;
        let start = Timestamp::now();
        let pod = self.bait(OPERATED, &self.fresh_name("crashing"), SPARES[0]).await?;
        sleep(Duration::from_millis(rng.u64(2000..5000))).await;
        self.notes.borrow_mut().predictive.push(start..Timestamp::now());
        self.set_mode("Automatic", rng).await?;
        self.evicts(pod).await.context("under the operator")
    }

    async fn set_mode(&self, mode: &str, rng: &mut Rng) -> Result<()> {
        self.announce(format_args!("        Operator: {mode}"));
        let spec = json!({
            "mode": mode, "profiles": ["LongLifecycle"], "deschedulingIntervalSeconds": 1,
            "profileCustomizations": {"namespaces": {"included": [OPERATED]}},
        });
        eventually("the spec is stored", async || self.cluster.set_spec(spec.clone()).await).await?;
        if rng.u8(..4) == 0 {
            sleep(Duration::from_millis(rng.u64(..300))).await;
            self.announce(format_args!("        Operator: SIGKILL"));
            self.cluster.operator().await?.stop(Signal::KILL).await?;
        }
        eventually(&format!("the operator reports {mode}"), async || {
            let status = &self.cluster.kube_descheduler().await?["status"];
            ensure!(status["mode"] == mode, "{status:#}");
            Ok(())
        })
        .await
    }
}
