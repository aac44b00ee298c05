//! The report in a real browser. These need `chromium` on the PATH, so they run only when asked for.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use serde_json::Value;

use crate::{
    estate::{Estate, FILES, hostile},
    replay::{days, saved},
    shell::Shell,
};

fn chromium(shell: &Shell, args: &[&str]) -> String {
    let is_root = fs::metadata(shell.path("")).unwrap().uid() == 0;
    let output = Command::new("chromium")
        .current_dir(shell.path(""))
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update", "--hide-scrollbars"])
        .args(["--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"])
        .arg(format!("--user-data-dir={}", shell.path("profile").display()))
        .args(is_root.then_some("--no-sandbox"))
        .args(args)
        .output()
        .expect("chromium is on the PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What `probe.html` measures of a command's page: light and dark on a desk, then light on a phone.
fn views(shell: &Shell, line: &str) -> Vec<Value> {
    let page = shell.command(&format!("{line} {FILES} -o html")).output().unwrap().stdout;
    shell.write("report.html", page).write("probe.html", include_str!("probe.html"));
    let dom = chromium(shell, &["--dump-dom", "probe.html"]);
    let measured = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>")).unwrap().0;
    let views: Vec<Value> = serde_json::from_str(measured).unwrap();
    assert_eq!(views.len(), 3);
    for view in &views {
        assert_eq!((&view["requests"], &view["activeElements"]), (&0.into(), &0.into()), "{view}");
        assert_eq!(view["overflows"], false, "{view}");
        assert!(view["lowestContrast"].as_f64().unwrap() >= 4.5, "{view}");
    }
    assert_eq!(views.iter().map(|view| view["isDark"] == true).collect::<Vec<_>>(), [false, true, false]);
    views
}

/// Leaves a picture in its folder, as `report.png`.
#[test]
#[ignore = "needs chromium"]
fn browser_shows_a_small_cluster() {
    let shell = Estate::of(8).saved();
    for view in views(&shell, "plan") {
        assert_eq!(view["bars"], Value::from(vec![8; 6]));
    }
    chromium(&shell, &["--screenshot=report.png", "--window-size=1120,1320", "report.html"]);
}

#[test]
#[ignore = "needs chromium"]
fn browser_names_every_bar_of_two_dozen_hosts() {
    for view in views(&Estate::of(24).saved(), "plan") {
        assert_eq!(view["wholeNames"], 24 * view["bars"].as_array().unwrap().len(), "{view}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn browser_shows_a_thousand_nodes_in_a_few_screens() {
    let desk = views(&Estate::of(1000).saved(), "plan").remove(0);
    assert_eq!(desk["bars"], Value::from(vec![1000; 6]));
    assert!(desk["height"].as_u64().unwrap() < 4000, "{desk}");
    assert!(desk["rows"].as_u64().unwrap() < 100 && desk["rowsUnfolded"].as_u64().unwrap() > 1000, "{desk}");
}

#[test]
#[ignore = "needs chromium"]
fn browser_shows_a_replay_of_few_hosts_and_of_many() {
    for hosts in [8, 24, 200] {
        let desk = views(&saved(&days(hosts, 24)), "replay --since 20h --interval 30m").remove(0);
        assert!(desk["height"].as_u64().unwrap() < 5500, "{desk}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn browser_shows_cluster_text_as_text() {
    let shell = hostile(4).saved();
    for line in ["explain vm/ledger-1", "plan --drain worker-1"] {
        assert_eq!(views(&shell, line)[0]["showsMarkup"], true);
    }
}
