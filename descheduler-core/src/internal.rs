//! What our own crates share. It is no part of the public API, and changes without notice.

pub use crate::{
    executor::{Answer, Attempt, Counts, Executor, Fault, Next, is_replaced},
    preview::drain::drain_together,
    replay::{HostLoad, Replay, ReplayError, ReplayedMove, Score, replay},
};
