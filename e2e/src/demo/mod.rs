//! Stories that narrate themselves. Each checks what it says, so each is a test too.

pub mod bad_day;
mod narration;
pub mod pods;

pub use self::narration::{Bar, Narrator};
