//! From a policy or KubeDescheduler, wherever it was found, to what the planner runs.

use anyhow::{Context, Error, Result, anyhow};
use descheduler_core::{
    framework::Registry,
    policy::{self, Document, Policy, line_of},
    resource::{Invalid, KubeDescheduler},
    strict::Problem,
};
use jiff::SignedDuration;
use serde_json::Value;

use super::output::Terminal;
use crate::report::Settings;

pub use descheduler_core::resource::PLATFORM_PROMETHEUS;

/// Settings that have not been checked yet.
#[derive(Clone, Debug)]
pub struct Written {
    /// Where they were found, for messages.
    pub origin: String,
    pub form: Form,
}

#[derive(Clone, Debug)]
pub enum Form {
    Policy(String),
    /// `place` is the file's text and the manifest's position among its documents.
    Resource {
        manifest: Value,
        place: Option<(String, usize)>,
    },
    /// From a snapshot or a saved plan.
    Saved(Box<Document>),
}

impl Written {
    /// The settings that an object is or holds.
    pub fn within(object: &Value) -> Vec<Self> {
        let origin = describe(object);
        match object["kind"].as_str() {
            Some("KubeDescheduler") => {
                vec![Self { origin, form: Form::Resource { manifest: object.clone(), place: None } }]
            }
            Some(policy::KIND) => vec![Self { origin, form: Form::Policy(object.to_string()) }],
            Some("ConfigMap") => (object["data"].as_object().into_iter().flatten())
                .filter_map(|(key, text)| {
                    Some((key, text.as_str().filter(|text| text.contains(policy::KIND))?))
                })
                .map(|(key, text)| Self {
                    origin: format!("{origin}, key {key}"),
                    form: Form::Policy(text.into()),
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    pub fn is_resource(&self) -> bool {
        matches!(self.form, Form::Resource { .. })
    }

    /// `prometheus` is the URL for a KubeDescheduler that names none.
    pub fn check(
        &self,
        prometheus: Option<&str>,
        registry: &Registry,
        terminal: &Terminal,
    ) -> Result<Settings> {
        let origin = self.origin.clone();
        let (policy, interval, warnings) = self.compile(prometheus, registry).context(origin.clone())?;
        crate::act::check_plugins(&policy).context(origin.clone())?;
        for warning in warnings.iter().chain(policy.warnings()) {
            terminal.warn(format_args!("{origin}: {warning}"));
        }
        Ok(Settings { origin, policy, interval, installed: false })
    }

    /// The policy, the time between cycles and the warnings.
    pub fn compile(
        &self,
        prometheus: Option<&str>,
        registry: &Registry,
    ) -> Result<(Policy, Option<SignedDuration>, Vec<String>)> {
        let (manifest, place) = match &self.form {
            Form::Policy(text) => return Ok((Policy::parse(text, registry)?, None, Vec::new())),
            Form::Saved(document) => {
                return Ok((Policy::from_document((**document).clone(), registry)?, None, Vec::new()));
            }
            Form::Resource { manifest, place } => (manifest, place),
        };
        let with_line = |problem: &Problem| {
            let line = place.as_ref().and_then(|(text, position)| line_of(text, *position, &problem.path));
            line.map(|line| format!("line {line}: {problem}"))
        };
        let locate = |invalid: Invalid| match &invalid {
            Invalid::Setting(problem) => {
                Error::msg(with_line(problem).unwrap_or_else(|| invalid.to_string()))
            }
            Invalid::NoPrometheus => anyhow!("{invalid}, or pass --prometheus-url"),
        };
        let spec = KubeDescheduler::from_value(manifest.clone()).map_err(locate)?.spec;
        let configuration = spec.configuration(prometheus).map_err(locate)?;
        let interval = SignedDuration::from_secs(spec.interval_seconds().into());
        let miscased = KubeDescheduler::miscased(manifest);
        let miscased =
            miscased.iter().map(|problem| with_line(problem).unwrap_or_else(|| problem.to_string()));
        let warnings = miscased.chain(configuration.warnings).collect();
        let policy = Policy::from_document(configuration.policy, registry)?.pausing(spec.suspension());
        Ok((policy, Some(interval), warnings))
    }
}

/// `Kind namespace/name`, with as much of that as the object has.
pub fn describe(object: &Value) -> String {
    let key: Vec<&str> =
        ["namespace", "name"].iter().filter_map(|part| object["metadata"][part].as_str()).collect();
    format!("{} {}", object["kind"].as_str().unwrap_or_default(), key.join("/")).trim().to_owned()
}
