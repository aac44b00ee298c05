use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::client::status_code;

const ATTEMPTS: usize = 3;

/// Leaves `node` with just the `wanted` ones of the taints that are ours. Returns whether that took a write.
pub async fn set_taints(
    client: &Client,
    node: &str,
    is_ours: fn(&Taint) -> bool,
    wanted: &[Taint],
) -> kube::Result<bool> {
    // Untyped, so that the others' taints keep the fields of later Kubernetes versions.
    let nodes = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<Node>(&()));
    let mut attempt = 1;
    loop {
        let Some(patch) = patch(&nodes.get(node).await?, is_ours, wanted) else { return Ok(false) };
        match nodes.patch(node, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(error) if status_code(&error) == Some(409) && attempt < ATTEMPTS => attempt += 1,
            written => return written.map(|_| true),
        }
    }
}

/// A patch replaces the whole list, so it names the version from which the others' taints come.
fn patch(node: &DynamicObject, is_ours: fn(&Taint) -> bool, wanted: &[Taint]) -> Option<Value> {
    let ours = |taint: &Value| serde_json::from_value(taint.clone()).ok().filter(is_ours);
    let same = |one: &Taint, other: &Taint| (&one.key, &one.effect) == (&other.key, &other.effect);
    let before = node.data["spec"]["taints"].as_array().cloned().unwrap_or_default();
    let mut after = before.clone();
    after.retain(|taint| ours(taint).is_none_or(|own| wanted.iter().any(|it| same(it, &own))));
    let added = wanted.iter().filter(|it| !before.iter().filter_map(ours).any(|own| same(it, &own)));
    after.extend(added.map(|taint| json!(taint)));
    let version = &node.metadata.resource_version;
    (after != before).then(|| json!({"metadata": {"resourceVersion": version}, "spec": {"taints": after}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_taints_are_kept_whole_and_no_change_is_no_write() {
        let foreign = json!({"key": "b", "effect": "NoExecute", "later": true});
        let [a, b] =
            ["a", "b"].map(|key| Taint { key: key.into(), effect: "Ours".into(), ..Taint::default() });
        let node = |taints| json!({"metadata": {"resourceVersion": "7"}, "spec": {"taints": taints}});
        let before = serde_json::from_value(node(json!([a, foreign]))).unwrap();
        let patch = |wanted: &[Taint]| patch(&before, |taint| taint.effect == "Ours", wanted);
        assert_eq!(patch(&[]), Some(node(json!([foreign]))));
        assert_eq!(patch(&[a.clone(), b.clone()]), Some(node(json!([a, foreign, b]))));
        assert_eq!(patch(&[a]), None);
    }
}
