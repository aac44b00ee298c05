//! When each of a pod's conditions last changed.

use std::num::NonZeroU32;

use jiff::Timestamp;

/// The kubelet and the scheduler give every pod this many conditions.
const USUAL: usize = 5;

/// In Unix time.
type Second = Option<NonZeroU32>;

/// Replicas share their conditions but not these times, so the usual ones take no allocation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Transitions {
    Few([Second; USUAL]),
    Many(Box<[Second]>),
}

impl Transitions {
    pub fn new(mut times: impl ExactSizeIterator<Item = Option<Timestamp>>) -> Self {
        let second = |time: Option<Timestamp>| NonZeroU32::new(time?.as_second().max(1).try_into().ok()?);
        match times.len() {
            ..=USUAL => Self::Few(std::array::from_fn(|_| second(times.next()?))),
            _ => Self::Many(times.map(second).collect()),
        }
    }

    /// The Unix second of the condition at `index`.
    pub fn get(&self, index: usize) -> Option<i64> {
        let seconds = match self {
            Self::Few(seconds) => &seconds[..],
            Self::Many(seconds) => seconds,
        };
        Some(seconds.get(index)?.as_ref()?.get().into())
    }
}

impl Default for Transitions {
    fn default() -> Self {
        Self::Few([None; USUAL])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_condition_keeps_its_time_however_many_there_are() {
        for count in [0, USUAL, USUAL + 2] {
            let seconds: Vec<_> = (0..count as i64).map(|it| (it != 1).then_some(100 + it)).collect();
            let times = seconds.iter().map(|second| second.map(|it| Timestamp::from_second(it).unwrap()));
            let kept = Transitions::new(times);
            assert_eq!(Vec::from_iter((0..count).map(|index| kept.get(index))), seconds);
            assert_eq!(kept.get(count), None);
        }
    }
}
