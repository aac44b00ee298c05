//! The resources that Red Hat's operator stored: whether our schema admits them, and what they would mean.

use descheduler_core::{
    framework::Registry,
    resource::{self, NAME},
};
use serde_json::{Value, json};

use super::schema::{self, Mismatches};
use crate::{
    commands::{
        doctor::{Finding, Level, items, text},
        settings::{Form, Written, describe},
    },
    report::text::shell_word,
};

/// A definition must keep every version in which an object may be stored.
pub fn check_versions(definition: &Value) -> Option<Finding> {
    let old = items(&definition["status"]["storedVersions"]).find(|version| *version != "v1")?;
    let finding = Level::Problem.finding(
        format_args!(
            "The definition lists {} as a stored version, so ours, which has only v1, would be refused",
            text(old)
        ),
        "Write each KubeDescheduler again, so that it is stored as v1, and then strike the old version.",
    );
    Some(finding.with_command(
        "kubectl get kubedeschedulers -A -o json | kubectl replace -f - && kubectl patch crd \
         kubedeschedulers.operator.openshift.io --subresource status --type merge \
         -p '{\"status\":{\"storedVersions\":[\"v1\"]}}'",
    ))
}

pub fn check(resource: &Value, prometheus: Option<&str>, registry: &Registry) -> Vec<Finding> {
    let (origin, mut kept) = (describe(resource), resource.clone());
    let ours = resource::definition();
    let Mismatches { refused, dropped } =
        schema::prune(&ours["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &mut kept);
    let [namespace, name] = ["namespace", "name"].map(|part| shell_word(text(&resource["metadata"][part])));
    let edit = format!("kubectl -n {namespace} edit kubedescheduler {name}");

    let mut findings = Vec::new();
    for rule in &refused {
        let message = format!("OLM would refuse our definition over {origin}: {rule}");
        let part = if rule.starts_with("status") { " --subresource status" } else { "" };
        let finding = Level::Problem.finding(message, "Correct that before you remove Red Hat's operator.");
        findings.push(finding.with_command(format_args!("{edit}{part}")));
    }
    for field in dropped.iter().filter(|field| field.starts_with("spec")) {
        findings.push(Level::Warning.finding(
            format_args!("{origin} sets {field}, which this operator lacks and would drop"),
            "If that field protects a workload, protect it another way first.",
        ));
    }
    if resource["metadata"]["name"] != NAME {
        let message = format!("{origin} would be ignored, as only one named {NAME} counts");
        findings
            .push(Level::Warning.finding(message, format_args!("Delete it, or create it again as {NAME}.")));
    } else if refused.is_empty() {
        findings.extend(meaning(origin, &kept, &edit, prometheus, registry));
    }
    findings
}

fn meaning(
    origin: String,
    resource: &Value,
    edit: &str,
    prometheus: Option<&str>,
    registry: &Registry,
) -> Vec<Finding> {
    let spec = &resource["spec"];
    let manifest = json!({"apiVersion": resource["apiVersion"], "kind": resource["kind"], "spec": spec});
    let written = Written { origin: origin.clone(), form: Form::Resource { manifest, place: None } };
    let (policy, warnings) = match written.compile(prometheus, registry) {
        Ok((policy, _, warnings)) => (policy, warnings),
        Err(error) => {
            let message = format!("This operator would refuse to run {origin}, and move nothing: {error:#}");
            let finding = Level::Problem.finding(message, "Correct that setting before you take over.");
            return vec![finding.with_command(edit)];
        }
    };
    let idle = warnings.iter().chain(policy.warnings());
    let mut findings: Vec<Finding> = idle
        .map(|warning| {
            Level::Note.finding(format_args!("{origin}: {warning}"), "Remove or correct that setting.")
        })
        .collect();
    let state = text(&spec["managementState"]);
    findings.push(match state {
        "Unmanaged" | "Removed" => Level::Warning.finding(
            format_args!("{origin} says {state}, which Red Hat's operator ignores, but ours would then run no descheduler of its own"),
            "Set managementState to Managed.",
        ),
        _ if spec["mode"] == "Automatic" => Level::Note.finding(
            format_args!("{origin} is valid here, and in Automatic mode, so moves would begin with the takeover"),
            "Read `descheduler plan` first, or set the mode to Predictive.",
        ),
        _ => Finding::ok(format_args!("{origin} is valid here, and in Predictive mode, so nothing would move")),
    });
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::doctor::assert_finds;

    fn of(name: &str, changes: Value) -> Vec<Finding> {
        let mut spec = json!({"profiles": ["AffinityAndTaints"], "observedConfig": {"any": {"thing": 1}}});
        changes.as_object().into_iter().flatten().for_each(|(key, value)| spec[key] = value.clone());
        let resource = json!({
            "apiVersion": "operator.openshift.io/v1", "kind": "KubeDescheduler",
            "metadata": {"namespace": "ns", "name": name}, "spec": spec, "status": {"theirs": 1},
        });
        check(&resource, None, &Registry::default())
    }

    #[test]
    fn a_stored_resource_is_judged_by_our_schema_and_then_by_its_meaning() {
        for (changes, expected) in [
            (json!({}), &[][..]),
            (json!({"mode": "Automatic"}), &[(Level::Note, "moves would begin")]),
            (json!({"managementState": "Removed"}), &[(Level::Warning, "says Removed")]),
            (json!({"future": 1}), &[(Level::Warning, "sets spec.future")]),
            (
                json!({"deschedulingIntervalSeconds": 0}),
                &[(Level::Problem, "spec.deschedulingIntervalSeconds")],
            ),
            (json!({"evictionLimits": {"total": -1}}), &[(Level::Problem, "would refuse to run")]),
            (
                json!({"profiles": ["Future"]}),
                &[(
                    Level::Problem,
                    "OLM would refuse our definition over KubeDescheduler ns/cluster: spec.profiles[0]",
                )],
            ),
            (json!({"evictionLimits": {"total": "1"}}), &[(Level::Problem, "must be of type integer")]),
            (json!({"prometheus": {}}), &[(Level::Problem, "must have url")]),
            (
                json!({"virtualMachines": {"goal": "Packing", "cpuLimit": 101}}),
                &[(Level::Problem, "maximum 100")],
            ),
        ] {
            assert_finds(&of(NAME, changes), expected);
        }
        assert_finds(&of("other", json!({})), &[(Level::Warning, "would be ignored")]);
    }

    #[test]
    fn an_old_stored_version_is_a_problem() {
        let of = |versions| check_versions(&json!({"status": {"storedVersions": versions}}));
        assert_eq!(of(json!(["v1"])), None);
        assert_finds(of(json!(["v1beta1", "v1"])).as_slice(), &[(Level::Problem, "v1beta1")]);
    }
}
