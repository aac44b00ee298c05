//! Holds a stored object against our schema, as OLM does before it lets ours replace another.
//!
//! The API server cannot be asked, as it does not have our schema yet. Like OLM, this runs no CEL rule.
//! Patterns and formats are left out: ours are those of Red Hat's schema, or on fields that it lacks.

use serde_json::Value;

use crate::commands::doctor::{items, text};

#[derive(Debug, Default, PartialEq)]
pub struct Mismatches {
    /// Each names a field and the rule that it breaks.
    pub refused: Vec<String>,
    /// The fields that the schema lacks, and that the API server would drop.
    pub dropped: Vec<String>,
}

/// Compares, and takes out of `object` what would be dropped.
pub fn prune(schema: &Value, object: &mut Value) -> Mismatches {
    let mut found = Mismatches::default();
    for part in ["spec", "status"] {
        if let Some(value) = object.get_mut(part) {
            walk(&schema["properties"][part], value, part, &mut found);
        }
    }
    found
}

fn walk(schema: &Value, value: &mut Value, path: &str, found: &mut Mismatches) {
    found.refused.extend(broken_rule(schema, value).map(|rule| format!("{path} {rule}")));
    match value {
        Value::Object(fields) if schema["x-kubernetes-preserve-unknown-fields"] != true => {
            fields.retain(|key, value| {
                let path = format!("{path}.{key}");
                let known = schema["properties"].get(key).or(schema.get("additionalProperties"));
                match known {
                    Some(schema) => walk(schema, value, &path, found),
                    None => found.dropped.push(path),
                }
                known.is_some()
            });
        }
        Value::Array(values) => {
            for (index, value) in values.iter_mut().enumerate() {
                walk(&schema["items"], value, &format!("{path}[{index}]"), found);
            }
        }
        _ => {}
    }
}

fn broken_rule(schema: &Value, value: &Value) -> Option<String> {
    let kind = text(&schema["type"]);
    let (is_of_kind, size) = match value {
        Value::Null => return None,
        Value::Bool(_) => (kind == "boolean", None),
        Value::Number(number) => (
            kind == "number" || kind == "integer" && !number.is_f64(),
            number.as_f64().map(|it| (it, "imum")),
        ),
        Value::String(text) => (kind == "string", Some((text.chars().count() as f64, "Length"))),
        Value::Array(values) => (kind == "array", Some((values.len() as f64, "Items"))),
        Value::Object(_) => (kind == "object", None),
    };
    if !is_of_kind && !kind.is_empty() {
        return Some(format!("must be of type {kind}"));
    }
    if schema["enum"].is_array() && !items(&schema["enum"]).any(|allowed| allowed == value) {
        return Some(format!("is {value}, and must be one of {}", schema["enum"]));
    }
    if let Some(missing) = items(&schema["required"]).map(text).find(|key| value.get(key).is_none()) {
        return Some(format!("must have {missing}"));
    }
    let (size, measure) = size?;
    let bound = |side: &str| schema[format!("{side}{measure}")].as_f64();
    let below = bound("min").filter(|least| size < *least).map(|least| format!("min{measure} {least}"));
    let above = bound("max").filter(|most| size > *most).map(|most| format!("max{measure} {most}"));
    below.or(above).map(|rule| format!("is {value}, and breaks the rule {rule}"))
}
