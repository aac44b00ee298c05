//! What the balancer aims for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    host::{Host, Weight},
    price::Aggressiveness,
};
use crate::{forecast::Evidence, plan::Class};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Goal {
    Contention,
    #[default]
    Evenness,
    Packing,
}

/// Whether a host should shed load.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Overload {
    None,
    /// Not now, but at times like those of the past week.
    Expected,
    /// Now, by the goal's own measure.
    Present,
    /// Now, and its workloads feel it: CPU is over the limit, or memory can run out.
    Real,
}

/// How a goal judges hosts and moves. Costs and prices are in a unit of its own.
pub(crate) trait Objective {
    /// The host's cost with `weight` added, times a `sign` of 1 or -1.
    fn cost(&self, host: &Host, weight: Option<(&Weight, f64)>) -> f64;

    /// What the cheapest kind of move off this host must gain.
    fn price(&self, aggressiveness: Aggressiveness, source: &Host, evidence: Evidence) -> f64;

    fn overload(&self, host: &Host) -> Overload;

    /// Why the host must not take this load, whatever that would gain.
    fn bar(&self, host: &Host, weight: &Weight) -> Option<&'static str>;

    /// Whether it can take this load and stay within its limits, for a move that gains nothing in load.
    fn has_headroom(&self, host: &Host, weight: &Weight) -> bool;

    fn is_idle(&self, host: &Host) -> bool;

    /// Its CPU in percent, as the goal reads it.
    fn cpu_share(&self, host: &Host) -> f64;

    /// Why a guest moves between the hosts of these names, at this price.
    fn describe(&self, source: &Host, target: &Host, weight: &Weight, names: [&str; 2], price: f64)
    -> String;

    fn class(&self, host: &Host, is_closed: bool) -> Class {
        if self.overload(host) >= Overload::Present {
            Class::Overutilized
        } else if !is_closed && self.is_idle(host) {
            Class::Underutilized
        } else {
            Class::Appropriate
        }
    }
}
