//! The scheduler's scores for how full a node would be: NodeResourcesFit and BalancedAllocation.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::scores::Scores;
use crate::{
    layout::{Layout, NodeId},
    model::PodSpec,
};

/// Scores are kept for this many sizes of pod at once.
const MOST_SIZES: usize = 256;
/// The weight of `MostAllocated` in OpenShift's `HighNodeUtilization` scheduler profile.
const PACKING_WEIGHT: i64 = 5;
/// From this minor version of Kubernetes, BalancedAllocation scores what the pod changes.
const SCORES_CHANGE_SINCE: u32 = 36;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scoring {
    #[default]
    LeastAllocated,
    /// With BalancedAllocation off, which would cancel it.
    MostAllocated,
}

/// What a pod asks of a node. Each pair is CPU and memory.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Size {
    requested: [i64; 2],
    presumed: [i64; 2],
    pods: i64,
}

impl Size {
    pub fn of(spec: &PodSpec) -> Self {
        let requests = &spec.requests;
        Self { requested: [requests.cpu, requests.memory], presumed: spec.presumed, pods: requests.pods }
    }
}

/// Each node's score for each size of pod. A move changes two nodes, and only those are scored again.
pub(super) struct Allocation {
    scoring: Scoring,
    formula: OnceCell<Formula>,
    by_size: HashMap<Size, Remembered>,
}

struct Remembered {
    scores: Scores,
    shifts_seen: usize,
}

impl Allocation {
    pub fn new(scoring: Scoring) -> Self {
        Self { scoring, formula: OnceCell::new(), by_size: HashMap::default() }
    }

    /// No kubelet may be newer than the control plane, so the newest tells the least version of the scheduler.
    fn formula(&self, layout: &Layout<'_>) -> Formula {
        *self.formula.get_or_init(|| Formula {
            scoring: self.scoring,
            scores_change: layout.cluster().nodes().any(|node| node.minor_version >= SCORES_CHANGE_SINCE),
        })
    }

    /// Each node's score with the pod added.
    pub fn scores(&mut self, layout: &Layout<'_>, size: Size) -> &Scores {
        if self.by_size.len() >= MOST_SIZES && !self.by_size.contains_key(&size) {
            self.by_size.clear();
        }
        let (formula, shifts) = (self.formula(layout), layout.shifts());
        let score = |node| has_room(layout, node, size).then(|| formula.score(layout, node, size, size));
        let afresh = || Scores::new(layout.nodes().map(score).collect());
        let Remembered { scores, shifts_seen } = (self.by_size.entry(size))
            .or_insert_with(|| Remembered { scores: afresh(), shifts_seen: shifts.len() });
        let unseen = &shifts[std::mem::replace(shifts_seen, shifts.len())..];
        if 2 * unseen.len() > layout.nodes().count() {
            *scores = afresh();
        } else {
            for &node in unseen.iter().flat_map(|shift| shift.from.iter().chain(&shift.to)) {
                scores.set(node, score(node));
            }
        }
        scores
    }

    /// The score of the node whose figures include the pod already.
    pub fn score_at_home(&self, layout: &Layout<'_>, home: NodeId, size: Size) -> u16 {
        self.formula(layout).score(layout, home, size, Size::default())
    }
}

fn has_room(layout: &Layout<'_>, node: NodeId, size: Size) -> bool {
    let (all, taken) = (&layout.node(node).allocatable, layout.reserved(node));
    [
        (size.requested[0], all.cpu, taken.cpu),
        (size.requested[1], all.memory, taken.memory),
        (size.pods, all.pods, taken.pods),
    ]
    .into_iter()
    .all(|(wanted, all, taken)| wanted == 0 || wanted <= all.saturating_sub(taken))
}

#[derive(Clone, Copy)]
struct Formula {
    scoring: Scoring,
    /// BalancedAllocation compares a node's balance with and without the pod.
    scores_change: bool,
}

impl Formula {
    fn score(self, layout: &Layout<'_>, node: NodeId, pod: Size, added: Size) -> u16 {
        let (all, taken) = (&layout.node(node).allocatable, layout.reserved(node));
        let (all, taken, presumed) =
            ([all.cpu, all.memory], [taken.cpu, taken.memory], layout.presumed(node));
        let requested =
            |index: usize| taken[index].saturating_add(added.requested[index]).clamp(0, all[index]);
        let points = |index: usize| {
            let used =
                requested(index).saturating_add(presumed[index] + added.presumed[index]).min(all[index]);
            let counted = if self.scoring == Scoring::MostAllocated { used } else { all[index] - used };
            counted.saturating_mul(100) / all[index]
        };
        let allocated = match all.map(|amount| amount > 0) {
            [true, true] => (points(0) + points(1)) / 2,
            [true, false] => points(0),
            [false, true] => points(1),
            [false, false] => 0,
        };
        let with_pod = [0, 1].map(|index| taken[index].saturating_add(added.requested[index]));
        let score = match self.scoring {
            Scoring::MostAllocated => PACKING_WEIGHT * allocated,
            Scoring::LeastAllocated if pod.requested == [0, 0] => allocated,
            Scoring::LeastAllocated if self.scores_change => {
                let without_pod = [0, 1].map(|index| with_pod[index].saturating_sub(pod.requested[index]));
                allocated + 50 + (50 + balance(with_pod, all) - balance(without_pod, all)) / 2
            }
            Scoring::LeastAllocated => allocated + balance(with_pod, all),
        };
        score as u16
    }
}

/// From 50 to 100, which a node gets whose CPU and memory are taken in equal shares.
fn balance(requested: [i64; 2], all: [i64; 2]) -> i64 {
    if all.iter().any(|amount| *amount <= 0) {
        return 100;
    }
    let share = |index: usize| requested[index].clamp(0, all[index]) as f64 / all[index] as f64;
    ((1.0 - ((share(0) - share(1)) / 2.0).abs()) * 100.0) as i64
}
