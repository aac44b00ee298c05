//! `replay` on files.

use serde_json::{Value, json};

use crate::{
    estate::{Estate, FILES, HOSTILE, RESOURCE, node},
    shell::{Shell, says},
};

/// Over these hours, each VM of every fourth host gets busier for four hours a day.
pub fn days(nodes: usize, hours: usize) -> Estate {
    let mut estate = Estate::of(nodes);
    for (vm, history) in estate.usage["vms"].as_object_mut().unwrap() {
        let host: usize = vm.rsplit_once('-').unwrap().1.parse().unwrap();
        let (cores, bytes) = (history["cpu"][0].as_f64().unwrap(), history["memory"][0].clone());
        let factor = |step: usize| match (step + 288 - hours * 12 % 288) % 288 {
            220..268 if host % 4 == 1 => 1.2,
            step => 0.6 + 0.1 * ((step + 7 * host) as f64 / 23.0).sin(),
        };
        history["cpu"] = (0..hours * 12).map(|step| cores * factor(step)).collect();
        history["memory"] = vec![bytes; hours * 12].into();
    }
    estate
}

pub fn saved(estate: &Estate) -> Shell {
    let shell = estate.saved();
    let for_vms = "virtualMachines:\n    goal: Contention";
    shell.write(
        "policy.yaml",
        RESOURCE.replace("profileCustomizations:\n    balancer: LoadAwareRebalance", for_vms),
    );
    shell
}

fn first_move(answer: &Value) -> [&Value; 2] {
    [&answer["moves"][0]["time"], &answer["moves"][0]["node"]]
}

#[test]
fn a_host_is_relieved_once_it_is_overloaded_and_the_answer_says_what_it_assumes() {
    let shell = saved(&days(4, 8));
    let answer = shell.json(&format!("replay {FILES} --from 2026-03-02T02:30:00Z"));
    assert_eq!(first_move(&answer), ["2026-03-02T03:55:00Z", "worker-1"]);
    assert_eq!((&answer["cycles"], answer.get("actual")), (&json!(84), None));
    // Six VMs of 21, for one sample of 84.
    assert_eq!(answer["overloadedPercent"].as_f64().map(|it| (100.0 * it).round()), Some(34.0));
    assert_eq!(shell.json(&format!("replay {FILES} --since 7h")), answer);
    says(
        &shell.text(&format!("replay {FILES} --since 7h")),
        &["overloaded host 0.34% of the time", "What this assumes", "A cycle runs every 5m"],
    );
}

#[test]
fn peaks_in_the_file_get_a_host_relieved_ahead_of_time() {
    let mut estate = days(4, 8);
    for (vm, history) in estate.usage["vms"].as_object_mut().unwrap() {
        let cores = history["cpu"].as_array().unwrap().iter().filter_map(Value::as_f64).fold(0.0, f64::max);
        let is_busy = |slot: usize| vm.ends_with("-1") && (36..45).contains(&(slot % 48));
        history["cpuPeaks"] = (0..336).map(|slot| if is_busy(slot) { cores } else { cores / 2.0 }).collect();
    }
    let answer = saved(&estate).json(&format!("replay {FILES} --since 7h"));
    assert_eq!(first_move(&answer), ["2026-03-02T02:30:00Z", "worker-1"]);
    assert_eq!(answer["overloadedPercent"], 0.0);
}

#[test]
fn a_host_takes_nothing_while_its_own_samples_are_missing() {
    let targets = |sample: Value| {
        let mut estate = days(1, 8).with(node("spare"));
        estate.usage["nodes"] = json!({"spare": {"unexplainedCpu": vec![sample; 96]}});
        saved(&estate).json(&format!("replay {FILES} --since 7h"))["moves"][0]["target"].clone()
    };
    assert_eq!([targets(json!(0.5)), targets(Value::Null)], [json!("spare"), Value::Null]);
}

#[test]
fn the_page_draws_each_host_with_its_moves_and_keeps_names_as_text() {
    let shell = saved(&days(4, 8).with(node(HOSTILE)));
    let moves = shell.json(&format!("replay {FILES} --since 7h"))["moves"].as_array().unwrap().len();
    let page = shell.text(&format!("replay {FILES} --since 7h -o html"));
    let marks = |class| page.matches(&format!("<i class=\"{class}\" style")).count();
    assert_eq!((page.matches("<svg").count(), marks("leaves"), marks("arrives")), (5, moves, moves));
    assert!(moves > 0 && page.contains("forged") && !page.contains("<script"));
}

#[test]
fn what_cannot_be_replayed_is_refused_with_the_reason() {
    let shell = saved(&days(40, 25));
    for (flags, reason) in [
        ("--since 2d", "the usage reaches only from"),
        ("--since 1h --interval 0s", "the interval must be"),
        ("--since 1d --interval 1s", "86400 cycles are too many for 250 pods and nodes"),
    ] {
        says(&shell.refusal(&format!("replay {FILES} {flags}")), &[reason]);
    }
    shell.write("policy.yaml", RESOURCE.replace("LoadAwareRebalance", "LowNodeUtilization"));
    says(
        &shell.refusal(&format!("replay {FILES} --since 1h")),
        &["cannot be replayed", "a Prometheus query"],
    );
    says(&shell.run(2, &format!("replay {FILES} --since 7")).1, &["such as 30m, 4h or 7d"]);
    says(&shell.run(2, &format!("replay {FILES}")).1, &["--since"]);
}

#[test]
fn a_live_cluster_is_not_passed_off_as_the_past() {
    let shell = Shell::new();
    for command in ["explain node/n1", "plan", "capacity"] {
        let said = shell.refusal(&format!("{command} --kubeconfig none --now 2020-01-01T00:00:00Z"));
        says(&said, &["is in the past", "--cluster"]);
    }
}
