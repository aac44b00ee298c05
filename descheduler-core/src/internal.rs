//! What our own crates share. It is no part of the public API, and changes without notice.

pub use crate::{
    duration::words::parse_words,
    executor::{Answer, Attempt, Counts, Executor, Fault, Next, is_replaced},
    model::control::{Approval, Suspension},
    planner::{Agenda, EVACUATE, Foresight, Order, approved_moves, cordons_last, foresee, stays_for_good},
    planner::{KubeVirtSettings, Mobility, Staying, mobility},
    planner::{Rearranged, Rearrangement, Size, Verdict, rearrange},
    preview::{
        capacity::{Capacity, Failure, Largest, Stranded, Tolerance, capacity},
        drain::drain_together,
        outlook::look_ahead_each,
        peaks::Peak,
        pending::{Pending, explain_pending},
        supposing::{add_node, remove_nodes},
    },
    replay::{
        Arrival, HostLoad, Replay, ReplayError, ReplayedMove, Score, check_replay_size, recount, replay,
        rewind,
    },
    resource::formula::{AMPLIFICATION, Dimension, Formula, PRESSURE_COUNTS_ABOVE, SATURATED_FROM, Shares},
    resource::{
        approval::{ApprovalSpec, MoveApproval},
        schema::approval_definition,
    },
};

pub mod logbook {
    pub use crate::logbook::*;
}

/// The first few names and how many more there are, if there is any.
pub fn some_of(names: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    crate::framework::some_of(names)
}

/// The cores of all nodes together.
pub fn cores(cluster: &crate::model::Cluster) -> usize {
    cluster.nodes().map(|node| node.capacity.cpu.clamp(0, 1 << 30) as usize / 1000).sum()
}
