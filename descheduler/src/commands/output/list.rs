//! Prints an object whose list is too long to hold, an item at a time.

use anyhow::Result;
use serde::Serialize;

use super::{Data, Terminal};
use crate::report::text::{self, inert_json};

/// The object's first field is the list, which must get at least one item. One more field ends it.
pub struct StreamedList<'a> {
    terminal: &'a Terminal,
    format: Data,
    /// The list's key, until it has been printed.
    key: Option<&'static str>,
}

impl<'a> StreamedList<'a> {
    pub fn new(terminal: &'a Terminal, format: Data, key: &'static str) -> Self {
        Self { terminal, format, key: Some(key) }
    }

    pub fn push(&mut self, item: &impl Serialize) -> Result<()> {
        let chunk = match (self.format, self.key.take()) {
            (Data::Json, key) => {
                let opening = key.map_or(",".to_owned(), |key| format!("{{\n  \"{key}\": ["));
                // JSON has no line break within a string.
                opening
                    + &format!("\n{}", inert_json(serde_json::to_string_pretty(item)?))
                        .replace('\n', "\n    ")
            }
            (Data::Yaml, key) => {
                let mut yaml = serde_saphyr::to_string(&[item])?;
                if !yaml.split('\n').all(text::is_inert) {
                    yaml = format!("- {}\n", inert_json(serde_json::to_string(item)?));
                }
                key.map(|key| format!("{key}:\n")).unwrap_or_default() + &yaml
            }
        };
        self.terminal.print(chunk)
    }

    pub fn finish(self, key: &str, value: &impl Serialize) -> Result<()> {
        self.terminal.print(match self.format {
            Data::Json => format!("\n  ],\n  \"{key}\": {}\n}}\n", serde_json::to_string(value)?),
            Data::Yaml => format!("{key}: {}", serde_saphyr::to_string(value)?),
        })
    }
}
