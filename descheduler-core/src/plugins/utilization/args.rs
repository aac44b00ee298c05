//! The arguments of the two utilization strategies.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    Direction, Utilization,
    gauge::{SCORE, Source},
};
use crate::{
    framework::{Namespaces, Problem, Roles, Setup, registry::MetricsSource},
    model::ResourceName,
    plugins::EvictionLimits,
};

/// Percentages by resource.
pub(super) type Thresholds = BTreeMap<ResourceName, f64>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(in crate::plugins) struct LowArgs {
    thresholds: Thresholds,
    target_thresholds: Thresholds,
    use_deviation_thresholds: bool,
    number_of_nodes: usize,
    evictable_namespaces: Namespaces,
    eviction_limits: EvictionLimits,
    metrics_utilization: MetricsUtilization,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct MetricsUtilization {
    source: Option<MetricsSource>,
    prometheus: Option<PrometheusQuery>,
    metrics_server: bool,
}

#[derive(Deserialize)]
struct PrometheusQuery {
    query: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(in crate::plugins) struct HighArgs {
    thresholds: Thresholds,
    number_of_nodes: usize,
    evictable_namespaces: Namespaces,
    eviction_modes: Vec<EvictionMode>,
}

#[derive(PartialEq, Deserialize)]
enum EvictionMode {
    OnlyThresholdingResources,
}

pub(in crate::plugins) fn build_low(args: LowArgs, setup: &Setup) -> Result<Roles, Problem> {
    let source = args.metrics_utilization.source(setup)?;
    check("thresholds", &args.thresholds, &source)?;
    check("targetThresholds", &args.target_thresholds, &source)?;
    if !args.thresholds.keys().eq(args.target_thresholds.keys()) {
        return Err(Problem::new("targetThresholds", "must list the same resources as thresholds"));
    }
    let mut pairs = args.thresholds.iter().zip(args.target_thresholds.values());
    if let Some(((resource, low), high)) =
        pairs.find(|((_, low), high)| low > high && !args.use_deviation_thresholds)
    {
        return Err(Problem::new(
            "targetThresholds",
            format!("{resource} is {high}, below its threshold of {low}"),
        ));
    }
    let roles = match &source {
        Source::Requests => Roles::default(),
        Source::Metrics => Roles::default().reads_metrics(),
        Source::Query(query) => Roles::default().queries(query),
    };
    // A query says nothing of what a pod weighs, so a node sheds one and is then measured again.
    let per_node = args.eviction_limits.node.or(matches!(source, Source::Query(_)).then_some(1));
    let scope = args.evictable_namespaces.into();
    Ok(roles.moving(&scope).balance(Utilization {
        direction: Direction::Relieve,
        scope,
        low: args.thresholds,
        high: args.target_thresholds,
        around_mean: args.use_deviation_thresholds,
        number_of_nodes: args.number_of_nodes,
        per_node,
        only_listed_resources: false,
        source,
    }))
}

pub(in crate::plugins) fn build_high(args: HighArgs, _: &Setup) -> Result<Roles, Problem> {
    check("thresholds", &args.thresholds, &Source::Requests)?;
    let scope = args.evictable_namespaces.into();
    Ok(Roles { packs: true, ..Roles::default() }.moving(&scope).balance(Utilization {
        direction: Direction::Compact,
        scope,
        low: args.thresholds,
        high: Thresholds::new(),
        around_mean: false,
        number_of_nodes: args.number_of_nodes,
        per_node: None,
        only_listed_resources: args.eviction_modes.contains(&EvictionMode::OnlyThresholdingResources),
        source: Source::Requests,
    }))
}

fn check(key: &str, thresholds: &Thresholds, source: &Source) -> Result<(), Problem> {
    if thresholds.is_empty() {
        return Err(Problem::new(key, "is required, with a percentage for at least one resource"));
    }
    for (resource, percent) in thresholds {
        let name = resource.as_str();
        // Any name may be an extended resource, but these would match nothing and make every node look idle.
        let miscased = ["cpu", "memory", "pods"]
            .into_iter()
            .find(|known| name != *known && name.eq_ignore_ascii_case(known));
        let message = match (source, miscased) {
            _ if !(0.0..=100.0).contains(percent) => format!("{name:?} must be between 0 and 100"),
            (Source::Query(_), _) if name != SCORE => {
                format!("with Prometheus the only resource is {SCORE}, not {name:?}")
            }
            (Source::Requests | Source::Metrics, _) if name == SCORE => {
                format!("{SCORE} needs metricsUtilization.source Prometheus")
            }
            (_, Some(known)) => format!("unknown resource {name:?}; the nearest valid one is {known:?}"),
            _ => continue,
        };
        return Err(Problem::new(key, message));
    }
    Ok(())
}

impl MetricsUtilization {
    fn source(self, setup: &Setup) -> Result<Source, Problem> {
        let refuse = |message: &str| Err(Problem::new("metricsUtilization", message));
        let (provider, source) = match (self.source, self.prometheus, self.metrics_server) {
            (None, None, false) => return Ok(Source::Requests),
            (Some(MetricsSource::KubernetesMetrics), None, false) | (None, None, true) => {
                (MetricsSource::KubernetesMetrics, Source::Metrics)
            }
            (Some(MetricsSource::Prometheus), Some(PrometheusQuery { query }), false)
                if !query.trim().is_empty() =>
            {
                (MetricsSource::Prometheus, Source::Query(query))
            }
            (Some(MetricsSource::Prometheus), _, false) => {
                return refuse("source Prometheus needs prometheus.query");
            }
            (None, Some(_), false) => return refuse("prometheus.query needs source Prometheus"),
            _ => {
                return refuse(
                    "give only one of source KubernetesMetrics, source Prometheus and metricsServer",
                );
            }
        };
        if setup.has_provider(provider) {
            Ok(source)
        } else {
            refuse(&format!("metricsProviders has no {provider:?} entry"))
        }
    }
}
