//! What admins say about who may move: levels and a pause.

use jiff::Timestamp;

use super::{Cluster, Key, Kind, Labels, Many, Name, Pod, Rules, Vm, pod::Workload};

/// The label or annotation that gives a level.
pub const AUTOMATION: &str = "descheduler.openshift.io/automation";

/// A value of [`AUTOMATION`], the laxest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Automatic,
    Manual,
    Disabled,
    /// It counts as `Disabled`.
    Unreadable,
}

impl Level {
    pub fn read(text: &str) -> Self {
        let levels = [("Automatic", Self::Automatic), ("Manual", Self::Manual), ("Disabled", Self::Disabled)];
        let found = levels.into_iter().find(|(name, _)| text.trim().eq_ignore_ascii_case(name));
        found.map_or(Self::Unreadable, |(_, level)| level)
    }
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// Whether an annotation's value says no, in any of the ways that people and YAML do.
pub(crate) fn is_no(value: &str) -> bool {
    ["false", "no", "off", "0"].iter().any(|no| value.trim().eq_ignore_ascii_case(no))
}

/// The annotations by which a VM asks to stay.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct OptOuts {
    /// `evict: "false"`.
    pub refuses_eviction: bool,
    pub prefers_no_eviction: bool,
}

impl OptOuts {
    pub fn or(self, other: Self) -> Self {
        Self {
            refuses_eviction: self.refuses_eviction || other.refuses_eviction,
            prefers_no_eviction: self.prefers_no_eviction || other.prefers_no_eviction,
        }
    }
}

/// A VirtualMachine. KubeVirt copies none of its own metadata to the running instance.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Machine {
    /// From its own metadata, or else its template's.
    pub level: Option<Level>,
    /// From its own metadata and its template's.
    pub opt_outs: OptOuts,
    pub labels: Labels,
    /// Those of its template, which no decision reads: they bind only once its instance has them.
    pub rules: Rules,
    /// The kind and name of its controller, such as a VirtualMachinePool.
    pub controller: Option<(Name, Name)>,
    pub instance_type: Option<Name>,
    /// Kept only while it is stopped.
    pub template: Option<Box<Template>>,
}

/// What a stopped VM would start as.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Template {
    pub vm: Vm,
    pub claims: Many<Name>,
    pub devices: Many<Name>,
    /// That of its huge pages, if it has them.
    pub page_size: Option<Name>,
}

/// The part of the KubeDescheduler that takes effect without a rollout.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Switches {
    /// Why it lets nothing move, if it does not.
    pub off: Option<&'static str>,
    pub pause: Option<Suspension>,
}

/// A pause that an admin has asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspension {
    pub until: Timestamp,
    pub reason: Option<Name>,
}

impl Suspension {
    pub(crate) fn new(until: Option<Timestamp>, reason: &Option<impl AsRef<str>>) -> Option<Self> {
        let reason = reason.as_ref().map(AsRef::as_ref).filter(|it| !it.is_empty()).map(Name::from);
        Some(Self { until: until?, reason })
    }
}

impl Cluster {
    /// The VirtualMachine of a launcher.
    pub(crate) fn machine(&self, pod: &Pod) -> Option<&Machine> {
        self.machines.get(&pod.vm()?)
    }

    /// Whether there is a VM of this name, running or not.
    pub fn may_start(&self, vm: &Key) -> bool {
        self.machines.get(vm).is_some() || self.vm(vm).is_some()
    }

    /// The VirtualMachines that have no instance.
    pub fn stopped_vms(&self) -> impl Iterator<Item = &Key> {
        self.machines.keys().filter(|key| self.vm(key).is_none())
    }

    /// The level that a workload has of its own, whatever its namespace says.
    pub(crate) fn own_level(&self, pod: &Pod) -> Option<Level> {
        let Some(vm) = pod.vm() else { return pod.marks.level };
        let of_machine = match self.machines.get(&vm) {
            Some(machine) => machine.level,
            None => self.is_unreadable(Kind::VirtualMachine, &vm).then_some(Level::Unreadable),
        };
        of_machine.or_else(|| self.vm(&vm)?.level).or(pod.marks.level)
    }

    /// Those of a VirtualMachine and of its instance together.
    pub(crate) fn opt_outs(&self, vm: &Key) -> OptOuts {
        let of_machine = self.machines.get(vm).map(|machine| machine.opt_outs).unwrap_or_default();
        of_machine.or(self.vm(vm).map(|vm| vm.opt_outs).unwrap_or_default())
    }

    /// Whose replicas a pod is one of. For a VM that is its pool, if it has one.
    pub(crate) fn owner_of(&self, pod: &Pod) -> Workload {
        match self.machine(pod).and_then(|machine| machine.controller.clone()) {
            Some((kind, name)) => Workload { namespace: pod.key.namespace.clone(), kind, name },
            None => pod.workload(),
        }
    }

    fn is_unreadable(&self, kind: Kind, key: &Key) -> bool {
        self.unreadable.contains_key(&(kind, key.clone()))
    }

    /// The pause in the KubeDescheduler, whether or not it has ended.
    pub fn suspension(&self) -> Option<&Suspension> {
        self.switches.values().filter_map(|it| it.pause.as_ref()).max_by_key(|pause| pause.until)
    }

    /// Why the KubeDescheduler of this name does not let its descheduler move anything, if it does not.
    pub fn switched_off(&self, resource: &Key) -> Option<&'static str> {
        match self.switches.get(resource) {
            Some(switches) => switches.off,
            None if self.hides(Kind::KubeDescheduler) => {
                Some("cannot be watched; grant list and watch on it")
            }
            None if self.is_unreadable(Kind::KubeDescheduler, resource) => Some("cannot be read"),
            None => Some("does not exist"),
        }
    }
}
