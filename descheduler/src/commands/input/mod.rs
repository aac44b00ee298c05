//! Files, as people save them.

pub mod dump;
pub mod logbook;
mod objects;
mod omissions;
pub mod plan;
pub mod policy;

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, ensure};
use descheduler_core::strict::yaml;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

const MIB: u64 = 1 << 20;
/// Room for a policy of the largest size among other manifests.
const MAX_MANIFEST_BYTES: u64 = 4 * MIB;
/// For a usage file, a saved plan, and any one value in a dump.
const MAX_VALUE_BYTES: u64 = 256 * MIB;
const MAX_DUMP_BYTES: u64 = 16 * 1024 * MIB;

/// A file's path, or `-` for standard input.
#[derive(Clone, Debug)]
pub struct Source(PathBuf);

impl From<std::ffi::OsString> for Source {
    fn from(path: std::ffi::OsString) -> Self {
        Self(path.into())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_stdin() { f.write_str("standard input") } else { self.0.display().fmt(f) }
    }
}

impl Source {
    fn is_stdin(&self) -> bool {
        self.0.as_os_str() == "-"
    }

    /// Reads one JSON or YAML document.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        self.read(parse)
    }

    /// Hands over the file's text, and names the file in any error.
    pub fn read<T>(&self, take: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        self.text(MAX_VALUE_BYTES).and_then(|text| take(&text)).with_context(|| self.to_string())
    }

    fn text(&self, limit: u64) -> Result<String> {
        let mut bytes = Vec::new();
        self.open(limit)?.read_to_end(&mut bytes)?;
        // Names are ASCII, so a stray byte can only be in a comment or a remark.
        let text =
            String::from_utf8(bytes).unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into());
        ensure!(!text.trim().is_empty(), "it is empty");
        Ok(text)
    }

    /// The file as UTF-8 without a byte order mark.
    fn open(&self, limit: u64) -> Result<impl Read> {
        let bytes: Box<dyn Read> = if self.is_stdin() {
            Box::new(io::stdin())
        } else {
            let file = File::open(&self.0)?;
            ensure!(file.metadata()?.len() <= limit, too_large("it", limit));
            Box::new(file)
        };
        let mut decoder = DecodeReaderBytesBuilder::new();
        Ok(decoder.utf8_passthru(true).strip_bom(true).build(Limited { bytes, limit, read: 0 }))
    }
}

/// Fails past its limit, where `Read::take` would pass for the end of the file.
struct Limited<R> {
    bytes: R,
    limit: u64,
    read: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.read += count as u64;
        if self.read > self.limit { Err(too_large("it", self.limit)) } else { Ok(count) }
    }
}

fn too_large(what: &str, limit: u64) -> io::Error {
    io::Error::other(format!("{what} is larger than the limit of {} MiB", limit / MIB))
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    if is_json(text.as_bytes()) {
        serde_json::from_str(text).map_err(json_error)
    } else {
        serde_saphyr::from_str_with_options(text, yaml::large(text.len())).map_err(yaml_error)
    }
}

/// YAML's flow style opens with a brace too, but does not quote its keys.
fn is_json(start: &[u8]) -> bool {
    let mut start = start.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!((start.next(), start.next()), (Some(b'{'), Some(b'"') | None) | (Some(b'['), _))
}

fn json_error(error: serde_json::Error) -> anyhow::Error {
    match error.classify() {
        Category::Eof => anyhow!("it is cut off at line {}; save it again", error.line()),
        _ => anyhow!(error.to_string()),
    }
}

fn yaml_error(error: serde_saphyr::Error) -> anyhow::Error {
    anyhow!("cannot read it as YAML or JSON: {}", yaml::describe(&error))
}
