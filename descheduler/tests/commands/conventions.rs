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
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{line}");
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
