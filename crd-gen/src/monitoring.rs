//! The rules and dashboards in manifests/monitoring.

use anyhow::Result;

use crate::File;

pub fn files() -> Result<Vec<File>> {
    Ok(Vec::new())
}
