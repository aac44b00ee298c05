//! The RBAC of the descheduler without the operator.

use anyhow::Result;

use crate::File;

pub fn files() -> Result<Vec<File>> {
    Ok(Vec::new())
}
