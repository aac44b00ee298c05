//! What health, metrics and status must say while a fault lasts.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::stage::Stage;
use super::{Fault, RECOVERY};
use crate::process::Process;
use crate::wait::eventually_within;
use crate::{Json, text};

/// How long the product may take to admit to a fault that goes on.
const ADMISSION: Duration = Duration::from_secs(20);

async fn health_says(process: &Process, words: &str) -> Result<()> {
    let health = process.health().await?;
    ensure!(health.contains(words), "its health is {health:?}");
    Ok(())
}

async fn metrics_show(process: &Process, name: &str) -> Result<()> {
    ensure!(process.metric(name, &[]).await? > 0.0, "{name} is 0");
    Ok(())
}

impl Stage {
    /// Notes it if a fault is not owned up to in time.
    async fn admits(&self, fault: &str, limit: Duration, check: impl AsyncFn() -> Result<()>) {
        if let Err(error) = eventually_within(&format!("it owns up to {fault}"), limit, check).await {
            self.notes.borrow_mut().silences.push(format!("{error:#}"));
        }
    }

    async fn status_notes(&self, words: &str) -> Result<()> {
        let notes = self.status().await?["lastCycle"]["notes"].take();
        ensure!(notes.items().iter().any(|note| text(&note["message"]).contains(words)), "it notes {notes}");
        Ok(())
    }

    /// No status can be written meanwhile.
    pub async fn admits_no_api(&self) {
        self.admits("an API server that is of no use", ADMISSION, async || {
            let replicas = self.replicas();
            ensure!(!replicas.is_empty(), "no replica runs");
            for replica in &replicas {
                health_says(replica, "unwell").await?;
                if replica.metric("descheduler_leader", &[]).await? > 0.0 {
                    metrics_show(replica, "descheduler_watch_errors_total").await?;
                }
            }
            Ok(())
        })
        .await;
    }

    pub async fn admits_stalled_watches(&self) {
        self.admits("stalled watches", ADMISSION, async || {
            let leader = self.leader_now().await?;
            health_says(&leader, "the view of").await?;
            metrics_show(&leader, "descheduler_paused").await?;
            ensure!(self.status().await?["paused"].is_object(), "its status is not paused");
            Ok(())
        })
        .await;
    }

    /// The cycles go on around it, so the leader is well.
    pub async fn admits_undecodable(&self, pod: &str) {
        self.admits("an undecodable pod", ADMISSION, async || {
            metrics_show(&self.leader_now().await?, "descheduler_undecodable_objects_total").await?;
            self.status_notes(pod).await
        })
        .await;
    }

    /// Were the leader killed now, only this would tell its successor whose evacuation it is.
    pub async fn admits_asking_to_move(&self, uid: &str) {
        self.admits("a migration that it has asked for", ADMISSION, async || {
            let status = self.status().await?;
            let moves = status["history"]["moves"].items();
            ensure!(moves.iter().any(|record| record["move"]["uid"] == uid), "its status lacks it");
            Ok(())
        })
        .await;
    }

    /// Other faults may keep any leader from running a cycle for a while, so this waits as long as they do.
    pub async fn admits_bad_usage(&self, fault: &Fault) {
        let words = if *fault == Fault::NotANumber { "usage sample" } else { "Prometheus" };
        self.admits(&format!("{fault:?} from Prometheus"), RECOVERY, async || {
            if let Fault::OmitNode(node) = fault {
                return self.status_notes(&format!("Left out for lack of a usage sample: {node}")).await;
            }
            let leader = self.leader_now().await?;
            health_says(&leader, words).await?;
            metrics_show(&leader, "descheduler_last_cycle_failed").await?;
            self.status_notes(words).await
        })
        .await;
    }
}
