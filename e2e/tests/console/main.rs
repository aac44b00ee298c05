//! The console, as the operator deploys it and as `descheduler ui` serves it.

mod browser;
mod chart;
mod fixture;
mod local;
mod openshift;
mod people;
