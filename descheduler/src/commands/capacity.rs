//! `descheduler capacity`

use anyhow::Result;
use descheduler_core::{framework::Registry, preview::capacity};

use super::{
    Exit,
    output::{Presentation, Terminal},
    sources::{Need, Sources},
    supposition::Supposition,
};
use crate::report;

const EXAMPLES: &str = "\
Examples:
  descheduler capacity                             Does the cluster survive the loss of a host?
  descheduler capacity --without worker-3          Would it still, with this host retired?
  descheduler capacity --add-node like=worker-3    What would one more host buy?";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    supposition: Supposition,
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    let mut situation = args.sources.load(Need::Week, registry, terminal).await?;
    args.supposition.impose(&mut situation, terminal)?;
    let answer = capacity(&situation.input());
    terminal.present(&args.presentation, &answer, || report::capacity(&situation, &answer))?;
    Ok(Exit::Done)
}
