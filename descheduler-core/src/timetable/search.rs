//! When a set of windows next lets a move begin.

use std::cell::RefCell;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::{WindowEffect, hours::State, window::WindowRule};
use crate::duration::after;

/// A search passes this many openings and closings, which is over a year of daily ones.
const MOST_STEPS: usize = 400;

/// Some of a timetable's windows, one bit for each.
pub(super) type Selection = u128;

/// What keeps a move from beginning at one time.
pub(super) struct Obstacle {
    pub why: String,
    /// When it is out of the way, though another may then be in it.
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opening {
    At(Timestamp),
    Never,
    /// The search ended here.
    NotBefore(Timestamp),
}

/// Remembers what it works out, as all workloads ask about the same few times.
pub(super) struct WindowSearch<'t> {
    rules: &'t [WindowRule],
    states: RefCell<HashMap<(usize, Timestamp), State>>,
    openings: RefCell<HashMap<(Selection, Timestamp, SignedDuration), Opening>>,
}

impl<'t> WindowSearch<'t> {
    pub fn new(rules: &'t [WindowRule]) -> Self {
        Self { rules, states: RefCell::default(), openings: RefCell::default() }
    }

    pub fn rules(&self) -> &'t [WindowRule] {
        self.rules
    }

    pub fn select(&self, counts: impl Fn(&WindowRule) -> bool) -> Selection {
        self.rules.iter().enumerate().filter(|(_, rule)| counts(rule)).map(|(index, _)| 1 << index).sum()
    }

    /// Each selected window, as it is at `time`.
    pub fn states(
        &self,
        selection: Selection,
        time: Timestamp,
    ) -> impl Iterator<Item = (&'t WindowRule, State)> {
        let selected = self.rules.iter().enumerate().filter(move |(index, _)| selection >> index & 1 == 1);
        selected.map(move |(index, rule)| {
            (rule, *self.states.borrow_mut().entry((index, time)).or_insert_with(|| rule.hours.at(time)))
        })
    }

    /// The first time, from `start` on, at which a move that lasts this long may begin.
    pub fn opening(&self, selection: Selection, start: Timestamp, lasts: SignedDuration) -> Opening {
        let search = || {
            let mut time = start;
            for _ in 0..MOST_STEPS {
                match self.obstacle(selection, time, lasts) {
                    None => return Opening::At(time),
                    Some(obstacle) if obstacle.until == Timestamp::MAX => return Opening::Never,
                    Some(obstacle) => time = obstacle.until,
                }
            }
            Opening::NotBefore(time)
        };
        *self.openings.borrow_mut().entry((selection, start, lasts)).or_insert_with(search)
    }

    /// Of the windows that are in the way of a move at `time`, the one that is so the longest.
    pub fn obstacle(&self, selection: Selection, time: Timestamp, lasts: SignedDuration) -> Option<Obstacle> {
        let end = after(time, lasts);
        let denials = self.states(selection, time).filter(|(rule, _)| rule.effect == WindowEffect::Deny);
        let denials = denials.filter_map(|(WindowRule { name, .. }, state)| match state {
            State::Open { until } => Some(Obstacle { until, why: format!("the window {name} denies moves") }),
            State::Shut { opens, closes } if opens < end => Some(Obstacle {
                until: closes,
                why: format!("its migration would run into the window {name}"),
            }),
            State::Shut { .. } => None,
        });
        denials.chain(self.outside_allowed(selection, time, end)).max_by_key(|obstacle| obstacle.until)
    }

    /// Where there are `Allow` windows, one or another must be open from a move's start to its end.
    fn outside_allowed(&self, selection: Selection, start: Timestamp, end: Timestamp) -> Option<Obstacle> {
        let allowing = selection & self.select(|rule| rule.effect == WindowEffect::Allow);
        let (mut time, mut last_open) = (start, None::<&WindowRule>);
        for _ in 0..MOST_STEPS {
            let (mut longest, mut soonest) =
                (None::<(Timestamp, &WindowRule)>, None::<(Timestamp, &WindowRule)>);
            for (rule, state) in self.states(allowing, time) {
                match state {
                    State::Open { until } if longest.is_none_or(|(other, _)| until > other) => {
                        longest = Some((until, rule))
                    }
                    State::Shut { opens, .. } if soonest.is_none_or(|(other, _)| opens < other) => {
                        soonest = Some((opens, rule))
                    }
                    _ => {}
                }
            }
            let Some((closes, open)) = longest else {
                let (until, next) = soonest?;
                let why = match last_open {
                    Some(rule) => format!("its migration would outlast the window {}", rule.name),
                    None => format!("moves wait for the window {}", next.name),
                };
                return Some(Obstacle { until, why });
            };
            if closes >= end {
                break;
            }
            (time, last_open) = (closes, Some(open));
        }
        None
    }
}
