//! What others do to VMs and hosts during a replay: the `--events` file.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    model::{Cluster, Key, Name},
    strict::{Path, Problem},
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Events {
    /// The cluster's VMs that do not run at the start.
    pub off: Vec<Key>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Event {
    pub time: Timestamp,
    pub what: EventKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    /// `on` is where it really started, if that is known.
    Start {
        vm: Key,
        on: Option<Name>,
    },
    Stop(Key),
    Host(Name, HostEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostEvent {
    Outdated,
    Cordon,
    Drain,
    Fail,
    Back,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    time: Timestamp,
    start: Option<Key>,
    stop: Option<Key>,
    outdated: Option<Name>,
    cordon: Option<Name>,
    drain: Option<Name>,
    fail: Option<Name>,
    back: Option<Name>,
}

impl TryFrom<Written> for Event {
    type Error = &'static str;

    fn try_from(it: Written) -> Result<Self, Self::Error> {
        let of_host = |name: Option<Name>, event| Some(EventKind::Host(name?, event));
        let given = [
            it.start.map(|vm| EventKind::Start { vm, on: None }),
            it.stop.map(EventKind::Stop),
            of_host(it.outdated, HostEvent::Outdated),
            of_host(it.cordon, HostEvent::Cordon),
            of_host(it.drain, HostEvent::Drain),
            of_host(it.fail, HostEvent::Fail),
            of_host(it.back, HostEvent::Back),
        ];
        let mut given = given.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(what), None) => Ok(Self { time: it.time, what }),
            _ => Err("an event needs exactly one of start, stop, outdated, cordon, drain, fail and back"),
        }
    }
}

impl Events {
    /// The events by time, and otherwise as written, unless one makes no sense for this cluster.
    pub(super) fn in_order(&self, cluster: &Cluster, from: Timestamp) -> Result<Vec<&Event>, Problem> {
        let launched: BTreeSet<Key> =
            cluster.pods().filter(|pod| pod.runs_vm()).filter_map(|pod| pod.vm()).collect();
        let is_known = |vm: &Key| launched.contains(vm) && cluster.vm(vm).is_some();
        let unknown = |vm: &Key| format!("the cluster has no VM {vm} with a launcher; write namespace/name");
        if let Some(index) = self.off.iter().position(|vm| !is_known(vm)) {
            return Err(Problem::at(Path::default().key("off").index(index), unknown(&self.off[index])));
        }
        let mut ordered: Vec<(usize, &Event)> = self.events.iter().enumerate().collect();
        ordered.sort_by_key(|(_, event)| event.time);
        let mut off: BTreeSet<&Key> = self.off.iter().collect();
        for &(index, event) in &ordered {
            let fault = match &event.what {
                _ if event.time < from => format!("it comes before the replay starts, at {from}"),
                EventKind::Start { vm, .. } | EventKind::Stop(vm) if !is_known(vm) => unknown(vm),
                EventKind::Start { vm, .. } if !off.remove(vm) => {
                    format!("{vm} is running then; stop it first, or list it under off")
                }
                EventKind::Stop(vm) if !off.insert(vm) => format!("{vm} is off already"),
                EventKind::Host(name, _) if cluster.node(name).is_none() => {
                    format!("the cluster has no node {name}")
                }
                _ => continue,
            };
            return Err(Problem::at(Path::default().key("events").index(index), fault));
        }
        Ok(ordered.into_iter().map(|(_, event)| event).collect())
    }
}
