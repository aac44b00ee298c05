//! When workloads may move: an admin's windows, and a pause.

mod hours;
mod window;

use jiff::{SignedDuration, Timestamp};
pub use window::{Window, WindowEffect};

use self::{hours::State, window::Rule};
use crate::{
    model::{Cluster, Pod, Suspension},
    plan::{HeldBy, Hold},
    strict::{Path, Problem},
};

const MAX_WINDOWS: usize = 100;

#[derive(Clone, Default)]
pub(crate) struct Timetable {
    rules: Vec<Rule>,
    pause: Option<Suspension>,
    /// That of the KubeDescheduler when it was read, for a cluster that does not show it.
    pub copied_pause: Option<Suspension>,
}

/// A [`Timetable`] at one moment.
pub(crate) struct Moment<'t> {
    now: Timestamp,
    pause: Option<&'t Suspension>,
    windows: Vec<(&'t Rule, State)>,
}

impl Timetable {
    pub fn new(windows: &[Window], pause: Option<Suspension>) -> Result<Self, Problem> {
        if windows.len() > MAX_WINDOWS {
            return Err(Problem::new("windows", format!("there may be at most {MAX_WINDOWS}")));
        }
        let rule = |(index, window): (usize, &Window)| {
            Rule::new(window).map_err(|problem| problem.under(&Path::default().key("windows").index(index)))
        };
        let rules = windows.iter().enumerate().map(rule).collect::<Result<_, _>>()?;
        Ok(Self { rules, pause, copied_pause: None })
    }

    pub fn forget_pause(&mut self) {
        (self.pause, self.copied_pause) = (None, None);
    }

    /// Of the policy's pause and the KubeDescheduler's, the longer counts.
    pub fn at<'t>(&'t self, cluster: &'t Cluster, now: Timestamp) -> Moment<'t> {
        let other =
            if cluster.switches.len() > 0 { cluster.suspension() } else { self.copied_pause.as_ref() };
        let pause = self.pause.iter().chain(other).filter(|it| now < it.until).max_by_key(|it| it.until);
        Moment { now, pause, windows: self.rules.iter().map(|rule| (rule, rule.hours.at(now))).collect() }
    }

    /// The names of the windows that select none of the cluster's pods and VMs.
    pub fn idle_windows<'t>(&'t self, cluster: &'t Cluster) -> impl Iterator<Item = &'t str> {
        let is_idle =
            |rule: &&Rule| !rule.selects_all() && !cluster.pods().any(|pod| rule.selects(cluster, pod));
        self.rules.iter().filter(is_idle).map(|rule| &*rule.name)
    }
}

impl Moment<'_> {
    /// Whether it could hold no workload at all.
    pub fn is_blank(&self) -> bool {
        self.pause.is_none() && self.windows.is_empty()
    }

    /// What keeps a pod from beginning a move that lasts this long.
    pub fn hold(&self, cluster: &Cluster, pod: &Pod, lasts: SignedDuration) -> Option<Hold> {
        self.paused().or_else(|| self.shut(|rule| rule.selects(cluster, pod), lasts))
    }

    /// What holds every move. `total` is the cap for a cycle.
    pub fn standstill(&self, total: Option<u32>) -> Option<Hold> {
        let capped = || {
            let why = "the limit of moves for a cycle is 0".to_owned();
            (total == Some(0)).then_some(Hold { held_by: HeldBy::Limit, why, until: None })
        };
        // An Allow window for some lets those move, but it cannot hold the others.
        let has_hours =
            self.windows.iter().any(|(it, _)| it.effect == WindowEffect::Allow && it.selects_all());
        let counts = |rule: &Rule| rule.selects_all() || (has_hours && rule.effect == WindowEffect::Allow);
        self.paused().or_else(capped).or_else(|| self.shut(counts, SignedDuration::ZERO))
    }

    /// What holds some workloads, for want of anything that holds all.
    pub fn partial_standstill(&self) -> Option<Hold> {
        let mut windows = self.windows.iter();
        windows.find_map(|(one, _)| self.shut(|rule| std::ptr::eq(rule, *one), SignedDuration::ZERO))
    }

    /// When the pause next ends, or a window opens or closes.
    pub fn next_change(&self) -> Option<Timestamp> {
        let change = |(_, state): &(_, State)| match *state {
            State::Open { until: time } | State::Shut { opens: time, .. } => time,
        };
        self.windows.iter().map(change).chain(self.pause.map(|it| it.until)).min()
    }

    fn paused(&self) -> Option<Hold> {
        let Suspension { until, reason } = self.pause?;
        let why =
            reason.as_ref().map_or("moves are paused".to_owned(), |it| format!("moves are paused: {it}"));
        Some(Hold { held_by: HeldBy::Pause, why, until: Some(*until) })
    }

    /// Of the windows that are in the way, the one that is so the longest.
    fn shut(&self, counts: impl Fn(&Rule) -> bool, lasts: SignedDuration) -> Option<Hold> {
        let (mut holds, mut allowed) = (Vec::new(), None::<(Timestamp, &Rule)>);
        for &(rule, state) in self.windows.iter().filter(|(rule, _)| counts(rule)) {
            let name = &rule.name;
            match (rule.effect, state) {
                (WindowEffect::Deny, State::Open { until }) => {
                    holds.push((until, format!("the window {name} denies moves")));
                }
                (WindowEffect::Deny, State::Shut { opens, closes })
                    if opens.duration_since(self.now) < lasts =>
                {
                    holds.push((closes, format!("its migration would run into the window {name}")));
                }
                (WindowEffect::Deny, State::Shut { .. }) => {}
                (WindowEffect::Allow, _) => {
                    let opens = if let State::Shut { opens, .. } = state { opens } else { self.now };
                    allowed = allowed.filter(|(sooner, _)| *sooner <= opens).or(Some((opens, rule)));
                }
            }
        }
        if let Some((opens, rule)) = allowed.filter(|(opens, _)| self.now < *opens) {
            holds.push((opens, format!("moves wait for the window {}", rule.name)));
        }
        let (until, why) = holds.into_iter().max_by_key(|(until, _)| *until)?;
        Some(Hold { held_by: HeldBy::Window, why, until: Some(until).filter(|it| *it < Timestamp::MAX) })
    }
}
