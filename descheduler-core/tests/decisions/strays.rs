//! Warnings of names and selectors that match nothing.

use descheduler_core::{model::Kind, plan::Severity};
use serde_json::{Value, json};

use crate::build::*;

/// On two nodes, with `web-0` in the namespace `shop` and nothing in `db`.
fn warnings(policy: &Value) -> Vec<String> {
    let namespaces = [global(Kind::Namespace, "shop"), global(Kind::Namespace, "db").label("tier", "gold")];
    let plan = Scene::of(nodes(2)).and(namespaces).and([pod("web-0", "n1")]).plan(policy);
    plan.notes
        .into_iter()
        .filter(|note| note.severity == Severity::Warning)
        .map(|note| note.message)
        .collect()
}

fn scoped(namespaces: Value) -> Value {
    policy("RemoveDuplicates", json!({"namespaces": namespaces}), json!({}))
}

#[test]
fn a_namespace_that_does_not_exist_is_named_once_with_the_nearest_that_does() {
    let slip = || scoped(json!({"exclude": ["archive", "dbs", "shop"]}));
    assert_eq!(
        warnings(&joined([slip(), slip()])),
        [r#"No namespace matches what the policy excludes: "dbs" (the nearest is "db"), "archive""#]
    );
    assert_eq!(
        warnings(&scoped(json!({"include": ["web"]}))),
        [r#"No namespace matches what the policy includes: "web""#]
    );
    let protected = json!({"protectedNamespaces": ["openshift-*", "hypershift", "sh*", "team-*"]});
    assert_eq!(
        warnings(&scoped(json!({"exclude": ["db"]})).with(protected)),
        [r#"No namespace matches what the policy excludes: "team-*""#]
    );
}

#[test]
fn a_selector_that_selects_nothing_or_rules_out_nothing_is_named() {
    let not_in = |app| json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [app]}]});
    let tier = |tier| json!({"matchLabels": {"tier": tier}});
    for (evictor, expected) in [
        (json!({"labelSelector": app_selector("wbe")}), "matches no pod"),
        (json!({"labelSelector": not_in("wbe")}), "rules out no pod"),
        (json!({"namespaceLabelSelector": tier("glod")}), "matches no namespace"),
        (json!({"nodeSelector": "pool=spare"}), "matches no node"),
    ] {
        let found = warnings(&evict_all(evictor));
        assert!(matches!(&found[..], [only] if only.ends_with(expected)), "{found:?}");
    }
    let right = json!({"labelSelector": app_selector("web"), "namespaceLabelSelector": tier("gold")});
    assert_eq!(warnings(&evict_all(right).with(json!({"nodeSelector": format!("{HOST}!=n2")}))), NOTHING);
}

#[test]
fn a_window_that_holds_nothing_is_named() {
    let window = |name, scope| {
        json!({"name": name, "effect": "Deny", "from": minute(60), "until": minute(90)}).with(scope)
    };
    let windows = [
        window("audit", json!({"labelSelector": app_selector("wbe")})),
        window("backup", json!({"namespaces": ["shop", "dbs"]})),
        window("all", json!({})),
    ];
    assert_eq!(
        warnings(&evict_all(json!({})).with(json!({"windows": windows}))),
        [
            r#"No namespace matches what the policy names in a window: "dbs" (the nearest is "db")"#,
            r#"The window "audit" selects no workload"#,
        ]
    );
}
