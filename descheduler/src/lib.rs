//! The workload and its command line.
