//! Every decision of the descheduler. Nothing here does I/O or reads a clock.
//!
//! ```text
//! API objects ──▶ Store ──▶ Cluster ─┐
//! policy file ──▶ Policy ────────────┤
//! metrics ──────▶ Usage ─────────────┼──▶ plan() ──▶ Plan
//! outcomes ─────▶ History ───────────┘
//! ```
//!
//! A [`Store`] reduces each object to the compact [`model`] as it arrives. [`plan()`] simulates the
//! cluster and runs the policy's strategies on it, which are plugins of the [`framework`]. A strategy
//! only proposes: each move passes the guards, filters, budgets, caps and fit check in one place,
//! [`framework::Cycle::evict`]. What it refuses goes into the [`plan::Plan`] too, with a [`reason`].

mod copy;
pub mod duration;
pub mod executor;
mod forecast;
pub mod framework;
mod layout;
mod load;
pub mod model;
mod placement;
pub mod placing;
pub mod plan;
pub mod planner;
mod plugins;
pub mod policy;
pub mod preview;
pub mod quantity;
mod rearrange;
pub mod reason;
pub mod record;
pub mod replay;
mod reserve;
pub mod resource;
pub mod score;
mod simulation;
pub mod status;
mod store;
pub mod strict;
#[cfg(test)]
mod testing;
mod timetable;
pub mod usage;

pub use framework::observation::{Measure, Observation};
pub use planner::{Input, Refusals, plan, plan_observed, recheck, verify};
pub use store::{Applied, DecodeError, NodeEvent, Store, launcher_from, redact};
