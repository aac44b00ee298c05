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
mod engine;
mod flags;
mod measure;
mod recorder;
mod report;
mod tell;
mod watch;
mod workload;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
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

const EXAMPLES: &str = "\
Examples:
  # Preview what the cluster's KubeDescheduler would do
  descheduler plan

  # See why a pod moves or stays
  descheduler explain shop/web-1

  # Run one cycle of a policy, evicting for real
  descheduler --policy-config-file=policy.yaml -v=1";

/// Balances pods and virtual machines across a Kubernetes cluster.
///
/// With a command it answers a question or makes the change that you ask for. Without one it is
/// the workload, which runs a policy and evicts.
#[derive(Debug, Parser)]
#[command(name = "descheduler", version, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, args_override_self = true, arg_required_else_help = true)]
#[command(mut_args = flags::shorten_help)]
struct Cli {
    #[command(subcommand)]
    command: Option<commands::Command>,
    #[command(flatten)]
    flags: flags::Flags,
}

/// Runs the workload or the command that the process's arguments name.
pub fn main(registry: Registry) -> ExitCode {
    let Cli { command, flags } = Cli::parse();
    match command {
        Some(command) => command.run(Cli::command(), &registry),
        None => workload::main(flags, registry),
    }
}
