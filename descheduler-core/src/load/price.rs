//! What a move costs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Copying this much memory, or memory that changes this fast, doubles the price of a migration.
const COSTLY_BYTES: f64 = 256.0 * 1024.0 * 1024.0 * 1024.0;
const COSTLY_DIRTY_RATE: f64 = 200.0 * 1024.0 * 1024.0;
/// How many live migrations a restart is worth.
const RESTART: f64 = 2.0;

/// What makes one move dearer than another.
pub(crate) struct MoveCost {
    pub restarts: bool,
    pub bytes: f64,
    pub dirty_rate: f64,
    pub recent_moves: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Aggressiveness {
    Conservative,
    #[default]
    Moderate,
    Aggressive,
}

impl MoveCost {
    /// The price of this move, where that of the cheapest is 1.
    pub fn factor(&self) -> f64 {
        let copying = 1.0 + self.bytes / COSTLY_BYTES + self.dirty_rate / COSTLY_DIRTY_RATE;
        let kind = if self.restarts { RESTART * copying } else { copying };
        kind * (1 + self.recent_moves) as f64
    }
}
