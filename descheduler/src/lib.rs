//! The workload and its command line.

mod commands;

use clap::Parser;

#[derive(Parser)]
#[command(name = "descheduler")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

pub fn main() -> std::process::ExitCode {
    Cli::parse().command.run(&Default::default())
}
