//! The planner's decisions, tested through the crate's public API on small clusters.

mod aims;
mod build;
mod capacity;
mod contention;
mod copy;
mod drains;
mod evacuation;
mod evictor;
mod executor;
mod fit;
mod history;
mod holds;
mod load_aware;
mod logbook;
mod mend;
mod mobility;
mod past;
mod plugins;
mod policy;
mod preview;
mod properties;
mod rearrange;
mod recorded;
mod rest;
mod roll;
mod rules;
#[path = "../../src/testing.rs"]
mod seeds;
mod spare_room;
mod store;
mod strategies;
mod strays;
mod target_pod;
mod tenants;
mod vms;
