//! The scheduler's scores for how full a node would be: NodeResourcesFit and BalancedAllocation.

use foldhash::HashMap;

use crate::{
    layout::{Layout, NodeId},
    model::PodSpec,
};

/// Scores are kept for this many sizes of pod at once.
const MOST_SIZES: usize = 256;
/// The weight of `MostAllocated` in OpenShift's `HighNodeUtilization` scheduler profile.
const PACKING_WEIGHT: i64 = 5;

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
    by_size: HashMap<Size, Scores>,
}

struct Scores {
    /// `None` where there is no room.
    by_node: Vec<Option<u16>>,
    shifts_seen: usize,
}

impl Allocation {
    pub fn new(scoring: Scoring) -> Self {
        Self { scoring, by_size: HashMap::default() }
    }

    /// By node, its score with the pod added, or `None` if it has no room for it.
    pub fn scores(&mut self, layout: &Layout<'_>, size: Size) -> &[Option<u16>] {
        if self.by_size.len() >= MOST_SIZES && !self.by_size.contains_key(&size) {
            self.by_size.clear();
        }
        let (scoring, shifts) = (self.scoring, layout.shifts());
        let score = |node| has_room(layout, node, size).then(|| scoring.score(layout, node, size, size));
        let afresh = || Scores { by_node: layout.nodes().map(score).collect(), shifts_seen: shifts.len() };
        let scores = self.by_size.entry(size).or_insert_with(afresh);
        let unseen = &shifts[scores.shifts_seen..];
        if 2 * unseen.len() > scores.by_node.len() {
            *scores = afresh();
        } else {
            for &node in unseen.iter().flat_map(|shift| shift.from.iter().chain(&shift.to)) {
                scores.by_node[node.index()] = score(node);
            }
            scores.shifts_seen = shifts.len();
        }
        &scores.by_node
    }

    /// The score of the node whose figures include the pod already.
    pub fn score_at_home(&self, layout: &Layout<'_>, home: NodeId, size: Size) -> u16 {
        self.scoring.score(layout, home, size, Size::default())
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

impl Scoring {
    fn score(self, layout: &Layout<'_>, node: NodeId, pod: Size, added: Size) -> u16 {
        let (all, taken) = (&layout.node(node).allocatable, layout.reserved(node));
        let (all, taken, presumed) =
            ([all.cpu, all.memory], [taken.cpu, taken.memory], layout.presumed(node));
        let requested =
            |index: usize| taken[index].saturating_add(added.requested[index]).clamp(0, all[index]);
        let points = |index: usize| {
            let used =
                requested(index).saturating_add(presumed[index] + added.presumed[index]).min(all[index]);
            let counted = if self == Self::MostAllocated { used } else { all[index] - used };
            counted.saturating_mul(100) / all[index]
        };
        let (allocated, imbalance) = match all.map(|amount| amount > 0) {
            [true, true] => {
                let share = |index: usize| requested(index) as f64 / all[index] as f64;
                ((points(0) + points(1)) / 2, ((share(0) - share(1)) / 2.0).abs())
            }
            [true, false] => (points(0), 0.0),
            [false, true] => (points(1), 0.0),
            [false, false] => (0, 0.0),
        };
        let score = match self {
            Self::MostAllocated => PACKING_WEIGHT * allocated,
            Self::LeastAllocated if pod.requested == [0, 0] => allocated,
            Self::LeastAllocated => allocated + ((1.0 - imbalance) * 100.0) as i64,
        };
        score as u16
    }
}
