//! A stand-in for the Machine Config Operator.
