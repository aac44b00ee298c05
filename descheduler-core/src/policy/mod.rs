//! The policy file: read, checked, and with its plugins built.

mod client;
mod compile;
mod document;
mod source;

use std::any::Any;

pub use client::{BasicAuth, PrometheusClient};
pub use document::*;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
pub use source::{MAX_POLICY_BYTES, PolicyError, line_of};

pub use crate::framework::registry::MetricsSource;
use crate::{
    framework::{Guardrails, Mover, Needs, Pipeline, Point, Registry, Scope},
    model::{Cluster, Suspension},
    plan::{Hold, Move},
    plugins::USUAL_PROTECTIONS,
    strict::Problem,
};

/// The name by which the operator and the descheduler agree on a policy: SHA-256, in hexadecimal.
pub fn content_hash(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

/// A valid policy. The default one has no profile, and so moves nothing.
#[derive(Clone, Default)]
pub struct Policy {
    document: Document,
    warnings: Vec<String>,
    needs: Needs,
    pub(crate) guardrails: Guardrails,
    pub(crate) pipelines: Vec<Pipeline>,
}

impl Policy {
    /// Reads YAML or JSON. Among several documents, exactly one must be a policy.
    pub fn parse(text: &str, registry: &Registry) -> Result<Self, PolicyError> {
        let source = source::PolicyText::read(text)?;
        let (document, mut warnings) = source.document().map_err(|problem| source.locate(problem))?;
        let policy =
            compile::compile(document, registry, &mut warnings).map_err(|problem| source.locate(problem))?;
        Ok(Self { warnings: source.locate_all(warnings), ..policy })
    }

    /// Whether a node takes part in its cycles.
    pub fn covers(&self, node: &crate::model::Node) -> bool {
        self.guardrails.covers(node)
    }

    pub fn from_document(document: Document, registry: &Registry) -> Result<Self, Problem> {
        let mut warnings = Vec::new();
        let policy = compile::compile(document, registry, &mut warnings)?;
        Ok(Self { warnings: warnings.iter().map(Problem::to_string).collect(), ..policy })
    }

    /// The share of a host's CPU above which it is overloaded, in percent.
    pub fn cpu_limit(&self) -> f64 {
        self.guardrails.limits.cpu
    }

    pub fn document(&self) -> &Document {
        &self.document
    }

    /// Takes the pause of the KubeDescheduler that this came from, which its document leaves out. It counts
    /// in a cluster that does not show the resource itself.
    pub fn pausing(mut self, pause: Option<Suspension>) -> Self {
        self.guardrails.timetable.copied_pause = pause;
        self
    }

    /// What holds every move now.
    pub fn standstill(&self, cluster: &Cluster, now: Timestamp) -> Option<Hold> {
        self.guardrails.timetable.at(cluster, now).standstill(self.guardrails.caps.total)
    }

    /// Whether it chooses the host of a VM that starts, or that someone else migrates.
    pub fn places_vms(&self) -> bool {
        self.guardrails.places_vms
    }

    /// What the file says that has no effect.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn needs(&self) -> &Needs {
        &self.needs
    }

    pub fn prometheus(&self) -> Option<&Prometheus> {
        let mut providers = self.document.metrics_providers.iter();
        providers.find(|provider| provider.source == MetricsSource::Prometheus)?.prometheus.as_ref()
    }

    /// Checks what the policy says about this cluster, such as that a priority class exists.
    pub fn check(&self, cluster: &Cluster) -> Result<(), String> {
        self.pipelines
            .iter()
            .flat_map(|pipeline| &pipeline.filter)
            .try_for_each(|filter| filter.check(cluster))
    }

    /// The values that a profile's `evict` plugins gave to [`Roles::evict`](crate::framework::Roles::evict).
    pub fn evict_plugins<T: Any>(&self, profile: &str) -> impl Iterator<Item = &T> {
        self.pipeline(profile)
            .into_iter()
            .flat_map(|pipeline| &pipeline.evict)
            .filter_map(|plugin| plugin.downcast_ref())
    }

    /// Refuses an `evict` plugin that [`Self::evict_plugins`] would not return as a `T`.
    pub fn check_evict_plugins<T: Any>(&self, remedy: &str) -> Result<(), Problem> {
        for (index, (pipeline, profile)) in self.pipelines.iter().zip(&self.document.profiles).enumerate() {
            let mut plugins = profile.plugins.evict.enabled.iter().zip(&pipeline.evict);
            if let Some((name, _)) = plugins.find(|(_, plugin)| !plugin.is::<T>()) {
                let path = crate::strict::Path::default().key("profiles").index(index);
                let message = format!("{name} cannot carry out evictions; {remedy}");
                return Err(Problem::at(path.keys("plugins.evict.enabled"), message));
            }
        }
        Ok(())
    }

    /// The strategies whose workloads may be moved to make room, or be packed.
    pub(crate) fn movers(&self) -> Vec<Mover<'_>> {
        let balances = self.pipelines.iter().any(|pipeline| !pipeline.balance.is_empty());
        let mut movers = Vec::new();
        for pipeline in &self.pipelines {
            let scopes = pipeline.scopes.iter().filter(|(point, _)| *point == Point::Balance || !balances);
            movers.extend(scopes.map(|(_, scope)| Mover { pipeline, scope }));
        }
        if movers.is_empty() && !balances {
            // Nothing balances, but what the policy protects stays protected.
            let pipelines =
                self.pipelines.iter().chain(self.pipelines.is_empty().then(|| &*USUAL_PROTECTIONS));
            movers.extend(pipelines.map(|pipeline| Mover { pipeline, scope: Scope::everything() }));
        }
        movers
    }

    fn pipeline(&self, profile: &str) -> Option<&Pipeline> {
        self.pipelines.iter().find(|pipeline| *pipeline.name == *profile)
    }

    /// The profile that planned a move. Names may repeat, so its strategy helps to tell them apart.
    pub(crate) fn pipeline_of(&self, made: &Move) -> Option<&Pipeline> {
        let runs_it = |pipeline: &&Pipeline| {
            let mut strategies = pipeline
                .deschedule
                .iter()
                .map(|(name, _)| name)
                .chain(pipeline.balance.iter().map(|(name, _)| name));
            pipeline.name == made.profile && strategies.any(|name| **name == *made.strategy)
        };
        self.pipelines.iter().find(runs_it).or_else(|| self.pipeline(&made.profile))
    }
}

/// `None` unless this is an HTTP or HTTPS URL with a host.
pub fn web_url(text: &str) -> Option<http::Uri> {
    let is_web = |url: &http::Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    };
    text.parse().ok().filter(is_web)
}
