//! When workloads may move: an admin's windows, and a pause.

mod cron;
mod hours;
mod search;
mod window;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
pub use window::{Window, WindowEffect};

use self::{
    hours::State,
    search::{Opening, Selection, WindowSearch},
    window::WindowRule,
};
use crate::{
    model::{Cluster, Pod, Suspension},
    plan::{HeldBy, Hold},
    strict::{Path, Problem},
};

const MAX_WINDOWS: usize = 100;
const _: () = assert!(MAX_WINDOWS <= Selection::BITS as usize);

#[derive(Clone, Default)]
pub(crate) struct Timetable {
    rules: Vec<WindowRule>,
    pause: Option<Suspension>,
    /// That of the KubeDescheduler when it was read, for a cluster that does not show it.
    pub copied_pause: Option<Suspension>,
}

/// A [`Timetable`] at one moment.
pub(crate) struct TimeHolds<'t> {
    now: Timestamp,
    pause: Option<&'t Suspension>,
    windows: WindowSearch<'t>,
}

impl Timetable {
    pub fn new(windows: &[Window], pause: Option<Suspension>) -> Result<Self, Problem> {
        if windows.len() > MAX_WINDOWS {
            return Err(Problem::new("windows", format!("there may be at most {MAX_WINDOWS}")));
        }
        let rule = |(index, window): (usize, &Window)| {
            WindowRule::new(window)
                .map_err(|problem| problem.under(&Path::default().key("windows").index(index)))
        };
        let rules = windows.iter().enumerate().map(rule).collect::<Result<_, _>>()?;
        Ok(Self { rules, pause, copied_pause: None })
    }

    pub fn forget_pause(&mut self) {
        (self.pause, self.copied_pause) = (None, None);
    }

    /// Of the policy's pause and the KubeDescheduler's, the longer counts.
    pub fn at<'t>(&'t self, cluster: &'t Cluster, now: Timestamp) -> TimeHolds<'t> {
        let other =
            if cluster.switches.len() > 0 { cluster.suspension() } else { self.copied_pause.as_ref() };
        let pause = self.pause.iter().chain(other).filter(|it| now < it.until).max_by_key(|it| it.until);
        TimeHolds { now, pause, windows: WindowSearch::new(&self.rules) }
    }

    /// For each window that selects no workload, and each set of windows that never lets its workloads move.
    pub fn warnings(&self, cluster: &Cluster, now: Timestamp) -> Vec<String> {
        let search = WindowSearch::new(&self.rules);
        let for_all = search.select(WindowRule::selects_all);
        let selections: BTreeSet<Selection> = if self.rules.iter().all(WindowRule::selects_all) {
            [for_all].into()
        } else {
            cluster.pods().map(|pod| search.select(|rule| rule.selects(cluster, pod))).collect()
        };
        let idle = !selections.iter().fold(for_all, |used, selection| used | selection);
        let idle = search.states(idle, now).map(|(rule, _)| &rule.name);
        let mut warnings: Vec<_> =
            idle.map(|name| format!("The window {name:?} selects no workload")).collect();
        for selection in selections {
            let outlook = match search.opening(selection, now, SignedDuration::ZERO) {
                Opening::At(_) => continue,
                Opening::Never => "will never be allowed".to_owned(),
                Opening::NotBefore(time) => {
                    format!("is allowed at no time up to {time:.0}, and perhaps never")
                }
            };
            let names: Vec<_> =
                search.states(selection, now).map(|(rule, _)| format!("{:?}", rule.name)).collect();
            let windows = if names.len() == 1 { "window" } else { "windows" };
            warnings.push(format!("Under the {windows} {}, a move {outlook}", names.join(", ")));
        }
        warnings
    }
}

impl TimeHolds<'_> {
    /// Whether it could hold no workload at all.
    pub fn is_blank(&self) -> bool {
        self.pause.is_none() && self.windows.rules().is_empty()
    }

    /// What keeps a pod from beginning a move that lasts this long.
    pub fn hold(&self, cluster: &Cluster, pod: &Pod, lasts: SignedDuration) -> Option<Hold> {
        let selection = self.windows.select(|rule| rule.selects(cluster, pod));
        let Some(mut pause) = self.paused() else { return self.shut(selection, lasts) };
        let end = pause.until.unwrap_or(self.now);
        if let Some(next) = self.windows.obstacle(selection, end, lasts) {
            pause.why += &format!(", and then {}", next.why);
            pause.until = self.resumption(selection, next.until, lasts);
        }
        Some(pause)
    }

    /// What holds every move. `total` is the cap for a cycle.
    pub fn standstill(&self, total: Option<u32>) -> Option<Hold> {
        let capped = || {
            let why = "the limit of moves for a cycle is 0".to_owned();
            (total == Some(0)).then_some(Hold { held_by: HeldBy::Limit, why, until: None })
        };
        // An Allow window for some lets those move, but it cannot hold the others.
        let has_hours =
            self.windows.rules().iter().any(|it| it.effect == WindowEffect::Allow && it.selects_all());
        let counts =
            |rule: &WindowRule| rule.selects_all() || (has_hours && rule.effect == WindowEffect::Allow);
        self.paused().or_else(capped).or_else(|| self.shut(self.windows.select(counts), SignedDuration::ZERO))
    }

    /// What holds some workloads, for want of anything that holds all.
    pub fn partial_standstill(&self) -> Option<Hold> {
        // One open Allow window is enough, so those that select everything count for each.
        let general = self.windows.select(|rule| rule.effect == WindowEffect::Allow && rule.selects_all());
        (0..self.windows.rules().len())
            .find_map(|index| self.shut(general | 1 << index, SignedDuration::ZERO))
    }

    /// When the pause next ends, or a window opens or closes.
    pub fn next_change(&self) -> Option<Timestamp> {
        let change = |(_, state)| match state {
            State::Open { until: time } | State::Shut { opens: time, .. } => time,
        };
        self.windows.states(Selection::MAX, self.now).map(change).chain(self.pause.map(|it| it.until)).min()
    }

    fn paused(&self) -> Option<Hold> {
        let Suspension { until, reason } = self.pause?;
        let why =
            reason.as_ref().map_or("moves are paused".to_owned(), |it| format!("moves are paused: {it}"));
        Some(Hold { held_by: HeldBy::Pause, why, until: Some(*until) })
    }

    fn shut(&self, selection: Selection, lasts: SignedDuration) -> Option<Hold> {
        let obstacle = self.windows.obstacle(selection, self.now, lasts)?;
        let until = self.resumption(selection, obstacle.until, lasts);
        Some(Hold { held_by: HeldBy::Window, why: obstacle.why, until })
    }

    /// When a move may begin, from `start` on, however many windows follow one another.
    fn resumption(&self, selection: Selection, start: Timestamp, lasts: SignedDuration) -> Option<Timestamp> {
        // In whole minutes, so that VMs of about one size share a search.
        let minutes = lasts.as_secs().saturating_add(59) / 60;
        match self.windows.opening(selection, start, SignedDuration::from_secs(minutes * 60)) {
            Opening::At(time) if time < Timestamp::MAX => Some(time),
            _ => None,
        }
    }
}
