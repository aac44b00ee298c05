//! What the descheduler stores in its status ConfigMap, for the operator, the CLI and its own next start.

use std::{collections::BTreeMap, num::NonZeroUsize};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Key, Name},
    plan::{
        Class, DrainState, Evacuation, Failover, Flight, Move, NodeDrain, Note, Pause, Plan, Recommendation,
        Severity, VmWithoutRoom,
    },
    record::{self, History},
};

/// The ConfigMap's name under the operator.
pub const CONFIG_MAP: &str = "descheduler-status";
/// Its key in the ConfigMap.
pub const DATA_KEY: &str = "status.json";
/// The longest that any list outside the history gets.
pub const MAX_LISTED: usize = 20;

/// How the note begins that [`CycleSummary::wait_for_history`] finds.
pub(crate) const WAITING_FOR_HISTORY: &str = "Waiting for usage history";

/// A script waits for its own node's entry, so far more of these are listed.
const MAX_EVACUATIONS: usize = 200;
/// Of each drain.
const MAX_STUCK_VMS: usize = 3;
/// `descheduler approve` offers these.
const MAX_RECOMMENDATIONS: usize = 100;
const VERSION: u32 = 1;
/// A ConfigMap holds 1 MiB, and the logbook has its share of that.
const MAX_BYTES: usize = 1020 * 1024 - record::MAX_BYTES;

/// Start from [`Status::default`] and set what you know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// The [`content_hash`](crate::policy::content_hash) of the policy that the writer runs.
    pub policy_hash: String,
    pub dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<Pause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_cycle: Option<CycleSummary>,
    /// Absent until Prometheus has been asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pressure: Option<PressureCoverage>,
    /// Why Prometheus would keep no pressure series even with PSI on, and what to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_pressure: Option<String>,
    /// The first reason for which usage is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage_problem: Option<String>,
    /// VMs that a drain of their node would stop or wait on: at most one for each node.
    /// Absent unless asked for, and while VMs cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_blockers: Option<Vec<DrainBlocker>>,
    /// One for each node that is annotated to be emptied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evacuations: Vec<Evacuation>,
    /// The nodes that someone else is draining.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drains: Vec<NodeDrain>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vms_without_room: Vec<VmWithoutRoom>,
    /// The update for which optional moves wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<String>,
    /// Absent without VMs or without Prometheus.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<crate::score::Scores>,
    /// Absent while no VM is seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broken_rules: Option<BrokenRules>,
    /// The last VMs that a host was chosen for, the newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub placements: Vec<PlacedVm>,
    /// Set while VMs start and the API server does not ask the webhook about them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement_problem: Option<String>,
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlacedVm {
    pub time: Timestamp,
    pub vm: Key,
    /// A dry run does not tell the scheduler.
    pub chosen: Name,
    /// Where the scheduler put it.
    pub node: Name,
    pub reason: String,
}

/// The required rules that running VMs break.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BrokenRules {
    /// How many VMs break one.
    pub vms: usize,
    /// The first of the breaches, in words.
    pub first: Vec<String>,
    /// How many VMs could not be checked.
    pub unreadable: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CycleSummary {
    pub time: Timestamp,
    /// Moves planned. A dry run makes none of them.
    pub planned: usize,
    /// Moves begun.
    pub started: usize,
    /// Moves that the API refused.
    pub refused: usize,
    /// The first of the planned moves.
    pub moves: Vec<Move>,
    /// The first of the moves that a level, a window or a pause holds back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recommendations: Vec<Recommendation>,
    /// How many of all the recommendations wait for an approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_approve: Option<NonZeroUsize>,
    pub in_flight_count: usize,
    /// The first of the moves in flight.
    pub in_flight: Vec<Flight>,
    /// Pods that stay, by the name of the cause.
    pub kept: BTreeMap<String, usize>,
    pub nodes: BTreeMap<Class, usize>,
    /// The gravest notes.
    pub notes: Vec<Note>,
    /// The fault for which the rest of the plan waits, or was given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_short: Option<String>,
    /// The first of the hosts that could be switched off.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spare_nodes: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
}

impl CycleSummary {
    /// Why a strategy could not plan.
    pub fn strategy_failure(&self) -> Option<&str> {
        self.notes.iter().find(|note| note.severity == Severity::Error).map(|note| note.message.as_str())
    }

    /// The note that says for how long a strategy still waits for history, if one does.
    pub fn wait_for_history(&self) -> Option<&str> {
        self.notes.iter().map(|note| note.message.as_str()).find(|note| note.starts_with(WAITING_FOR_HISTORY))
    }
}

impl From<&Plan> for CycleSummary {
    fn from(plan: &Plan) -> Self {
        let mut nodes = BTreeMap::new();
        for class in plan.nodes.iter().filter_map(|node| node.class) {
            *nodes.entry(class).or_default() += 1;
        }
        let mut notes = plan.notes.clone();
        notes.sort_by_key(|note| std::cmp::Reverse(note.severity));
        notes.truncate(MAX_LISTED);
        for note in &mut notes {
            shorten(&mut note.message);
        }
        Self {
            time: plan.time,
            planned: plan.evictions.len(),
            started: 0,
            refused: 0,
            moves: plan.evictions.iter().take(MAX_LISTED).cloned().collect(),
            recommendations: plan.recommendations.iter().take(MAX_RECOMMENDATIONS).cloned().collect(),
            to_approve: NonZeroUsize::new(plan.recommendations.iter().filter(|it| it.needs_approval).count()),
            in_flight_count: plan.in_flight.len(),
            in_flight: plan.in_flight.iter().take(MAX_LISTED).cloned().collect(),
            kept: plan.kept_by_cause().into_iter().map(|(cause, count)| (cause.to_string(), count)).collect(),
            nodes,
            notes,
            cut_short: None,
            spare_nodes: plan.spare_nodes.iter().take(MAX_LISTED).cloned().collect(),
            failover: plan.failover.clone(),
        }
    }
}

/// Which of the cycle's nodes export pressure (PSI) series.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PressureCoverage {
    pub nodes_with: usize,
    /// Nodes that export CPU use but no pressure.
    pub nodes_without: usize,
    /// The first [`MAX_LISTED`] of those.
    pub missing: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainBlocker {
    pub node: Name,
    pub vm: Key,
    pub why: String,
}

#[derive(Debug, thiserror::Error)]
pub enum StatusError {
    #[error("the stored status is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("the stored status has version {0}, and this release reads version {VERSION}")]
    Version(u32),
}

#[derive(Serialize)]
struct Versioned<'a> {
    version: u32,
    #[serde(flatten)]
    status: &'a Status,
}

impl Status {
    pub fn from_json(text: &str) -> Result<Self, StatusError> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        match serde_json::from_str::<Header>(text)?.version {
            VERSION => Ok(serde_json::from_str(text)?),
            other => Err(StatusError::Version(other)),
        }
    }

    /// Keeps the first drains, the stuck ones before all, and the first VMs.
    fn bound_help(&mut self) {
        self.drains.sort_by_key(|drain| drain.state != DrainState::Stuck);
        self.drains.truncate(MAX_LISTED);
        for drain in &mut self.drains {
            shorten(&mut drain.message);
            drain.stuck.truncate(MAX_STUCK_VMS);
            for stuck in &mut drain.stuck {
                shorten(&mut stuck.why);
                shorten(&mut stuck.remedy);
            }
        }
        self.vms_without_room.truncate(MAX_LISTED);
        for vm in &mut self.vms_without_room {
            shorten(&mut vm.message);
        }
    }

    /// JSON that fits a ConfigMap. If long names would overflow it, part of the history is left out.
    pub fn to_json(&self) -> String {
        let mut status = self.clone();
        status.history.bound_for_storage();
        status.evacuations.truncate(MAX_EVACUATIONS);
        for Evacuation { message, .. } in &mut status.evacuations {
            shorten(message);
        }
        status.bound_help();
        loop {
            let text = serde_json::json!(Versioned { version: VERSION, status: &status }).to_string();
            if text.len() <= MAX_BYTES {
                return text;
            }
            if !status.history.shrink() && status.drain_blockers.take().is_none() {
                return text;
            }
        }
    }
}

fn shorten(message: &mut String) {
    message.truncate(message.floor_char_boundary(1000));
}
