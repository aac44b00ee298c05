//! The commands against a live cluster. Those on files are in `descheduler/tests/commands`.

mod apply;
mod doctor;
mod explain;
mod fixture;
mod history;
mod holds;
mod logins;
mod manners;
mod past;
mod plan;
mod prometheus;
mod replay;
mod series;
mod snapshot;
mod stacks;
