//! Feeds bytes to the parser that `FUZZ_TARGET` names, and panics if it misbehaves.
//!
//! `make fuzz` builds this with libFuzzer. An ordinary build replays the files that it is given.

#![cfg_attr(feature = "libfuzzer", no_main)]

mod admission;
// The descheduler keeps these three to itself, so they are compiled here a second time.
#[path = "../../../descheduler/src/api/split/mod.rs"]
#[allow(dead_code, reason = "lists and watches are not fuzzed")]
mod api;
#[path = "../../../descheduler/src/measure/reply.rs"]
mod reply;
#[path = "../../../descheduler/src/webhook/review.rs"]
#[allow(dead_code, reason = "no choice is made here")]
mod review;
mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    targets::named(&name).unwrap_or_else(|| panic!("FUZZ_TARGET={name:?} names no target"))
});

#[cfg(feature = "libfuzzer")]
libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

#[cfg(not(feature = "libfuzzer"))]
fn main() -> std::io::Result<()> {
    std::env::args().skip(1).try_for_each(|file| std::fs::read(file).map(|input| TARGET(&input)))
}
