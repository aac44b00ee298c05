//! Virtual machines: the real binaries against the KubeVirt stand-in or, under `make test-kubevirt`,
//! against KubeVirt's own programs. That skips the tests whose names end in `on_an_older_kubevirt`.

mod approvals;
mod bad_day;
mod demo;
mod evacuate;
mod fit;
mod fixture;
mod holds;
mod jobs;
mod limits;
mod load_aware;
mod profile;
mod roll;
mod safety;
mod stand_in;
mod target_pod;
