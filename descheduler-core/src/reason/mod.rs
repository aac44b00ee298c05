//! Why a pod stays where it is.

mod tenant;

use std::fmt;

use serde::{Deserialize, Serialize};
pub use tenant::for_tenant;

use crate::{
    duration::GoDuration,
    model::{Fixture, Name},
};

macro_rules! causes {
    ($($name:ident: $summary:literal, $remedy:literal;)*) => {
        /// The rule that keeps a pod. The set is bounded, so its names serve as metric labels.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Cause {
            $(#[doc = $summary] $name,)*
        }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),* }
            }

            /// The rule in an admin's words.
            pub fn summary(self) -> &'static str {
                match self { $(Self::$name => $summary),* }
            }

            /// What would change the answer.
            pub fn remedy(self) -> &'static str {
                match self { $(Self::$name => $remedy),* }
            }
        }
    };
}

causes! {
    Terminating: "it is already terminating", "Wait for it to end.";
    StaticPod: "it is a static or mirror pod", "Only its node's kubelet configuration can move it.";
    ProtectedNamespace: "its namespace is protected",
        "Only emptying its node moves it; a policy of your own lists them in protectedNamespaces.";
    OutOfScope: "it is outside the strategy's namespaces or label selector",
        "Widen the namespaces or the label selector.";
    NoOwner: "no controller would replace it",
        "Run it under a controller, or annotate it descheduler.alpha.kubernetes.io/evict.";
    DaemonSet: "it belongs to a DaemonSet", "List DaemonSetPods in podProtections.defaultDisabled.";
    SystemCritical: "it has a system-critical priority",
        "List SystemCriticalPods in podProtections.defaultDisabled.";
    Priority: "its priority is at or above the threshold", "Raise the priority threshold.";
    LocalStorage: "it uses local storage",
        "Add the EvictPodsWithLocalStorage profile, or list PodsWithLocalStorage in podProtections.defaultDisabled.";
    PersistentVolumeClaim: "it uses a persistent volume claim",
        "Add the EvictPodsWithPVC profile, or turn the PodsWithPVC protection off.";
    ResourceClaims: "it uses resource claims", "Turn the PodsWithResourceClaims protection off.";
    NoBudget: "no disruption budget covers it", "Give it a PodDisruptionBudget, or turn PodsWithoutPDB off.";
    LabelSelector: "it does not match the evictor's label selector", "Label it, or widen labelSelector.";
    NamespaceSelector: "its namespace does not match the evictor's selector",
        "Label the namespace, or widen namespaceLabelSelector.";
    MinReplicas: "its owner has too few replicas", "Scale it up, or lower minReplicas.";
    MinPodAge: "it is too young", "Wait, or lower minPodAge.";
    PreferNoEviction: "it is annotated descheduler.alpha.kubernetes.io/prefer-no-eviction",
        "Remove the annotation, whatever its value; a VM may have it in its own metadata or its template's.";
    HotplugPod: "it attaches a hotplugged disk to a VM", "It follows its VM, and is never moved alone.";
    VmEvictionStrategy: "eviction would not live-migrate this VM",
        "Set the VM's evictionStrategy to LiveMigrate, and restart it.";
    VmNotMigratable: "this VM cannot live-migrate",
        "Remove the obstacle that its LiveMigratable condition names.";
    VmUnknown: "it is not the running pod of a known VirtualMachineInstance",
        "Wait for the VM to run; a saved cluster must include its VirtualMachineInstance.";
    MissingRight: "a right that makes moving it safe is missing", "Grant that right to the descheduler.";
    Moving: "it is already moving", "Wait for the move to end.";
    Cooldown: "it migrated recently", "Wait, or shorten the migration cooldown.";
    BackedOff: "moving it did not work last time", "Find out why the move failed or came back, or wait.";
    Budget: "its disruption budget allows no disruption now", "Wait for its pods to be ready, or loosen the budget.";
    SeveralBudgets: "more than one disruption budget selects it, which the API refuses",
        "Make the budgets' selectors disjoint.";
    TotalLimit: "the limit for a cycle is reached", "Wait for the next cycle, or raise the total limit.";
    NodeLimit: "the limit for its node is reached", "Wait for the next cycle, or raise the limit per node.";
    SourceLimit: "its node is already shedding as many pods as the strategy allows",
        "Wait for the next cycle, or raise the strategy's evictionLimits.node.";
    NamespaceLimit: "the limit for its namespace is reached",
        "Wait for the next cycle, or raise the limit per namespace.";
    MigrationLimit: "KubeVirt has no migration slot free",
        "Wait for the migrations in flight, or raise KubeVirt's limits.";
    SingleNode: "the cycle has only one node", "Add a ready node, or widen nodeSelector.";
    NoFit: "no node that the strategy may use fits it", "Free room, or loosen what rules the other nodes out.";
    Quota: "its namespace's quota has no room for the pod that would take its place", "Raise the quota.";
    NoUsage: "its usage is not known", "Check that metrics are collected for it, or wait for history.";
    NotWorthMoving: "moving it would gain less than it costs", "Raise aggressiveness, to make smaller gains worth a move.";
    Refused: "the API refused its eviction", "See the refusal in the log.";
    Stale: "the cluster changed since the plan was made", "Make a new plan.";
    Plugin: "a plugin keeps it", "See that plugin's arguments.";
    Unreadable: "it cannot be read", "See the log for what in it could not be decoded.";
    VmNameTooLong: "KubeVirt cannot migrate a VM whose name has over 63 characters",
        "Create the VM again under a shorter name.";
    CannotFinish: "its migration could not finish",
        "Raise bandwidthPerMigration or completionTimeoutPerGiB, or set allowAutoConverge, in a MigrationPolicy.";
    VmFrozen: "its file systems are frozen", "Wait for the snapshot or backup to thaw them.";
    VmBackup: "it is being backed up", "Wait for the backup to end.";
    VmUtilityVolume: "a volume is attached to it for a backup or a memory dump", "Wait for that volume to be detached.";
    VmVolumeMigration: "its disks are moving to other volumes", "Wait for the volume migration to end, or cancel it.";
    VmRemoteMigration: "it is arriving from another cluster or namespace", "Wait for it to arrive.";
    OptedOut: "it is annotated descheduler.alpha.kubernetes.io/evict: \"false\"",
        "Remove the annotation; a VM may have it in its own metadata or its template's.";
    OneShot: "it runs to an end, and would lose its work",
        "Annotate it descheduler.alpha.kubernetes.io/evict, or set the evictor's balanceOneShotPods.";
    ComesBack: "the scheduler would put it back on the same node",
        "Change the rules or the requests that draw it there.";
    LandsBadly: "the scheduler would put it where that does not help",
        "Change the rules or the requests that draw it there.";
    Outranked: "moving it would harm something that matters more",
        "Loosen that rule, or add a node that meets it.";
    AwaitingRoom: "room is being cleared for it", "Wait for the next cycle after that migration has landed.";
    FailoverReserve: "moving it would take the failover reserve away", "Add a host, or lower failoverHosts.";
    NotVm: "it is no virtual machine, and only those are moved", "Add a profile that moves ordinary pods.";
    Disabled: "its automation level is Disabled",
        "Set descheduler.openshift.io/automation to Manual or Automatic, on it or on its namespace.";
    Manual: "its automation level is Manual", "Approve its move once that is recommended.";
    Window: "a window keeps it now", "Wait, or change the windows.";
    Paused: "an admin has paused all moves", "Wait, or run descheduler resume.";
    OwnerLimit: "the limit for its owner is reached", "Wait for the next cycle, or raise the limit per owner.";
    NoRoom: "no room can be made for it",
        "Add a host, shut VMs down, or loosen a required rule. A VM that is opted out, Manual or held by a window makes no room.";
    HostDown: "its node is down, and nothing can be moved off it",
        "Bring the node back, or have it fenced so that its workloads restart elsewhere.";
    Draining: "someone else is draining its node", "Wait for that drain, or uncordon the node.";
    Updating: "its move can wait, and the hosts of its pool are being updated", "Wait for the update to end.";
    EmptyDir: "it would lose the data in an emptyDir volume",
        "Pass --delete-emptydir-data, or add delete-emptydir-data to the node's annotation.";
    BudgetNeverOpens: "its disruption budget allows no disruption even when all its pods are ready",
        "Loosen the budget, or add a replica. A budget on VMs needs minAvailable, as a number.";
    SharedBudget: "its disruption budget is spent on a pod of another of these nodes, until that node is back",
        "Take these nodes one at a time.";
    StuckTerminating: "it is long past its time to end", "Find the finalizer or the volume that holds it.";
    VmWithoutPod: "it runs, but its pod is not in view", "A saved cluster must include the pods of every namespace.";
    StorageUnseen: "its storage is not in view, and may tie it to some nodes",
        "Save every PersistentVolumeClaim and PersistentVolume with the cluster, or get the right to list them.";
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Cause {
    /// This cause, with the object or figure behind it.
    pub fn with(self, detail: impl fmt::Display) -> Reason {
        Reason { detail: Some(detail.to_string().into()), ..self.into() }
    }

    /// Whether it would keep a workload on a node that is being emptied however long we waited.
    pub fn lasts(self) -> bool {
        use Cause::*;
        matches!(self, VmNotMigratable | VmEvictionStrategy | VmNameTooLong | NoOwner | NoFit | NoRoom)
            || matches!(self, MissingRight | SeveralBudgets | EmptyDir | HostDown)
            || matches!(self, BudgetNeverOpens | SharedBudget | StorageUnseen)
    }

    /// Whether it passes as soon as the moves under way have landed.
    pub(crate) fn is_cap(self) -> bool {
        use Cause::*;
        matches!(self, TotalLimit | NodeLimit | NamespaceLimit | OwnerLimit | MigrationLimit)
    }
}

impl From<Fixture> for Cause {
    fn from(fixture: Fixture) -> Self {
        match fixture {
            Fixture::Ending => Self::Terminating,
            Fixture::Static => Self::StaticPod,
            Fixture::Hotplug => Self::HotplugPod,
            Fixture::Daemon => Self::DaemonSet,
            Fixture::Returning => Self::ComesBack,
        }
    }
}

/// A [`Cause`], and the object or figure behind it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Name>,
    /// The whole length of the rest, for [`Cause::Cooldown`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cooldown: Option<GoDuration>,
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Self {
        Self { cause, detail: None, cooldown: None }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause.summary())?;
        self.detail.iter().try_for_each(|detail| write!(f, " ({detail})"))
    }
}
