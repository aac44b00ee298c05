//! When to measure the hosts of each move, and what to keep of that.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{Entry, FOLLOWED_FOR, Logbook, Share, entry::tenths};
use crate::{
    duration::after,
    model::{Cluster, Name},
    usage::Reading,
};

/// `metrics.k8s.io` lags by about this much, so a reading taken this soon still shows the time before a move.
const LAG: SignedDuration = SignedDuration::from_secs(30);
/// How late a reading of the present may be, and still stand for the time after a move.
const LATENESS: SignedDuration = SignedDuration::from_mins(10);

/// What a source of load can tell.
#[derive(Clone, Copy, Debug)]
pub struct LoadSource {
    /// Whether it can be asked about the past.
    pub remembers: bool,
    /// The time that a reading averages over. The one after a move is taken this long after its end.
    pub span: SignedDuration,
}

impl LoadSource {
    /// The times of the readings before and after a move, as far as those are missing and can be had `now`.
    fn due(self, entry: &Entry, now: Timestamp) -> [Option<Timestamp>; 2] {
        let (started, settled) = (entry.record.started, entry.record.ended.map(|end| after(end, self.span)));
        let (before, after) = if self.remembers {
            // Only the end of a move tells its target for sure.
            (settled.and_then(|_| self.round(started, 0)), settled.and_then(|time| self.round(time, 1)))
        } else {
            let now_for = |time: Timestamp, slack| (time <= now && now <= after(time, slack)).then_some(now);
            (now_for(started, LAG), settled.and_then(|time| now_for(time, LATENESS)))
        };
        [(before, &entry.before), (after, &entry.after)]
            .map(|(time, reading)| time.filter(|time| reading.is_none() && *time <= now))
    }

    /// Down to a tenth of the span, and `up` by that many, so that moves made together share a query.
    fn round(self, time: Timestamp, up: i64) -> Option<Timestamp> {
        let grain = (self.span.as_secs() / 10).max(1);
        Timestamp::from_second((time.as_second().div_euclid(grain) + up) * grain).ok()
    }
}

impl Logbook {
    /// The times for which the hosts' load is wanted.
    pub fn unmeasured(&self, load_source: LoadSource, now: Timestamp) -> BTreeSet<Timestamp> {
        self.recent(now).iter().flat_map(|entry| load_source.due(entry, now)).flatten().collect()
    }

    /// Takes the `readings` of all hosts, by the times that [`Self::unmeasured`] gave for the same `now`.
    pub fn measured(
        &mut self,
        load_source: LoadSource,
        readings: &BTreeMap<Timestamp, BTreeMap<Name, Reading>>,
        cluster: &Cluster,
        now: Timestamp,
    ) {
        let is_recent = |entry: &&mut Entry| now.duration_since(entry.record.started) <= FOLLOWED_FOR;
        for entry in self.entries.iter_mut().filter(is_recent) {
            let [before, after] = load_source.due(entry, now).map(|time| {
                let hosts = readings.get(&time?)?;
                let share = |host: &Name| Some((host.clone(), share(hosts.get(host)?, cluster, host)?));
                Some(entry.hosts().filter_map(share).collect())
            });
            (entry.before, entry.after) = (entry.before.take().or(before), entry.after.take().or(after));
        }
    }
}

fn share(reading: &Reading, cluster: &Cluster, host: &str) -> Option<Share> {
    let capacity = &cluster.node(host)?.capacity;
    Some(Share {
        cpu: tenths(100.0 * reading.cpu / (capacity.cpu as f64 / 1000.0))?,
        memory: tenths(100.0 * reading.memory / capacity.memory as f64)?,
    })
}
