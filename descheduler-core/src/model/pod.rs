use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Key, Labels, Level, Many, Mount, Name, Resources, Rules, Transitions, VM_KIND, read_name};

/// The annotation that names the host which we chose for a launcher.
pub const PLACED_ON: &str = "descheduler.openshift.io/placed-on";

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Name,
    pub node: Option<Name>,
    pub labels: Labels,
    pub owners: Arc<[Owner]>,
    pub created: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub terminating: bool,
    pub(crate) role: Arc<Role>,
    pub(crate) marks: Marks,
    pub(crate) spec: Arc<PodSpec>,
    pub(crate) state: Arc<PodState>,
    pub(crate) transitions: Transitions,
}

impl Pod {
    pub fn phase(&self) -> Phase {
        self.state.phase
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), Phase::Succeeded | Phase::Failed)
    }

    pub fn is_ready(&self) -> bool {
        self.state
            .conditions
            .iter()
            .any(|condition| &*condition.kind == "Ready" && &*condition.status == "True")
    }

    /// The host that we chose for it when it was created. The scheduler may have chosen another.
    pub fn placed_on(&self) -> Option<&Name> {
        self.state.placed_on.as_ref()
    }

    /// What the scheduler reserves for it.
    pub fn requests(&self) -> &Resources {
        &self.spec.requests
    }

    pub fn priority(&self) -> Option<i32> {
        self.spec.priority
    }

    /// Its controller or, failing that, its first owner.
    pub fn owner(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller).or(self.owners.first())
    }

    /// The VirtualMachineInstance that it runs, or ran.
    pub fn vm(&self) -> Option<Key> {
        match &*self.role {
            Role::Launcher { vm } => Some(self.key.sibling(vm)),
            _ => None,
        }
    }

    /// Whether ending it could stop a VM.
    pub fn runs_vm(&self) -> bool {
        matches!(*self.role, Role::Launcher { .. }) && !self.is_finished()
    }

    pub fn workload(&self) -> Workload {
        let (kind, name) = match (&*self.role, self.owner()) {
            (Role::Launcher { vm }, _) => (VM_KIND.into(), vm),
            (_, Some(owner)) => (owner.kind.clone(), &owner.name),
            (_, None) => ("Pod".into(), &self.key.name),
        };
        Workload { namespace: self.key.namespace.clone(), kind, name: name.clone() }
    }

    /// As an admin knows it: a VM by its own name.
    pub(crate) fn title(&self) -> String {
        self.vm().map_or_else(|| format!("pod {}", self.key), |vm| format!("VM {vm}"))
    }

    /// Why it is no workload: a drain leaves it alone, and it starts nowhere else if its node fails.
    pub(crate) fn fixture(&self) -> Option<Fixture> {
        match *self.role {
            _ if self.terminating || self.is_finished() => Some(Fixture::Ending),
            Role::Static => Some(Fixture::Static),
            Role::Hotplug => Some(Fixture::Hotplug),
            Role::Ordinary if self.owners.iter().any(|it| &*it.kind == "DaemonSet") => Some(Fixture::Daemon),
            _ => None,
        }
    }

    /// Whether it mounts a launcher's hotplugged disks, and so has to follow it.
    pub(crate) fn attaches_disks_to(&self, launcher: &Self) -> bool {
        *self.role == Role::Hotplug && self.owners.iter().any(|owner| owner.uid == launcher.uid)
    }

    /// Each condition, with the Unix second in which it last changed.
    pub(crate) fn conditions(&self) -> impl Iterator<Item = (&Condition, Option<i64>)> {
        self.state.conditions.iter().enumerate().map(|(index, it)| (it, self.transitions.get(index)))
    }

    /// The Unix second since which the scheduler has found it no node, if it still waits for one.
    pub(crate) fn unschedulable_since(&self) -> Option<i64> {
        if self.node.is_some() || self.state.nominated_to.is_some() || self.terminating {
            return None;
        }
        let is_refusal = |it: &Condition| (&*it.kind, &*it.reason) == ("PodScheduled", "Unschedulable");
        self.conditions().find(|(condition, _)| is_refusal(condition))?.1
    }

    /// A new pod like it, for which the scheduler has found no node so far.
    pub(crate) fn recreated(&self, now: Timestamp) -> Self {
        let refusal =
            Condition { kind: "PodScheduled".into(), status: "False".into(), reason: "Unschedulable".into() };
        Self {
            uid: self.key.simulated_uid(now),
            node: None,
            created: Some(now),
            terminating: false,
            state: Arc::new(PodState {
                phase: Phase::Pending,
                conditions: [refusal].into_iter().collect(),
                ..PodState::default()
            }),
            transitions: Transitions::new([Some(now)].into_iter()),
            ..self.clone()
        }
    }

    pub(crate) fn owned_by_any(&self, kinds: &[String]) -> bool {
        self.owners.iter().any(|owner| kinds.iter().any(|kind| **kind == *owner.kind))
    }
}

/// What outlives a pod's move: its VM, its controller or, failing those, the pod itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Workload {
    pub namespace: Name,
    pub kind: Name,
    pub name: Name,
}

impl Workload {
    pub(crate) fn of_vm(vm: &Key) -> Self {
        Self { namespace: vm.namespace.clone(), kind: VM_KIND.into(), name: vm.name.clone() }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Owner {
    #[serde(deserialize_with = "read_name")]
    pub kind: Name,
    #[serde(deserialize_with = "read_name")]
    pub name: Name,
    #[serde(deserialize_with = "read_name")]
    pub uid: Name,
    pub controller: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Ordinary,
    /// A static pod, or its mirror.
    Static,
    Launcher {
        vm: Name,
    },
    Hotplug,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fixture {
    Ending,
    Static,
    Hotplug,
    Daemon,
    /// It is pinned to its node and tolerates a cordon, so it would come straight back.
    Returning,
}

/// The descheduler's annotations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub evict: bool,
    /// `evict: "false"`.
    pub opted_out: bool,
    pub prefer_no_eviction: bool,
    /// Both `request-evict-only` and `eviction-in-progress`.
    pub evicting_in_background: bool,
    pub level: Option<Level>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodSpec {
    pub requests: Resources,
    pub limits: Resources,
    /// The CPU and memory that the scheduler's scores add for containers that request none.
    pub presumed: [i64; 2],
    /// It runs to an end, so that an eviction throws its work away.
    pub one_shot: bool,
    pub priority: Option<i32>,
    pub priority_class: Name,
    pub qos: Qos,
    pub rules: Rules,
    /// Sorted.
    pub images: Many<Name>,
    pub host_ports: Many<HostPort>,
    /// The name of an `emptyDir` or `hostPath` volume.
    pub local_volume: Option<Name>,
    /// The name of an `emptyDir` volume, whose data ends with the pod.
    pub empty_dir: Option<Name>,
    pub mounts: Many<Mount>,
    pub uses_device_claims: bool,
    pub device_claims: Many<Name>,
    /// Set for a launcher.
    pub compute: Option<Box<Compute>>,
}

/// The container of a launcher that runs the VM. KubeVirt sizes it afresh for each target pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Compute {
    pub requests: Resources,
    pub limits: Resources,
    /// The bytes that KubeVirt says it added for its own processes; zero where it does not say.
    pub overhead: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub(crate) enum Qos {
    BestEffort,
    Burstable,
    Guaranteed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct HostPort {
    #[serde(rename = "hostPort")]
    pub port: u16,
    protocol: Name,
    #[serde(rename = "hostIP")]
    ip: Name,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        fn or<'t>(text: &'t str, default: &'t str) -> &'t str {
            if text.is_empty() { default } else { text }
        }
        const EVERY_ADDRESS: &str = "0.0.0.0";
        let (ours, theirs) = (or(&self.ip, EVERY_ADDRESS), or(&other.ip, EVERY_ADDRESS));
        self.port == other.port
            && or(&self.protocol, "TCP") == or(&other.protocol, "TCP")
            && (ours == theirs || ours == EVERY_ADDRESS || theirs == EVERY_ADDRESS)
    }
}

/// A pod's status without its times, so that healthy replicas share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PodState {
    pub phase: Phase,
    pub reason: Option<Name>,
    pub conditions: Many<Condition>,
    /// The node on which the scheduler holds room for it, until it is bound.
    pub nominated_to: Option<Name>,
    /// The host that we chose for it when it was created.
    pub placed_on: Option<Name>,
    /// Whether the scheduler, which found it no node, blames other pods. `None` if it has not said.
    pub is_crowded_out: Option<bool>,
    /// When the grace period of a pod that is terminating is over.
    pub ends_by: Option<Timestamp>,
    /// Only containers that have restarted, are waiting or have ended.
    pub containers: Many<ContainerState>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Running => "Running",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Unknown => "Unknown",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Condition {
    pub kind: Name,
    pub status: Name,
    pub reason: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ContainerState {
    pub class: ContainerClass,
    pub restarts: u32,
    /// Why it is waiting or, with an exit code, why it ended.
    pub reason: Option<Name>,
    pub exit_code: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ContainerClass {
    Regular,
    Init,
    Ephemeral,
}

impl PodState {
    pub fn containers(&self, init: bool, ephemeral: bool) -> impl Iterator<Item = &ContainerState> + Clone {
        self.containers.iter().filter(move |container| match container.class {
            ContainerClass::Regular => true,
            ContainerClass::Init => init,
            ContainerClass::Ephemeral => ephemeral,
        })
    }
}
