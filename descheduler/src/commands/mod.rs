//! The commands that an admin runs by hand.
//!
//! ```text
//! input (files) ──┐                            ┌─▶ JSON, YAML
//!                 ├─▶ Situation ─▶ the planner ┤
//! live (cluster) ─┘                            └─▶ Report ─▶ terminal, HTML
//! ```

mod apply;
mod approve;
mod capacity;
mod completion;
mod doctor;
mod evacuate;
mod explain;
pub mod grammar;
mod history;
mod input;
mod live;
mod moving;
mod output;
mod pause;
mod plan;
mod policy;
mod replay;
mod roll;
mod rules;
mod saved;
mod settings;
mod snapshot;
mod sources;
mod status;
mod supposition;
mod ui;
mod words;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use descheduler_core::framework::Registry;

use self::output::{PipeClosed, Terminal};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the mode, holds, hosts in trouble, the reserve and what waits
    Status(status::Args),
    /// Show what would move, and why the rest stays
    Plan(plan::Args),
    /// Say why a pod, a VM or a node's workloads move or stay
    Explain(explain::Args),
    /// List the placement rules on VMs, and whether each holds
    Rules(rules::Args),
    /// Show which host failures the cluster survives, and what still fits
    Capacity(capacity::Args),
    /// Serve the console on this machine, for a cluster or a snapshot
    Ui(ui::Args),
    /// Check rights, KubeVirt, monitoring and a takeover, and say what to mend
    Doctor(doctor::Args),
    /// Carry out the moves of a saved plan that still hold
    Apply(apply::Args),
    /// List the moves that wait for approval, or approve some
    Approve(approve::Args),
    /// Stop all moves for a time
    Pause(pause::Args),
    /// End a pause
    Resume(live::Connection),
    /// Cordon nodes and empty them, making room for their VMs where it is short
    Evacuate(evacuate::Args),
    /// Show what was moved, when and why, and what came of it
    History(history::Args),
    /// Show what a policy would have done over recorded load
    Replay(replay::Args),
    /// Save the cluster, its usage and its history, to plan on elsewhere
    Snapshot(snapshot::Args),
    /// Check a policy or KubeDescheduler, and print the policy that it means
    Policy(policy::Args),
    /// Print a script that completes commands, flags, nodes and VMs in a shell
    Completion(completion::Args),
    /// List the flags with which it runs a policy
    Flags,
    /// Print the version
    Version,
}

/// How a command ends. Status 2 is clap's, for a wrong command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    /// The command worked and the answer is no: a drain is not clear, a goal is out of reach, or a move was not made.
    No = 3,
    Interrupted = 130,
}

impl Command {
    /// `cli` is the whole program's parser, for completions and the version.
    pub fn run(self, cli: clap::Command, registry: &Registry) -> ExitCode {
        let terminal = Terminal::new();
        let exit = match self.block_on(cli, registry, &terminal) {
            Ok(exit) => exit,
            Err(error) if error.is::<PipeClosed>() => Exit::Done,
            Err(error) => {
                terminal.error(format_args!("{error:#}"));
                Exit::Failed
            }
        };
        ExitCode::from(exit as u8)
    }

    fn block_on(self, cli: clap::Command, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
        // The worker keeps the watches going while this thread plans or waits at a prompt.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let exit = runtime.block_on(async {
            match self {
                Self::Status(args) => status::run(args, registry, terminal).await,
                Self::Plan(args) => plan::run(args, registry, terminal).await,
                Self::Explain(args) => explain::run(args, registry, terminal).await,
                Self::Rules(args) => rules::run(args, registry, terminal).await,
                Self::Capacity(args) => capacity::run(args, registry, terminal).await,
                Self::Ui(args) => ui::run(args, registry, terminal).await,
                Self::Doctor(args) => doctor::run(args, registry, terminal).await,
                Self::Apply(args) => apply::run(args, registry, terminal).await,
                Self::Approve(args) => approve::run(args, terminal).await,
                Self::Pause(args) => pause::pause(args, terminal).await,
                Self::Resume(connection) => pause::resume(connection, terminal).await,
                Self::Evacuate(args) => evacuate::run(args, registry, terminal).await,
                Self::History(args) => history::run(args, terminal).await,
                Self::Replay(args) => replay::run(args, registry, terminal).await,
                Self::Snapshot(args) => snapshot::run(args, registry, terminal).await,
                Self::Policy(args) => policy::run(args, registry, terminal).await,
                Self::Completion(args) => completion::run(args, cli, terminal).await,
                Self::Flags => terminal.print(crate::flags::help()).map(|()| Exit::Done),
                Self::Version => terminal.print(cli.render_version()).map(|()| Exit::Done),
            }
        });
        runtime.shutdown_background();
        exit
    }
}
