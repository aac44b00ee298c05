//! One move in the logbook.

use std::{collections::BTreeMap, fmt};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    model::{Cluster, Dimensions, Name},
    plan::{Basis, Move, NodeReport},
    record::Record,
};

const MAX_REASON_BYTES: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub record: Record,
    pub origin: Origin,
    /// The user who approved it, if the cluster vouched for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Dimensions>,
    /// What its plan foresaw for each host, once all of that plan's moves had landed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub predicted: BTreeMap<Name, Prediction>,
    /// `None` until it has been asked for. A host that had no sample is missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<BTreeMap<Name, Share>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<BTreeMap<Name, Share>>,
}

/// Who decided on a move.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "by", rename_all = "camelCase")]
pub enum Origin {
    Automatic,
    /// With the name of the approval.
    Approved(Name),
    Command(Name),
    /// Someone else evicted the VM.
    Drain,
    /// KubeVirt moved the VM to a new launcher, after an update or a hotplug.
    WorkloadUpdate,
    /// Someone else created the migration.
    Person,
}

/// Percentages of a host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub cpu: f64,
    pub memory: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    /// Whether these are shares in use or shares requested.
    pub basis: Basis,
    pub cpu: f64,
    pub memory: f64,
}

impl Entry {
    /// For a move that has just begun. `cluster` and `nodes` are what it was decided on.
    pub fn begun(record: &Record, cluster: &Cluster, nodes: &[NodeReport]) -> Self {
        let made = &record.made;
        let predict = |host: &Name| {
            let NodeReport { basis, after, .. } =
                &nodes[nodes.binary_search_by(|it| it.name.cmp(host)).ok()?];
            // A query's next answer cannot be foreseen, so such a plan tells only of requests.
            let basis = if *basis == Basis::Usage { Basis::Usage } else { Basis::Requests };
            let (cpu, memory) = (tenths(after.cpu)?, tenths(after.memory)?);
            Some((host.clone(), Prediction { basis, cpu, memory }))
        };
        Self {
            size: Dimensions::of(cluster, &made.pod),
            predicted: made.target.iter().chain([&made.node]).filter_map(predict).collect(),
            ..Self::bare(record)
        }
    }

    /// With only what the record tells.
    pub(super) fn bare(record: &Record) -> Self {
        let mut record = record.clone();
        let reason = &mut record.made.reason;
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        let origin = Origin::of(&record.made);
        Self {
            record,
            origin,
            approver: None,
            size: None,
            predicted: BTreeMap::new(),
            before: None,
            after: None,
        }
    }

    /// Where it landed, or else where it was meant to.
    pub fn target(&self) -> Option<&Name> {
        self.record.outcome.landing().or(self.record.made.target.as_ref())
    }

    /// The source, and the target if there is one.
    pub fn hosts(&self) -> impl Iterator<Item = &Name> {
        let source = &self.record.made.node;
        [source].into_iter().chain(self.target().filter(|target| *target != source))
    }
}

impl Record {
    pub fn duration(&self) -> Option<SignedDuration> {
        Some(self.ended?.duration_since(self.started).max(SignedDuration::ZERO))
    }

    /// We see a move end some time after it has. For a VM, KubeVirt tells when that was.
    pub fn timed(mut self, cluster: &Cluster) -> Self {
        let vm = self.made.vm().and_then(|key| cluster.vm(&key));
        let reported = vm.and_then(|vm| vm.last_migration.as_ref()?.ended);
        let is_plausible = |time: &Timestamp| *time > self.started && Some(*time) < self.ended;
        self.ended = reported.filter(is_plausible).or(self.ended);
        self
    }
}

impl Origin {
    /// Of a move that the descheduler made.
    fn of(made: &Move) -> Self {
        // It makes a move outside its policy's profiles only for a node that it was told to empty.
        match &made.approval {
            _ if made.is_rearranging() => Self::Command("evacuate".into()),
            Some(name) => Self::Approved(name.as_str().into()),
            None => Self::Automatic,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Automatic => "automatic",
            Self::Approved(_) => "approved",
            Self::Command(_) => "command",
            Self::Drain => "drain",
            Self::WorkloadUpdate => "workloadUpdate",
            Self::Person => "person",
        }
    }

    pub fn is_ours(&self) -> bool {
        matches!(self, Self::Automatic | Self::Approved(_) | Self::Command(_))
    }

    /// The approval or the command.
    pub fn by(&self) -> Option<&Name> {
        match self {
            Self::Approved(name) | Self::Command(name) => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind())?;
        self.by().map_or(Ok(()), |by| write!(f, ": {by}"))
    }
}

/// `None` for what JSON cannot hold.
pub(super) fn tenths(percent: f64) -> Option<f64> {
    Some((percent * 10.0).round() / 10.0).filter(|rounded| rounded.is_finite())
}
