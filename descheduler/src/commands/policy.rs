//! `descheduler policy`

use anyhow::{Context, Result};
use clap::ValueHint::FilePath;
use descheduler_core::framework::Registry;

use super::{
    Exit,
    input::{self, Source},
    live::{Connection, Live},
    output::{Data, Terminal},
    settings::PLATFORM_PROMETHEUS,
};

const EXAMPLES: &str = "\
Examples:
  descheduler policy kubedescheduler.yaml    Check a file, and see what its profiles stand for
  descheduler policy                         See the policy that the cluster runs";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A policy, KubeDescheduler or policy ConfigMap [default: the cluster's own]
    #[arg(value_hint = FilePath)]
    file: Option<Source>,
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml", ignore_case = true)]
    output: Data,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    let settings = if let Some(file) = &args.file {
        input::policy::read(file)?.check(Some(PLATFORM_PROMETHEUS), registry, terminal)?
    } else {
        let live = Live::connect(&args.connection, terminal).await?;
        let prometheus = live.is_openshift().await.then_some(PLATFORM_PROMETHEUS);
        live.installation().await.context("no FILE was given")?.settings(prometheus, registry, terminal)?
    };
    terminal.data(args.output, settings.policy.document())?;
    Ok(Exit::Done)
}
