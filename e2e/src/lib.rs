//! The local cluster.

pub mod kubevirt;
pub mod machine_config;
