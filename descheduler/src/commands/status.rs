//! `descheduler status`

use anyhow::{Context, Result};
use descheduler_core::{
    framework::Registry,
    model::Kind,
    resource::{Condition, Held, Spec, Truth},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::Value;

use super::{
    Exit,
    live::{Activity, Connection, Installation, Live, items},
    output::{Presentation, Terminal},
    settings::PLATFORM_PROMETHEUS,
};
use crate::{
    report::{
        Settings,
        status::{self, Mode, Overview, TroubledHost},
    },
    tell, watch,
};

const EXAMPLES: &str = "\
Examples:
  descheduler status           Is it acting, and does anything need me?
  descheduler status -o json   The same for a script";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    let live = Live::connect(&args.connection, terminal).await?;
    let installation = live.installation().await?;
    let origin = installation.origin();
    let name = installation.require_status("publishes no status")?;
    let published = tell::status::read(&live.client, name).await;
    let published = published.with_context(|| format!("cannot read ConfigMap {name}"))?.unwrap_or_default();
    let now = Timestamp::now();

    let mut problems = installation.resource().map(complaints).unwrap_or_default();
    // Nothing is measured, so any URL will do.
    let settings = installation.settings(Some(PLATFORM_PROMETHEUS), registry, &Terminal::silent());
    let settings = settings.map_err(|error| problems.push(format!("{error:#}"))).ok();
    let cluster = watch::read_once(&live.client, [Kind::Node, Kind::KubeVirt], "", |_, _| {}).await;
    let cluster = cluster.map_err(|error| problems.push(format!("The hosts are not known: {error:#}"))).ok();

    let overview = Overview {
        time: now,
        mode: if installation.activity == Activity::Idle { Mode::Predictive } else { Mode::Automatic },
        interval_seconds: settings.as_ref().and_then(|it| it.interval).map(|it| it.as_secs()),
        held: held(&installation, settings.as_ref(), now),
        problems,
        hosts: cluster.map(|cluster| TroubledHost::in_trouble(&cluster, &published)),
        published: published.into(),
    };
    terminal.present(&args.presentation, &overview, || status::page(&live.address(), origin, &overview))?;
    Ok(Exit::Done)
}

/// What the operator says is wrong, or not yet in effect.
fn complaints(resource: &Value) -> Vec<String> {
    let read = |condition: &Value| serde_json::from_value::<Condition>(condition.clone()).ok();
    let mut complaints = Vec::new();
    for Condition { kind, status, message, .. } in items(&resource["status"]["conditions"]).filter_map(read) {
        match (kind.as_str(), status) {
            ("Degraded" | "Progressing", Truth::True) => complaints.push(format!("{kind}: {message}")),
            ("Available", Truth::False | Truth::Unknown) => {
                complaints.push(format!("Not available: {message}"))
            }
            _ => {}
        }
    }
    complaints
}

fn held(installation: &Installation, settings: Option<&Settings>, now: Timestamp) -> Option<Held> {
    if let Some(resource) = installation.resource() {
        return Spec::from_value(&resource["spec"]).ok()?.held(now);
    }
    let hold = settings?.policy.standstill(&Default::default(), now)?;
    Some(Held { by: hold.held_by.to_string(), all: true, summary: hold.why, until: hold.until.map(Time) })
}
