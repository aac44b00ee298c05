//! The summary of the descheduler's report.

use descheduler_core::{
    plan::{self, Flight},
    record::{Entry, Outcome, Record},
    resource::{Drain, Evacuation, HeldMove, LastCycle, Move, PastMove, Placement, Status, VmWithoutRoom},
    status::{PlacedVm, Status as Report},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::MAX_LISTED;
use crate::finding::line;

/// A cycle that differs from the last only in its time is no news until this has passed.
const REFRESH: SignedDuration = SignedDuration::from_mins(5);

pub fn mirror(report: &Report, old: &Status, status: &mut Status) {
    status.recent_moves = report.history.records().iter().rev().filter_map(ended).take(MAX_LISTED).collect();
    status.evacuations = report.evacuations.iter().map(evacuation).collect();
    status.drains = report.drains.iter().map(drain).collect();
    status.vms_without_room = report.vms_without_room.iter().map(without_room).collect();
    status.update = report.update.as_ref().map(line);
    status.score = report.score.as_ref().map(|scores| scores.cluster);
    status.placements = report.placements.iter().take(MAX_LISTED).map(placement).collect();
    let Some(cycle) = &report.last_cycle else { return };
    if report.dry_run {
        status.recommendations = cycle.moves.iter().take(MAX_LISTED).map(planned).collect();
    }
    status.held_moves = cycle.recommendations.iter().take(2 * MAX_LISTED).map(held).collect();
    // The cycle lists migrations. A pod that it evicted is in flight too, until its replacement is placed.
    let is_listed = |made: &plan::Move| {
        made.method.migrates()
            || cycle
                .in_flight
                .iter()
                .any(|flight| (&flight.workload, &flight.node) == (&made.workload, &made.node))
    };
    let pending = report.history.records().iter().filter(|it| it.outcome.is_pending() && !report.dry_run);
    let recent = pending.filter(|record| record.started >= cycle.time).map(|record| &record.made);
    let unlisted: Vec<_> = recent.filter(|made| !is_listed(made)).map(planned).collect();

    let mut last = LastCycle {
        moves: count(if report.dry_run { cycle.planned } else { cycle.started }),
        to_approve: cycle.to_approve.map(|moves| count(moves.get())),
        refused: count(cycle.refused),
        in_flight: count(cycle.in_flight_count.saturating_add(unlisted.len())),
        nodes: cycle.nodes.iter().map(|(class, &nodes)| (class.to_string(), count(nodes))).collect(),
        kept: cycle.kept.iter().take(4 * MAX_LISTED).map(|(why, &pods)| (line(why), count(pods))).collect(),
        notes: cycle.notes.iter().take(MAX_LISTED).map(|note| line(&note.message)).collect(),
        spare_nodes: cycle.spare_nodes.iter().map(line).collect(),
        ..LastCycle::default()
    };
    status.moves_in_flight =
        unlisted.into_iter().chain(cycle.in_flight.iter().map(flying)).take(MAX_LISTED).collect();

    last.time = old.last_cycle.as_ref().and_then(|before| before.time.clone());
    let recent =
        last.time.as_ref().is_some_and(|Time(time)| cycle.time.duration_since(*time).abs() < REFRESH);
    let same = old.last_cycle.as_ref() == Some(&last)
        && (&old.recommendations, &old.moves_in_flight) == (&status.recommendations, &status.moves_in_flight);
    if !(recent && same) {
        last.time = time(cycle.time);
    }
    status.last_cycle = Some(last);
}

fn evacuation(reported: &plan::Evacuation) -> Evacuation {
    Evacuation {
        node: line(&reported.node),
        state: line(reported.state),
        left: count(reported.left),
        message: line(&reported.message),
    }
}

fn drain(reported: &plan::NodeDrain) -> Drain {
    Drain {
        node: line(&reported.node),
        by: line(reported.by),
        state: line(reported.state),
        left: count(reported.left),
        message: line(&reported.message),
    }
}

fn without_room(reported: &plan::VmWithoutRoom) -> VmWithoutRoom {
    VmWithoutRoom { vm: line(&reported.vm), message: line(&reported.message) }
}

fn placement(placed: &PlacedVm) -> Placement {
    Placement {
        time: time(placed.time),
        vm: line(&placed.vm),
        chosen: line(&placed.chosen),
        node: line(&placed.node),
        reason: line(&placed.reason),
    }
}

fn planned(planned: &plan::Move) -> Move {
    Move {
        workload: line(&planned.workload),
        pod: Some(line(&planned.pod)),
        node: line(&planned.node),
        target: planned.target.as_ref().map(line),
        reason: Some(line(&planned.reason)),
        outcome: None,
    }
}

fn held(plan::Recommendation { planned, hold, needs_approval, .. }: &plan::Recommendation) -> HeldMove {
    HeldMove {
        id: line(&planned.id),
        workload: line(&planned.workload),
        pod: line(&planned.pod),
        node: line(&planned.node),
        target: planned.target.as_ref().map(line),
        reason: line(&planned.reason),
        held_by: line(hold.held_by),
        needs_approval: *needs_approval,
    }
}

fn flying(flight: &Flight) -> Move {
    let (workload, node, target) =
        (line(&flight.workload), line(&flight.node), flight.target.as_ref().map(line));
    Move { workload, pod: None, node, target, reason: None, outcome: None }
}

pub fn past(entry: &Entry) -> PastMove {
    let record = &entry.record;
    PastMove {
        started: time(record.started),
        ended: record.ended.and_then(time),
        workload: line(&record.made.workload),
        node: line(&record.made.node),
        target: entry.target().map(line),
        reason: line(&record.made.reason),
        outcome: ending(record).unwrap_or_else(|| "under way".to_owned()),
        origin: match &entry.approver {
            Some(user) => line(format!("approved by {user}")),
            None => line(&entry.origin),
        },
    }
}

fn count(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

/// The API keeps whole seconds.
fn time(time: Timestamp) -> Option<Time> {
    Timestamp::from_second(time.as_second()).ok().map(Time)
}

fn ended(record: &Record) -> Option<Move> {
    Some(Move { outcome: Some(ending(record)?), ..planned(&record.made) })
}

fn ending(record: &Record) -> Option<String> {
    let outcome = match &record.outcome {
        Outcome::Landed { node } => format!("landed on {node}"),
        Outcome::CameBack => "came back to the same node".to_owned(),
        Outcome::Failed { why } => format!("failed: {why}"),
        Outcome::Gone => "ended, and nothing took its place".to_owned(),
        _ => return None,
    };
    Some(line(outcome))
}
