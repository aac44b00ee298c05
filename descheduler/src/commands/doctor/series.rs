//! Whether the load that the policy needs can be measured.

use anyhow::Result;
use descheduler_core::{framework::Registry, policy::Policy};
use serde::de::IgnoredAny;

use super::{Finding, Level, Setup, VisibleCluster};
use crate::{
    api,
    commands::{
        live::{Live, PrometheusEndpoint},
        sources::{Need, reading_load},
    },
    measure::{Gap, SeriesCheck, diagnose},
    report::sentence,
};

const NODE_METRICS: &str = "/apis/metrics.k8s.io/v1beta1/nodes?limit=1";

pub async fn check(
    live: &Live<'_>,
    endpoint: &PrometheusEndpoint<'_>,
    setup: &Setup,
    view: &VisibleCluster,
    registry: &Registry,
) -> Result<Vec<Finding>> {
    let usual;
    let policy = match endpoint.choose(&setup.settings.policy) {
        _ if setup.has_policy() => &setup.settings.policy,
        Some(named) => {
            usual = reading_load(named, &Policy::default(), Need::Load, registry)?;
            &usual
        }
        None => {
            let message = "No series was checked, as there is no policy and no Prometheus is known";
            return Ok(vec![Level::Unknown.finding(message, "Pass --policy or --prometheus-url.")]);
        }
    };
    let named = policy.prometheus();
    let mut findings = Vec::new();
    if crate::measure::reads_metrics_api(policy) {
        findings.push(of_metrics_api(live).await);
    }
    if let Some(named) = named {
        match diagnose(&endpoint.source(live, policy, Some(named)), policy, &view.cluster).await {
            Ok(checks) => findings.extend(of_series(&checks)),
            Err(error) => findings.push(Level::Problem.finding(
                format_args!("Cannot ask Prometheus: {:#}", endpoint.advising(error, named)),
                "Correct its URL or login. If it answers only inside the cluster, forward its port and pass \
                 --prometheus-url.",
            )),
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok("The policy measures no load"));
    }
    Ok(findings)
}

async fn of_metrics_api(live: &Live<'_>) -> Finding {
    match api::get::<IgnoredAny>(&live.client, NODE_METRICS).await {
        Ok(_) => Finding::ok("metrics.k8s.io answers"),
        Err(error) if error.code() == Some(403) => {
            Level::Unknown.finding("You may not ask metrics.k8s.io", "Ask for list on nodes.metrics.k8s.io.")
        }
        Err(error) => Level::Problem.finding(
            format_args!("The policy reads load from metrics.k8s.io, which fails: {error}"),
            "Install metrics-server, or see why it is not ready.",
        ),
    }
}

/// One finding for each series that is there, and one for each cause that takes some away.
fn of_series(checks: &[SeriesCheck]) -> Vec<Finding> {
    let named = |check: &SeriesCheck| format!("{} ({})", check.series, check.purpose);
    let mut findings = Vec::new();
    for (index, check) in checks.iter().enumerate() {
        let is_alike = |other: &&SeriesCheck| (&other.gap, other.required) == (&check.gap, check.required);
        match &check.gap {
            None => findings.push(Finding::ok(format_args!("Prometheus has {}", named(check)))),
            Some(_) if checks[..index].iter().any(|earlier| is_alike(&earlier)) => {}
            Some(Gap { why, remedy }) => {
                let series = checks.iter().filter(is_alike).map(named).collect::<Vec<_>>().join(", ");
                let (level, effect) = match check.required {
                    true => (Level::Problem, "Load cannot be measured without"),
                    false => (Level::Note, "The descheduler makes do without"),
                };
                let message = format!("{effect} {series}: {why}");
                findings.push(level.finding(message, format_args!("{}.", sentence(remedy))));
            }
        }
    }
    findings
}
