//! What a check found, and what to do about it.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    Installation,
    Rights,
    #[serde(rename = "kubevirt")]
    KubeVirt,
    Series,
    Vms,
    Hosts,
    Takeover,
}

/// From the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Level {
    Ok,
    /// Nothing is wrong, but there is a step to take or a limit to know of.
    Note,
    /// The check could not be made.
    Unknown,
    /// The descheduler works, but less well or less safely than it could.
    Warning,
    /// The descheduler cannot do its job, or its installation would fail.
    Problem,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub level: Level,
    pub message: String,
    /// Only a finding that is `Ok` has none.
    pub remedy: Option<String>,
    /// The remedy, to paste into a shell.
    pub command: Option<String>,
}

impl Level {
    pub fn finding(self, message: impl Display, remedy: impl Display) -> Finding {
        Finding { level: self, remedy: Some(remedy.to_string()), ..Finding::ok(message) }
    }
}

impl Finding {
    pub fn ok(message: impl Display) -> Self {
        Self { level: Level::Ok, message: message.to_string(), remedy: None, command: None }
    }

    pub fn with_command(self, command: impl Display) -> Self {
        Self { command: Some(command.to_string()), ..self }
    }
}
