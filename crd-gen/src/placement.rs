//! The placement webhook without the operator: for kustomize, and what the chart takes from Rust.

use anyhow::Result;
use descheduler_operator::{
    builders::{admission_policy, named},
    placement::{self, NAME},
    rights, webhook_guard,
};
use serde_json::{Value, json};

use crate::{File, operator::Grants};

pub fn files(grants: &Grants<'_>) -> Result<Vec<File>> {
    Ok(vec![
        File::yaml("manifests/descheduler/placement/webhook.yaml", &objects(grants))?,
        File::yaml("manifests/chart/placement.yaml", &[for_chart()])?,
    ])
}

fn objects(grants: &Grants<'_>) -> Vec<Value> {
    // An overlay may choose another namespace, and cannot rewrite this.
    let guard = webhook_guard(&format!("system:serviceaccount:[^:]+:{}", grants.account));
    let (mut secret, mut service) = (placement::secret(), placement::service());
    let mut webhook = placement::webhook(grants.namespace.unwrap_or_default());
    secret.metadata = named(NAME, grants.namespace);
    service.metadata = named(NAME, grants.namespace);
    webhook.metadata = named(NAME, None);

    let mut objects = Vec::from(admission_policy(NAME, guard));
    objects.extend([json!(secret), json!(service), json!(webhook)]);
    objects.extend(grants.in_namespace(NAME, rights::certificate_rules()));
    objects.extend(grants.in_cluster(NAME, rights::webhook_rules()));
    objects
}

/// The chart's template fills in the release's names.
fn for_chart() -> Value {
    json!({
        "ports": placement::service().spec.and_then(|spec| spec.ports),
        "webhooks": placement::webhook("NAMESPACE").webhooks,
        "certificateRights": rights::certificate_rules(),
        "webhookRights": rights::webhook_rules(),
        "guard": webhook_guard("SERVICE_ACCOUNT"),
    })
}
