//! What makes the command line behave like kubectl's: flags before the command, `-n` and `-A`, and grouped help.

use std::{ffi::OsString, fmt::Write};

use clap::{Arg, ArgAction, Command};

/// The commands by job. Any other is listed last.
const GROUPS: [(&str, &[&str]); 4] = [
    ("See what is going on", &["status", "explain", "history", "rules", "doctor", "ui"]),
    ("Look ahead", &["plan", "capacity", "replay"]),
    ("Move workloads, or stop them moving", &["approve", "apply", "evacuate", "pause", "resume"]),
    ("Work with files", &["snapshot", "policy"]),
];

/// Takes the parser as it is derived, with the daemon's flags at its top.
pub fn complete(program: Command) -> Command {
    let template = help_template(&program);
    program.help_template(template).mut_subcommands(with_namespaces)
}

fn help_template(program: &Command) -> String {
    let (header, literal) = (*program.get_styles().get_header(), *program.get_styles().get_literal());
    let is_grouped = |name: &&str| GROUPS.iter().any(|(_, names)| names.contains(name));
    let others: Vec<&str> =
        program.get_subcommands().map(Command::get_name).filter(|name| !is_grouped(name)).collect();
    let mut text = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS.into_iter().chain([("Other commands", &others[..])]) {
        let _ = writeln!(text, "\n{header}{title}:{header:#}");
        for command in names.iter().filter_map(|name| program.find_subcommand(name)) {
            let about = command.get_about().cloned().unwrap_or_default();
            let _ = writeln!(text, "  {literal}{:<12}{literal:#}{about}", command.get_name());
        }
    }
    text.trim_end().to_owned() + "{after-help}"
}

/// Gives `-n` and `-A` to each command that reads a cluster.
fn with_namespaces(command: Command) -> Command {
    let has = |id: &str| command.get_arguments().any(|arg| arg.get_id() == id);
    if !has("descheduler_namespace") {
        return command;
    }
    let all = Arg::new("all_namespaces")
        .short('A')
        .long("all-namespaces")
        .action(ArgAction::SetTrue)
        .help("Look in all namespaces, which is the default")
        .help_heading("Cluster");
    if has("namespace") {
        return command.arg(all.overrides_with("namespace"));
    }
    // It concerns the whole cluster. If -n were ignored, `pause -n prod` would seem to pause only prod.
    command.arg(all).mut_arg("descheduler_namespace", |arg| arg.short('n').visible_alias("namespace"))
}

/// Moves a command ahead of any flags of its own that come before it. `words` starts with the program's name.
pub fn command_first(program: &Command, mut words: Vec<OsString>) -> Vec<OsString> {
    for index in 1..words.len() {
        let Some(command) = program.find_subcommand(&words[index]) else { continue };
        if are_flags_of(command, &words[1..index]) {
            words[1..=index].rotate_right(1);
            break;
        }
    }
    words
}

/// Whether the words are whole flags of the command, each with its value.
fn are_flags_of(command: &Command, words: &[OsString]) -> bool {
    let mut words = words.iter().map(|word| word.to_string_lossy());
    while let Some(word) = words.next() {
        let Some(flag) = command.get_arguments().find(|flag| is_named(flag, &word)) else { return false };
        let holds_value = if word.starts_with("--") { word.contains('=') } else { word.len() > 2 };
        if flag.get_action().takes_values() && !holds_value && words.next().is_none() {
            return false;
        }
    }
    true
}

fn is_named(flag: &Arg, word: &str) -> bool {
    if let Some(long) = word.strip_prefix("--") {
        let name = long.split_once('=').map_or(long, |(name, _)| name);
        return flag.get_long_and_visible_aliases().is_some_and(|names| names.contains(&name));
    }
    flag.get_short().is_some_and(|short| word.strip_prefix('-').is_some_and(|rest| rest.starts_with(short)))
}
