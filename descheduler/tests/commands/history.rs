//! `history` on files. The fixture is a status ConfigMap of version 1, and must never be edited.

use serde_json::{Value, json};

use crate::{
    estate::HOSTILE,
    shell::{Shell, says},
};

const STORED: &str = include_str!("fixtures/history-v1.json");
const RELEASED: &str = include_str!("../../../descheduler-core/tests/decisions/cases/status-v1.json");
const HISTORY: &str = "history --cluster status.json --now 2026-06-02T08:00:00Z";

fn stored() -> Shell {
    let shell = Shell::new();
    shell.write("status.json", STORED);
    shell
}

fn config_map(status: &Value) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"status.json": status.to_string()}}).to_string()
}

#[test]
fn it_tells_each_move_and_sets_measured_load_beside_the_prediction() {
    let shell = stored();
    let rows = [
        "4 moves since 2026-05-30 00:00:00 UTC: 2 landed, 1 failed and 1 not seen to end.",
        "3 06-01 22:10:00 vm/prod/db 8 CPU, 32 GiB n1 n3 1m35s landed automatic n1 is hot (LoadAwareRebalance)",
        "failed approved: web-ok n1 is hot (LoadAwareRebalance). The migration was cancelled",
        "landed command: evacuate",
        "3 vm/prod/db n1 source 91% → 58% 55% 70% → 45% 46%",
        "3 vm/prod/db n3 target 20% → ? 52% 30% → ? 54%",
    ];
    says(&shell.text(HISTORY), &rows);
    says(&shell.text(&format!("{HISTORY} -o html")), &["91% → 58%", "vm/prod/db"]);
    let answer = shell.json(HISTORY);
    assert_eq!(serde_saphyr::from_str::<Value>(&shell.text(&format!("{HISTORY} -o yaml"))).unwrap(), answer);
    let source = json!({
        "name": "n1", "before": {"cpu": 91.0, "memory": 70.0}, "after": {"cpu": 58.0, "memory": 45.0},
        "predicted": {"basis": "usage", "cpu": 55.0, "memory": 46.0},
    });
    assert_eq!(
        (&answer["moves"][2]["hosts"][0], &answer["moves"][2]["durationSeconds"]),
        (&source, &json!(95.0))
    );
}

#[test]
fn it_narrows_to_a_time_a_node_a_vm_or_a_namespace() {
    let shell = stored();
    let names = |filter: &str| {
        let answer = shell.json(&format!("{HISTORY} {filter}"));
        let moves = answer["moves"].as_array().unwrap().iter();
        moves.map(|past| past["workload"]["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    for (filter, expected) in [
        ("--since 12h", "etl web db"),
        ("--since 2026-06-02T00:00:00Z", "etl web"),
        ("node/n3", "etl db"),
        ("node n4", "etl"),
        ("vm/prod/db", "db"),
        ("VMI db", "db db"),
        ("db -n test", "db"),
        ("-n prod --since 7d", "web db"),
        ("pod/n1", ""),
    ] {
        assert_eq!(names(filter), expected, "{filter}");
    }
    says(
        &shell.text(&format!("{HISTORY} vm/none --since 30d")),
        &["No move is recorded for vm/none", "not reach"],
    );
    says(&shell.run(2, &format!("{HISTORY} --since soon")).1, &["12h"]);
    says(&shell.refusal(&format!("{HISTORY} --since 2027-01-01T00:00:00Z")), &["in the future"]);
}

#[test]
fn the_status_of_the_first_release_gives_its_moves_and_its_text_stays_text() {
    let (shell, mut status) = (Shell::new(), RELEASED.parse::<Value>().unwrap());
    let records = status["history"]["moves"].as_array_mut().unwrap();
    let sent = records.iter().filter(|record| record["outcome"]["state"] != "requested").count();
    for (minute, record) in records.iter_mut().enumerate() {
        record["started"] = format!("2026-06-01T11:0{minute}:00Z").into();
        record["move"]["reason"] = HOSTILE.into();
    }
    shell.write("status.json", config_map(&status));
    assert_eq!(shell.json(HISTORY)["moves"].as_array().unwrap().len(), sent);
    for format in ["table", "json", "yaml", "html"] {
        let output = shell.text(&format!("{HISTORY} -o {format}"));
        assert!(output.contains("forged") && !output.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{format}");
        assert!(format != "html" || !output.contains("<script"));
    }
}

#[test]
fn a_file_without_a_history_or_with_a_damaged_one_is_refused() {
    let shell = Shell::new();
    shell.write("status.json", r#"{"apiVersion": "v1", "kind": "ConfigMap"}"#);
    says(&shell.refusal(HISTORY), &["status.json: it holds no history"]);
    says(&shell.write("status.json", STORED.replace("H4sI", "AAAA")).refusal(HISTORY), &["is damaged"]);
    says(&shell.write("status.json", STORED.repeat(2)).refusal(HISTORY), &["of 2 deschedulers"]);
}
