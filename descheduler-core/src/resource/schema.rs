//! The CustomResourceDefinition.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{KubeDescheduler, LogLevel, Mode, NAME, Profile};

/// The CustomResourceDefinition, as a manifest. It admits all that Red Hat's does.
pub fn definition() -> Value {
    let mut definition = json!(KubeDescheduler::crd());
    let version = &mut definition["spec"]["versions"][0];
    version["additionalPrinterColumns"] = printer_columns();

    let root = &mut version["schema"]["openAPIV3Schema"];
    drop_nulls_and_defaults(root);
    for (field, kind) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        root["properties"][field] = json!({"type": kind});
    }
    root["x-kubernetes-validations"] = json!([{
        "rule": format!("self.metadata.name == '{NAME}'"),
        "message": format!("there is one KubeDescheduler, and its name must be '{NAME}'"),
        "fieldPath": ".metadata",
    }]);

    let spec = &mut root["properties"]["spec"]["properties"];
    spec["profiles"]["x-kubernetes-validations"] = profile_rules();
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
    let no_repeats = json!({
        "rule": "self.all(profile, self.exists_one(other, other == profile))",
        "message": "duplicate profiles are not allowed",
    });
    let no_conflicts = Profile::conflicts().map(|(one, other)| {
        json!({
            "rule": format!("!('{one}' in self && '{other}' in self)"),
            "message": format!("cannot declare {one} and {other} together"),
        })
    });
    [no_repeats].into_iter().chain(no_conflicts).collect()
}

fn printer_columns() -> Value {
    let condition = |kind: &str, field: &str| format!(r#".status.conditions[?(@.type=="{kind}")].{field}"#);
    json!([
        {"name": "Mode", "type": "string", "jsonPath": ".status.mode"},
        {"name": "Available", "type": "string", "jsonPath": condition("Available", "status")},
        {"name": "Degraded", "type": "string", "jsonPath": condition("Degraded", "status")},
        {"name": "Moves", "type": "integer", "jsonPath": ".status.lastCycle.moves"},
        {"name": "In Flight", "type": "integer", "jsonPath": ".status.lastCycle.inFlight"},
        {"name": "Last Cycle", "type": "date", "jsonPath": ".status.lastCycle.time"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Reason", "type": "string", "priority": 1, "jsonPath": condition("Degraded", "reason")},
        {"name": "PSI", "type": "string", "priority": 1, "jsonPath": condition("PSIAvailable", "reason")},
        {"name": "Profiles", "type": "string", "priority": 1, "jsonPath": ".spec.profiles"},
    ])
}
