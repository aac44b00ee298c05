//! Every decision of the descheduler.

pub mod resource;
