//! Which descheduler is installed, and whether it runs what it was told to.

use descheduler_core::{framework::Registry, model::Cluster};
use serde_json::Value;

use super::{Finding, Level, items, text, writers};
use crate::{
    commands::{
        live::{Activity, Installation, Live, NotInstalled},
        output::Terminal,
    },
    report::Settings,
};

pub struct Setup {
    pub installation: Option<Installation>,
    /// The given ones, or else the installed ones. Without either they have no origin and no strategy.
    pub settings: Settings,
}

impl Setup {
    pub async fn find(
        live: &Live<'_>,
        given: Option<Settings>,
        is_inherited: bool,
        prometheus: Option<&str>,
        registry: &Registry,
    ) -> (Self, Vec<Finding>) {
        let (installation, mut findings) = match live.installation().await {
            Ok(found) => (Some(found), Vec::new()),
            Err(error) if error.is::<NotInstalled>() => {
                let remedy = "Pass --policy to check for the one that you mean to install.";
                (None, vec![Level::Note.finding("No descheduler is installed", remedy)])
            }
            Err(error) => {
                let message = format!("Cannot tell which descheduler is installed: {error:#}");
                let remedy = "Get that right, or pass --descheduler-namespace or --policy.";
                (None, vec![Level::Unknown.finding(message, remedy)])
            }
        };
        findings.extend(installation.iter().filter_map(Installation::resource).flat_map(writers::check));
        let installed = installation.as_ref().and_then(|found| {
            let settings = found.settings(prometheus, registry, &Terminal::silent());
            if is_inherited && found.resource().is_some() {
                findings.push(Finding::ok(format_args!(
                    "{} is Red Hat's to run; see the takeover",
                    found.origin()
                )));
                return settings.ok();
            }
            findings.push(match &settings {
                Ok(_) => {
                    Finding::ok(format_args!("{} is valid, and {}", found.origin(), doing(found.activity)))
                }
                Err(error) => Level::Problem.finding(
                    format_args!("The installed settings cannot be run, so nothing moves: {error:#}"),
                    "Correct that setting. `descheduler policy FILE` checks an edit.",
                ),
            });
            findings.extend(found.resource().into_iter().flat_map(of_status));
            settings.ok()
        });
        (Self { installation, settings: given.or(installed).unwrap_or_default() }, findings)
    }

    pub fn has_policy(&self) -> bool {
        !self.settings.origin.is_empty()
    }

    /// Whether a descheduler is there to make the moves that a plan asks for.
    pub fn is_acting(&self) -> bool {
        self.installation.as_ref().is_some_and(|found| found.activity == Activity::Evicting)
    }

    pub fn check_against(&self, cluster: &Cluster) -> Vec<Finding> {
        let Settings { origin, policy, .. } = &self.settings;
        let unmet = policy.check(cluster).err().map(|why| {
            let message = format!("{origin} does not fit this cluster, so nothing moves: {why}");
            Level::Problem.finding(message, "Create what it names, or correct the name.")
        });
        let idle = policy.warnings().iter().map(|warning| {
            Level::Warning.finding(format_args!("{origin}: {warning}"), "Remove or correct that setting.")
        });
        unmet.into_iter().chain(idle).collect()
    }
}

fn doing(activity: Activity) -> &'static str {
    match activity {
        Activity::Idle => "its descheduler moves nothing, as it only reports or is stopped",
        Activity::Occasional => "its descheduler moves workloads whenever its Job runs",
        Activity::Evicting => "its descheduler is set to move workloads",
    }
}

/// What the operator has to say, or that it says nothing.
fn of_status(resource: &Value) -> Vec<Finding> {
    let status = &resource["status"];
    let degraded =
        items(&status["conditions"]).filter(|it| it["type"] == "Degraded" && it["status"] == "True");
    let degraded = degraded.map(|condition| {
        Level::Problem.finding(
            format_args!(
                "The operator reports {}: {}",
                text(&condition["reason"]),
                text(&condition["message"])
            ),
            "Mend what it names. The operator's log has the details.",
        )
    });
    let seen = status["observedGeneration"].as_i64();
    // Red Hat's operator writes conditions, but no generation.
    let is_behind = status.is_null() || seen.is_some() && seen < resource["metadata"]["generation"].as_i64();
    let behind = is_behind.then(|| {
        let remedy = "If the edit is more than a minute old, see that the operator runs in its namespace.";
        Level::Warning.finding("No operator has taken up the last edit of the KubeDescheduler", remedy)
    });
    degraded.chain(behind).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::assert_finds, *};

    #[test]
    fn a_status_that_is_degraded_or_behind_is_reported() {
        let of = |status| of_status(&json!({"metadata": {"generation": 2}, "status": status}));
        let degraded = |status| json!([{"type": "Degraded", "status": status, "reason": "CycleFailed"}]);
        assert_finds(&of(json!({"observedGeneration": 2, "conditions": degraded("False")})), &[]);
        assert_finds(&of(Value::Null), &[(Level::Warning, "last edit")]);
        assert_finds(
            &of(json!({"observedGeneration": 1, "conditions": degraded("True")})),
            &[(Level::Problem, "CycleFailed"), (Level::Warning, "last edit")],
        );
    }
}
