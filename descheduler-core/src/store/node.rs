//! Nodes on the wire, and the changes to them that are worth an early cycle.

use serde::Deserialize;

use super::{
    pool::Pools,
    wire::{Annotations, Condition, Object, Wire, non_empty, stored_in},
};
use crate::model::{Drainer, Maintenance, Many, Name, Node, Resources, RollMark, SoftTaint, Taint, Update};

pub(super) type WireNode = Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    unschedulable: bool,
    taints: Many<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    allocatable: Option<Resources>,
    capacity: Option<Resources>,
    conditions: Many<Condition>,
    addresses: Many<Address>,
    #[serde(rename = "nodeInfo")]
    info: Info,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Info {
    kubelet_version: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    address: Name,
}

impl Wire for WireNode {
    stored_in!(nodes: Node);

    fn reduce(self, pools: &mut Pools) -> Node {
        let Self { mut metadata, spec, status } = self;
        let annotations = metadata.take_annotations();
        let soft = |taint: &Taint| SoftTaint::of(&taint.key, taint.effect.as_str());
        let has = |wanted: &SoftTaint| spec.taints.iter().any(|taint| soft(taint) == Some(*wanted));
        let allocatable = status.allocatable.or_else(|| status.capacity.clone()).unwrap_or_default();
        let readiness = Condition::find(&status.conditions, "Ready");
        Node {
            name: pools.names.share(metadata.name),
            labels: pools.labels(&metadata.labels),
            soft_taints: SoftTaint::ALL.into_iter().filter(has).collect(),
            taints: spec.taints.into_iter().filter(|taint| soft(taint).is_none()).collect(),
            cordoned: spec.unschedulable,
            ready: readiness.is_none_or(Condition::holds),
            capacity: status.capacity.unwrap_or_else(|| allocatable.clone()),
            allocatable,
            minor_version: status
                .info
                .kubelet_version
                .split('.')
                .nth(1)
                .and_then(|it| it.parse().ok())
                .unwrap_or(0),
            addresses: status.addresses.into_iter().map(|it| it.address).collect(),
            down_since: readiness.filter(|it| !it.holds()).and_then(|it| it.last_transition_time),
            created: metadata.creation_timestamp,
            maintenance: Maintenance {
                is_removed: metadata.deletion_timestamp.is_some(),
                ..maintenance(&annotations)
            },
            evacuate: annotations.evacuate,
        }
    }
}

fn maintenance(marks: &Annotations) -> Maintenance {
    let differs =
        |desired: &Option<Name>, current| non_empty(desired.clone()).is_some() && desired != current;
    let is_behind = differs(&marks.desired_config, &marks.current_config)
        || differs(&marks.desired_image, &marks.current_image);
    let is_degraded = matches!(marks.config_state.as_deref(), Some("Degraded" | "Unreconcilable"));
    let wants_drain = marks.desired_drain.as_ref().is_some_and(|it| it.starts_with("drain-"));
    let drainer = if wants_drain && marks.desired_drain != marks.applied_drain {
        Some(Drainer::MachineConfig)
    } else if marks.harvester_drain.is_some() || non_empty(marks.harvester_maintenance.clone()).is_some() {
        Some(Drainer::Harvester)
    } else {
        marks.kured_reboot.as_ref().map(|_| Drainer::Kured)
    };
    // A pool's configurations are named `rendered-<pool>-<hash>`.
    let rendered = marks.desired_config.as_deref().or(marks.current_config.as_deref());
    let pool = rendered.map(|name| name.rsplit_once('-').map_or("", |(pool, _)| pool));
    Maintenance {
        drainer,
        pool: pool.map(|pool| pool.trim_start_matches("rendered-").into()),
        update: is_behind.then_some(if is_degraded { Update::Degraded } else { Update::Working }),
        roll: marks.roll.as_deref().map(RollMark::read),
        is_removed: false,
    }
}

/// A change to a node after which pods may belong elsewhere. Our own soft taints are never one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeEvent {
    /// It is new, or ready again.
    Joined,
    Uncordoned,
    Tainted,
    Relabelled,
}

impl NodeEvent {
    pub(super) fn between(old: Option<&Node>, new: &Node) -> Option<Self> {
        let Some(old) = old.filter(|old| old.ready) else {
            return new.ready.then_some(Self::Joined);
        };
        if old.cordoned && !new.cordoned {
            Some(Self::Uncordoned)
        } else if old.taints != new.taints {
            Some(Self::Tainted)
        } else {
            (old.labels != new.labels).then_some(Self::Relabelled)
        }
    }
}
