//! What must hold for the placement webhook's answer, whatever it is asked.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use descheduler_core::launcher_from;
use descheduler_core::model::PLACED_ON;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::Value;

use crate::review::{Choice, Request};

const PREFERRED: &str = "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";

/// The pod is allowed. A patch applies, leaves a pod a pod, and adds two terms and an annotation only.
/// Returns whether there was one.
pub fn answer(input: &[u8]) -> bool {
    let Some(request) = Request::read(input) else { return false };
    let _ = (request.check(), launcher_from(&request.namespace, &request.pod));
    let choice = Choice { host: "n1".into(), shortlist: vec!["n1".into(), "not a label".into()] };
    let answer = request.allow(request.patch(&choice).as_ref());
    assert_eq!(answer["response"]["allowed"], true);
    let Some(patch) = answer["response"]["patch"].as_str() else { return false };

    let patch = BASE64_STANDARD.decode(patch).expect("it is base64");
    let patch: json_patch::Patch = serde_json::from_slice(&patch).expect("it is a patch");
    let (mut before, mut after) = (request.pod.clone(), request.pod);
    json_patch::patch(&mut after, &patch).expect("it applies");
    assert!(Pod::deserialize(&before).is_err() || Pod::deserialize(&after).is_ok());

    let terms = after.pointer_mut(PREFERRED).and_then(Value::as_array_mut).expect("there are terms");
    let ours = terms.split_off(terms.len() - 2);
    assert_eq!(ours[1]["preference"]["matchExpressions"][0]["values"], serde_json::json!(["n1"]));
    assert_eq!(after["metadata"]["annotations"][PLACED_ON], "n1");
    for pod in [&mut before, &mut after] {
        if let Some(annotations) = pod["metadata"]["annotations"].as_object_mut() {
            annotations.remove(PLACED_ON);
        }
        drop_empty(pod);
    }
    assert_eq!(before, after);
    true
}

fn drop_empty(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.values_mut().for_each(drop_empty);
        fields.retain(|_, field| match field {
            Value::Object(inner) => !inner.is_empty(),
            Value::Array(items) => !items.is_empty(),
            other => !other.is_null(),
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn whatever_stands_on_the_way_to_our_fields_gets_a_sound_patch_or_none() {
        let seed: Value = serde_json::from_str(include_str!("../seeds/admission/launcher.json")).unwrap();
        let mut patched = 0;
        for path in [PREFERRED, "/metadata/annotations"] {
            for (end, _) in format!("{path}/").match_indices('/') {
                for odd in [json!(null), json!({}), json!([]), json!([{}]), json!("text"), json!(7)] {
                    let mut review = seed.clone();
                    *review["request"]["object"].pointer_mut(&path[..end]).unwrap() = odd;
                    patched += usize::from(answer(review.to_string().as_bytes()));
                }
            }
        }
        // An empty spec or metadata, a null or empty object below them, and a null or a list of terms.
        assert_eq!(patched, 2 + 3 * 2 + 3);
    }
}
