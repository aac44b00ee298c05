//! The parts that our manifests have in common, whether the operator applies them or crd-gen writes them.

use k8s_openapi::{
    api::{apps::v1::DeploymentSpec, core::v1::*, rbac::v1 as rbac},
    apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString},
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::{catalog::kinds, facts::Labels};

/// Where the descheduler serves its probes and metrics.
pub(crate) const DESCHEDULER_PORT: u16 = 10258;
pub const REQUIRED_SCC: (&str, &str) = ("openshift.io/required-scc", "restricted-v2");
/// GKE refuses it outside `kube-system`.
pub const CRITICAL: &str = "system-cluster-critical";

/// Labels, annotations or data.
pub fn map<K: ToString, V: ToString>(pairs: impl IntoIterator<Item = (K, V)>) -> Option<Labels> {
    Some(pairs.into_iter().map(|(key, value)| (key.to_string(), value.to_string())).collect())
}

pub fn named(name: &str, namespace: Option<&str>) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), namespace: namespace.map(Into::into), ..Default::default() }
}

/// Grants a Role or a ClusterRole, by `kind`, to a service account.
pub fn binding(kind: &str, role: &str, account: &str, namespace: Option<&str>) -> rbac::RoleBinding {
    let role_ref =
        rbac::RoleRef { api_group: Some(kinds::ROLE.group.into()), kind: kind.into(), name: role.into() };
    let (kind, namespace) = (kinds::ACCOUNT.name.into(), namespace.map(Into::into));
    let subject = rbac::Subject { api_group: None, kind, name: account.into(), namespace };
    rbac::RoleBinding { role_ref, subjects: Some(vec![subject]), ..Default::default() }
}

/// A ValidatingAdmissionPolicy, and the binding that enforces it.
pub fn admission_policy(name: &str, spec: Value) -> [Value; 2] {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    [object("ValidatingAdmissionPolicy", spec), object("ValidatingAdmissionPolicyBinding", binding)]
}

/// One replica, selected by all of its labels.
pub fn deployment(template: PodTemplateSpec) -> DeploymentSpec {
    let mut spec = DeploymentSpec { replicas: Some(1), template, ..Default::default() };
    spec.selector.match_labels = spec.template.metadata.as_ref().and_then(|it| it.labels.clone());
    spec
}

pub fn template(labels: Option<Labels>, annotations: Option<Labels>, pod: PodSpec) -> PodTemplateSpec {
    PodTemplateSpec {
        metadata: Some(ObjectMeta { labels, annotations, ..Default::default() }),
        spec: Some(pod),
    }
}

pub fn descheduler_labels() -> Option<Labels> {
    map([("app", "descheduler")])
}

/// Leads to one port of the descheduler's pod.
pub(crate) fn descheduler_service(port_name: &str, port: i32) -> ServiceSpec {
    let port = ServicePort {
        name: Some(port_name.into()),
        port,
        target_port: Some(IntOrString::Int(port)),
        protocol: Some("TCP".into()),
        ..Default::default()
    };
    ServiceSpec { selector: descheduler_labels(), ports: Some(vec![port]), ..Default::default() }
}

pub fn descheduler_pod(account: &str, container: Container, volumes: Vec<Volume>) -> PodSpec {
    let priority_class_name = Some(CRITICAL.into());
    PodSpec { priority_class_name, volumes: Some(volumes), ..pod(account, container) }
}

pub fn descheduler_container(name: &str, image: &str, args: Vec<String>, probed: IntOrString) -> Container {
    Container {
        args: Some(args),
        liveness_probe: probe("/healthz", probed, 30, Some(10)),
        // Covers about 3,000 nodes; docs/performance.md has the measurements.
        resources: requests("50m", "128Mi"),
        ..container(name, image, "/bin/descheduler", DESCHEDULER_PORT)
    }
}

/// With a [`container`], it meets the `restricted` Pod Security Standard.
pub fn pod(account: &str, container: Container) -> PodSpec {
    PodSpec {
        service_account_name: Some(account.into()),
        security_context: Some(pod_security()),
        containers: vec![container],
        ..Default::default()
    }
}

pub fn container(name: &str, image: &str, program: &str, port: u16) -> Container {
    let port =
        ContainerPort { name: Some("https".into()), container_port: port.into(), ..Default::default() };
    Container {
        name: name.into(),
        image: Some(image.into()),
        command: Some(vec![program.into()]),
        ports: Some(vec![port]),
        security_context: Some(container_security()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Default::default()
    }
}

fn pod_security() -> PodSecurityContext {
    let seccomp_profile = Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None });
    PodSecurityContext { run_as_non_root: Some(true), seccomp_profile, ..Default::default() }
}

fn container_security() -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
        ..Default::default()
    }
}

pub fn requests(cpu: &str, memory: &str) -> Option<ResourceRequirements> {
    let requests = [("cpu", cpu), ("memory", memory)].map(|(name, it)| (name.into(), Quantity(it.into())));
    Some(ResourceRequirements { requests: Some(requests.into()), ..Default::default() })
}

pub fn probe(path: &str, port: IntOrString, period: i32, timeout_seconds: Option<i32>) -> Option<Probe> {
    let get =
        HTTPGetAction { path: Some(path.into()), port, scheme: Some("HTTPS".into()), ..Default::default() };
    Some(Probe { http_get: Some(get), period_seconds: Some(period), timeout_seconds, ..Default::default() })
}

pub fn pod_namespace() -> EnvVar {
    let field = ObjectFieldSelector { api_version: None, field_path: "metadata.namespace".into() };
    let source = EnvVarSource { field_ref: Some(field), ..Default::default() };
    EnvVar { name: "POD_NAMESPACE".into(), value: None, value_from: Some(source) }
}

pub fn config_map_volume(name: &str, config_map: &str, items: Option<Vec<KeyToPath>>) -> Volume {
    let source = ConfigMapVolumeSource { name: config_map.into(), items, ..Default::default() };
    Volume { name: name.into(), config_map: Some(source), ..Default::default() }
}

pub fn read_only(volume: &Volume, mount_path: String) -> VolumeMount {
    VolumeMount { name: volume.name.clone(), mount_path, read_only: Some(true), ..Default::default() }
}
