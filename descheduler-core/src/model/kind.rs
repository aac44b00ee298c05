use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! kinds {
    ($($name:ident: $kind:literal, $api_version:literal, $plural:literal;)*
     @own $($own:ident: $own_kind:literal, $own_version:literal, $own_plural:literal;)*) => {
        /// The kinds of object that decisions read.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind {
            $(#[serde(rename = $kind)] $name,)*
            $($own,)*
        }

        impl Kind {
            /// Those that are read from the whole cluster.
            pub const ALL: &[Self] = &[$(Self::$name),*];
            /// Those that count only in the descheduler's own namespace.
            pub const OWN: &[Self] = &[$(Self::$own),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => $kind,)* $(Self::$own => $own_kind),* }
            }

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$name => $api_version,)* $(Self::$own => $own_version),* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$name => $plural,)* $(Self::$own => $own_plural),* }
            }
        }
    };
}

kinds! {
    Node: "Node", "v1", "nodes";
    Pod: "Pod", "v1", "pods";
    Namespace: "Namespace", "v1", "namespaces";
    PriorityClass: "PriorityClass", "scheduling.k8s.io/v1", "priorityclasses";
    PodDisruptionBudget: "PodDisruptionBudget", "policy/v1", "poddisruptionbudgets";
    PersistentVolumeClaim: "PersistentVolumeClaim", "v1", "persistentvolumeclaims";
    PersistentVolume: "PersistentVolume", "v1", "persistentvolumes";
    CsiNode: "CSINode", "storage.k8s.io/v1", "csinodes";
    ResourceClaim: "ResourceClaim", "resource.k8s.io/v1", "resourceclaims";
    ResourceQuota: "ResourceQuota", "v1", "resourcequotas";
    VirtualMachineInstance: "VirtualMachineInstance", "kubevirt.io/v1", "virtualmachineinstances";
    VirtualMachineInstanceMigration:
        "VirtualMachineInstanceMigration", "kubevirt.io/v1", "virtualmachineinstancemigrations";
    KubeVirt: "KubeVirt", "kubevirt.io/v1", "kubevirts";
    MigrationPolicy: "MigrationPolicy", "migrations.kubevirt.io/v1alpha1", "migrationpolicies";
    Scheduler: "Scheduler", "config.openshift.io/v1", "schedulers";
    HarvesterUpgrade: "Upgrade", "harvesterhci.io/v1beta1", "upgrades";
    VirtualMachine: "VirtualMachine", "kubevirt.io/v1", "virtualmachines";
    ClusterResourceQuota: "ClusterResourceQuota", "quota.openshift.io/v1", "clusterresourcequotas";
    @own
    KubeDescheduler: "KubeDescheduler", "operator.openshift.io/v1", "kubedeschedulers";
    MoveApproval: "MoveApproval", "descheduler.openshift.io/v1", "moveapprovals";
}

impl Kind {
    /// The kind of an object with this `apiVersion` and `kind`, whichever version of its group it has.
    pub fn of(api_version: &str, kind: &str) -> Option<Self> {
        let mut kinds = Self::ALL.iter().chain(Self::OWN).copied();
        kinds.find(|known| known.name() == kind && known.group() == group_of(api_version))
    }

    pub fn group(self) -> &'static str {
        group_of(self.api_version())
    }

    /// The name that RBAC rules and kubectl use, such as `csinodes.storage.k8s.io`.
    pub fn resource(self) -> String {
        format!("{}.{}", self.plural(), self.group()).trim_end_matches('.').to_owned()
    }

    /// Whether nothing can be planned without it.
    pub fn is_essential(self) -> bool {
        matches!(self, Self::Node | Self::Pod)
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
