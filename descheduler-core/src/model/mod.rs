//! The cluster, reduced to what decisions read. Replicas share whatever they have in common.

mod approval;
mod budget;
mod cluster;
pub(crate) mod control;
mod dimensions;
mod ground;
mod host;
mod host_pod;
mod key;
mod kind;
mod labels;
mod many;
mod migration_policy;
mod namespace;
pub(crate) mod node;
mod order;
mod placement;
pub(crate) mod pod;
mod resources;
mod roll;
mod selector;
mod storage;
mod table;
mod target_pod;
mod transitions;
mod vm;

pub use approval::{Approval, ApprovalState, ApprovalStatus, Approved};
pub(crate) use budget::{Budget, ClusterQuota, Quota};
pub use cluster::{Access, Cluster};
pub use control::{AUTOMATION, Level, Suspension};
pub(crate) use control::{Machine, OptOuts, Switches, Template, is_no};
pub use dimensions::Dimensions;
pub use ground::{GROUND, Ground};
pub use host::{Drainer, HostState};
pub(crate) use host::{Maintenance, Update, Updates};
pub(crate) use host_pod::{Drained, HostPod};
pub(crate) use key::read_name;
pub use key::{Key, Name};
pub use kind::Kind;
pub use labels::Labels;
pub(crate) use many::Many;
pub(crate) use migration_policy::{CopySettings, MigrationPolicy};
pub(crate) use namespace::Namespace;
pub(crate) use node::SoftTaint;
pub use node::{Effect, Node, Taint};
pub use order::{EVACUATE, Order};
pub(crate) use placement::{NodePolicy, NodeTerms, Preference, Toleration, WeightedTerm};
pub use placement::{NodeRules, PodTerm, Rules, Spread, Unsatisfiable};
pub(crate) use pod::{
    Compute, Condition, ContainerClass, ContainerState, Fixture, HostPort, Marks, PodSpec, PodState, Qos,
    Role,
};
pub use pod::{Owner, PLACED_ON, Phase, Pod};
pub use resources::{ResourceName, Resources};
pub use roll::{ROLL, RollMark, Stage};
pub use selector::{InvalidSelector, Selector};
pub(crate) use selector::{Operator, Requirement};
pub(crate) use storage::{Claim, CsiNode, DeviceClaim, Disk, Mount, Sharing, Volume};
pub(crate) use table::{Row, Rows, Table};
pub(crate) use transitions::Transitions;
pub(crate) use vm::{
    CpuModel, EvictionStrategy, Initiator, KubeVirt, LastMigration, Operation, VM_KIND, VmSize,
};
pub use vm::{Migration, MigrationPhase, Vm};

/// Where the priorities that Kubernetes keeps for itself begin.
pub(crate) const SYSTEM_CRITICAL: i32 = 2_000_000_000;
/// Every rendered policy protects these, whichever of them the platform has.
pub(crate) const PLATFORM_NAMESPACES: [&str; 4] = ["kube-system", "hypershift", "openshift", "openshift-*"];
pub(crate) const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// KubeVirt sets this label to `true` on the nodes that can run virtual machines.
pub const KUBEVIRT_NODE_LABEL: &str = "kubevirt.io/schedulable";
