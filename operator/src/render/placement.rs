//! What the placement webhook needs. The descheduler fills in the Secret and the `caBundle`.

use k8s_openapi::{
    api::{
        admissionregistration::v1::{
            MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations, ServiceReference,
            WebhookClientConfig,
        },
        core::v1::{Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde_json::{Value, json};

use super::access::{binding, role};
use crate::{
    builders::{descheduler_service, map},
    catalog::{self, Id},
    rights,
};

/// Of the Service, the Secret and the MutatingWebhookConfiguration.
pub const NAME: &str = "descheduler-placement";
pub const TIMEOUT_SECONDS: i32 = 2;
pub(super) const LAUNCHERS: (&str, &str) = ("kubevirt.io", "virt-launcher");
/// The default of `--placement-port`.
const PORT: i32 = 9443;

pub(super) fn parts(namespace: &str) -> Vec<(Id, Value)> {
    let bind = |role| binding(role, namespace, catalog::ACCOUNT.name);
    vec![
        (catalog::PLACEMENT_SECRET, json!(secret())),
        (catalog::PLACEMENT_SERVICE, json!(service())),
        (catalog::WEBHOOK, json!(webhook(namespace))),
        (catalog::CERTIFICATE_ROLE, role(rights::certificate_rules())),
        (catalog::CERTIFICATE_BINDING, bind(catalog::CERTIFICATE_ROLE)),
        (catalog::WEBHOOK_ROLE, role(rights::webhook_rules())),
        (catalog::WEBHOOK_BINDING, bind(catalog::WEBHOOK_ROLE)),
    ]
}

pub fn secret() -> Secret {
    Secret { type_: Some("Opaque".into()), ..Default::default() }
}

pub fn service() -> Service {
    Service { spec: Some(descheduler_service("webhook", PORT)), ..Default::default() }
}

pub fn webhook(namespace: &str) -> MutatingWebhookConfiguration {
    let only = |word: &str| Some(vec![word.to_owned()]);
    let service =
        ServiceReference { namespace: namespace.into(), name: NAME.into(), port: Some(PORT), path: None };
    let rule = RuleWithOperations {
        api_groups: only(""),
        api_versions: only("v1"),
        operations: only("CREATE"),
        resources: only("pods"),
        scope: Some("Namespaced".into()),
    };
    let webhook = MutatingWebhook {
        name: "placement.descheduler.openshift.io".into(),
        admission_review_versions: vec!["v1".into()],
        client_config: WebhookClientConfig { service: Some(service), ..Default::default() },
        rules: Some(vec![rule]),
        object_selector: Some(LabelSelector { match_labels: map([LAUNCHERS]), match_expressions: None }),
        failure_policy: Some("Ignore".into()),
        side_effects: "NoneOnDryRun".into(),
        timeout_seconds: Some(TIMEOUT_SECONDS),
        ..Default::default()
    };
    MutatingWebhookConfiguration { webhooks: Some(vec![webhook]), ..Default::default() }
}
