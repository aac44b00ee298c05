//! The soak: our binaries work through proxies on a churning cluster while one fault follows another.
//!
//! Two replicas of a standalone descheduler evict pods and migrate VMs. Beside them the operator runs a
//! third, whose mode keeps changing, and a tenant makes mischief.
//! Safety is judged afterwards, from records that are not the product's. The README here lists the rules.

mod admissions;
mod churn;
mod episodes;
mod holds;
mod judge;
pub mod placement;
mod proxy;
mod rearranging;
mod stage;
mod tenant;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

pub use self::episodes::Episode;
pub use self::judge::{Report, Rule, Violation};
pub use self::proxy::{Answer, Fault, Proxy, Query};
use self::stage::Stage;

/// How long the product may take to act again. A move whose answer was lost holds its cap for two minutes.
const RECOVERY: Duration = Duration::from_secs(180);

pub struct Soak {
    /// Fixes the order of faults and the churn, though not their timing.
    pub seed: u64,
    /// Rounds begin until this has passed. There is always one.
    pub duration: Duration,
    /// A round runs each of these once, in a seeded order.
    pub episodes: Vec<Episode>,
    /// Turns guards off, to show that the judge notices: evictions lose their UID precondition on the way, a
    /// view of any age is trusted, and the descheduler is told of no level, window or pause. Nothing else goes
    /// on, lest other guards step in.
    pub unguarded: bool,
    /// Empties, drains and loses hosts, and starts pending VMs, meanwhile. The operator's descheduler is then
    /// left out, as it would obey the same annotation.
    pub rearranges: bool,
}

impl Soak {
    pub fn new(seed: u64, duration: Duration) -> Self {
        Self { seed, duration, episodes: Episode::ALL.into(), unguarded: false, rearranges: false }
    }

    fn has_operator(&self) -> bool {
        !self.unguarded && !self.rearranges
    }

    /// Fails if the product does not recover from a fault. What else it does wrong is in the report.
    pub async fn run(&self) -> Result<Report> {
        let stage = Stage::set(self).await?;
        let report = self.perform(&stage).await;
        if !report.as_ref().is_ok_and(|report| report.violations.is_empty() || self.unguarded) {
            eprintln!("{}", stage.cluster.diagnosis().await);
            if let Ok((leader, status)) = tokio::try_join!(stage.leader_now(), stage.status()) {
                eprintln!("---- the leader ----\n{}\n{:#}", leader.last_lines(25), status["lastCycle"]);
            }
        }
        report
    }

    async fn perform(&self, stage: &Stage) -> Result<Report> {
        let mut seeds = Rng::with_seed(self.seed);
        let [mut cluster_rng, mut prometheus_rng, mut operator_rng, churn_rng] =
            [(); 4].map(|()| seeds.fork());
        let (start, finished) = (Instant::now(), Cell::new(false));
        let cluster_faults = async {
            while !finished.get() {
                let mut round = self.episodes.clone();
                round.retain(|episode| {
                    self.duration.is_zero()
                        || start.elapsed() < self.duration.mul_f32(episode.share_of_the_run())
                });
                cluster_rng.shuffle(&mut round);
                for episode in round {
                    stage.play(episode, &mut cluster_rng).await?;
                }
                finished.set(start.elapsed() >= self.duration);
            }
            anyhow::Ok(())
        };
        let prometheus_faults = async {
            let mut rounds = 0;
            while !self.unguarded && (rounds == 0 || !finished.get()) {
                for fault in episodes::prometheus_faults(&mut prometheus_rng) {
                    if rounds == 0 || !finished.get() {
                        stage.trouble_prometheus(fault, &mut prometheus_rng).await?;
                    }
                }
                rounds += 1;
            }
            anyhow::Ok(())
        };
        let mode_changes = async {
            while !finished.get() && self.has_operator() {
                stage.change_mode(&mut operator_rng).await?;
            }
            anyhow::Ok(())
        };
        let rearrangements = async {
            while !finished.get() && self.rearranges {
                stage.empty_host().await?;
                stage.start_pending_vm().await?;
                stage.drain_host().await?;
                stage.lose_host().await?;
            }
            anyhow::Ok(())
        };
        let lanes =
            async { tokio::try_join!(cluster_faults, prometheus_faults, mode_changes, rearrangements) };
        tokio::select! {
            outcome = lanes => outcome?,
            never = stage.churn(churn_rng), if !self.unguarded => match never {},
        };
        stage.catches_up().await?;
        if let Some(tenant) = &stage.tenant {
            stage.end_mischief(tenant).await?;
        }
        Ok(stage.evidence().await?.judge())
    }
}
