//! Recorded clusters and policies, each with the answer that it must get.
//!
//! `upstream` holds generated clusters with what the Go descheduler did on them. `corrections` holds
//! small, model-labelled clusters where it goes wrong, with controls. `reported` holds model-labelled
//! clusters in the manner of public bug reports.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
};

use descheduler_core::{
    Input, Store, framework::Registry, model::Kind, plan::Plan, policy::Policy, record::History, redact,
    usage::Usage,
};
use flate2::read::GzDecoder;
use serde_json::{Value, json};

fn cases(file: &[u8]) -> Vec<Value> {
    BufReader::new(GzDecoder::new(file))
        .lines()
        .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
        .collect()
}

fn plan(case: &Value, saved_as: impl Fn(Kind, &str) -> String) -> Plan {
    let mut store = Store::default();
    for object in case["objects"].as_array().unwrap() {
        let kind =
            Kind::of(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()).unwrap();
        store.apply(kind, &saved_as(kind, &object.to_string())).unwrap();
    }
    let policy = Policy::parse(&case["policy"].to_string(), &Registry::default()).unwrap();
    let usage = Usage {
        node_score: serde_json::from_value(case.get("nodeUsage").cloned().unwrap_or(json!({}))).unwrap(),
        ..Usage::default()
    };
    let now = case["now"].as_str().unwrap().parse().unwrap();
    descheduler_core::plan(&Input::new(&policy, store.cluster(), &usage, &History::default(), now))
}

fn seen_as(view: &str, plan: &Plan) -> Value {
    let mut evicted: Vec<String> = plan.evictions.iter().map(|made| made.pod.to_string()).collect();
    evicted.sort();
    let mut per_node = BTreeMap::<_, usize>::new();
    plan.evictions.iter().for_each(|made| *per_node.entry(&made.node).or_default() += 1);
    match view {
        "evicted" => json!(evicted),
        "count" => json!(evicted.len()),
        "perNode" => json!(per_node),
        "classes" => {
            json!(plan.nodes.iter().map(|node| (&node.name, node.class)).collect::<BTreeMap<_, _>>())
        }
        other => panic!("unknown view {other}"),
    }
}

fn check(file: &[u8], count: usize) {
    let (cases, mut failures) = (cases(file), Vec::new());
    for case in &cases {
        let whole = plan(case, |_, json| json.to_owned());
        for (view, expected) in case["expect"].as_object().unwrap() {
            if seen_as(view, &whole) != *expected {
                failures.push(format!(
                    "{}: expected {expected}, got {}",
                    case["name"],
                    seen_as(view, &whole)
                ));
            }
        }
        assert_eq!(
            plan(case, |kind, json| redact(kind, json).unwrap().to_string()),
            whole,
            "{}, redacted",
            case["name"]
        );
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(cases.len(), count);
}

#[test]
fn agrees_with_the_go_descheduler() {
    check(include_bytes!("cases/upstream.jsonl.gz"), 232);
}

#[test]
fn corrects_its_known_faults() {
    check(include_bytes!("cases/corrections.jsonl.gz"), 25);
}

#[test]
fn makes_only_moves_that_help() {
    check(include_bytes!("cases/reported.jsonl.gz"), 8);
}
