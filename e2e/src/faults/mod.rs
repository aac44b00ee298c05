//! Faults, and the soak that injects them.

mod proxy;

pub use self::proxy::{Fault, Proxy, Visit};
