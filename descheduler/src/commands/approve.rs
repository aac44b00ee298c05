//! `descheduler approve`

use anyhow::{Context, Result, bail};
use descheduler_core::{
    model::{ApprovalState, Cluster, Kind},
    plan::Recommendation,
};
use jiff::{SignedDuration, Timestamp};

use super::{
    Exit,
    live::{Activity, Connection, Live},
    output::{Presentation, Terminal},
    words::{is_called, length_of_time, time_after},
};
use crate::{
    act::holds,
    report::{
        self,
        held::{Waiting, WaitingMove},
    },
    tell, watch,
};

const EXAMPLES: &str = "\
Examples:
  descheduler approve                     List the moves that wait
  descheduler approve 3fa9c01b7e          Approve one by its id
  descheduler approve prod/db --for 12h   Approve a VM's move, to be made in tonight's window";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The moves to approve, each given by its id or by its VM's or pod's [NAMESPACE/]NAME
    #[arg(value_name = "MOVE", value_delimiter = ',')]
    moves: Vec<String>,
    /// Only the moves of this namespace's workloads
    #[arg(short, long)]
    namespace: Option<String>,
    /// How long the approval lasts
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = length_of_time)]
    lasting: SignedDuration,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args, terminal: &Terminal) -> Result<Exit> {
    let live = Live::connect(&args.connection, terminal).await?;
    let installation = live.installation().await?;
    let origin = installation.origin();
    let name = installation.require_status("publishes no recommendations")?;
    let status = tell::status::read(&live.client, name).await;
    let status = status.with_context(|| format!("cannot read ConfigMap {name}"))?;
    let cycle = status.and_then(|status| status.last_cycle);
    let mut cycle = cycle.with_context(|| format!("the descheduler of {origin} has not finished a cycle"))?;
    // Approvals are kept in the descheduler's own namespace, so naming that one narrows nothing.
    if let Some(namespace) = args.namespace.as_deref().filter(|it| **it != *name.namespace) {
        cycle.recommendations.retain(|it| *it.planned.pod.namespace == *namespace);
    }
    let given = watch::read_once(&live.client, [Kind::MoveApproval], &name.namespace, |_, _| {}).await?;
    let entry = |recommended: Recommendation| WaitingMove {
        approved_until: approved_until(&recommended, &given),
        recommended,
    };
    for approval in given.approvals().filter(|it| it.status.state == Some(ApprovalState::Invalid)) {
        let why = approval.status.message.as_deref().unwrap_or_default();
        terminal.warn(format_args!("The approval {} has no effect: {why}", approval.key.name));
    }
    let mut waiting =
        Waiting { time: cycle.time, recommendations: cycle.recommendations.into_iter().map(entry).collect() };

    // Every name is checked before any move is approved.
    let chosen =
        args.moves.iter().map(|it| choose(&waiting.recommendations, it)).collect::<Result<Vec<_>>>()?;
    let expires = time_after(args.lasting)?;
    for &index in &std::collections::BTreeSet::from_iter(chosen.iter().copied()) {
        let entry = &mut waiting.recommendations[index];
        holds::approve(&live.client, &name.namespace, &entry.recommended.planned, expires).await?;
        entry.approved_until = Some(expires);
        if let Some(until) = entry.recommended.hold.until.filter(|until| *until >= expires) {
            let (id, why) = (&entry.recommended.planned.id, &entry.recommended.hold.why);
            terminal.warn(format_args!(
                "The approval of {id} expires first, as {why} until {until:.0}; see --for"
            ));
        }
    }
    if !chosen.is_empty() {
        let mut index = 0..;
        waiting.recommendations.retain(|_| index.next().is_some_and(|index| chosen.contains(&index)));
        if installation.activity == Activity::Idle {
            terminal.warn("Nothing moves, approved or not, until the descheduler is in Automatic mode");
        }
    }
    terminal.present(&args.presentation, &waiting, || report::waiting(&live.address(), &waiting))?;
    Ok(Exit::Done)
}

fn approved_until(recommended: &Recommendation, cluster: &Cluster) -> Option<Timestamp> {
    let given = cluster.approvals().filter(|approval| recommended.planned.is_approved_by(approval));
    let expires = given.map(|approval| approval.expires).max();
    expires.filter(|expires| Timestamp::now() < *expires)
}

/// The place of the one recommendation that a word names.
fn choose(entries: &[WaitingMove], word: &str) -> Result<usize> {
    let is_named = |(_, entry): &(usize, &WaitingMove)| {
        let planned = &entry.recommended.planned;
        word.trim().eq_ignore_ascii_case(&planned.id) || is_called(planned, word)
    };
    match entries.iter().enumerate().filter(is_named).collect::<Vec<_>>()[..] {
        [] => bail!("no move of {word} is recommended now; `descheduler approve` lists those that are"),
        [(index, entry)] if entry.recommended.needs_approval || entry.approved_until.is_some() => Ok(index),
        [(_, entry)] => bail!("{word} needs no approval; it waits as {}", entry.recommended.hold),
        ref several => bail!("{word} fits {} moves; write NAMESPACE/NAME, or the id", several.len()),
    }
}
