//! Settings for property tests.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` ask for others.
pub fn seeded(cases: u32) -> Config {
    let fixed = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest::test_runner::contextualize_config(fixed)
}
