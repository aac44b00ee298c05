//! Reads starts, stops, migrations and drains off where each VM was and when each node was cordoned.

use std::collections::BTreeMap;

use descheduler_core::model::{Key, Name};
use descheduler_core::replay::{Arrival, Arrived, Event, EventKind, Events, HostEvent};
use jiff::Timestamp;

use super::archive::{STEP_SECONDS, Steps};

/// The latest steps may not have been scraped yet, so a VM without them has not stopped.
const UNSETTLED_STEPS: i64 = 2;

#[derive(Default)]
pub struct Whereabouts {
    /// For each VM, in order, the steps of each stay on a node.
    pub stays: BTreeMap<Key, Vec<(Name, Steps)>>,
    /// For each node, in order, the steps in which it was cordoned.
    pub cordons: BTreeMap<Name, Vec<Steps>>,
}

impl Whereabouts {
    pub fn note_cordon(&mut self, node: &Name, step: i64) {
        let cordons = self.cordons.entry(node.clone()).or_default();
        match cordons.last_mut().filter(|last| last.end == step) {
            Some(last) => last.end += 1,
            None => cordons.push(step..step + 1),
        }
    }

    /// What really happened in the `replayed` steps, and the part of it that a replay has to put up with too.
    pub fn tell(&self, replayed: &Steps) -> (Vec<Arrival>, Events) {
        let (mut arrivals, mut events) = (Vec::new(), Events::default());
        let mut add =
            |step: i64, what| events.events.push(Event { time: time(step.max(replayed.start)), what });
        for (node, cordon) in self.cordons.iter().flat_map(|(node, all)| all.iter().map(move |it| (node, it)))
        {
            if cordon.end > replayed.start {
                let event = if self.was_emptied(node, cordon) { HostEvent::Drain } else { HostEvent::Cordon };
                add(cordon.start, EventKind::Host(node.clone(), event));
                add(cordon.end, EventKind::Host(node.clone(), HostEvent::Back));
            }
        }
        for (vm, stays) in &self.stays {
            if stays.first().is_none_or(|(_, stay)| stay.start > replayed.start) {
                events.off.push(vm.clone());
            }
            for (index, (node, stay)) in stays.iter().enumerate() {
                let left = index.checked_sub(1).map(|earlier| &stays[earlier]);
                let by = match left.filter(|(_, earlier)| earlier.end == stay.start) {
                    Some((source, _)) if self.was_cordoned(source, stay.start) => Arrived::Drain,
                    Some(_) => Arrived::Migration,
                    None if index == 0 && stay.start <= replayed.start => Arrived::Earlier,
                    None => Arrived::Start,
                };
                arrivals.push(Arrival { time: time(stay.start), vm: vm.clone(), node: node.clone(), by });
                if by == Arrived::Start {
                    add(stay.start, EventKind::Start { vm: vm.clone(), on: Some(node.clone()) });
                }
                let next = stays.get(index + 1).map(|(_, next)| next.start);
                if next.map_or(stay.end + UNSETTLED_STEPS < replayed.end, |next| next > stay.end) {
                    add(stay.end, EventKind::Stop(vm.clone()));
                }
            }
        }
        arrivals.sort_by_key(|arrival| arrival.time);
        (arrivals, events)
    }

    /// A VM's new node can win its step only a little after the cordon has ended.
    fn was_cordoned(&self, node: &Name, step: i64) -> bool {
        self.cordons.get(node).into_iter().flatten().any(|cordon| (cordon.start..=cordon.end).contains(&step))
    }

    /// Whether it had VMs during a cordon, and none by its end.
    fn was_emptied(&self, node: &Name, cordon: &Steps) -> bool {
        let on_node = self.stays.values().flatten().filter(|(host, _)| host == node).map(|(_, stay)| stay);
        let mut met = on_node.filter(|stay| stay.start < cordon.end && stay.end >= cordon.start).peekable();
        met.peek().is_some() && met.all(|stay| stay.end <= cordon.end)
    }
}

/// When a step begins.
pub fn time(step: i64) -> Timestamp {
    Timestamp::from_second(step * STEP_SECONDS).unwrap_or(Timestamp::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(stays: &[(&str, Steps)], cordoned: Steps) -> (Vec<Arrived>, Vec<String>, usize) {
        let mut seen = Whereabouts::default();
        seen.stays
            .insert("vms/db".into(), stays.iter().map(|(node, it)| ((*node).into(), it.clone())).collect());
        cordoned.for_each(|step| seen.note_cordon(&"n1".into(), step));
        let (arrivals, events) = seen.tell(&(10..100));
        let word = |event: &Event| {
            let what = match &event.what {
                EventKind::Start { .. } => "Start".to_owned(),
                EventKind::Stop(_) => "Stop".to_owned(),
                EventKind::Host(_, event) => format!("{event:?}"),
            };
            format!("{what} {}", event.time.as_second() / STEP_SECONDS)
        };
        (
            arrivals.iter().map(|it| it.by).collect(),
            events.events.iter().map(word).collect(),
            events.off.len(),
        )
    }

    #[test]
    fn a_gap_is_a_stop_and_a_start_but_a_change_of_node_is_a_migration() {
        let (arrivals, events, off) = told(&[("n1", 9..20), ("n2", 20..30), ("n2", 50..99)], 0..0);
        assert_eq!(arrivals, [Arrived::Earlier, Arrived::Migration, Arrived::Start]);
        assert_eq!((events, off), (vec!["Stop 30".to_owned(), "Start 50".to_owned()], 0));
        assert_eq!(
            told(&[("n1", 40..60)], 0..0),
            (vec![Arrived::Start], vec!["Start 40".into(), "Stop 60".into()], 1)
        );
    }

    #[test]
    fn a_cordon_is_a_drain_only_if_the_host_was_emptied() {
        let (arrivals, events, _) = told(&[("n1", 9..21), ("n2", 21..100)], 20..30);
        assert_eq!(
            (arrivals[1], events),
            (Arrived::Drain, vec!["Drain 20".to_owned(), "Back 30".to_owned()])
        );
        assert_eq!(told(&[("n1", 9..100)], 20..30).1, ["Cordon 20", "Back 30"]);
    }
}
