//! The policy file.

mod document;

pub use document::*;
use sha2::{Digest, Sha256};

/// The name by which the operator and its workload agree on a policy: SHA-256, in hexadecimal.
pub fn content_hash(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}
