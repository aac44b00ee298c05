//! The OLM bundle and its catalog.

use anyhow::Result;

use crate::File;

pub fn files() -> Result<Vec<File>> {
    Ok(Vec::new())
}
