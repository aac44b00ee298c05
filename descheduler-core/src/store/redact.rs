//! Strips an object down to what decisions read, for a snapshot that is safe to hand on.

use serde_ignored::Path;
use serde_json::Value;

use super::with_wire_type;
use crate::model::Kind;

/// The object without environment values, commands, foreign annotations or any other field that the
/// decoder skips. It plans exactly as the whole object does.
pub fn redact(kind: Kind, json: &str) -> Result<Value, serde_json::Error> {
    let mut object: Value = serde_json::from_str(json)?;
    let mut skipped = Vec::new();
    let note = |path: Path<'_>| skipped.push(steps(&path));
    with_wire_type!(kind, W => drop(serde_ignored::deserialize::<_, _, W>(&object, note)?));
    if kind == Kind::Node {
        // Only measuring reads them, and a snapshot holds what was measured.
        skipped.push(["status", "addresses"].map(String::from).into());
    }
    if kind == Kind::Pod {
        // Only the scheduler's message is read, and the others may quote anything.
        for (index, condition) in object["status"]["conditions"].as_array().into_iter().flatten().enumerate()
        {
            if condition["reason"] != "Unschedulable" {
                skipped
                    .push(["status", "conditions", &index.to_string(), "message"].map(String::from).into());
            }
        }
    }
    for mut path in skipped {
        let Some(key) = path.pop() else { continue };
        let parent = path.iter().try_fold(&mut object, |value, step| match value {
            Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
            _ => value.get_mut(step),
        });
        if let Some(Value::Object(fields)) = parent {
            fields.remove(&key);
        }
    }
    if let Value::Object(fields) = &mut object {
        fields.insert("apiVersion".to_owned(), kind.api_version().into());
        fields.insert("kind".to_owned(), kind.name().into());
    }
    Ok(object)
}

fn steps(path: &Path<'_>) -> Vec<String> {
    let (parent, step) = match path {
        Path::Root => return Vec::new(),
        Path::Seq { parent, index } => (parent, Some(index.to_string())),
        Path::Map { parent, key } => (parent, Some(key.clone())),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
            (parent, None)
        }
    };
    steps(parent).into_iter().chain(step).collect()
}
