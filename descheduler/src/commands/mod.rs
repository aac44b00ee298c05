//! The commands that an admin runs by hand.

mod input;
mod plan;

use std::process::ExitCode;

use clap::Subcommand;
use descheduler_core::framework::Registry;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show what would move, and why the rest stays
    Plan(plan::Args),
    /// Print the version
    Version,
}

impl Command {
    pub fn run(self, registry: &Registry) -> ExitCode {
        let outcome = match self {
            Self::Plan(args) => plan::run(args, registry),
            Self::Version => {
                println!("descheduler {}", env!("CARGO_PKG_VERSION"));
                Ok(())
            }
        };
        outcome.map_or_else(
            |error| {
                eprintln!("error: {error:#}");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        )
    }
}
