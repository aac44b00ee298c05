//! Writes every generated file from its Rust definition.

mod file;
mod monitoring;
mod olm;
mod operator;
mod placement;
mod standalone;

use std::{env, fs, path::Path};

use anyhow::{Context, Result, bail, ensure};

use crate::file::File;

const USAGE: &str = "usage: crd-gen [--check]

Writes the generated files of the checkout that it was built from.
With --check it writes nothing, and fails if one of them is out of date.";

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files: Vec<File> = [operator::files()?, monitoring::files()?, olm::files()?, standalone::files()?]
        .into_iter()
        .flatten()
        .collect();
    match env::args().skip(1).collect::<Vec<_>>().join(" ").as_str() {
        "" => write(&root, &files),
        "--check" => check(&root, &files),
        _ => bail!(USAGE),
    }
}

fn outdated<'a>(root: &Path, files: &'a [File]) -> impl Iterator<Item = &'a File> {
    files.iter().filter(|file| fs::read_to_string(root.join(&file.path)).ok().as_ref() != Some(&file.text))
}

fn write(root: &Path, files: &[File]) -> Result<()> {
    for file in outdated(root, files) {
        let path = root.join(&file.path);
        fs::create_dir_all(path.parent().unwrap_or(root))
            .and_then(|()| fs::write(&path, &file.text))
            .with_context(|| format!("cannot write {}", file.path))?;
        eprintln!("wrote {}", file.path);
    }
    Ok(())
}

fn check(root: &Path, files: &[File]) -> Result<()> {
    let paths: Vec<&str> = outdated(root, files).map(|file| file.path.as_str()).collect();
    ensure!(paths.is_empty(), "out of date: {}; run `cargo run --bin crd-gen`", paths.join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_fails_for_a_missing_or_changed_file() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let manifest = include_str!("../Cargo.toml");
        assert!(check(root, &[File::text("Cargo.toml", manifest.to_owned())]).is_ok());
        assert!(check(root, &[File::text("Cargo.toml", format!("{manifest}\n"))]).is_err());
        assert!(check(root, &[File::text("absent.yaml", String::new())]).is_err());
    }
}
