//! The workload and its command line.

mod commands;
