//! The commands on files, run as a user runs them. Those on a live cluster are in `e2e/tests/cli`.

mod answers;
mod browser;
mod conventions;
mod estate;
mod formats;
mod history;
mod input;
mod replay;
mod roll;
mod room;
mod rules;
mod shell;
mod ui;
