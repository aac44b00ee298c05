//! What only our own two binaries share. It may change in any release.

mod event;
mod taints;

pub use event::Notice;
pub use taints::set_taints;
