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
    live::{Connection, Installation, Live, text},
    output::Console,
    words::{length_of_time, time_after},
};
use crate::{api, report::text::inert};

/// Each conflict means that somebody else has written, as the operator does for the status.
const ATTEMPTS: usize = 20;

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
    let live = Live::connect(&args.connection, console).await?;
    let mut attempt = 1;
    let spec = loop {
        let installation = live.installation().await?;
        let resource = installation.resource().unwrap_or(&Value::Null);
        let present = text(&resource["spec"]["pausedUntil"]).parse::<Timestamp>();
        if let Some(later) = present.ok().filter(|present| until < *present) {
            let reason = resource["spec"]["pauseReason"]
                .as_str()
                .map(|it| format!(" ({})", inert(it)))
                .unwrap_or_default();
            console.print(format!(
                "Moves are already paused for longer, until {later:.0}{reason}, and stay so.\n"
            ))?;
            console.note("To shorten that pause, run `descheduler resume` and then pause again.");
            return Ok(Exit::Done);
        }
        // Somebody else may be pausing at this moment.
        let patch = json!({
            "metadata": {"resourceVersion": resource["metadata"]["resourceVersion"]},
            "spec": {"pausedUntil": until, "pauseReason": args.reason},
        });
        match change(&live, &installation, &patch).await {
            Err(error) if is_conflict(&error) && attempt < ATTEMPTS => attempt += 1,
            changed => break changed?,
        }
    };
    // An older schema drops what it does not know, without a word.
    ensure!(
        spec["pausedUntil"].is_string(),
        "this operator cannot pause; upgrade it, or set Predictive mode"
    );
    console.print(format!("No move begins until {until:.0}. Migrations under way go on.\n"))?;
    Ok(Exit::Done)
}

pub async fn resume(connection: Connection, console: &Console) -> Result<Exit> {
    let live = Live::connect(&connection, console).await?;
    let patch = json!({"spec": {"pausedUntil": null, "pauseReason": null}});
    let spec = change(&live, &live.installation().await?, &patch).await?;
    let held = Spec::from_value(&spec).ok().and_then(|spec| spec.held(Timestamp::now()));
    console.print("Moves are not paused.\n")?;
    held.into_iter().for_each(|held| console.warn(format_args!("They are still held: {}", held.summary)));
    Ok(Exit::Done)
}

/// Returns the spec as it is afterwards.
async fn change(live: &Live<'_>, installation: &Installation, patch: &Value) -> Result<Value> {
    let origin = installation.origin();
    let namespace = installation.resource_namespace().with_context(|| {
        format!("no operator runs this descheduler; set or remove pausedUntil in its policy, in {origin}")
    })?;
    let path = format!("{}/{NAME}", api::kind_path(Kind::KubeDescheduler, namespace));
    let reply = api::write(&live.client, http::Method::PATCH, &path, patch).await;
    let mut resource: Value =
        serde_json::from_slice(&reply.with_context(|| format!("cannot change {origin}"))?)?;
    Ok(resource["spec"].take())
}

fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref::<api::Error>().is_some_and(|error| error.code() == Some(409))
}
