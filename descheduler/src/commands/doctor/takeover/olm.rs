//! The Subscriptions, ClusterServiceVersions and OperatorGroups that would stand in an installation's way.

use std::collections::BTreeSet;

use descheduler_core::resource::DEFAULT_NAMESPACE;
use serde_json::Value;

use super::{Definition, list};
use crate::{
    api,
    commands::{
        doctor::{Finding, Level, items, text},
        live::Live,
        settings::describe,
    },
    report::text::shell_word,
};

const OUR_PACKAGE: &str = "descheduler-rs";
const THEIR_PACKAGE: &str = "cluster-kube-descheduler-operator";
const OUR_INSTALL_MODES: [&str; 2] = ["OwnNamespace", "AllNamespaces"];
const KIND: &str = "KubeDescheduler";

#[derive(Default)]
pub struct Olm {
    /// Where a KubeDescheduler is, or else would be.
    homes: BTreeSet<String>,
    /// The Subscriptions to either operator, and the ClusterServiceVersions that own the resource.
    installs: Vec<Value>,
    /// Those in `homes`.
    groups: Vec<Value>,
}

impl Olm {
    pub async fn read(live: &Live<'_>, resources: &[Value]) -> Result<Self, api::Error> {
        let mut homes: BTreeSet<String> = resources.iter().map(|it| namespace(it).to_owned()).collect();
        if homes.is_empty() {
            homes.insert(DEFAULT_NAMESPACE.to_owned());
        }
        let mut installs = list(live, "operators.coreos.com/v1alpha1", "", "subscriptions").await?;
        installs.retain(|it| [OUR_PACKAGE, THEIR_PACKAGE].contains(&text(&it["spec"]["name"])));
        // OLM copies some ClusterServiceVersions to every namespace, so all of them would be a great many.
        let places: BTreeSet<String> =
            installs.iter().map(|it| namespace(it).to_owned()).chain(homes.clone()).collect();
        for place in &places {
            let versions =
                list(live, "operators.coreos.com/v1alpha1", place, "clusterserviceversions").await?;
            installs.extend(versions.into_iter().filter(|it| {
                items(&it["spec"]["customresourcedefinitions"]["owned"]).any(|owned| owned["kind"] == KIND)
                    && it["metadata"]["labels"]["olm.copiedFrom"].is_null()
            }));
        }
        let mut groups = Vec::new();
        for home in &homes {
            groups.extend(list(live, "operators.coreos.com/v1", home, "operatorgroups").await?);
        }
        Ok(Self { homes, installs, groups })
    }

    pub fn check(&self, definition: Definition) -> Vec<Finding> {
        let (ours, theirs): (Vec<&Value>, Vec<&Value>) = self.installs.iter().partition(|it| is_ours(it));
        let mut findings = Vec::new();
        if !theirs.is_empty() {
            let (names, command) = (names(&theirs), deleting(&theirs));
            let keep =
                "Leave the KubeDescheduler and its definition, and the Go descheduler runs on meanwhile.";
            let finding = if ours.is_empty() && definition != Definition::Ours {
                let message = format!("Red Hat's operator is installed, by {names}");
                Level::Note.finding(message, format_args!("Delete those before you install this one. {keep}"))
            } else {
                let message = format!(
                    "Red Hat's operator is still installed beside this one or its definition, by {names}"
                );
                let remedy = "To finish the takeover, delete those. To give it up, delete ours instead.";
                Level::Problem.finding(message, format_args!("{remedy} {keep}"))
            };
            findings.push(finding.with_command(command));
        }
        for failed in ours.iter().filter(|it| it["status"]["phase"] == "Failed") {
            let [reason, message] = ["reason", "message"].map(|field| text(&failed["status"][field]));
            findings.push(Level::Problem.finding(
                format_args!("{} has failed with {reason}: {message}", describe(failed)),
                "Mend what it names. If OLM does not try again, delete it and its Subscription, and subscribe again.",
            ));
        }
        let astray: Vec<&Value> =
            ours.iter().copied().filter(|it| !self.homes.contains(namespace(it))).collect();
        if !astray.is_empty() {
            let homes = Vec::from_iter(self.homes.iter().map(String::as_str)).join(", ");
            findings.push(Level::Warning.finding(
                format_args!(
                    "This operator is installed by {}, and acts on no KubeDescheduler in {homes}",
                    names(&astray)
                ),
                "Install it in the namespace of the KubeDescheduler, or create that in the operator's.",
            ));
        }
        for home in &self.homes {
            let groups: Vec<&Value> = self.groups.iter().filter(|it| namespace(it) == home).collect();
            findings.extend(check_groups(home, &groups, !ours.is_empty()));
        }
        findings
    }
}

fn check_groups(home: &str, groups: &[&Value], is_subscribed: bool) -> Option<Finding> {
    let group = match groups {
        [] => return None,
        [only] => only,
        [_, others @ ..] => {
            let message =
                format!("OLM installs nothing in a namespace with several OperatorGroups: {}", names(groups));
            return Some(Level::Problem.finding(message, "Keep only one.").with_command(deleting(others)));
        }
    };
    let (name, mode) = (describe(group), install_mode(group));
    Some(if !OUR_INSTALL_MODES.contains(&mode) {
        let finding = Level::Problem.finding(
            format_args!("{name} asks for the install mode {mode}, which this operator does not support"),
            "Have it target its own namespace, once Red Hat's operator is removed.",
        );
        let patch = serde_json::json!({"spec": {"targetNamespaces": [home], "selector": null}}).to_string();
        let words = [home, text(&group["metadata"]["name"]), &patch].map(shell_word);
        let [home, name, patch] = &words;
        finding.with_command(format_args!(
            "kubectl -n {home} patch operatorgroup {name} --type merge -p {patch}"
        ))
    } else if is_subscribed {
        Finding::ok(format_args!("{name} is the only one there, and its install mode {mode} is supported"))
    } else {
        Level::Note.finding(
            format_args!("{name} is there already, and its install mode {mode} is supported"),
            "Keep it, and create no second one. `make subscribe` sees to that.",
        )
    })
}

fn install_mode(group: &Value) -> &'static str {
    let named: Vec<&Value> = items(&group["spec"]["targetNamespaces"]).collect();
    // OLM writes in the status which namespaces a selector comes to.
    let targets = if named.is_empty() { items(&group["status"]["namespaces"]).collect() } else { named };
    match targets[..] {
        [] => "AllNamespaces",
        [only] if only == "" => "AllNamespaces",
        [only] if only == namespace(group) => "OwnNamespace",
        [_] => "SingleNamespace",
        _ => "MultiNamespace",
    }
}

fn is_ours(install: &Value) -> bool {
    match install["spec"]["name"].as_str() {
        Some(package) => package == OUR_PACKAGE,
        None => text(&install["metadata"]["name"]).starts_with(OUR_PACKAGE),
    }
}

fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

fn names(objects: &[&Value]) -> String {
    objects.iter().map(|object| describe(object)).collect::<Vec<_>>().join(" and ")
}

fn deleting(objects: &[&Value]) -> String {
    let command = |object: &&Value| {
        let kind = format!("{}.operators.coreos.com", text(&object["kind"]).to_lowercase());
        let [namespace, kind, name] =
            [namespace(object), &kind, text(&object["metadata"]["name"])].map(shell_word);
        format!("kubectl -n {namespace} delete {kind} {name}")
    };
    objects.iter().map(command).collect::<Vec<_>>().join(" && ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::commands::doctor::assert_finds;

    fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
        json!({"kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
    }

    fn subscription(namespace: &str, package: &str) -> Value {
        object("Subscription", namespace, "s", json!({"name": package}))
    }

    fn found(definition: Definition, installs: &[Value], targets: &[&[&str]]) -> Vec<Finding> {
        let group = |targets| object("OperatorGroup", "home", "g", json!({"targetNamespaces": targets}));
        let groups = targets.iter().map(group).collect();
        Olm { homes: ["home".to_owned()].into(), installs: installs.to_vec(), groups }.check(definition)
    }

    #[test]
    fn two_operators_or_a_replaced_definition_are_a_problem() {
        let [ours, theirs] = [OUR_PACKAGE, THEIR_PACKAGE].map(|package| subscription("home", package));
        let both = [(Level::Problem, "still installed")];
        assert_finds(
            &found(Definition::Theirs, std::slice::from_ref(&theirs), &[]),
            &[(Level::Note, "is installed")],
        );
        assert_finds(&found(Definition::Ours, std::slice::from_ref(&theirs), &[]), &both);
        assert_finds(&found(Definition::Theirs, &[ours.clone(), theirs], &[]), &both);
        assert_finds(&found(Definition::Ours, &[ours], &[&["home"]]), &[]);

        let mut failed = object("ClusterServiceVersion", "elsewhere", "descheduler-rs.v1", json!({}));
        failed["status"] = json!({"phase": "Failed", "reason": "InterOperatorGroupOwnerConflict"});
        let expected =
            [(Level::Problem, "OwnerConflict"), (Level::Warning, "acts on no KubeDescheduler in home")];
        assert_finds(&found(Definition::Ours, &[failed], &[]), &expected);
    }

    #[test]
    fn a_namespace_needs_one_group_whose_mode_we_support() {
        for (targets, expected) in [
            (&[&["home"][..]][..], (Level::Note, "OwnNamespace is supported")),
            (&[&[]], (Level::Note, "AllNamespaces is supported")),
            (&[&["home", "other"]], (Level::Problem, "MultiNamespace")),
            (&[&["home"], &["home"]], (Level::Problem, "several OperatorGroups")),
        ] {
            assert_finds(&found(Definition::Absent, &[], targets), &[expected]);
        }
    }

    #[test]
    fn the_package_and_its_install_modes_are_those_of_the_bundle() {
        let path = format!("../olm-bundle/manifests/{OUR_PACKAGE}.clusterserviceversion.yaml");
        let version: Value = serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        let supported = items(&version["spec"]["installModes"]).filter(|mode| mode["supported"] == true);
        assert_eq!(Vec::from_iter(supported.map(|mode| text(&mode["type"]))), OUR_INSTALL_MODES);
        assert!(is_ours(&version));
    }
}
