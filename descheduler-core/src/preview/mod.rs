//! Questions that an admin asks of the planner: why this pod, what next, and what if a node goes.

pub(crate) mod capacity;
pub(crate) mod drain;
mod explain;
mod load;
pub(crate) mod outlook;
pub(crate) mod peaks;
pub(crate) mod pending;
pub(crate) mod supposing;

pub use drain::{Departure, Drain, Fate, drain, drain_blockers};
pub use explain::{Candidacy, Explanation, NodeVerdict, explain};
pub use load::{LoadReport, Neighbour};
pub use outlook::{Ending, Outlook, look_ahead};
