//! Every move of the last weeks and what came of it, for people to read. No decision reads it.
//!
//! The descheduler and the commands all write to one logbook. Each reads it, adds its own news, and stores it
//! unless another has done so meanwhile.

mod entry;
mod measuring;
mod others;
mod stored;

pub use entry::{Entry, Origin, Prediction, Share};
use jiff::{SignedDuration, Timestamp};
pub use measuring::LoadSource;
pub use stored::{KEY, MAX_BYTES, MAX_ENTRIES, Unreadable};

use crate::{
    model::Cluster,
    record::{History, Outcome, Record},
};

/// After this long, nothing more is found out about a move.
pub const FOLLOWED_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, PartialEq)]
pub struct Logbook {
    /// How far back it reaches.
    since: Timestamp,
    /// Whether older moves were dropped for lack of room.
    is_full: bool,
    /// Oldest first.
    entries: Vec<Entry>,
}

/// What a writer has to add.
#[derive(Clone, Debug)]
pub enum News {
    Began(Entry),
    Ended(Record),
}

impl Logbook {
    pub fn new(now: Timestamp) -> Self {
        Self { since: now, is_full: false, entries: Vec::new() }
    }

    pub fn since(&self) -> Timestamp {
        self.since
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Oldest first.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Whoever made a move knows best, so this replaces what another writer has guessed. It may be repeated.
    pub fn add(&mut self, news: &News) {
        match news {
            News::Began(begun) => {
                if let Some(entry) = self.entry(&begun.record) {
                    entry.origin = begun.origin.clone();
                    (entry.size, entry.predicted) = (begun.size, begun.predicted.clone());
                    entry.before = entry.before.take().or_else(|| begun.before.clone());
                    entry.after = entry.after.take().or_else(|| begun.after.clone());
                }
            }
            News::Ended(record) => {
                if let Some(entry) = self.entry(record) {
                    entry.record = Entry::bare(record).record;
                }
            }
        }
    }

    /// Takes what it lacks from the descheduler's short history. That has the moves of a release without a
    /// logbook, and those of a process that was killed before it could write here.
    pub fn adopt(&mut self, history: &History) {
        // A move is stored as requested before it is sent, so it may never happen.
        for record in history.records().iter().filter(|record| record.outcome != Outcome::Requested) {
            let is_news = |entry: &&mut Entry| entry.record.outcome.is_pending() && record.ended.is_some();
            if let Some(entry) = self.entry(record).filter(is_news) {
                entry.record = Entry::bare(record).record;
            }
        }
    }

    /// Reads off the cluster how those moves ended that the descheduler's `history` does not follow, such as
    /// the moves of a command that did not wait.
    pub fn observe(&mut self, history: &History, cluster: &Cluster, now: Timestamp) {
        let is_followed =
            |record: &Record| history.records().iter().any(|other| identity(other) == identity(record));
        // Moves that have ended come along, so that no replacement pod stands for two.
        let records = self.recent(now).iter().map(|entry| &entry.record);
        let records: Vec<&Record> = records
            .filter(|it| !it.outcome.is_pending() || (it.started <= now && !is_followed(it)))
            .collect();
        if records.iter().any(|record| record.outcome.is_pending()) {
            for ended in History::of(records.into_iter().cloned().collect()).observe(cluster, now) {
                self.add(&News::Ended(ended.timed(cluster)));
            }
        }
    }

    fn recent(&self, now: Timestamp) -> &[Entry] {
        let is_old = |entry: &Entry| now.duration_since(entry.record.started) > FOLLOWED_FOR;
        &self.entries[self.entries.partition_point(is_old)..]
    }

    /// The entry for this move, which is added if need be. `None` if it has been dropped for its age.
    fn entry(&mut self, record: &Record) -> Option<&mut Entry> {
        let index = match self.entries.binary_search_by(|it| identity(&it.record).cmp(&identity(record))) {
            Ok(index) => index,
            Err(0) if self.is_full => return None,
            Err(index) => {
                self.since = self.since.min(record.started);
                self.entries.insert(index, Entry::bare(record));
                index
            }
        };
        self.entries.get_mut(index)
    }
}

fn identity(record: &Record) -> (Timestamp, &str) {
    (record.started, &record.made.uid)
}
