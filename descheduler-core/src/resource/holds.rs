//! What a spec says about when nothing may move.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Held, Spec};
use crate::{
    model::{Cluster, Suspension},
    strict::{Path, Problem},
    timetable::Timetable,
};

impl Spec {
    /// The pause is no part of the policy, as a new policy would take a rollout.
    pub fn suspension(&self) -> Option<Suspension> {
        Suspension::new(self.paused_until.as_ref().map(|Time(until)| *until), &self.pause_reason)
    }

    pub(super) fn timetable(&self) -> Result<Timetable, Problem> {
        let timetable = Timetable::new(&self.windows, self.suspension());
        timetable.map_err(|problem| problem.under(&Path::default().key("spec")))
    }

    /// What holds all moves now or, failing that, some.
    pub fn held(&self, now: Timestamp) -> Option<Held> {
        let (timetable, cluster) = (self.timetable().ok()?, Cluster::default());
        let moment = timetable.at(&cluster, now);
        let whole = moment.standstill(self.eviction_limits.total.and_then(|total| total.try_into().ok()));
        let all = whole.is_some();
        let hold = whole.or_else(|| moment.partial_standstill())?;
        Some(Held {
            by: hold.held_by.to_string(),
            all,
            summary: if all { hold.why } else { format!("for some workloads, {}", hold.why) },
            // The API keeps whole seconds.
            until: hold.until.and_then(|until| Timestamp::from_second(until.as_second()).ok()).map(Time),
        })
    }

    /// When [`Self::held`] may next give another answer.
    pub fn next_change_of_hold(&self, now: Timestamp) -> Option<Timestamp> {
        self.timetable().ok()?.at(&Cluster::default(), now).next_change()
    }
}
