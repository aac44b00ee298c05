//! Questions that an admin asks of the planner: why this pod, what next, and what if a node goes.

mod approvals;
mod capacity;
mod drain;
mod explain;
mod failover_load;
mod inventory;
mod load;
mod outlook;
mod own_vm;
pub mod past;
mod pending;
mod rules;
mod start;
mod supposing;

pub use approvals::{ApprovalNews, approval_news};
pub use capacity::{AbsentHost, Capacity, Failure, Largest, Stranded, Tolerance, capacity, survival};
pub use drain::{Departure, Drain, Fate, drain, drain_blockers, drain_together};
pub use explain::{Candidacy, Explanation, NodeVerdict, explain};
pub use failover_load::Peak;
pub use inventory::{Amounts, HostEntry, Inventory, Migrating, VmEntry, inventory};
pub use load::{LoadReport, Neighbour};
pub use outlook::{Ending, Outlook, look_ahead, look_ahead_each};
pub use own_vm::{OwnVm, own_vm};
pub use pending::{Pending, explain_pending};
pub use rules::{Remedy, RuleBook, RuleKind, RuleReport, Violation, broken_rules, rules};
pub use start::{Start, explain_start};
pub use supposing::{add_node, remove_nodes};
