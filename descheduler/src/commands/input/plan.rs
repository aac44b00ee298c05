//! A saved plan in a file.

use anyhow::{Context, Result, ensure};
use descheduler_core::plan::Plan;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::commands::saved::{SavedPlan, check_version};

/// Reads the text once for each part, since `flatten` would lose the line of an error.
pub fn parse(text: &str) -> Result<SavedPlan> {
    #[derive(Deserialize)]
    struct Outline {
        version: Option<u64>,
        plans: Option<IgnoredAny>,
        supposed: Option<IgnoredAny>,
        #[serde(default)]
        policy: Value,
    }
    let Outline { version, plans, supposed, policy } = super::parse(text)?;
    ensure!(plans.is_none(), "it looks several cycles ahead; plan without --cycles");
    ensure!(
        supposed.is_none(),
        "it is for a cluster with other nodes; plan without --without and --add-node"
    );
    let version = version.context("it is not a plan; save one with `descheduler plan -o json`")?;
    check_version("plan", version, Plan::VERSION)?;
    ensure!(policy["installed"].is_boolean(), "it is cut off; save it again");
    Ok(SavedPlan {
        plan: super::parse(text)?,
        supposed: None,
        policy: serde_json::from_value(policy).context("policy")?,
    })
}
