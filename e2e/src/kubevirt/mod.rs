//! A stand-in for KubeVirt.
