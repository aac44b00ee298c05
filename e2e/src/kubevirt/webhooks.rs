//! Registers the webhooks with the API server.

use std::sync::atomic::Ordering;

use base64::Engine;
use http::Method;
use serde_json::{Value, json};

use super::objects::Kind;
use super::real::Programs;
use super::vm::START_ON;
use super::{Release, Settings, Shared, Webhook};

/// No such pod exists. The webhook fails its evictions, which shows which registration the API
/// server goes by and what it makes of a failure.
pub const PROBE: &str = "virt-launcher-probe";

/// Where the webhooks listen.
pub struct Endpoint {
    pub url: String,
    pub ca_pem: String,
}

impl Endpoint {
    /// `registration` is a number by which [`are_in_effect`] tells these from earlier ones.
    pub fn configurations(&self, shared: &Shared, registration: u32) -> [Value; 2] {
        let Settings { release, webhook: state, .. } = *shared.settings();
        let migrations = |name, path, operations: &[&str]| {
            self.webhook(name, path, operations, ("kubevirt.io", "virtualmachineinstancemigrations"))
        };
        let evictions = |name, prefix| {
            let mut webhook =
                self.webhook(name, &format!("/evictions/{registration}"), &["*"], ("", "pods/eviction"));
            let expression = format!("object.metadata.name.startsWith('{prefix}')");
            webhook["matchConditions"] = json!([{"name": "by-name", "expression": expression}]);
            webhook["failurePolicy"] = if fails_open(release, state) { "Ignore" } else { "Fail" }.into();
            webhook
        };
        let (mut mutating, mut validating) = match &shared.real {
            Some(real) => {
                (self.of_virt_api(real, "Mutating", state), self.of_virt_api(real, "Validating", state))
            }
            None => {
                let instances = ("kubevirt.io", "virtualmachineinstances");
                let mutating = vec![
                    self.webhook("instances-mutator", "/instances/mutate", &["CREATE"], instances),
                    migrations("migrations-mutator", "/migrations/mutate", &["CREATE"]),
                ];
                (
                    mutating,
                    vec![migrations("migration-validator", "/migrations/validate", &["CREATE", "UPDATE"])],
                )
            }
        };
        let mut steering = self.webhook("launcher-steering", "/launchers/steer", &["CREATE"], ("", "pods"));
        steering["objectSelector"] = json!({"matchLabels": {"kubevirt.io": "virt-launcher"}});
        mutating.push(steering);
        if state != Webhook::Absent {
            validating.push(evictions("launcher-evictions", "virt-launcher"));
            if release == Release::Current {
                validating.push(evictions("hotplug-evictions", "hp-volume-"));
            }
        }
        [("Mutating", "virt-api-mutator", mutating), ("Validating", "virt-api-validator", validating)].map(
            |(kind, name, webhooks)| {
                json!({
                    "apiVersion": "admissionregistration.k8s.io/v1",
                    "kind": format!("{kind}WebhookConfiguration"),
                    "metadata": {"name": name},
                    "webhooks": webhooks,
                })
            },
        )
    }

    /// The real webhooks. Ours plays the one for evictions while that is out of order.
    fn of_virt_api(&self, real: &Programs, kind: &str, state: Webhook) -> Vec<Value> {
        let webhooks =
            real.webhooks(kind).filter(|(_, path)| state == Webhook::Up || !path.contains("eviction"));
        let on_loopback = |(webhook, path): (&Value, &str)| {
            let mut webhook = webhook.clone();
            webhook["clientConfig"] = self.client_config(format!("https://{}{path}", real.api_address));
            webhook
        };
        webhooks.map(on_loopback).collect()
    }

    fn client_config(&self, url: String) -> Value {
        json!({"url": url, "caBundle": base64::prelude::BASE64_STANDARD.encode(&self.ca_pem)})
    }

    fn webhook(&self, name: &str, path: &str, operations: &[&str], (group, resource): (&str, &str)) -> Value {
        json!({
            "name": format!("{name}.kubevirt.io"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 10,
            "clientConfig": self.client_config(format!("{}{path}", self.url)),
            "rules": [{"operations": operations, "apiGroups": [group], "apiVersions": ["v1"], "resources": [resource]}],
        })
    }
}

fn fails_open(release: Release, state: Webhook) -> bool {
    state == Webhook::DownFailingOpen || release == Release::V1_4
}

/// Whether the API server has picked up both configurations.
pub async fn are_in_effect(shared: &Shared, registration: u32) -> bool {
    steers_launchers(shared).await && reviews_evictions(shared, registration).await
}

async fn steers_launchers(shared: &Shared) -> bool {
    let pod = json!({
        "metadata": {"name": PROBE, "labels": {"kubevirt.io": "virt-launcher"}, "annotations": {START_ON: "here"}},
        "spec": {"containers": [{"name": "compute", "image": "virt-launcher"}]},
    });
    let admitted =
        shared.objects.send(Method::POST, Kind::Pod.collection("kubevirt") + "?dryRun=All", Some(pod));
    admitted.await.is_ok_and(|pod| pod.text("/spec/nodeName") == "here")
}

async fn reviews_evictions(shared: &Shared, registration: u32) -> bool {
    let Settings { release, webhook: state, .. } = *shared.settings();
    shared.probed.store(u32::MAX, Ordering::SeqCst);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": PROBE}});
    let path = format!("/api/v1/namespaces/kubevirt/pods/{PROBE}/eviction?dryRun=All");
    let Err(kube::Error::Api(status)) = shared.objects.send(Method::POST, path, Some(eviction)).await else {
        return false;
    };
    let probed = shared.probed.load(Ordering::SeqCst);
    match state {
        Webhook::Absent => probed == u32::MAX && status.code == 404,
        _ => probed == registration && status.code == if fails_open(release, state) { 404 } else { 500 },
    }
}
