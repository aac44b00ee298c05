//! How far a round of maintenance has got with a host. It is kept on the node, so that any run can carry on.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

/// The annotation that holds a [`RollMark`].
pub const ROLL: &str = "descheduler.openshift.io/roll";

const WAS_CORDONED: &str = "was-cordoned";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Pending,
    Emptying,
    /// Its patch has begun, and how that ended is not known.
    Patching,
    /// It has yet to come back.
    Patched,
    Done,
}

impl Stage {
    const ALL: [Self; 5] = [Self::Pending, Self::Emptying, Self::Patching, Self::Patched, Self::Done];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Emptying => "emptying",
            Self::Patching => "patching",
            Self::Patched => "patched",
            Self::Done => "done",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RollMark {
    pub stage: Stage,
    /// `None` if an admin wrote the stage by hand.
    pub since: Option<Timestamp>,
    /// It was cordoned before the round, and so stays cordoned after its turn.
    pub was_cordoned: bool,
}

impl RollMark {
    /// An unknown stage counts as `Patching`, from which nothing goes on without an admin.
    pub fn read(value: &str) -> Self {
        let words = || value.split(',').map(str::trim);
        let is_named = |stage: &Stage| words().any(|word| word.eq_ignore_ascii_case(stage.as_str()));
        Self {
            stage: Stage::ALL.into_iter().find(is_named).unwrap_or(Stage::Patching),
            since: words().find_map(|word| word.parse().ok()),
            was_cordoned: words().any(|word| word == WAS_CORDONED),
        }
    }
}

impl fmt::Display for RollMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.stage.as_str())?;
        if let Some(since) = self.since {
            write!(f, ",{since}")?;
        }
        if self.was_cordoned {
            write!(f, ",{WAS_CORDONED}")?;
        }
        Ok(())
    }
}
