//! Where the repository, the installed tools and our binaries are.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// A path inside the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A program that `make tools` installed, under `E2E_TOOLS` or else `.tools`.
pub fn tool(name: &str) -> Result<PathBuf> {
    let tools = env::var_os("E2E_TOOLS").map_or_else(|| repository(".tools"), PathBuf::from);
    let path = std::path::absolute(tools)?.join("conda/bin").join(name);
    ensure!(path.exists(), "{} is missing: run `make tools`", path.display());
    Ok(path)
}

/// One of this workspace's binaries, from `E2E_BIN_DIR` or else the build that made the running program.
pub fn binary(name: &str) -> Result<PathBuf> {
    let folder = match env::var_os("E2E_BIN_DIR") {
        Some(folder) => std::path::absolute(folder)?,
        None => {
            let running = env::current_exe()?;
            let folder = running.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
            folder.context("the running program is in no folder")?.to_owned()
        }
    };
    let path = folder.join(name);
    ensure!(path.exists(), "{} is missing: run `make build`", path.display());
    Ok(path)
}
