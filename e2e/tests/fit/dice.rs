//! Seeded choices.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use serde_json::Value;

pub struct Dice(RefCell<fastrand::Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(fastrand::Rng::with_seed(seed)))
    }

    pub fn number(&self, range: RangeInclusive<usize>) -> usize {
        self.0.borrow_mut().usize(range)
    }

    pub fn chance(&self, percent: usize) -> bool {
        self.number(1..=100) <= percent
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.number(0..=choices.len() - 1)].clone()
    }

    /// A value or null, which the API server reads as absent.
    pub fn maybe<T: Into<Value>>(&self, percent: usize, make: impl FnOnce() -> T) -> Value {
        if self.chance(percent) { make().into() } else { Value::Null }
    }

    pub fn several(&self, count: RangeInclusive<usize>, make: impl Fn() -> Value) -> Vec<Value> {
        (0..self.number(count)).map(|_| make()).collect()
    }
}
