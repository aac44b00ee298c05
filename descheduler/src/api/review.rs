//! Questions about a login. They are sent by POST, and the API server stores nothing.

use descheduler_core::model::Key;
use http::Method;
use kube::Client;
use serde_json::{Value, json};

use super::Error;

/// One verb on one resource.
pub struct ResourceAttributes<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    /// With its subresource, if it has one.
    pub resource: &'a str,
    /// Either part may be empty, for all.
    pub object: &'a Key,
}

/// Whose login this is.
pub async fn user_name(client: &Client) -> Result<Option<String>, Error> {
    let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    Ok(submit(client, path, &review).await?["status"]["userInfo"]["username"].as_str().map(str::to_owned))
}

/// Whether a service account, or else the caller, may do that.
pub async fn may(
    client: &Client,
    account: Option<&Key>,
    asked: ResourceAttributes<'_>,
) -> Result<bool, Error> {
    let (resource, subresource) = asked.resource.split_once('/').unwrap_or((asked.resource, ""));
    let mut spec = json!({"resourceAttributes": {
        "verb": asked.verb, "group": asked.group, "resource": resource, "subresource": subresource,
        "namespace": asked.object.namespace, "name": asked.object.name,
    }});
    let mut kind = "SelfSubjectAccessReview";
    if let Some(Key { namespace, name }) = account {
        kind = "SubjectAccessReview";
        spec["user"] = json!(format!("system:serviceaccount:{namespace}:{name}"));
        spec["groups"] = json!([
            "system:authenticated",
            "system:serviceaccounts",
            format!("system:serviceaccounts:{namespace}")
        ]);
    }
    let path = format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase());
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
    Ok(submit(client, &path, &review).await?["status"]["allowed"] == true)
}

async fn submit(client: &Client, path: &str, review: &Value) -> Result<Value, Error> {
    serde_json::from_slice(&super::write(client, Method::POST, path, review).await?).map_err(Error::malformed)
}
