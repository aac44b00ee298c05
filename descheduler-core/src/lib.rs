//! Every decision of the descheduler.

pub mod duration;
pub mod history;
pub mod model;
pub mod plan;
pub mod policy;
pub mod quantity;
pub mod reason;
pub mod resource;
pub mod status;
pub mod strict;
#[cfg(test)]
mod testing;
pub mod usage;
