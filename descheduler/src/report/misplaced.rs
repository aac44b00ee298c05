//! Our annotations on a VirtualMachine's own metadata, from where KubeVirt does not pass them on.

use std::collections::BTreeMap;

use descheduler_core::model::Key;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::text::shell_word;

pub const PREFER_NO_EVICTION: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";
const ANNOTATIONS: [&str; 2] = [PREFER_NO_EVICTION, "descheduler.alpha.kubernetes.io/evict"];

#[derive(Debug, Default)]
pub struct Misplaced(BTreeMap<Key, Mistake>);

#[derive(Debug, Serialize)]
pub struct Mistake {
    pub annotations: Vec<&'static str>,
    /// The command that moves them to where they count.
    pub fix: String,
}

impl Misplaced {
    pub fn of(&self, vm: &Key) -> Option<&Mistake> {
        self.0.get(vm)
    }

    /// Looks at a VirtualMachine.
    pub fn inspect(&mut self, json: &[u8]) {
        self.0.extend(Mistake::of(json));
    }
}

impl Mistake {
    fn of(json: &[u8]) -> Option<(Key, Self)> {
        let vm: Value = serde_json::from_slice(json).ok()?;
        let has =
            |holder: &Value, annotation: &str| holder["metadata"]["annotations"].get(annotation).is_some();
        let annotations: Vec<_> =
            ANNOTATIONS.into_iter().filter(|it| has(&vm, it) && !has(&vm["spec"]["template"], it)).collect();
        let (namespace, name) = (vm["metadata"]["namespace"].as_str()?, vm["metadata"]["name"].as_str()?);
        if annotations.is_empty() {
            return None;
        }
        let all = |value: &dyn Fn(&str) -> Value| {
            annotations.iter().map(|&it| (it.into(), value(it))).collect::<Map<_, _>>()
        };
        // `evict: "false"` must not become an opt-in, and any other text must not reach the shell.
        let meant = all(&|it| {
            let is_off =
                vm["metadata"]["annotations"][it].as_str().is_some_and(|it| it.eq_ignore_ascii_case("false"));
            (!is_off).to_string().into()
        });
        let patch = json!({
            "metadata": {"annotations": all(&|_| Value::Null)},
            "spec": {"template": {"metadata": {"annotations": meant}}},
        });
        let fix = format!(
            "kubectl patch vm {} -n {} --type=merge -p '{patch}'",
            shell_word(name),
            shell_word(namespace)
        );
        Some((Key::new(namespace, name), Self { annotations, fix }))
    }
}

#[cfg(test)]
mod tests {
    use descheduler_core::{model::Kind, redact};

    use super::*;

    #[test]
    fn the_fix_keeps_an_opt_out_and_survives_a_snapshot() {
        let metadata = json!({"namespace": "a", "name": "db", "annotations": {ANNOTATIONS[1]: "False"}});
        let live = json!({"metadata": metadata}).to_string();
        for json in [redact(Kind::VirtualMachine, &live).unwrap().to_string(), live] {
            let mut found = Misplaced::default();
            found.inspect(json.as_bytes());
            assert!(found.of(&"a/db".into()).unwrap().fix.contains(r#"/evict":"false""#));
        }
    }
}
