//! What any command-line tool owes its users.

use std::{os::unix::fs::symlink, process::Command};

use crate::{
    estate::{Estate, FILES, hostile},
    shell::{Shell, says},
};

#[test]
fn a_closed_pipe_is_quiet_and_keeps_the_answer() {
    let shell = Estate::of(4).saved();
    let status = |line: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = shell.command(line).stdout(writer).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.lines().all(|it| it.contains("assumed") || it.contains("Namespace")), "{line}: {said}");
        output.status.code().unwrap()
    };
    for line in [&format!("plan {FILES}"), &format!("plan {FILES} -o json"), "completion bash", "version"] {
        assert_eq!(status(line), 0, "{line}");
    }
    assert_eq!(status(&format!("plan {FILES} --drain worker-1")), 3);
}

#[test]
fn cluster_text_cannot_steer_a_terminal_or_a_page() {
    let shell = hostile(4).saved();
    for command in ["plan", "explain ledger-1"] {
        for format in ["table", "json", "yaml", "html"] {
            let output = shell.text(&format!("{command} {FILES} -o {format}"));
            assert!(output.contains("forged"), "{command} {format}");
            assert!(!output.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{command} {format}");
            assert!(!output.contains("\nforged"), "{command} {format}");
            assert!(format != "html" || !output.contains("<script"));
        }
    }
    assert!(!shell.refusal(&format!("explain \u{1b}[2J {FILES}")).contains('\u{1b}'));
}

#[test]
fn each_command_has_examples_and_completions() {
    let shell = Shell::new();
    let completions = ["bash", "zsh", "fish"].map(|name| shell.text(&format!("completion {name}")));
    for command in ["plan", "explain", "capacity", "apply", "snapshot", "policy"] {
        says(&shell.text(&format!("{command} --help")), &["Examples:", "--kubeconfig", "--context"]);
        completions.iter().for_each(|script| says(script, &[command, "drain"]));
    }
}

#[test]
fn help_uses_the_name_that_kubectl_calls_a_plugin_by() {
    let plugin = Shell::new().path("kubectl-descheduler");
    symlink(env!("CARGO_BIN_EXE_descheduler"), &plugin).unwrap();
    let help = Command::new(plugin).args(["plan", "--help"]).output().unwrap().stdout;
    says(&String::from_utf8_lossy(&help), &["Usage: kubectl-descheduler plan"]);
}

#[test]
fn a_wrong_command_line_has_status_2() {
    let shell = Shell::new();
    for line in
        ["plan --cycles 0", "plan -o xml", "plan --now tomorrow", "plan --prometheus-url ftp://x", "explain"]
    {
        shell.run(2, line);
    }
    // The token would go wherever a policy said.
    says(&shell.run(2, "plan --prometheus-token-file token").1, &["--prometheus-url"]);
}

#[test]
fn help_fits_a_screen_and_the_flags_for_a_policy_have_a_page_of_their_own() {
    let shell = Shell::new();
    let help = shell.text("--help");
    assert!(help.lines().count() < 45 && !help.contains("--leader-elect"), "{help}");
    says(&help, &["Look ahead:\n plan Show", "Other commands:\n completion", "descheduler flags"]);
    says(&shell.text("flags"), &["--policy-config-file", "--leader-elect", "--vmodule"]);
}

#[test]
fn flags_go_before_or_after_the_command() {
    let shell = Estate::of(4).saved();
    let plan = |before: &str, after: &str| {
        shell.text(format!("{before} plan {FILES} --now 2026-06-01 {after}").trim())
    };
    let (whole, narrow) = (plan("", ""), plan("", "-n plan"));
    assert_ne!(whole, narrow);
    for before in ["-n plan", "-nplan", "--context=a --as b --as-group c --namespace plan"] {
        assert_eq!(plan(before, ""), narrow, "{before}");
    }
    assert_eq!(plan("-n plan", "-A"), whole);
    for command in ["approve", "resume", "doctor", "snapshot", "history", "evacuate n1 --dry-run"] {
        says(&shell.refusal(&format!("-A -n prod --context gone {command}")), &["kubeconfig", "gone"]);
    }
    // A file that is named like a command is still the file of a policy to run.
    says(&shell.run(1, "--policy-config-file plan").1, &["plan"]);
    shell.run(2, "--leader-elect plan");
}

#[test]
fn a_date_alone_is_its_start_in_the_local_zone() {
    let shell = Estate::of(4).saved();
    let mut command = shell.command(&format!("plan {FILES} --now 2026-06-01"));
    let output = command.env("TZ", "Europe/Berlin").output().unwrap();
    says(&String::from_utf8_lossy(&output.stdout), &["2026-05-31 22:00:00 UTC"]);
    says(&shell.run(2, "pause --until 4/1/2027").1, &["such as 2027-01-04"]);
    // A policy is read in a cluster, whose zone is not the author's.
    shell.write("p", "apiVersion: descheduler/v1alpha2\nkind: DeschedulerPolicy\npausedUntil: 2027-01-04");
    says(&shell.refusal("policy p"), &["pausedUntil", "such as 2027-01-04T00:00:00+01:00"]);
}
