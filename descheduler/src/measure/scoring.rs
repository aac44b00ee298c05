//! The score of one VM on demand, and that of the cluster in the background.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use descheduler_core::model::{Cluster, Key};
use descheduler_core::policy::Policy;
use descheduler_core::preview::past::Periods;
use descheduler_core::score::{
    CONTENDED, PERIOD_SECONDS, PERIODS_A_DAY, PERIODS_A_WEEK, Score, Scores, Tally, VmScore,
};
use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::debug;

use super::archive::{STEPS_A_SLOT, slots_a_piece};
use super::narrow::Filter;
use super::past::Reader;
use super::prometheus::Prometheus;
use super::reply::Labels;
use super::samples::key;
use super::{Source, UsageCollector};
use crate::api;

/// How many VMs have a score of their own in the status and the metrics.
const MOST_NAMED: usize = 10;
/// A large cluster's week takes many rounds, and its hour is shown after the first.
const PIECES_A_ROUND: usize = 8;
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub async fn vm_score(source: &Source, vm: &Key, now: Timestamp) -> Result<Score> {
    Ok(score_of(&source.connect().await?, vm, now).await?)
}

pub(super) async fn score_of(prometheus: &Prometheus, vm: &Key, now: Timestamp) -> Result<Score, api::Error> {
    let end = Periods::number(now);
    let tallies = tally(prometheus, &Filter::vm(vm), end - PERIODS_A_WEEK..end).await?;
    Ok(Score::of(&tallies, end))
}

async fn tally(
    prometheus: &Prometheus,
    vms: &Filter,
    periods: Range<i64>,
) -> Result<BTreeMap<i64, Tally>, api::Error> {
    let query = format!(r#"count_values("name", ({}) > bool {CONTENDED})"#, vms.vm_wait());
    // Only periods that have ended are scored.
    let reader =
        Reader { prometheus, periods: Periods::between(periods.start, periods.end), now: Timestamp::MAX };
    let mut tallies = BTreeMap::<i64, Tally>::new();
    let on_series = |labels: Labels<'_>, counts: Vec<Option<f32>>| {
        for (period, count) in periods.clone().zip(counts) {
            let (tally, count) = (tallies.entry(period).or_default(), count.unwrap_or(0.0) as u32);
            tally.measured = tally.measured.saturating_add(count);
            if labels.name == "1" {
                tally.contended = count;
            }
        }
    };
    reader.each(&query, on_series).await?;
    Ok(tallies)
}

/// Keeps the cluster's score current. Each period is asked for once.
#[derive(Default)]
pub struct Scorer {
    history: ScoreHistory,
    round: JoinSet<Result<ScoreHistory>>,
    failed_at: Option<Instant>,
}

#[derive(Clone, Default)]
struct ScoreHistory {
    /// Of the Prometheus that it came from.
    url: String,
    fetched: Range<i64>,
    tallies: BTreeMap<i64, Tally>,
    worst: Vec<VmScore>,
}

impl Scorer {
    /// Begins a round if one is due, and does not wait for it. Returns what is known so far.
    pub fn tend(&mut self, collector: &UsageCollector, policy: &Policy, cluster: &Cluster) -> Option<Scores> {
        let url = &policy.prometheus().filter(|_| cluster.vms().next().is_some())?.url;
        if self.history.url != *url {
            *self = Self {
                history: ScoreHistory { url: url.clone(), ..ScoreHistory::default() },
                ..Self::default()
            };
        }
        match self.round.try_join_next().map(|joined| joined?) {
            Some(Ok(history)) => self.history = history,
            Some(Err(err)) => {
                debug!(err = format!("{err:#}"), "Cannot work out the score");
                self.failed_at = Some(Instant::now());
            }
            None => {}
        }
        let end = Periods::number(Timestamp::now());
        let is_whole = self.history.fetched == (end - PERIODS_A_WEEK..end);
        if !is_whole && self.round.is_empty() && self.failed_at.is_none_or(|at| at.elapsed() > RETRY_AFTER) {
            let piece = slots_a_piece(cluster) as i64 * STEPS_A_SLOT;
            self.round.spawn(self.history.clone().extend(collector.source(policy), piece, end));
        }
        self.history.scores(end)
    }
}

impl ScoreHistory {
    async fn extend(mut self, source: Source, piece: i64, end: i64) -> Result<Self> {
        let prometheus = source.connect().await?.commenting("score");
        let (start, has_new_period) = (end - PERIODS_A_WEEK, self.fetched.end < end);
        if !(start..=end).contains(&self.fetched.end) {
            self.fetched = end..end;
        }
        self.fetched.start = self.fetched.start.max(start);
        self.tallies.retain(|period, _| self.fetched.contains(period));
        for _ in 0..PIECES_A_ROUND {
            let Range { start: first, end: last } = self.fetched;
            let wanted =
                if last < end { last..end.min(last + piece) } else { start.max(first - piece)..first };
            if wanted.is_empty() {
                break;
            }
            self.fetched = first.min(wanted.start)..last.max(wanted.end);
            self.tallies.extend(tally(&prometheus, &Filter::everything(), wanted).await?);
        }
        if has_new_period {
            self.worst = worst(&prometheus, end).await?;
        }
        Ok(self)
    }

    /// `None` once Prometheus has not answered for two periods. A window counts only when all of it is in.
    fn scores(&self, now: i64) -> Option<Scores> {
        let Range { start, end } = self.fetched;
        let mut cluster = Score::of(&self.tallies, end);
        cluster.day = cluster.day.filter(|_| end - start >= PERIODS_A_DAY);
        cluster.week = cluster.week.filter(|_| end - start >= PERIODS_A_WEEK);
        (now - end <= 2 && cluster != Score::default()).then(|| Scores { cluster, worst: self.worst.clone() })
    }
}

async fn worst(prometheus: &Prometheus, end: i64) -> Result<Vec<VmScore>> {
    let contended = format!("({}) > {CONTENDED}", Filter::everything().vm_wait());
    // One second short of an hour holds twelve periods, whether or not Prometheus includes the left edge.
    let query = format!("topk({MOST_NAMED}, count_over_time(({contended})[3599s:{PERIOD_SECONDS}s]))");
    let (now, mut vms) = (Timestamp::from_second(end * PERIOD_SECONDS)?, Vec::new());
    prometheus.query(&query, Some(now.as_second()), |labels, _| vms.push(key(&labels, &labels.name))).await?;
    let mut worst = Vec::new();
    for vm in vms.into_iter().take(MOST_NAMED) {
        worst.push(VmScore { score: score_of(prometheus, &vm, now).await?, vm });
    }
    let hour = |it: &VmScore| it.score.hour.unwrap_or(100.0);
    worst.sort_by(|a, b| hour(a).total_cmp(&hour(b)).then(a.vm.cmp(&b.vm)));
    Ok(worst)
}
