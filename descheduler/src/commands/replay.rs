//! `descheduler replay`

use anyhow::Result;
use descheduler_core::{duration::GoDuration, framework::Registry, internal::replay};
use jiff::{SignedDuration, Timestamp};

use super::{
    Exit,
    output::{Console, Presentation},
    report,
    situation::{Need, Sources},
};

const EXAMPLES: &str = "\
Examples:
  descheduler replay --policy p.yaml --cluster c.json --usage u.json --from 2026-06-01T00:00:00Z";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The time of the first cycle; the usage before it is history
    #[arg(long, value_name = "TIME")]
    from: Timestamp,
    /// The time between two cycles [default: the policy's, or 5m]
    #[arg(long, value_name = "DURATION")]
    interval: Option<GoDuration>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    sources: Sources,
}

pub async fn run(args: Args, registry: &Registry, console: &Console) -> Result<Exit> {
    let situation = args.sources.load(Need::Policy, registry, console).await?;
    let interval = args.interval.map(|it| it.0).or(situation.settings.interval);
    let interval = interval.unwrap_or(SignedDuration::from_mins(5));
    let replay = replay(&situation.input(), args.from, interval, &mut |_, _| {})?;
    console.present(&args.presentation, &replay, || report::replay(&situation, &replay))?;
    Ok(Exit::Done)
}
