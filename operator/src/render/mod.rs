//! The objects that a setup needs.

mod access;
pub mod approvers;
mod console;
mod deployment;
pub mod guard;
mod monitoring;
pub mod placement;

use descheduler_core::quantity::Quantity;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    builders::map,
    catalog::{self, Id, MANAGED_BY, kinds},
    facts::Facts,
    intent::Setup,
    psi,
};

pub struct Object {
    pub id: Id,
    /// All but `apiVersion` and `kind`.
    pub manifest: Value,
}

pub struct Inputs<'a> {
    pub setup: &'a Setup,
    pub facts: &'a Facts,
    pub image: &'a str,
    /// The UID of the KubeDescheduler.
    pub owner: &'a str,
    /// MachineConfigs to publish for an admin.
    pub psi_roles: &'a [String],
}

/// In the order in which to apply them. Those whose API the cluster lacks are left out.
pub fn objects(inputs: &Inputs) -> Vec<Object> {
    let Inputs { setup, facts, .. } = inputs;
    // The descheduler fills in its report.
    let mut parts =
        vec![(catalog::POLICY, data([("policy.yaml", &setup.policy_text)])), (catalog::REPORT, json!({}))];
    let own: Vec<_> = psi::own_configs(facts).map(|name| (name, "created")).collect();
    if !own.is_empty() {
        parts.push((catalog::PSI_RECORD, data(own)));
    }
    if uses_service_ca(setup, facts) {
        let mut bundle = ConfigMap::default();
        bundle.metadata.annotations = map([("service.beta.openshift.io/inject-cabundle", "true")]);
        parts.push((catalog::SERVICE_CA, json!(bundle)));
    }
    parts.extend(access::parts(setup, facts));
    if setup.places_vms() {
        parts.extend(placement::parts(&facts.namespace));
    }
    parts.push((catalog::DEPLOYMENT, json!(deployment::body(inputs))));
    parts.extend(monitoring::parts(setup, facts));
    if setup.has_console() {
        parts.extend(console::parts(facts));
    }
    if !inputs.psi_roles.is_empty() {
        let files = inputs.psi_roles.iter().map(|role| (format!("{role}.yaml"), psi::manifest_text(role)));
        parts.push((catalog::PSI_MANIFEST, data(files)));
    }
    parts.retain(|&(id, _)| facts.serves(id));
    parts.into_iter().map(|(id, body)| complete(id, body, facts, Some(inputs.owner))).collect()
}

/// The admission policy and its binding, which are needed with or without a resource.
pub fn guards(facts: &Facts) -> [Object; 2] {
    guard::parts().map(|(id, body)| complete(id, body, facts, None))
}

fn data(entries: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Value {
    json!(ConfigMap { data: map(entries), ..Default::default() })
}

/// Whether the descheduler talks to OpenShift's own Prometheus, whose certificate the service CA signs.
fn uses_service_ca(setup: &Setup, facts: &Facts) -> bool {
    let own_ca = setup.spec.prometheus.as_ref().is_some_and(|it| it.ca_config_map.is_some());
    let in_cluster = setup.spec.prometheus.as_ref().is_none_or(|it| it.url.contains(".svc"));
    facts.is_openshift() && setup.reads_prometheus() && in_cluster && !own_ca
}

/// What the garbage collector deletes the object with, should no operator be there to do it.
fn owner(id: Id, facts: &Facts, resource_uid: Option<&str>) -> Option<OwnerReference> {
    let (kind, name, uid) = match id.kind.namespaced {
        true if catalog::goes_with_the_resource(id) => {
            (kinds::KUBE_DESCHEDULER, descheduler_core::resource::NAME, resource_uid?)
        }
        true => return None,
        false => (kinds::NAMESPACE, &*facts.namespace, &*facts.home()?.uid),
    };
    Some(OwnerReference {
        api_version: kind.resource().api_version,
        kind: kind.name.into(),
        name: name.into(),
        uid: uid.into(),
        controller: id.kind.namespaced.then_some(true),
        block_owner_deletion: None,
    })
}

fn complete(id: Id, mut manifest: Value, facts: &Facts, resource_uid: Option<&str>) -> Object {
    let mut metadata = ObjectMeta::deserialize(&manifest["metadata"]).unwrap_or_default();
    metadata.name = Some(id.name.into());
    metadata.namespace = id.kind.namespaced.then(|| facts.namespace.clone());
    metadata.owner_references = owner(id, facts, resource_uid).map(|owner| vec![owner]);
    metadata.labels.get_or_insert_default().insert(MANAGED_BY.into(), crate::NAME.into());
    manifest["metadata"] = json!(metadata);
    if let Some(fields) = manifest.as_object_mut() {
        fields.retain(|key, _| key != "apiVersion" && key != "kind");
    }
    // Comparing fields cannot show that one is no longer wanted. This can.
    let hash = descheduler_core::policy::content_hash(&manifest.to_string());
    manifest["metadata"]["annotations"]["descheduler.openshift.io/manifest-hash"] = hash.into();
    Object { id, manifest }
}

impl Object {
    /// Whether `live` has every field as rendered. Defaults and others' fields do not count.
    pub fn matches(&self, live: &Value) -> bool {
        is_within(&self.manifest, live)
    }

    pub fn has_spec_of(&self, live: &Value) -> bool {
        is_within(&self.manifest["spec"], &live["spec"])
    }

    /// As it is sent.
    pub fn typed(&self) -> Value {
        let mut manifest = self.manifest.clone();
        manifest["apiVersion"] = self.id.kind.resource().api_version.into();
        manifest["kind"] = self.id.kind.name.into();
        manifest
    }
}

fn is_within(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Object(wanted), _) => wanted.iter().all(|(key, value)| is_within(value, &live[key])),
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len()
                && wanted.iter().zip(live).all(|(wanted, live)| is_within(wanted, live))
        }
        // The API server drops an empty string, and rewrites an amount such as 0.5 as 500m.
        (Value::String(wanted), Value::Null) => wanted.is_empty(),
        (Value::String(wanted), Value::String(live)) if wanted != live => {
            wanted.parse::<Quantity>().is_ok_and(|amount| live.parse() == Ok(amount))
        }
        _ => wanted == live,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::intent::tests::{openshift, plain};

    fn rendered(spec: Value, facts: Facts) -> Vec<Object> {
        let facts = catalog::MANAGED.into_iter().fold(facts, |facts, id| facts.with(id, json!({})));
        let setup = &Setup::new(&spec, &facts).unwrap();
        objects(&Inputs { setup, facts: &facts, image: "image", owner: "uid", psi_roles: &[] })
    }

    fn find(objects: &[Object], id: Id) -> Option<&Value> {
        objects.iter().find(|object| object.id == id).map(|object| &object.manifest)
    }

    fn kubevirt(mode: &str, custom: Value) -> Value {
        json!({"profiles": ["KubeVirtRelieveAndMigrate"], "mode": mode, "profileCustomizations": custom})
    }

    #[test]
    fn only_an_automatic_soft_tainter_may_patch_nodes() {
        let may_patch = |spec| find(&rendered(spec, openshift()), catalog::TAINT_BINDING).is_some();
        assert!(!may_patch(kubevirt("Predictive", json!({}))));
        assert!(!may_patch(kubevirt("Automatic", json!({"softTainter": false}))));
        let objects = rendered(kubevirt("Automatic", json!({})), openshift());
        let order = [catalog::MOVE_BINDING, catalog::TAINT_BINDING, catalog::DEPLOYMENT];
        assert!(order.map(|id| objects.iter().position(|object| object.id == id).unwrap()).is_sorted());
    }

    #[test]
    fn the_psi_alert_follows_the_query_and_not_the_tainter() {
        let alerts = |spec| find(&rendered(spec, openshift()), catalog::PSI_ALERT).is_some();
        let query = |name| json!({"devActualUtilizationProfile": name});
        assert!(alerts(kubevirt("Automatic", json!({"softTainter": false}))));
        assert!(!alerts(kubevirt("Automatic", query("PrometheusCPUUsage"))));
        let pods =
            json!({"profiles": ["LongLifecycle"], "profileCustomizations": query("PrometheusIOPSIPressure")});
        assert!(alerts(pods));
    }

    #[test]
    fn the_section_for_vms_needs_no_recording_rule() {
        let records = |spec: &Value| {
            let objects = rendered(spec.clone(), openshift());
            objects.iter().any(|object| object.manifest.to_string().contains(r#""record":"#))
        };
        let mut spec = kubevirt("Automatic", json!({}));
        assert!(records(&spec));
        spec["virtualMachines"] = json!({"goal": "Contention"});
        assert!(!records(&spec));
    }

    #[test]
    fn prometheus_credentials_are_mounted_and_never_copied() {
        let mut spec = kubevirt("Predictive", json!({}));
        spec["prometheus"] = json!({"url": "https://own", "tokenSecret": {"name": "login"}, "caConfigMap": {"name": "trust", "key": "pem"}});
        let objects = rendered(spec, plain());
        let pod = &find(&objects, catalog::DEPLOYMENT).unwrap()["spec"]["template"]["spec"];
        assert_eq!(pod["volumes"][1]["secret"]["secretName"], "login");
        assert_eq!(pod["volumes"][2]["configMap"]["name"], "trust");
        let args = pod["containers"][0]["args"].as_array().unwrap();
        assert!(args.contains(&json!("--prometheus-token-file=/prometheus-token/token")), "{args:?}");
        assert!(args.contains(&json!("--prometheus-ca-file=/prometheus-ca/pem")), "{args:?}");
        assert!(find(&objects, catalog::MONITORING_VIEW_BINDING).is_none());
    }

    #[test]
    fn the_pod_is_critical_only_where_that_is_sure_to_start_and_otherwise_opts_out() {
        let kube_system = || Facts { namespace: "kube-system".into(), ..plain() };
        let critical = Some("system-cluster-critical");
        for (facts, asked, expected) in [
            (plain(), None, None),
            (plain(), critical, critical),
            (kube_system(), None, critical),
            (openshift(), None, critical),
            (openshift(), Some(""), None),
            (openshift(), Some("high"), Some("high")),
        ] {
            let objects =
                rendered(json!({"profiles": ["LongLifecycle"], "pod": {"priorityClassName": asked}}), facts);
            let pod = &find(&objects, catalog::DEPLOYMENT).unwrap()["spec"]["template"];
            assert_eq!(pod["spec"]["priorityClassName"].as_str(), expected);
            let evict = &pod["metadata"]["annotations"]["descheduler.alpha.kubernetes.io/evict"];
            assert_eq!(evict == "false", expected != critical);
        }
    }

    #[test]
    fn what_the_api_server_rewrites_is_no_drift() {
        let object = Object { id: catalog::DEPLOYMENT, manifest: json!({"cpu": "0.5", "value": ""}) };
        assert!(object.matches(&json!({"cpu": "500m"})));
        assert!(!object.matches(&json!({"cpu": "600m"})));
        assert!(!object.matches(&json!({"cpu": "500m", "value": "set"})));
    }

    #[test]
    fn drift_is_a_change_to_our_fields_and_not_an_addition_beside_them() {
        let object = Object { id: catalog::ROLE, manifest: json!({"rules": [{"verbs": ["get"]}]}) };
        assert!(object.matches(&json!({"rules": [{"verbs": ["get"], "default": 1}], "other": 1})));
        assert!(!object.matches(&json!({"rules": [{"verbs": ["get", "delete"]}]})));
        assert!(!object.matches(&json!({})));
    }
}
