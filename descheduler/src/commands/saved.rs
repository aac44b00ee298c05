//! The two formats that commands save: a plan and a snapshot. Every release must read them.

use anyhow::{Context, Result, ensure};
use descheduler_core::{
    duration::GoDuration,
    framework::Registry,
    model::Kind,
    plan::Plan,
    policy::{Document, Policy},
    record::History,
    usage::Usage,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    output::Terminal,
    settings::{Form, Written},
};
use crate::report::{Settings, Situation};

/// The policy under which a plan or snapshot was made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedPolicy {
    pub origin: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<GoDuration>,
    pub document: Document,
    /// Whether it was the cluster's own. It is written last, so YAML that is cut off lacks it.
    pub installed: bool,
}

impl From<&Settings> for SavedPolicy {
    fn from(settings: &Settings) -> Self {
        let mut document = settings.policy.document().clone();
        for prometheus in document.metrics_providers.iter_mut().filter_map(|it| it.prometheus.as_mut()) {
            prometheus.url = without_secrets(&prometheus.url);
        }
        // Any of them may be an API key, and nothing is measured with a saved policy.
        document.prometheus_client.headers.clear();
        let interval = settings.interval.map(GoDuration);
        Self { origin: settings.origin.clone(), installed: settings.installed, interval, document }
    }
}

impl SavedPolicy {
    /// A plan that was made with no policy holds the empty one.
    pub fn compile(&self, registry: &Registry, terminal: &Terminal) -> Result<Policy> {
        if self.document == *Policy::default().document() {
            return Ok(Policy::default());
        }
        Ok(self.written().check(None, registry, terminal)?.policy)
    }

    pub fn written(&self) -> Written {
        Written { origin: self.origin.clone(), form: Form::Saved(Box::new(self.document.clone())) }
    }
}

/// A URL without its user, password and query.
pub fn without_secrets(url: &str) -> String {
    let Ok(url) = url.parse::<http::Uri>() else { return String::new() };
    let host =
        url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
    format!("{}://{host}{}", url.scheme_str().unwrap_or_default(), url.path().trim_end_matches('/'))
}

#[derive(Debug, Serialize)]
pub struct SavedPlan {
    #[serde(flatten)]
    pub plan: Plan,
    /// How the cluster that it was made on differs from the real one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub supposed: Option<String>,
    pub policy: SavedPolicy,
}

impl SavedPlan {
    pub fn new(plan: Plan, situation: &Situation) -> Self {
        Self { plan, supposed: None, policy: (&situation.settings).into() }
    }
}

/// What a snapshot holds beside its objects, under the key `snapshot` of their List.
#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u32,
    pub time: Timestamp,
    /// The kinds that its author had no right to list.
    pub forbidden: Vec<Kind>,
    pub policy: Option<SavedPolicy>,
    pub usage: Usage,
    pub history: History,
}

impl Snapshot {
    pub const VERSION: u32 = 1;

    /// `None` for an ordinary List.
    pub fn of_list(json: &str) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            snapshot: Option<&'a RawValue>,
        }
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let Some(snapshot) = serde_json::from_str::<List<'_>>(json)?.snapshot else { return Ok(None) };
        let Versioned { version } = serde_json::from_str(snapshot.get()).context("snapshot")?;
        check_version("snapshot", version, Self::VERSION)?;
        serde_json::from_str(snapshot.get()).context("snapshot")
    }
}

pub fn check_version(what: &str, found: u64, known: u32) -> Result<()> {
    ensure!(
        found == u64::from(known),
        "it is a {what} of version {found}, and this release reads version {known}"
    );
    Ok(())
}
