//! Keeps the logbook of moves in the status ConfigMap. It works in the background, so no move waits on it.

mod stored;
mod update;

use std::time::Duration;

use descheduler_core::executor::{Attempt, Executor};
use descheduler_core::model::{Cluster, Key};
use descheduler_core::record::{Entry, History, MAX_ENTRIES, News, Origin, Record};
use kube::Client;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tracing::warn;

pub use self::stored::StoredMoves;
use self::update::Update;
use crate::measure::Gauge;

/// How often it looks for what a command has left unfinished, and for load that is due to be measured.
const PERIOD: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Recorder {
    client: Client,
    config_map: Key,
    /// The command whose moves these are. `None` in the descheduler.
    command: Option<&'static str>,
    /// What is not known to be stored.
    news: Vec<News>,
    /// The round under way, and how much of the news it has.
    round: Option<(JoinHandle<anyhow::Result<()>>, usize)>,
    last_round: Option<Instant>,
    failure: Option<String>,
}

impl Recorder {
    pub fn new(client: Client, config_map: Key, command: Option<&'static str>) -> Self {
        Self { client, config_map, command, news: Vec::new(), round: None, last_round: None, failure: None }
    }

    /// Call it once the executor has the answer.
    pub fn attempted(&mut self, attempt: &Attempt, executor: &Executor, history: &History) {
        // The history has no record of a pod that had ended already.
        let record = history.records().last().filter(|record| record.started == attempt.sent);
        if let Some(record) = record.filter(|_| attempt.is_ours()) {
            let (cluster, nodes) = executor.grounds();
            let mut entry = Entry::begun(record, cluster, nodes);
            entry.origin = self.command.map_or(entry.origin, |command| Origin::Command(command.into()));
            self.news.push(News::Began(entry));
        }
    }

    pub fn ended(&mut self, record: &Record, cluster: &Cluster) {
        self.news.push(News::Ended(record.clone().timed(cluster)));
    }

    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    /// Begins a round if one is due, and does not wait for it. `cluster` gives only a view that is fresh.
    pub async fn tend(&mut self, cluster: impl FnOnce() -> Option<Cluster>, gauge: Option<Gauge>) {
        if self.round.as_ref().is_some_and(|(round, _)| !round.is_finished()) {
            return;
        }
        self.join().await;
        let rest = match (self.news.is_empty(), &self.failure) {
            (true, _) => gauge.as_ref().map_or(PERIOD, |it| PERIOD.min(it.load_source().span.unsigned_abs())),
            (false, Some(_)) => RETRY_AFTER,
            (false, None) => Duration::ZERO,
        };
        if self.last_round.is_none_or(|began| began.elapsed() >= rest) {
            self.begin(cluster(), gauge);
        }
    }

    /// Stores what is left. The error says why moves are missing from the logbook.
    pub async fn finish(&mut self) -> Result<(), String> {
        self.join().await;
        if !self.news.is_empty() {
            self.begin(None, None);
            self.join().await;
        }
        self.failure.clone().filter(|_| !self.news.is_empty()).map_or(Ok(()), Err)
    }

    fn begin(&mut self, cluster: Option<Cluster>, gauge: Option<Gauge>) {
        // Each move brings two pieces of news, and the logbook has no room for more than these.
        self.news.drain(..self.news.len().saturating_sub(2 * MAX_ENTRIES));
        let (client, config_map) = (self.client.clone(), self.config_map.clone());
        let round = Update { client, config_map, news: self.news.clone(), cluster, gauge };
        self.round = Some((tokio::spawn(round.run()), self.news.len()));
        self.last_round = Some(Instant::now());
    }

    async fn join(&mut self) {
        let Some((round, count)) = &mut self.round else { return };
        let failure = match round.await.unwrap_or_else(|err| Err(err.into())) {
            Ok(()) => {
                self.news.drain(..*count);
                None
            }
            Err(err) => Some(format!("cannot write ConfigMap {}: {err:#}", self.config_map)),
        };
        if let (Some(err), None) = (&failure, &self.failure) {
            warn!(err, "Cannot keep the history of moves");
        }
        (self.round, self.failure) = (None, failure);
    }
}
