//! The planner's decisions, tested through the crate's public API on small clusters.

mod build;
mod contention;
mod evictor;
mod executor;
mod fit;
mod history;
mod load_aware;
mod plugins;
mod policy;
mod preview;
mod properties;
mod recorded;
#[path = "../../src/testing.rs"]
mod seeds;
mod store;
mod strategies;
mod target_pod;
mod vms;
