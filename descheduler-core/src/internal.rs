//! What our own crates share. It is no part of the public API, and changes without notice.

pub use crate::preview::drain::drain_together;
