//! Writes our two soft taints, and nothing else of a node.

use descheduler_core::plan::SoftTaint;
use http::Method;
use kube::Client;
use serde_json::{Value, json};

use crate::api;

const ATTEMPTS: usize = 3;

/// Leaves `node` with just these of our taints.
pub async fn set(client: &Client, node: &str, wanted: &[SoftTaint]) -> Result<(), api::Error> {
    let path = api::object_path("/api/v1", "", "nodes", node);
    let mut attempt = 1;
    loop {
        let Some(patch) = patch(&api::get(client, &path).await?, wanted) else { return Ok(()) };
        match api::write(client, Method::PATCH, &path, &patch).await {
            Err(err) if err.code() == Some(409) && attempt < ATTEMPTS => attempt += 1,
            result => return result.map(drop),
        }
    }
}

/// A patch replaces the whole list, so it names the version from which the others' taints come.
fn patch(node: &Value, wanted: &[SoftTaint]) -> Option<Value> {
    let ours = |taint: &Value| SoftTaint::of(taint["key"].as_str()?, taint["effect"].as_str()?);
    let before = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
    let mut after = before.clone();
    after.retain(|taint| ours(taint).is_none_or(|soft| wanted.contains(&soft)));
    let added = wanted.iter().filter(|&&soft| !before.iter().any(|taint| ours(taint) == Some(soft)));
    after.extend(
        added.map(|soft| json!({"key": soft.key(), "value": SoftTaint::VALUE, "effect": SoftTaint::EFFECT})),
    );
    let version = &node["metadata"]["resourceVersion"];
    (after != before).then(|| json!({"metadata": {"resourceVersion": version}, "spec": {"taints": after}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_taints_are_kept_whole_and_no_change_is_no_write() {
        let foreign = json!({"key": SoftTaint::Overutilized.key(), "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"});
        let soft =
            |soft: SoftTaint| json!({"key": soft.key(), "value": "true", "effect": "PreferNoSchedule"});
        let node = |taints| json!({"metadata": {"resourceVersion": "7"}, "spec": {"taints": taints}});
        let before = node(json!([soft(SoftTaint::Appropriate), foreign]));
        assert_eq!(patch(&before, &[SoftTaint::Appropriate]), None);
        assert_eq!(patch(&before, &[]), Some(node(json!([foreign]))));
        let both = json!([soft(SoftTaint::Appropriate), foreign, soft(SoftTaint::Overutilized)]);
        assert_eq!(patch(&before, &SoftTaint::ALL), Some(node(both)));
    }
}
