//! What moved, and how it ended. Each move is a [`Record`], which is kept in two places:
//!
//! - The [`History`] is short, and decisions read it: the moves under way, cooldowns and backoffs.
//! - The [`Logbook`] is long, and people read it. It adds who asked for a move, and the hosts' load.

mod history;
mod logbook;

pub use self::{history::*, logbook::*};
