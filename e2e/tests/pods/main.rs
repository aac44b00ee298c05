//! The local cluster itself, and ordinary pods under the operator.

mod harness;
