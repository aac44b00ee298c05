//! What a spec asks for on this cluster.

use descheduler_core::{
    policy,
    resource::Formula,
    resource::{
        Configuration, Invalid, KUBEVIRT_NODE_LABEL, ManagementState, Mode,
        Profile::{CompactAndScale, KubeVirtRelieveAndMigrate, LifecycleAndUtilization, LongLifecycle},
        Query, Spec,
    },
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    catalog,
    facts::{Facts, Node},
    finding::Finding,
    rollout::Revision,
};

pub const MONITORING_LABEL: &str = "openshift.io/cluster-monitoring";

#[derive(Debug)]
pub enum Intent {
    Run(Box<Setup>),
    /// The spec cannot be run. Its author may have meant to protect something, so nothing is evicted.
    Stop(Finding),
    Remove,
    LeaveAlone,
}

/// A spec that can be run.
#[derive(Debug)]
pub struct Setup {
    pub spec: Spec,
    pub configuration: Configuration,
    pub policy_text: String,
    pub revision: Revision,
}

impl Intent {
    pub fn of(spec: &Value, facts: &Facts) -> Self {
        // Read apart from the rest, so that it holds however broken the rest is.
        match ManagementState::deserialize(&spec["managementState"]).unwrap_or_default() {
            ManagementState::Unmanaged => Self::LeaveAlone,
            ManagementState::Removed => Self::Remove,
            ManagementState::Managed | ManagementState::Force => {
                Setup::new(spec, facts).map_or_else(Self::Stop, |setup| Self::Run(Box::new(setup)))
            }
        }
    }
}

impl Setup {
    pub fn new(spec: &Value, facts: &Facts) -> Result<Self, Finding> {
        let refuse = |invalid| match invalid {
            Invalid::NoPrometheus => Finding::new("NoPrometheus", invalid),
            _ => Finding::new("InvalidSpec", invalid),
        };
        let spec = Spec::from_value(spec).map_err(refuse)?;
        let found = facts.is_openshift().then_some(descheduler_core::resource::PLATFORM_PROMETHEUS);
        let configuration = spec.configuration(found).map_err(refuse)?;
        let policy_text = serde_saphyr::to_string(&configuration.policy)
            .map_err(|error| Finding::new("InvalidSpec", error))?;
        let revision = Revision { policy_hash: policy::content_hash(&policy_text), mode: spec.mode };

        let mut setup = Self { spec, configuration, policy_text, revision };
        setup.check_scheduler(facts)?;
        setup.check_rules(facts)?;
        if setup.spec.has(KubeVirtRelieveAndMigrate) && !facts.nodes.values().any(Node::runs_vms) {
            let message = format!(
                "no node has the label {KUBEVIRT_NODE_LABEL}=true; install KubeVirt or choose another profile"
            );
            return Err(Finding::new("NoKubeVirtNodes", message));
        }
        Ok(setup)
    }

    pub fn reads_pressure(&self) -> bool {
        self.configuration.query.as_ref().is_some_and(Query::reads_pressure)
    }

    pub fn has_console(&self) -> bool {
        self.spec.console.as_ref().is_some_and(|console| console.enabled != Some(false))
    }

    pub fn reads_prometheus(&self) -> bool {
        !self.configuration.policy.metrics_providers.is_empty()
    }

    pub fn places_vms(&self) -> bool {
        self.configuration.policy.placement == Some(true)
    }

    pub fn writes_taints(&self) -> bool {
        self.configuration.policy.soft_tainter && self.spec.mode == Mode::Automatic
    }

    /// Whether the descheduler balances the load of this node.
    pub fn covers(&self, node: &Node) -> bool {
        if self.spec.has(KubeVirtRelieveAndMigrate) { node.runs_vms() } else { !node.reserved }
    }

    /// A scheduler that packs undoes a descheduler that spreads, and the other way round.
    fn check_scheduler(&mut self, facts: &Facts) -> Result<(), Finding> {
        let Some(scheduler) = facts.object(catalog::SCHEDULER) else { return Ok(()) };
        let scoring = scheduler["spec"]["profile"].as_str().unwrap_or_default();
        // Red Hat's operator runs the pairs that are not fatal, so they must keep running.
        let (profile, fatal) = match scoring {
            "HighNodeUtilization" if self.spec.has(LifecycleAndUtilization) => {
                (LifecycleAndUtilization, true)
            }
            "HighNodeUtilization" if self.spec.has(LongLifecycle) => (LongLifecycle, true),
            "HighNodeUtilization" => (KubeVirtRelieveAndMigrate, false),
            "LowNodeUtilization" => (CompactAndScale, true),
            "" => (CompactAndScale, false),
            _ => return Ok(()),
        };
        if self.spec.has(profile) {
            let scoring = if scoring.is_empty() { "LowNodeUtilization (the default)" } else { scoring };
            let message = format!(
                "the profile {profile} works against the scheduler's profile {scoring}; \
                 change it, or spec.profile of the Scheduler cluster"
            );
            if fatal {
                return Err(Finding::new("SchedulerConflict", message));
            }
            self.configuration.warnings.push(message);
        }
        Ok(())
    }

    fn check_rules(&mut self, facts: &Facts) -> Result<(), Finding> {
        let query = self.configuration.query.as_ref().filter(|query| query.reads_recorded_series());
        // The descheduler can compute a named query's scores itself.
        let needs_rules = query.is_some_and(|query| Formula::of(query.text()).is_none());
        let namespace = &facts.namespace;
        if query.is_some()
            && self.spec.prometheus.is_none()
            && !facts.home().is_some_and(|home| home.monitored)
        {
            let remedy = format!("run: oc label namespace {namespace} {MONITORING_LABEL}=true");
            if needs_rules {
                let why = "OpenShift's Prometheus ignores the recording rules that the query reads";
                return Err(Finding::new("NamespaceNotMonitored", format!("{why}; {remedy}")));
            }
            let why = "OpenShift's Prometheus ignores the descheduler's rules, metrics and alerts";
            self.configuration.warnings.push(format!("{why}; {remedy}"));
        }
        if needs_rules && !facts.serves(catalog::RULES) {
            let warning = "the query reads recording rules, which the operator cannot install without the \
                           PrometheusRule API; Prometheus must load those in manifests/monitoring";
            self.configuration.warnings.push(warning.to_owned());
        }
        Ok(())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;
    use crate::facts::{Home, Mirror};

    /// Plain Kubernetes, with one node that runs VMs.
    pub fn plain() -> Facts {
        let node = Node { labels: [(KUBEVIRT_NODE_LABEL.into(), "true".into())].into(), ..Node::default() };
        let facts = Facts { namespace: "ns".into(), nodes: Mirror::of([("a", node)]), ..Facts::default() };
        facts.with(catalog::RULES, json!({}))
    }

    pub fn openshift() -> Facts {
        let home = Home { monitored: true, ..Home::default() };
        Facts { homes: Mirror::of([("ns", home)]), ..plain().with(catalog::INFRASTRUCTURE, json!({})) }
    }

    /// The number of warnings, or the reason for stopping.
    fn outcome(profile: &str, facts: &Facts) -> Result<usize, &'static str> {
        let setup = Setup::new(&json!({"profiles": [profile]}), facts);
        setup.map(|setup| setup.configuration.warnings.len()).map_err(|finding| finding.reason)
    }

    #[test]
    fn a_scheduler_that_works_against_a_profile_stops_it_or_draws_a_warning() {
        for (scoring, profile, expected) in [
            ("HighNodeUtilization", "DevPreviewLongLifecycle", Err("SchedulerConflict")),
            ("HighNodeUtilization", "LifecycleAndUtilization", Err("SchedulerConflict")),
            ("LowNodeUtilization", "CompactAndScale", Err("SchedulerConflict")),
            ("HighNodeUtilization", "KubeVirtRelieveAndMigrate", Ok(1)),
            ("", "CompactAndScale", Ok(1)),
            ("HighNodeUtilization", "CompactAndScale", Ok(0)),
            ("NoScoring", "CompactAndScale", Ok(0)),
            ("", "LongLifecycle", Ok(0)),
        ] {
            let facts = openshift().with(catalog::SCHEDULER, json!({"spec": {"profile": scoring}}));
            assert_eq!(outcome(profile, &facts), expected, "{profile} under {scoring:?}");
        }
    }

    #[test]
    fn the_kubevirt_profile_needs_prometheus_and_a_node() {
        let outcome = |facts| outcome("DevKubeVirtRelieveAndMigrate", &facts);
        assert_eq!(outcome(openshift()), Ok(0));
        assert_eq!(outcome(plain()), Err("NoPrometheus"));
        assert_eq!(outcome(Facts { homes: Mirror::of([]), ..openshift() }), Ok(1));
        assert_eq!(outcome(Facts { nodes: Mirror::of([]), ..openshift() }), Err("NoKubeVirtNodes"));
    }

    #[test]
    fn only_a_query_of_ones_own_needs_the_recording_rules() {
        let query =
            json!({"devActualUtilizationProfile": "query:descheduler:node:actuation_priority:p66_5m"});
        let spec = json!({"profiles": ["KubeVirtRelieveAndMigrate"], "profileCustomizations": query});
        let unmonitored = Facts { homes: Mirror::of([]), ..openshift() };
        assert_eq!(Setup::new(&spec, &unmonitored).unwrap_err().reason, "NamespaceNotMonitored");
    }

    #[test]
    fn an_absent_management_state_is_managed_and_unmanaged_holds_for_a_broken_spec() {
        let intent = |spec| Intent::of(&spec, &plain());
        assert!(matches!(intent(json!({"profiles": ["LongLifecycle"]})), Intent::Run(_)));
        assert!(matches!(intent(json!({"profiles": ["Gone"]})), Intent::Stop(_)));
        assert!(matches!(intent(json!({"profiles": 7, "managementState": "Unmanaged"})), Intent::LeaveAlone));
    }
}
