//! The operator's own installation, for kustomize here and for OLM's bundle.

use anyhow::Result;
use descheduler_core::{
    resource::approval_definition,
    resource::{self, DEFAULT_NAMESPACE},
};
use descheduler_operator::{
    ACCOUNT, NAME, PORT,
    builders::{self, REQUIRED_SCC, map, named},
    rights,
};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{Container, EnvVar, Namespace, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::File;

/// Stands for the image of both binaries, which whoever installs must name.
pub const IMAGE: &str = "descheduler:unset";

pub fn files() -> Result<Vec<File>> {
    // Kustomize fills in the namespaces.
    let grants = Grants { account: ACCOUNT, namespace: None, binding_suffix: "" };
    let rbac = [
        vec![grants.account()],
        grants.in_cluster(ACCOUNT, rights::operator_cluster_rules()),
        grants.in_namespace(ACCOUNT, rights::operator_namespace_rules()),
    ];
    let metadata = ObjectMeta { labels: map([("name", NAME)]), ..named(NAME, None) };
    let deployment = Deployment { metadata, spec: deployment_spec(IMAGE), status: None };
    Ok(vec![
        File::yaml("manifests/operator/crd.yaml", &[resource::definition(), approval_definition()])?,
        File::yaml("manifests/operator/namespace.yaml", &[namespace()])?,
        File::yaml("manifests/operator/rbac.yaml", &rbac.concat())?,
        File::yaml("manifests/operator/deployment.yaml", &[deployment])?,
    ])
}

pub fn namespace() -> Value {
    let labels = map([
        ("openshift.io/cluster-monitoring", "true"),
        ("pod-security.kubernetes.io/enforce", "restricted"),
    ]);
    json!(Namespace {
        metadata: ObjectMeta { labels, ..named(DEFAULT_NAMESPACE, None) },
        ..Default::default()
    })
}

/// Makes a service account, and roles with their bindings to it.
pub struct Grants<'a> {
    pub account: &'a str,
    pub namespace: Option<&'a str>,
    /// What a binding's name adds to its role's.
    pub binding_suffix: &'a str,
}

impl Grants<'_> {
    pub fn account(&self) -> Value {
        json!(ServiceAccount { metadata: named(self.account, self.namespace), ..Default::default() })
    }

    pub fn in_cluster(&self, name: &str, rules: Vec<PolicyRule>) -> Vec<Value> {
        let role = ClusterRole { metadata: named(name, None), rules: Some(rules), aggregation_rule: None };
        let RoleBinding { metadata, role_ref, subjects } = self.binding("ClusterRole", name, None);
        vec![json!(role), json!(ClusterRoleBinding { metadata, role_ref, subjects })]
    }

    pub fn in_namespace(&self, name: &str, rules: Vec<PolicyRule>) -> Vec<Value> {
        let role = Role { metadata: named(name, self.namespace), rules: Some(rules) };
        vec![json!(role), json!(self.binding("Role", name, self.namespace))]
    }

    fn binding(&self, kind: &str, role: &str, namespace: Option<&str>) -> RoleBinding {
        let metadata = named(&format!("{role}{}", self.binding_suffix), namespace);
        RoleBinding { metadata, ..builders::binding(kind, role, self.account, self.namespace) }
    }
}

/// It names no namespace.
pub fn deployment_spec(image: &str) -> DeploymentSpec {
    let probe = |path, period| builders::probe(path, IntOrString::Int(PORT.into()), period, Some(5));
    let operand =
        EnvVar { name: "RELATED_IMAGE_OPERAND_IMAGE".into(), value: Some(image.into()), value_from: None };
    let container = Container {
        env: Some(vec![builders::pod_namespace(), operand]),
        readiness_probe: probe("/readyz", 5),
        liveness_probe: probe("/healthz", 30),
        resources: builders::requests("10m", "32Mi"),
        ..builders::container(NAME, image, "/bin/descheduler-operator", PORT)
    };
    let pod = builders::pod(ACCOUNT, container);
    builders::deployment(builders::template(map([("name", NAME)]), map([REQUIRED_SCC]), pod))
}
