//! How the OpenShift console presents the resource. Help texts and choices come from the schema.

use anyhow::{Context, Result};
use serde_json::{Value, json};

const UI: &str = "urn:alm:descriptor:com.tectonic.ui";

#[derive(Clone, Copy)]
enum Show {
    Plainly,
    /// Folded away under "Advanced configuration".
    Advanced,
    Never,
    /// Only while another field has this value.
    When(&'static str, &'static str),
    /// As a choice among the namespace's objects of this kind.
    NameOf(&'static str),
    /// As a menu under "Advanced configuration", where the schema must take any text.
    AdvancedMenu(&'static [&'static str]),
    /// With this one of the console's own editors.
    Editor(&'static str),
}

use Show::*;

/// In the form's order. The console draws an unset switch as off, so a label says if it then is on.
const SPEC: &[(&str, &str, Show)] = &[
    ("mode", "Mode", Plainly),
    ("profiles", "Profiles", Plainly),
    ("deschedulingIntervalSeconds", "Seconds between cycles", Plainly),
    ("evictionLimits", "Limits on moves", Plainly),
    ("evictionLimits.total", "In the cluster", Plainly),
    ("evictionLimits.node", "From each node", Plainly),
    ("evictionLimits.owner", "Of one controller or pool", Plainly),
    ("defaultAutomation", "Level of workloads that have none", Plainly),
    ("pausedUntil", "Paused until", Plainly),
    ("pauseReason", "Reason for the pause", Plainly),
    ("windows", "Windows and freezes", Plainly),
    ("windows[0].name", "Name", Plainly),
    ("windows[0].effect", "Effect", Plainly),
    ("windows[0].schedule", "Opens at (cron)", Plainly),
    ("windows[0].duration", "Stays open for", Plainly),
    ("windows[0].timeZone", "Time zone", Plainly),
    ("windows[0].from", "Or opens once, at", Plainly),
    ("windows[0].until", "And closes at", Plainly),
    ("windows[0].namespaces", "Only in these namespaces", Plainly),
    ("windows[0].labelSelector", "Only workloads with these labels", Plainly),
    ("console", "Web console", Plainly),
    ("console.enabled", "Serve it", Plainly),
    ("virtualMachines", "Virtual machines", Plainly),
    ("virtualMachines.goal", "Goal", Plainly),
    ("virtualMachines.cpuLimit", "CPU limit, in percent of a host", Plainly),
    ("virtualMachines.memoryLimit", "Memory limit, in percent of a host", Plainly),
    ("virtualMachines.failoverHosts", "Hosts that may fail", Plainly),
    ("virtualMachines.helpDrains", "Make room for drains", Plainly),
    ("virtualMachines.placement", "Choose the host when a VM starts", Plainly),
    ("virtualMachines.makeRoom", "Make room for pending virtual machines", Plainly),
    ("virtualMachines.mendRules", "Repair broken rules", Plainly),
    ("profileCustomizations", "Profile customizations", Plainly),
    ("profileCustomizations.balancer", "Balancer", Plainly),
    (
        "profileCustomizations.aggressiveness",
        "Aggressiveness",
        When("profileCustomizations.balancer", "LoadAwareRebalance"),
    ),
    ("profileCustomizations.namespaces", "Namespaces", Plainly),
    ("profileCustomizations.namespaces.included", "Only these", Plainly),
    ("profileCustomizations.namespaces.excluded", "All but these", Plainly),
    ("profileCustomizations.thresholdPriorityClassName", "Keep pods from this priority class up", Plainly),
    ("profileCustomizations.podLifetime", "Pod lifetime", Plainly),
    ("profileCustomizations.reactToNodeEvents", "React to node changes at once", Plainly),
    ("profileCustomizations.thresholdPriority", "Keep pods from this priority up", Advanced),
    ("profileCustomizations.nodeFit", "Check for a node that fits (on while unset)", Advanced),
    ("profileCustomizations.softTainter", "Soft taints (on while unset)", Advanced),
    (
        "profileCustomizations.devLowNodeUtilizationThresholds",
        "Utilization thresholds",
        AdvancedMenu(&["Low", "Medium", "High"]),
    ),
    ("profileCustomizations.devDeviationThresholds", "Thresholds around the mean", Advanced),
    ("profileCustomizations.devHighNodeUtilizationThresholds", "Threshold for emptying a node", Advanced),
    ("profileCustomizations.devActualUtilizationProfile", "Load query", Advanced),
    ("profileCustomizations.devMigrationCooldown", "Rest after a migration", Advanced),
    ("profileCustomizations.devMaxMigrationCooldown", "Longest rest", Advanced),
    ("profileCustomizations.devMigrationHistoryWindow", "Time for which a migration counts", Advanced),
    ("profileCustomizations.devEnableEvictionsInBackground", "Evictions in the background", Never),
    ("profileCustomizations.devEnableSoftTainter", "Former soft taint switch", Never),
    ("psiMachineConfig", "Reboot nodes to turn on PSI", Plainly),
    ("prometheus", "Another Prometheus", Advanced),
    ("prometheus.url", "URL", Plainly),
    ("prometheus.tokenSecret", "Bearer token", Plainly),
    ("prometheus.tokenSecret.name", "Secret", NameOf("Secret")),
    ("prometheus.tokenSecret.key", "Key", Plainly),
    ("prometheus.sendServiceAccountToken", "Send the service account's token", Plainly),
    ("prometheus.caConfigMap", "Certificates to trust", Plainly),
    ("prometheus.caConfigMap.name", "ConfigMap", NameOf("ConfigMap")),
    ("prometheus.caConfigMap.key", "Key", Plainly),
    ("prometheus.basicAuth", "Basic authentication", Plainly),
    ("prometheus.basicAuth.username", "User name", Plainly),
    ("prometheus.basicAuth.passwordSecret", "Password", Plainly),
    ("prometheus.basicAuth.passwordSecret.name", "Secret", NameOf("Secret")),
    ("prometheus.basicAuth.passwordSecret.key", "Key", Plainly),
    ("prometheus.headers", "Headers", Never),
    ("prometheus.proxyUrl", "Proxy", Plainly),
    ("pod", "The descheduler's pod", Advanced),
    ("pod.priorityClassName", "Priority class", Plainly),
    ("pod.nodeSelector", "Node selector", Plainly),
    ("pod.tolerations", "Tolerations", Plainly),
    ("pod.resources", "Resources", Editor("resourceRequirements")),
    ("pod.resources.requests", "Requests", Plainly),
    ("pod.resources.limits", "Limits", Plainly),
    ("pod.imagePullSecrets", "Pull secrets", Plainly),
    ("managementState", "Management state", Advanced),
    ("logLevel", "Descheduler log level", Advanced),
    ("operatorLogLevel", "Operator log level", Advanced),
    ("observedConfig", "Observed configuration", Never),
    ("unsupportedConfigOverrides", "Unsupported overrides", Never),
];

const STATUS: &[(&str, &str, &str)] = &[
    ("mode", "Mode in force", "text"),
    ("held.summary", "Moves are held", "text"),
    ("held.until", "Held until", "text"),
    ("lastCycle.toApprove", "Moves to approve", "text"),
    ("lastCycle.time", "Last cycle", "text"),
    ("lastCycle.moves", "Moves in the last cycle", "text"),
    ("lastCycle.inFlight", "Moves under way", "text"),
    ("version", "Operator version", "text"),
    ("conditions", "Conditions", "io.kubernetes.conditions"),
];

pub fn of_spec(schema: &Value) -> Result<Vec<Value>> {
    let describe = |&(path, label, show)| {
        let field = field(schema, path)?;
        let hints = match show {
            Plainly => widget(field),
            Advanced => [widget(field), vec![format!("{UI}:advanced")]].concat(),
            Never => vec![format!("{UI}:hidden")],
            When(other, value) => {
                [widget(field), vec![format!("{UI}:fieldDependency:{other}:{value}")]].concat()
            }
            NameOf(kind) => vec![format!("urn:alm:descriptor:io.kubernetes:{kind}")],
            AdvancedMenu(choices) => {
                [widget(&json!({"enum": choices})), vec![format!("{UI}:advanced")]].concat()
            }
            Editor(name) => vec![format!("{UI}:{name}")],
        };
        Ok(descriptor(path, label, field, hints))
    };
    SPEC.iter().map(describe).collect()
}

pub fn of_status(schema: &Value) -> Result<Vec<Value>> {
    let describe = |&(path, label, hint)| {
        Ok(descriptor(path, label, field(schema, path)?, vec![format!("urn:alm:descriptor:{hint}")]))
    };
    STATUS.iter().map(describe).collect()
}

fn descriptor(path: &str, label: &str, field: &Value, hints: Vec<String>) -> Value {
    let mut descriptor = json!({"path": path, "displayName": label, "description": field["description"]});
    if !hints.is_empty() {
        descriptor["x-descriptors"] = hints.into();
    }
    descriptor
}

fn field<'a>(schema: &'a Value, path: &str) -> Result<&'a Value> {
    let found = path.split('.').try_fold(schema, |parent, name| match name.strip_suffix("[0]") {
        Some(list) => parent["properties"].get(list)?.get("items"),
        None => parent["properties"].get(name),
    });
    found.with_context(|| format!("a descriptor names {path}, which the schema lacks"))
}

fn widget(field: &Value) -> Vec<String> {
    if let Some(choices) = field["enum"].as_array() {
        // The schema also admits "" and lower-case twins, which would clutter the menu.
        let names =
            choices.iter().filter_map(Value::as_str).filter(|name| name.starts_with(char::is_uppercase));
        return names.map(|name| format!("{UI}:select:{name}")).collect();
    }
    match field["type"].as_str() {
        Some("boolean") => vec![format!("{UI}:booleanSwitch")],
        Some("integer") => vec![format!("{UI}:number")],
        Some("string") => vec![format!("{UI}:text")],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use descheduler_core::resource;

    use super::*;

    fn paths(schema: &Value) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            found.insert(name.clone());
            found.extend(paths(field).iter().map(|rest| format!("{name}.{rest}")));
        }
        found
    }

    #[test]
    fn every_field_of_the_spec_has_a_place_in_the_form() {
        let definition = json!(resource::definition());
        let spec = definition.pointer("/spec/versions/0/schema/openAPIV3Schema/properties/spec").unwrap();
        assert_eq!(
            paths(spec),
            SPEC.iter().map(|(path, ..)| path.to_string()).filter(|path| !path.contains("[0]")).collect()
        );
    }

    #[test]
    fn a_menu_offers_each_choice_once() {
        let menu = widget(&json!({"type": "string", "enum": ["Low", "", "low", null]}));
        assert_eq!(menu, [format!("{UI}:select:Low")]);
    }
}
