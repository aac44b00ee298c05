//! `descheduler pause` and `descheduler resume`

use anyhow::{Context, Result, ensure};
use descheduler_core::resource::Spec;
use jiff::{SignedDuration, Timestamp};

use super::{
    Exit,
    live::{Connection, Live},
    output::Terminal,
    words::{date_and_time, length_of_time, time_after},
};
use crate::{
    act::holds::{self, LongerPause},
    report::text::inert,
};

const EXAMPLES: &str = "\
Examples:
  descheduler pause --for 4h --reason 'storage incident'
  descheduler pause --until '2027-01-04 08:00'
  descheduler resume";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    end: End,
    /// Why, for whoever finds moves paused
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
struct End {
    /// How long to pause, such as 30m, 4h or 2d
    #[arg(long = "for", value_name = "DURATION", value_parser = length_of_time)]
    lasting: Option<SignedDuration>,
    /// When the pause ends, such as '2027-01-04 08:00' in the local zone; a date alone means its start
    #[arg(long, value_name = "TIME", value_parser = date_and_time)]
    until: Option<Timestamp>,
}

pub async fn pause(args: Args, terminal: &Terminal) -> Result<Exit> {
    let until = args.end.until.map_or_else(|| time_after(args.end.lasting.unwrap_or_default()), Ok)?;
    ensure!(Timestamp::now() < until, "{until} has passed");
    let live = Live::connect(&args.connection, terminal).await?;
    let namespace = resource_namespace(&live).await?;
    match holds::pause(&live.client, &namespace, until, args.reason.as_deref()).await? {
        Some(LongerPause { until, reason }) => {
            let reason = reason.map(|it| format!(" ({})", inert(it))).unwrap_or_default();
            terminal.print(format!(
                "Moves are already paused for longer, until {until:.0}{reason}, and stay so.\n"
            ))?;
            terminal.note("To shorten that pause, run `descheduler resume` and then pause again.");
        }
        None => terminal.print(format!("No move begins until {until:.0}. Migrations under way go on.\n"))?,
    }
    Ok(Exit::Done)
}

pub async fn resume(connection: Connection, terminal: &Terminal) -> Result<Exit> {
    let live = Live::connect(&connection, terminal).await?;
    let spec = holds::resume(&live.client, &resource_namespace(&live).await?).await?;
    let held = Spec::from_value(&spec).ok().and_then(|spec| spec.held(Timestamp::now()));
    terminal.print("Moves are not paused.\n")?;
    held.into_iter().for_each(|held| terminal.warn(format_args!("They are still held: {}", held.summary)));
    Ok(Exit::Done)
}

async fn resource_namespace(live: &Live<'_>) -> Result<String> {
    let installation = live.installation().await?;
    let origin = installation.origin();
    installation.resource_namespace().map(str::to_owned).with_context(|| {
        format!("no operator runs this descheduler; set or remove pausedUntil in its policy, in {origin}")
    })
}
