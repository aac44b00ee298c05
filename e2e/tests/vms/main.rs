//! Virtual machines: the real binaries against the KubeVirt stand-in.

mod demo;
mod fit;
mod fixture;
mod limits;
mod load_aware;
mod profile;
mod safety;
mod stand_in;
