//! Every right of the descheduler's account. The roles that we ship are made from these lists, and
//! `descheduler doctor` checks them.

use crate::model::Kind;

/// Some verbs on one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Right {
    pub purpose: Purpose,
    pub group: &'static str,
    /// With its subresource, if it has one.
    pub resource: &'static str,
    pub verbs: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Watch(Kind),
    Measure,
    WriteEvents,
    CheckScrapers,
    Evict,
    Migrate,
    CancelEvacuation,
    Taint,
    RegisterWebhook,
    KeepCertificate,
    CreateLease,
    HoldLease,
    KeepStatus,
    DeleteApprovals,
    AnswerApprovals,
    WatchOverOperator,
    ReportNoOperator,
}

impl Purpose {
    fn needs(self, verbs: &'static [&'static str], group: &'static str, resource: &'static str) -> Right {
        Right { purpose: self, group, resource, verbs }
    }

    fn needs_on(self, verbs: &'static [&'static str], kind: Kind) -> Right {
        self.needs(verbs, kind.group(), kind.plural())
    }
}

const LEASES: &str = "coordination.k8s.io";

/// In the whole cluster, in every mode.
pub fn to_observe() -> Vec<Right> {
    let mut rights = Vec::new();
    for &kind in Kind::ALL {
        rights.push(Purpose::Watch(kind).needs_on(&["get", "list", "watch"], kind));
    }
    for resource in ["nodes", "pods"] {
        rights.push(Purpose::Measure.needs(&["list"], "metrics.k8s.io", resource));
    }
    rights.push(Purpose::WriteEvents.needs(&["create", "patch"], "events.k8s.io", "events"));
    rights.push(Purpose::CheckScrapers.needs(&["create"], "authentication.k8s.io", "tokenreviews"));
    rights.push(Purpose::CheckScrapers.needs(&["create"], "authorization.k8s.io", "subjectaccessreviews"));
    rights
}

/// In the whole cluster, unless it only previews.
pub fn to_move() -> Vec<Right> {
    let cancel =
        |resource| Purpose::CancelEvacuation.needs(&["update"], "subresources.kubevirt.io", resource);
    vec![
        Purpose::Evict.needs(&["create"], "", "pods/eviction"),
        Purpose::Migrate.needs_on(&["create", "delete"], Kind::VirtualMachineInstanceMigration),
        // kube-apiserver authorizes the first segment of a subresource, and KubeVirt the whole of it.
        cancel("virtualmachineinstances/evacuate"),
        cancel("virtualmachineinstances/evacuate/cancel"),
    ]
}

/// In the whole cluster, for a Job that runs `apply` or `evacuate`: an operator's resource may pause moves.
pub fn to_see_pauses() -> Vec<Right> {
    let resource = Kind::KubeDescheduler;
    vec![Purpose::Watch(resource).needs_on(&["get", "list"], resource)]
}

/// Grant these only behind an admission policy that narrows them to the soft taints.
pub fn to_taint() -> Vec<Right> {
    vec![Purpose::Taint.needs_on(&["patch"], Kind::Node)]
}

/// For placement. Grant these only behind an admission policy that narrows them to the `caBundle`.
pub fn to_register_webhook() -> Vec<Right> {
    let group = "admissionregistration.k8s.io";
    vec![Purpose::RegisterWebhook.needs(&["get", "patch"], group, "mutatingwebhookconfigurations")]
}

/// For placement, in its own namespace.
pub fn to_keep_certificate() -> Vec<Right> {
    vec![Purpose::KeepCertificate.needs(&["get", "patch"], "", "secrets")]
}

/// In its own namespace. It cannot give itself an approval.
pub fn at_home() -> Vec<Right> {
    vec![
        Purpose::CreateLease.needs(&["create"], LEASES, "leases"),
        Purpose::HoldLease.needs(&["get", "patch"], LEASES, "leases"),
        Purpose::KeepStatus.needs(&["get", "patch"], "", "configmaps"),
        Purpose::Watch(Kind::MoveApproval).needs_on(&["list", "watch"], Kind::MoveApproval),
        Purpose::DeleteApprovals.needs_on(&["delete"], Kind::MoveApproval),
        Purpose::AnswerApprovals.needs(&["patch"], Kind::MoveApproval.group(), "moveapprovals/status"),
    ]
}

/// In its own namespace, if an operator runs it.
pub fn under_operator() -> Vec<Right> {
    let resource = Kind::KubeDescheduler;
    vec![
        Purpose::WatchOverOperator.needs(&["get"], LEASES, "leases"),
        Purpose::ReportNoOperator.needs(&["patch"], resource.group(), "kubedeschedulers/status"),
        Purpose::Watch(resource).needs_on(&["get", "list", "watch"], resource),
    ]
}
