//! `descheduler pause` and `descheduler resume`

use anyhow::{Context, Result, ensure};
use descheduler_core::{
    model::Kind,
    resource::{NAME, Spec},
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    Exit,
    live::{Connection, Live},
    output::Console,
    words::{length_of_time, time_after},
};
use crate::api;

const EXAMPLES: &str = "\
Examples:
  descheduler pause --for 4h --reason 'storage incident'
  descheduler pause --until 2027-01-04T08:00:00+01:00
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
    /// When the pause ends, such as 2027-01-04T08:00:00Z
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
}

pub async fn pause(args: Args, console: &Console) -> Result<Exit> {
    let until = args.end.until.map_or_else(|| time_after(args.end.lasting.unwrap_or_default()), Ok)?;
    ensure!(Timestamp::now() < until, "{until} has passed");
    let spec =
        set_pause(&args.connection, json!({"pausedUntil": until, "pauseReason": args.reason}), console)
            .await?;
    // An older schema drops what it does not know, without a word.
    ensure!(
        spec["pausedUntil"].is_string(),
        "this operator cannot pause; upgrade it, or set Predictive mode"
    );
    console.print(format!("No move begins until {until:.0}. Migrations under way go on.\n"))?;
    Ok(Exit::Done)
}

pub async fn resume(connection: Connection, console: &Console) -> Result<Exit> {
    let spec = set_pause(&connection, json!({"pausedUntil": null, "pauseReason": null}), console).await?;
    let held = Spec::from_value(&spec).ok().and_then(|spec| spec.held(Timestamp::now()));
    console.print("Moves are not paused.\n")?;
    held.into_iter().for_each(|held| console.warn(format_args!("They are still held: {}", held.summary)));
    Ok(Exit::Done)
}

/// Returns the spec as it is afterwards.
async fn set_pause(connection: &Connection, patch: Value, console: &Console) -> Result<Value> {
    let live = Live::connect(connection, console).await?;
    let installation = live.installation().await?;
    let origin = installation.origin();
    let namespace = installation.resource_namespace().with_context(|| {
        format!("no operator runs this descheduler; set or remove pausedUntil in its policy, in {origin}")
    })?;
    let path = format!("{}/{NAME}", api::kind_path(Kind::KubeDescheduler, namespace));
    let reply = api::write(&live.client, http::Method::PATCH, &path, &json!({"spec": patch})).await;
    let mut resource: Value =
        serde_json::from_slice(&reply.with_context(|| format!("cannot change {origin}"))?)?;
    Ok(resource["spec"].take())
}
