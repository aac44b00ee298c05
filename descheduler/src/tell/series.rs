//! Counters whose labels come from the cluster, and whose number must therefore be bounded.

use std::collections::BTreeMap;
use std::fmt;

use descheduler_core::model::Name;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

const MAX_SERIES: usize = 5000;
/// Making room reads every series, so a cycle with thousands of new ones must not do it for each.
const DROPPED_AT_ONCE: usize = MAX_SERIES / 10;

/// A family of counters that, when full, drops the series that have been idle longest.
#[derive(Debug)]
pub struct BoundedCounters<const N: usize> {
    name: &'static str,
    help: &'static str,
    keys: [&'static str; N],
    /// Also expose it under its bare name, without `_total`.
    has_twin: bool,
    state: Mutex<Counts<N>>,
}

#[derive(Debug)]
struct Counts<const N: usize> {
    series: BTreeMap<[Name; N], Count>,
    clock: u64,
}

#[derive(Debug, Default)]
struct Count {
    count: u64,
    touched: u64,
}

impl<const N: usize> BoundedCounters<N> {
    pub fn new(name: &'static str, help: &'static str, keys: [&'static str; N]) -> Self {
        Self {
            name,
            help,
            keys,
            has_twin: false,
            state: Mutex::new(Counts { series: BTreeMap::new(), clock: 0 }),
        }
    }

    pub fn with_twin(self) -> Self {
        Self { has_twin: true, ..self }
    }

    pub fn inc(&self, values: [Name; N]) {
        let state = &mut *self.state.lock();
        state.clock += 1;
        let series = state.series.entry(values).or_default();
        *series = Count { count: series.count + 1, touched: state.clock };
        if state.series.len() > MAX_SERIES {
            let mut times: Vec<u64> = state.series.values().map(|series| series.touched).collect();
            let oldest_kept = *times.select_nth_unstable(DROPPED_AT_ONCE).1;
            state.series.retain(|_, series| series.touched >= oldest_kept);
        }
    }
}

impl<const N: usize> Collector for BoundedCounters<N> {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let state = self.state.lock();
        // The encoder puts `_total` after a counter's name, so the twin goes untyped.
        for kind in std::iter::once(MetricType::Counter).chain(self.has_twin.then_some(MetricType::Unknown)) {
            let mut family = encoder.encode_descriptor(self.name, self.help, None, kind)?;
            for (values, series) in &state.series {
                let labels: [(&str, &str); N] = std::array::from_fn(|i| (self.keys[i], &*values[i]));
                family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&series.count, None)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_idlest_series_make_room() {
        let counters = BoundedCounters::new("moves", "", ["node"]);
        for node in 0..MAX_SERIES + 10 {
            counters.inc(["busy".into()]);
            counters.inc([node.to_string().into()]);
        }
        let series = &counters.state.lock().series;
        assert_eq!(series.len(), MAX_SERIES + 11 - DROPPED_AT_ONCE);
        assert_eq!(series[&["busy".into()]].count, MAX_SERIES as u64 + 10);
        let has = |node: usize| series.contains_key(&[node.to_string().into()]);
        assert!(!has(DROPPED_AT_ONCE - 1) && has(DROPPED_AT_ONCE));
    }
}
