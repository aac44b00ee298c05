//! The CustomResourceDefinition.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{KubeDescheduler, LogLevel, Mode, NAME, Profile};

/// The CustomResourceDefinition, as a manifest.
///
/// OLM installs it only if every stored resource passes its OpenAPI keywords, so those admit all that Red
/// Hat's did from 4.17 on. What is stricter is a CEL rule. OLM does not run those, and each lets
/// a stored value pass.
pub fn definition() -> Value {
    let mut definition = json!(KubeDescheduler::crd());
    let version = &mut definition["spec"]["versions"][0];
    version["additionalPrinterColumns"] = printer_columns();

    let root = &mut version["schema"]["openAPIV3Schema"];
    drop_nulls_and_defaults(root);
    for (field, kind) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        root["properties"][field] = json!({"type": kind});
    }
    remove(root, "required");
    loosen_status(&mut root["properties"]["status"]["properties"]);
    root["x-kubernetes-validations"] = json!([{
        "rule": format!("oldSelf.hasValue() || self.metadata.name == '{NAME}'"),
        "optionalOldSelf": true,
        "message": format!("there is one KubeDescheduler, and its name must be '{NAME}'"),
        "fieldPath": ".metadata",
    }]);

    let spec = &mut root["properties"]["spec"]["properties"];
    spec["profiles"]["x-kubernetes-validations"] = profile_rules();
    remove(&mut spec["profileCustomizations"]["properties"]["devLowNodeUtilizationThresholds"], "enum");
    for free_form in ["observedConfig", "unsupportedConfigOverrides"] {
        let description = spec[free_form]["description"].take();
        spec[free_form] = json!({
            "description": description,
            "type": "object",
            "nullable": true,
            "x-kubernetes-preserve-unknown-fields": true,
        });
    }
    // OLM refuses an upgrade that changes a default, so only the inherited ones are in the schema.
    spec["mode"]["default"] = json!(Mode::default());
    spec["logLevel"]["default"] = json!(LogLevel::default());
    spec["operatorLogLevel"]["default"] = json!(LogLevel::default());
    definition
}

fn remove(schema: &mut Value, keyword: &str) {
    schema.as_object_mut().map(|schema| schema.remove(keyword));
}

/// Red Hat's 4.17 asked next to nothing of the status.
fn loosen_status(status: &mut Value) {
    let condition = &mut status["conditions"]["items"];
    condition["required"] = json!(["type"]);
    remove(&mut condition["properties"]["status"], "enum");
    remove(&mut status["generations"]["items"], "required");
}

/// The CustomResourceDefinition of the MoveApproval, as a manifest.
pub fn approval_definition() -> Value {
    let mut definition = json!(super::approval::MoveApproval::crd());
    let version = &mut definition["spec"]["versions"][0];
    version["additionalPrinterColumns"] = json!([
        {"name": "VM", "type": "string", "jsonPath": ".spec.vm"},
        {"name": "Pod", "type": "string", "jsonPath": ".spec.pod"},
        {"name": "Target", "type": "string", "jsonPath": ".spec.target"},
        {"name": "State", "type": "string", "jsonPath": ".status.state"},
        {"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1},
        {"name": "Expires", "type": "string", "jsonPath": ".spec.expires"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);
    let root = &mut version["schema"]["openAPIV3Schema"];
    drop_nulls_and_defaults(root);
    // The audit log then names who approved what, in the one entry that created it.
    root["properties"]["spec"]["x-kubernetes-validations"] = json!([
        {"rule": "self == oldSelf", "message": "an approval cannot be changed; create another"},
        {
            "rule": "has(self.vm) ? !has(self.id) && !has(self.pod) : has(self.id) && has(self.pod)",
            "message": "give either vm, or id and pod",
        },
    ]);
    definition
}

/// Without `nullable` the API server drops a null, which is how a merge patch or an empty YAML key unsets.
fn drop_nulls_and_defaults(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("default");
    schema.remove("nullable");
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(drop_nulls_and_defaults),
            ("items", items) => drop_nulls_and_defaults(items),
            _ => {}
        }
    }
}

fn profile_rules() -> Value {
    // The API server refuses a rule that compares all pairs of a list that has no `maxItems`.
    let (most, places) = (Profile::ALL.len(), json!(Vec::from_iter(0..Profile::ALL.len())));
    let distinct =
        format!("{places}.all(i, {places}.all(j, j <= i || j >= size(self) || self[i] != self[j]))");
    let no_repeats =
        unless_stored(&format!("size(self) <= {most} && {distinct}"), "duplicate profiles are not allowed");
    let no_conflicts = Profile::conflicts().map(|(one, other)| {
        let message = format!("cannot declare {one} and {other} together");
        unless_stored(&format!("!('{one}' in self && '{other}' in self)"), &message)
    });
    [no_repeats].into_iter().chain(no_conflicts).collect()
}

/// A stored value that breaks the rule must not keep the status from saying so.
fn unless_stored(rule: &str, message: &str) -> Value {
    let rule = format!("oldSelf.hasValue() && self == oldSelf.value() || {rule}");
    json!({"rule": rule, "message": message, "optionalOldSelf": true})
}

fn printer_columns() -> Value {
    let condition = |kind: &str, field: &str| format!(r#".status.conditions[?(@.type=="{kind}")].{field}"#);
    json!([
        {"name": "Mode", "type": "string", "jsonPath": ".status.mode"},
        {"name": "Available", "type": "string", "jsonPath": condition("Available", "status")},
        {"name": "Degraded", "type": "string", "jsonPath": condition("Degraded", "status")},
        {"name": "Held", "type": "string", "jsonPath": ".status.held.summary"},
        {"name": "Until", "type": "string", "jsonPath": ".status.held.until"},
        {"name": "Moves", "type": "integer", "jsonPath": ".status.lastCycle.moves"},
        {"name": "In Flight", "type": "integer", "jsonPath": ".status.lastCycle.inFlight"},
        {"name": "To Approve", "type": "integer", "jsonPath": ".status.lastCycle.toApprove"},
        {"name": "Last Cycle", "type": "date", "jsonPath": ".status.lastCycle.time"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Reason", "type": "string", "priority": 1, "jsonPath": condition("Degraded", "reason")},
        {"name": "PSI", "type": "string", "priority": 1, "jsonPath": condition("PSIAvailable", "reason")},
        {"name": "Profiles", "type": "string", "priority": 1, "jsonPath": ".spec.profiles"},
    ])
}
