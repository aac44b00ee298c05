//! The operator.

pub mod rules;
