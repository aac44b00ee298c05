//! The logbook in the status ConfigMap: gzipped lines of JSON. A header comes first, and then the moves from
//! the newest on, so that the latest can be read without the rest.

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Deserializer;

use super::{Entry, Logbook, identity};

/// Its key under `binaryData`.
pub const KEY: &str = "history.jsonl.gz";
pub const MAX_ENTRIES: usize = 2000;
/// Its share of the ConfigMap.
pub const MAX_BYTES: usize = 320 * 1024;

const VERSION: u32 = 1;
/// Twice what the most entries with the longest names come to.
const MAX_TEXT_BYTES: u64 = 24 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("the stored history is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("the stored history has version {0}, and this release reads version {VERSION}")]
    Version(u32),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    version: u32,
    // A later version may lack these, and must still be known by its number.
    #[serde(default)]
    since: Timestamp,
    #[serde(default)]
    is_full: bool,
}

impl Logbook {
    pub fn unpack(bytes: &[u8]) -> Result<Self, Unreadable> {
        Self::unpack_latest(bytes, MAX_ENTRIES + 1)
    }

    /// Reads only the newest `count` moves.
    pub fn unpack_latest(bytes: &[u8], count: usize) -> Result<Self, Unreadable> {
        let mut text = Deserializer::from_reader(BufReader::new(GzDecoder::new(bytes).take(MAX_TEXT_BYTES)));
        let Header { version, since, is_full } = Header::deserialize(&mut text)?;
        if version != VERSION {
            return Err(Unreadable::Version(version));
        }
        let mut entries: Vec<Entry> = text.into_iter().take(count).collect::<Result<_, _>>()?;
        entries.sort_by(|a, b| identity(&a.record).cmp(&identity(&b.record)));
        Ok(Self { since, is_full, entries })
    }

    /// The moves that can still be read in one that is damaged. `None` if there is none.
    pub fn salvage(bytes: &[u8]) -> Option<Self> {
        let text = BufReader::new(GzDecoder::new(bytes).take(MAX_TEXT_BYTES));
        let lines = text.split(b'\n').map_while(Result::ok);
        let mut entries: Vec<Entry> =
            lines.filter_map(|line| serde_json::from_slice(&line).ok()).take(MAX_ENTRIES).collect();
        entries.sort_by(|a, b| identity(&a.record).cmp(&identity(&b.record)));
        entries.dedup_by(|a, b| identity(&a.record) == identity(&b.record));
        Some(Self { since: entries.first()?.record.started, is_full: false, entries })
    }

    /// Drops the oldest moves until the rest fit.
    pub fn pack(&mut self) -> io::Result<Vec<u8>> {
        let mut room = MAX_ENTRIES;
        loop {
            self.keep_latest(room);
            let bytes = self.compress()?;
            if bytes.len() <= MAX_BYTES {
                return Ok(bytes);
            }
            // A little to spare saves the next writes a second try.
            room = self.entries.len() * MAX_BYTES / bytes.len() * 19 / 20;
        }
    }

    fn keep_latest(&mut self, count: usize) {
        let excess = self.entries.len().saturating_sub(count);
        let Some(last) = self.entries.drain(..excess).next_back() else { return };
        self.since = self.entries.first().unwrap_or(&last).record.started;
        self.is_full = true;
    }

    fn compress(&self) -> io::Result<Vec<u8>> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        let mut write = |line: String| gzip.write_all((line + "\n").as_bytes());
        write(serde_json::to_string(&Header {
            version: VERSION,
            since: self.since,
            is_full: self.is_full,
        })?)?;
        for entry in self.entries.iter().rev() {
            write(serde_json::to_string(entry)?)?;
        }
        gzip.finish()
    }
}
