//! Every object that the operator manages. Its watches and its rights are derived from this list.
//!
//! Names are those of Red Hat's operator wherever it has the object, so that a takeover adopts in place.

use std::fmt;

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub group: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl Kind {
    const fn namespaced(group: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { group, name, plural, namespaced: true }
    }

    const fn global(group: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { group, name, plural, namespaced: false }
    }

    pub fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, "v1", self.name), self.plural)
    }

    pub fn api(self, client: &Client, namespace: &str) -> Api<DynamicObject> {
        if self.namespaced {
            Api::namespaced_with(client.clone(), namespace, &self.resource())
        } else {
            Api::all_with(client.clone(), &self.resource())
        }
    }

    pub const fn named(self, name: &'static str) -> Id {
        Id { kind: self, name }
    }
}

pub mod kinds {
    use super::Kind;

    const ADMISSION: &str = "admissionregistration.k8s.io";
    const CONFIG: &str = "config.openshift.io";
    const MACHINES: &str = "machineconfiguration.openshift.io";
    const MONITORING: &str = "monitoring.coreos.com";
    const RBAC: &str = "rbac.authorization.k8s.io";

    pub const ACCOUNT: Kind = Kind::namespaced("", "ServiceAccount", "serviceaccounts");
    pub const ADMISSION_BINDING: Kind =
        Kind::global(ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
    pub const ADMISSION_POLICY: Kind =
        Kind::global(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
    pub const API_SERVER: Kind = Kind::global(CONFIG, "APIServer", "apiservers");
    pub const CLUSTER_ROLE: Kind = Kind::global(RBAC, "ClusterRole", "clusterroles");
    pub const CLUSTER_ROLE_BINDING: Kind = Kind::global(RBAC, "ClusterRoleBinding", "clusterrolebindings");
    pub const CONFIG_MAP: Kind = Kind::namespaced("", "ConfigMap", "configmaps");
    pub const CONSOLE_LINK: Kind = Kind::global("console.openshift.io", "ConsoleLink", "consolelinks");
    pub const DEPLOYMENT: Kind = Kind::namespaced("apps", "Deployment", "deployments");
    pub const INFRASTRUCTURE: Kind = Kind::global(CONFIG, "Infrastructure", "infrastructures");
    pub const KUBE_DESCHEDULER: Kind =
        Kind::namespaced("operator.openshift.io", "KubeDescheduler", "kubedeschedulers");
    pub const MACHINE_CONFIG: Kind = Kind::global(MACHINES, "MachineConfig", "machineconfigs");
    pub const NAMESPACE: Kind = Kind::global("", "Namespace", "namespaces");
    pub const NODE: Kind = Kind::global("", "Node", "nodes");
    pub const OAUTH_CLIENT: Kind = Kind::global("oauth.openshift.io", "OAuthClient", "oauthclients");
    pub const POD: Kind = Kind::namespaced("", "Pod", "pods");
    pub const POOL: Kind = Kind::global(MACHINES, "MachineConfigPool", "machineconfigpools");
    pub const PROMETHEUS_RULE: Kind = Kind::namespaced(MONITORING, "PrometheusRule", "prometheusrules");
    pub const ROLE: Kind = Kind::namespaced(RBAC, "Role", "roles");
    pub const ROLE_BINDING: Kind = Kind::namespaced(RBAC, "RoleBinding", "rolebindings");
    pub const ROUTE: Kind = Kind::namespaced("route.openshift.io", "Route", "routes");
    pub const SCHEDULER: Kind = Kind::global(CONFIG, "Scheduler", "schedulers");
    pub const SECRET: Kind = Kind::namespaced("", "Secret", "secrets");
    pub const SERVICE: Kind = Kind::namespaced("", "Service", "services");
    pub const SERVICE_MONITOR: Kind = Kind::namespaced(MONITORING, "ServiceMonitor", "servicemonitors");
    pub const WEBHOOK: Kind =
        Kind::global(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
}

/// One object: in the operator's namespace, if its kind has namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub kind: Kind,
    pub name: &'static str,
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name)
    }
}

const OPERAND: &str = "openshift-descheduler-operand";
const MOVES: &str = "openshift-descheduler-operand-moves";
const TAINTS: &str = "openshift-descheduler-operand-taints";
const PLACEMENT: &str = "openshift-descheduler-operand-placement";
const SOFT_TAINTER: &str = "openshift-descheduler-softtainter";

pub const DEPLOYMENT: Id = kinds::DEPLOYMENT.named("descheduler");
pub const POLICY: Id = kinds::CONFIG_MAP.named("cluster");
/// Outlives the resource, as it holds the history of moves.
pub const REPORT: Id = kinds::CONFIG_MAP.named(descheduler_core::status::CONFIG_MAP);
pub const SERVICE_CA: Id = kinds::CONFIG_MAP.named("descheduler-service-ca");
pub const PSI_MANIFEST: Id = kinds::CONFIG_MAP.named("descheduler-psi");
/// Outlives the resource, so that a MachineConfig which an admin deleted is never brought back unasked.
pub const PSI_RECORD: Id = kinds::CONFIG_MAP.named("descheduler-psi-created");
pub const ACCOUNT: Id = kinds::ACCOUNT.named(OPERAND);
pub const CLUSTER_ROLE: Id = kinds::CLUSTER_ROLE.named(OPERAND);
pub const CLUSTER_ROLE_BINDING: Id = kinds::CLUSTER_ROLE_BINDING.named(OPERAND);
pub const ROLE: Id = kinds::ROLE.named(OPERAND);
pub const ROLE_BINDING: Id = kinds::ROLE_BINDING.named(OPERAND);
pub const MONITORING_VIEW_BINDING: Id = kinds::CLUSTER_ROLE_BINDING.named("cluster-monitoring-view-cr");
pub const MOVE_ROLE: Id = kinds::CLUSTER_ROLE.named(MOVES);
pub const MOVE_BINDING: Id = kinds::CLUSTER_ROLE_BINDING.named(MOVES);
pub const TAINT_ROLE: Id = kinds::CLUSTER_ROLE.named(TAINTS);
pub const TAINT_BINDING: Id = kinds::CLUSTER_ROLE_BINDING.named(TAINTS);
pub const GUARD: Id = kinds::ADMISSION_POLICY.named("openshift-descheduler-guard");
pub const GUARD_BINDING: Id = kinds::ADMISSION_BINDING.named(GUARD.name);
pub const WEBHOOK: Id = kinds::WEBHOOK.named(crate::placement::NAME);
pub const WEBHOOK_ROLE: Id = kinds::CLUSTER_ROLE.named(PLACEMENT);
pub const WEBHOOK_BINDING: Id = kinds::CLUSTER_ROLE_BINDING.named(PLACEMENT);
pub const PLACEMENT_SERVICE: Id = kinds::SERVICE.named(WEBHOOK.name);
pub const PLACEMENT_SECRET: Id = kinds::SECRET.named(WEBHOOK.name);
pub const CERTIFICATE_ROLE: Id = kinds::ROLE.named(PLACEMENT);
pub const CERTIFICATE_BINDING: Id = kinds::ROLE_BINDING.named(PLACEMENT);
pub const CONSOLE_SERVICE: Id = kinds::SERVICE.named("descheduler-console");
pub const CONSOLE_ROUTE: Id = kinds::ROUTE.named(CONSOLE_SERVICE.name);
pub const CONSOLE_LINK: Id = kinds::CONSOLE_LINK.named(CONSOLE_SERVICE.name);
pub const OAUTH_CLIENT: Id = kinds::OAUTH_CLIENT.named(CONSOLE_SERVICE.name);
pub const SERVICE: Id = kinds::SERVICE.named("metrics");
pub const SERVICE_MONITOR: Id = kinds::SERVICE_MONITOR.named("kube-descheduler");
pub const RULES: Id = kinds::PROMETHEUS_RULE.named("descheduler-rules");
pub const PSI_ALERT: Id = kinds::PROMETHEUS_RULE.named("descheduler-psi-alert");
pub const SCRAPE_ROLE: Id = kinds::ROLE.named("prometheus-k8s");
pub const SCRAPE_BINDING: Id = kinds::ROLE_BINDING.named("prometheus-k8s");

/// In the order in which to delete them: what acts goes before what permits it.
pub const MANAGED: [Id; 33] = [
    WEBHOOK,
    DEPLOYMENT,
    WEBHOOK_BINDING,
    WEBHOOK_ROLE,
    CERTIFICATE_BINDING,
    CERTIFICATE_ROLE,
    PLACEMENT_SERVICE,
    PLACEMENT_SECRET,
    MOVE_BINDING,
    MOVE_ROLE,
    TAINT_BINDING,
    TAINT_ROLE,
    POLICY,
    REPORT,
    SERVICE_CA,
    PSI_MANIFEST,
    PSI_RECORD,
    MONITORING_VIEW_BINDING,
    CLUSTER_ROLE_BINDING,
    CLUSTER_ROLE,
    ROLE_BINDING,
    ROLE,
    ACCOUNT,
    OAUTH_CLIENT,
    CONSOLE_LINK,
    CONSOLE_ROUTE,
    CONSOLE_SERVICE,
    SERVICE,
    SERVICE_MONITOR,
    RULES,
    PSI_ALERT,
    SCRAPE_BINDING,
    SCRAPE_ROLE,
];

/// Only ever created. A release that changes them must give them a new name, and retire this one.
pub const GUARDS: [Id; 2] = [GUARD, GUARD_BINDING];

/// Whether it is kept until the namespace goes.
pub fn is_record(id: Id) -> bool {
    [REPORT, PSI_RECORD].contains(&id)
}

/// Whether the resource owns it. Cluster-scoped objects can only go with the namespace, and the descheduler
/// must keep its account and rights until it has removed its taints.
pub fn goes_with_the_resource(id: Id) -> bool {
    id.kind.namespaced && !is_record(id) && ![ACCOUNT, ROLE, ROLE_BINDING].contains(&id)
}

/// The separate soft tainter of Red Hat's operator, and its guard. These are only ever deleted.
pub const RETIRED: [Id; 9] = [
    kinds::DEPLOYMENT.named("softtainter"),
    kinds::CLUSTER_ROLE_BINDING.named(SOFT_TAINTER),
    kinds::CLUSTER_ROLE_BINDING.named("openshift-descheduler-softtainter-monitoring"),
    kinds::CLUSTER_ROLE.named(SOFT_TAINTER),
    kinds::ROLE_BINDING.named(SOFT_TAINTER),
    kinds::ROLE.named(SOFT_TAINTER),
    kinds::ACCOUNT.named(SOFT_TAINTER),
    kinds::ADMISSION_BINDING.named("openshift-descheduler-softtainter-vap-binding"),
    kinds::ADMISSION_POLICY.named("openshift-descheduler-softtainter-vap"),
];

pub const SCHEDULER: Id = kinds::SCHEDULER.named("cluster");
pub const API_SERVER: Id = kinds::API_SERVER.named("cluster");
pub const INFRASTRUCTURE: Id = kinds::INFRASTRUCTURE.named("cluster");

/// OpenShift's settings, which are only read.
pub const OBSERVED: [Id; 3] = [SCHEDULER, API_SERVER, INFRASTRUCTURE];

/// The label, with the operator's name as its value, on everything that the operator creates.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
