//! What stands for the traces in a build without the `otlp` feature.

use std::time::SystemTime;

use crate::flags::TraceFlags;

#[derive(Default)]
pub struct Traces(());

pub struct CycleTrace;

impl Traces {
    pub fn start(_: &TraceFlags) -> anyhow::Result<Self> {
        anyhow::bail!("this binary was built without the otlp feature")
    }

    pub fn cycle(&self) -> CycleTrace {
        CycleTrace
    }

    pub async fn flush(self) {}
}

impl CycleTrace {
    pub fn step(&self, _: &str, _: SystemTime, _: &[(&'static str, &str)], _: Option<&str>) {}
}
