//! A workload balancer for Kubernetes and KubeVirt, as a library for those who add plugins.
//!
//! ```text
//! watch ───▶ Cluster ─┐                  ┌─▶ act:  taints, evictions, migrations
//! measure ─▶ Usage ───┼─▶ plan() ─▶ Plan ┤
//! status ──▶ History ─┘                  └─▶ tell: logs, metrics, events, traces, status
//! ```
//!
//! Every decision is made in `descheduler-core`. This crate feeds it and carries its plans out.
//! [`main`] is the whole program, with whatever plugins its [`Registry`] holds:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     descheduler::main(descheduler::Registry::default())
//! }
//! ```

mod act;
mod api;
mod commands;
mod console;
mod daemon;
mod engine;
mod flags;
mod measure;
mod recorder;
mod report;
mod tell;
mod watch;
mod webhook;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
pub use descheduler_core::framework::Registry;

/// Compiles the example in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/plugins.md")]
struct PluginsPage;

/// All that a plugin needs. Beside [`main`] and [`Registry`], only these names are kept from release to release.
pub mod plugin {
    pub use descheduler_core::framework::{
        Balance, Cycle, Deschedule, Eviction, Filter, Layout, Namespaces, NodeId, PodId, PreEvictionFilter,
        PreSort, Problem, Registry, Roles, Scope, Setup, Sort, Stop, Targets, Verdict, View,
    };
    pub use descheduler_core::model;
    pub use descheduler_core::plan::{Move, Severity};
    pub use descheduler_core::reason::{Cause, Reason};
    pub use {k8s_openapi, kube};

    pub use crate::act::{Evict, EvictRole, Handling};
}

const FOOTER: &str = "\
`descheduler COMMAND --help` has a command's flags and examples.
As with kubectl, --kubeconfig, --context, --as, -n and -A go before or after the command.
With no command, it runs a policy and evicts. `descheduler flags` lists the flags for that.";

/// Balances virtual machines and pods across a Kubernetes cluster
#[derive(Debug, Parser)]
#[command(name = "descheduler", version, after_help = FOOTER)]
#[command(args_conflicts_with_subcommands = true, args_override_self = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<commands::Command>,
    #[command(flatten)]
    flags: flags::Flags,
}

fn program() -> clap::Command {
    commands::grammar::complete(Cli::command())
}

/// Runs the descheduler, or the command that the process's arguments name.
pub fn main(registry: Registry) -> ExitCode {
    let program = program();
    let words = commands::grammar::command_first(&program, std::env::args_os().collect());
    let matches = program.clone().get_matches_from(words);
    let Cli { command, flags } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match command {
        Some(command) => command.run(program, &registry),
        None => daemon::main(flags, registry),
    }
}
