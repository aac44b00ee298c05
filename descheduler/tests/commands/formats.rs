//! Saved plans and snapshots. The fixtures are of the first release, and must never be edited.

use serde_json::{Value, json};

use crate::{
    estate::{Estate, FILES, RESOURCE},
    shell::{Shell, says},
};

const PLAN: &str = include_str!("fixtures/plan-v1.json");
const SNAPSHOT: &str = include_str!("fixtures/snapshot-v1.json");
/// `apply` looks for a cluster only once it has read its plan and the policy in it.
const READ: &str = "cannot find a cluster";

#[test]
fn a_snapshot_of_version_1_opens_with_its_policy_usage_and_time() {
    let shell = Shell::new();
    let plan = shell.write("snapshot.json", SNAPSHOT).json("plan --cluster snapshot.json");
    let (snapshot, saved): (Value, Value) = (SNAPSHOT.parse().unwrap(), PLAN.parse().unwrap());
    assert_eq!(plan["time"], snapshot["snapshot"]["time"]);
    for (measure, share) in saved["nodes"][0]["before"].as_object().unwrap() {
        assert_eq!(plan["nodes"][0]["before"][measure], *share, "{measure}");
    }
    assert_eq!((&plan["nodes"][0]["basis"], &plan["evictions"][0]["node"]), (&json!("usage"), &json!("n1")));
}

#[test]
fn a_plan_of_version_1_is_read_and_a_new_one_has_all_its_fields() {
    fn assert_fields(old: &Value, new: &Value) {
        match old {
            Value::Object(fields) => {
                for (key, old) in fields.iter().filter(|(key, _)| *key != "document") {
                    assert_fields(old, new.get(key).unwrap_or_else(|| panic!("{key} is gone")));
                }
            }
            Value::Array(items) => items.iter().take(1).for_each(|old| assert_fields(old, &new[0])),
            _ => assert_eq!(std::mem::discriminant(old), std::mem::discriminant(new), "{old} is now {new}"),
        }
    }
    let shell = Shell::new();
    says(&shell.write("plan.json", PLAN).refusal("apply plan.json --only 1"), &[READ]);
    let new = shell.write("snapshot.json", SNAPSHOT).json("plan --cluster snapshot.json");
    assert_fields(&PLAN.parse().unwrap(), &new);
}

#[test]
fn a_later_version_is_refused_by_its_number() {
    let shell = Shell::new();
    shell.write("plan.json", PLAN.replace(r#""version": 1"#, r#""version": 2"#));
    says(&shell.refusal("apply plan.json"), &["plan.json: it is a plan of version 2"]);
    shell.write("snapshot.json", SNAPSHOT.replace(r#""version":1"#, r#""version":2"#));
    says(&shell.refusal("plan --cluster snapshot.json"), &["snapshot.json: it is a snapshot of version 2"]);
}

#[test]
fn a_plan_is_saved_alike_as_yaml_and_refused_when_cut_off() {
    let shell = Estate::of(4).saved();
    let yaml = shell.text(&format!("plan {FILES} -o yaml"));
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), shell.json(&format!("plan {FILES}")));
    says(&shell.write("plan.yaml", &yaml).refusal("apply plan.yaml"), &[READ]);
    says(&shell.refusal("apply plan.yaml --only 99"), &["the plan has no move 99"]);
    // Cut inside its policy, it would otherwise lose the filters that guard its moves.
    for end in ["\nnodes:", "\n    profiles:", "\n      plugins:"] {
        let cut = &yaml[..yaml.find(end).unwrap()];
        says(&shell.write("plan.yaml", cut).refusal("apply plan.yaml"), &["plan.yaml", "cut off"]);
    }
    shell.write("plan.json", PLAN.replacen(r#""migrate""#, r#""teleport""#, 1));
    says(&shell.refusal("apply plan.json"), &["teleport", "at line 15"]);
    shell.write("ahead.json", shell.text(&format!("plan {FILES} --cycles 3 -o json")));
    says(&shell.refusal("apply ahead.json"), &["plan without --cycles"]);
}

#[test]
fn a_password_in_a_policys_url_is_not_saved() {
    let shell = Estate::of(4).saved();
    let mut policy = shell.write("policy.yaml", RESOURCE).json("policy policy.yaml");
    policy["metricsProviders"][0]["prometheus"]["url"] =
        json!("https://me:hunter2@example.test:9090/p?key=hunter2");
    let plan = shell.write("policy.yaml", policy.to_string()).json(&format!("plan {FILES}"));
    assert_eq!(
        plan["policy"]["document"]["metricsProviders"][0]["prometheus"]["url"],
        "https://example.test:9090/p"
    );
}
