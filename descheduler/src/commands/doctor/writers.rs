//! Who else writes the KubeDescheduler's spec, by its managed fields.

use serde_json::Value;

use super::{Finding, Level, items, text};

const AUTOPILOT: &str = "virt-platform-autopilot";
const AUTOPILOT_MODE: &str = "platform.kubevirt.io/mode";

pub fn check(resource: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    for entry in items(&resource["metadata"]["managedFields"]) {
        let manager = text(&entry["manager"]);
        let Some(fields) = entry["fieldsV1"]["f:spec"].as_object().filter(|_| !is_run_by_hand(manager))
        else {
            continue;
        };
        let fields: Vec<&str> = fields.keys().filter_map(|key| key.strip_prefix("f:")).collect();
        let fields = fields.join(", ");
        if manager != AUTOPILOT {
            findings.push(Level::Note.finding(
                format_args!("{manager} writes these fields of the KubeDescheduler: {fields}"),
                "If it is a controller it may undo your edits, so make them where it reads them.",
            ));
        } else if resource["metadata"]["annotations"][AUTOPILOT_MODE] != "unmanaged" {
            findings.push(Level::Warning.finding(
                format_args!(
                    "Red Hat's {AUTOPILOT} overwrites these fields of the KubeDescheduler: {fields}"
                ),
                format_args!(
                    "Annotate the resource {AUTOPILOT_MODE}=unmanaged, or list your own fields in \
                     platform.kubevirt.io/ignore-fields. Until then it may switch to Automatic mode."
                ),
            ));
        }
    }
    findings
}

/// A client that names no manager is known by its user agent, which for a browser begins with `Mozilla`.
fn is_run_by_hand(manager: &str) -> bool {
    let program = manager.split('-').next().unwrap_or_default();
    matches!(program, "kubectl" | "oc" | "Mozilla" | "descheduler" | "unknown")
        || manager == "before-first-apply"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::assert_finds, *};

    #[test]
    fn whatever_writes_the_spec_is_named_unless_it_is_a_person() {
        let entry =
            |manager, part: &str| json!({"manager": manager, "fieldsV1": {part: {".": {}, "f:mode": {}}}});
        let entries = [
            entry("kubectl-edit", "f:spec"),
            entry("some-operator", "f:status"),
            entry("argocd-controller", "f:spec"),
            entry(AUTOPILOT, "f:spec"),
        ];
        let mut resource = json!({"metadata": {"managedFields": entries}});
        let argo = (Level::Note, "argocd-controller writes these fields of the KubeDescheduler: mode");
        assert_finds(&check(&resource), &[argo, (Level::Warning, "autopilot overwrites")]);
        resource["metadata"]["annotations"] = json!({AUTOPILOT_MODE: "unmanaged"});
        assert_finds(&check(&resource), &[argo]);
    }
}
