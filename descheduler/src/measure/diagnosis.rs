//! Which series a policy needs, whether Prometheus has each, and why not.

use std::collections::BTreeSet;
use std::fmt;

use descheduler_core::model::{Cluster, Name};
use descheduler_core::policy::Policy;
use descheduler_core::usage::Usage;
use descheduler_core::{framework::some_of, resource::Formula};

use super::nodes::{self, ByNode, NodeNames};
use super::prometheus::Prometheus;
use super::reply::Labels;
use super::scores::scores;
use super::series::{self, DIRTY_RATE, Exporter, NODE_CPU, Series};
use super::source::Source;
use super::window;
use crate::api;

const SCORE: &str = "each node's score";
/// OpenShift's monitoring operator sets the profile in use to 1, and a rule records that.
const COLLECTION_PROFILE: &str = "max by (profile) (cluster_monitoring_operator_collection_profile \
                                  or profile:cluster_monitoring_operator_collection_profile:max) == 1";

/// One series that a policy reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeriesCheck {
    /// Its name, or the text of the policy's own query.
    pub series: String,
    /// What it tells, such as "each node's CPU use".
    pub purpose: &'static str,
    /// Whether nodes go unbalanced without it. The others refine the picture, or have a substitute.
    pub required: bool,
    /// `None` if it is there for every node that should have it.
    pub gap: Option<Gap>,
}

/// Two clauses, with no capital and no full stop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub why: String,
    pub remedy: String,
}

impl Gap {
    fn new(why: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { why: why.into(), remedy: remedy.into() }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.why, self.remedy)
    }
}

/// Checks each series that the policy reads, which may be none. It fails if Prometheus gives no answer.
pub async fn diagnose(
    source: &Source,
    policy: &Policy,
    cluster: &Cluster,
) -> anyhow::Result<Vec<SeriesCheck>> {
    let needs = policy.needs();
    if needs.queries.is_empty() && !needs.history {
        return Ok(Vec::new());
    }
    let (prometheus, nodes) = (source.connect().await?, nodes::balanced(policy, cluster));
    let mut examination = Examination::begin(&prometheus, cluster, &nodes, Depth::All).await?;
    if needs.history {
        examination.history(&[Exporter::Node, Exporter::Kubelet]).await?;
    }
    for query in &needs.queries {
        match scores(&prometheus, query, cluster, &nodes).await {
            Ok(answer) => examination.query(query, &answer).await?,
            Err(err) if matches!(err.code(), Some(400 | 422)) => {
                let gap = Gap::new(format!("Prometheus refuses the query: {err}"), "correct its PromQL");
                examination.note(query, SCORE, true, Some(gap));
            }
            Err(err) => return Err(err.into()),
        }
    }
    Ok(examination.checks)
}

/// The exporters of which some node has no present sample in a history that was just fetched.
pub(super) fn silent(usage: &Usage, cluster: &Cluster, nodes: &BTreeSet<Name>) -> Vec<Exporter> {
    let mut unmeasured = &hosts_of_pods(cluster) & nodes;
    for pod in cluster.pods().filter(|pod| window::knows_pod(usage, pod)) {
        pod.node.iter().for_each(|node| _ = unmeasured.remove(node));
    }
    let lacks_node = !nodes.iter().all(|node| window::knows_node(usage, node));
    let silent = [(Exporter::Node, lacks_node), (Exporter::Kubelet, !unmeasured.is_empty())];
    silent.into_iter().filter_map(|(exporter, is_silent)| is_silent.then_some(exporter)).collect()
}

fn hosts_of_pods(cluster: &Cluster) -> BTreeSet<Name> {
    cluster.pods().filter(|pod| !pod.is_finished()).filter_map(|pod| pod.node.clone()).collect()
}

/// Which series to check.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Required,
    All,
}

pub(super) struct Examination<'a> {
    prometheus: &'a Prometheus,
    cluster: &'a Cluster,
    nodes: &'a BTreeSet<Name>,
    names: NodeNames,
    depth: Depth,
    checks: Vec<SeriesCheck>,
}

impl<'a> Examination<'a> {
    pub async fn begin(
        prometheus: &'a Prometheus,
        cluster: &'a Cluster,
        nodes: &'a BTreeSet<Name>,
        depth: Depth,
    ) -> Result<Self, api::Error> {
        let names = NodeNames::of(cluster).with_instances(prometheus).await?;
        Ok(Self { prometheus, cluster, nodes, names, depth, checks: Vec::new() })
    }

    pub async fn history(&mut self, exporters: &[Exporter]) -> Result<(), api::Error> {
        self.check(series::HISTORY.into_iter().filter(|it| exporters.contains(&it.exporter)), true).await?;
        self.check(series::PRESSURE, false).await?;
        let has_vms = self.cluster.vms().any(|vm| vm.node.is_some());
        self.check(series::VMS.into_iter().filter(|_| has_vms), false).await
    }

    /// `answer` is what [`scores`] gave.
    pub async fn query(&mut self, query: &str, answer: &ByNode) -> Result<(), api::Error> {
        let Some(formula) = Formula::of(query) else { return self.own_query(query, answer).await };
        let (needed, refining) = formula.dimensions();
        let series =
            |dimensions: Vec<_>| dimensions.into_iter().flat_map(Series::of).copied().collect::<Vec<_>>();
        self.check(series(needed), true).await?;
        // At saturation, a node that lacks pressure has no score.
        let is_left_out = formula == Formula::Combined && !answer.lacking(self.nodes).is_empty();
        self.check(series(refining), is_left_out && self.problems().is_empty()).await?;
        self.check_rules(query, false).await
    }

    /// One sentence for each cause, with all the required series that it takes away.
    pub fn problems(&self) -> Vec<String> {
        let mut causes: Vec<(&Gap, Vec<&str>)> = Vec::new();
        for (check, gap) in
            self.checks.iter().filter_map(|it| Some((it, it.gap.as_ref().filter(|_| it.required)?)))
        {
            match causes.iter_mut().find(|(cause, _)| *cause == gap) {
                Some((_, series)) => series.push(&check.series),
                None => causes.push((gap, vec![&check.series])),
            }
        }
        let sentence = |(gap, series): (&Gap, Vec<&str>)| format!("Cannot use {}: {gap}", series.join(", "));
        causes.into_iter().map(sentence).collect()
    }

    async fn own_query(&mut self, query: &str, answer: &ByNode) -> Result<(), api::Error> {
        self.check_rules(query, true).await?;
        self.check(series::named_in(query).collect::<Vec<_>>(), true).await?;
        let gap = some_of(answer.lacking(self.nodes)).map(|lacking| match &answer.stranger {
            Some(instance) if answer.values.is_empty() => stranger(instance),
            _ => Gap::new(
                format!("the query gives no number for {lacking}"),
                "check that its series exist, and that each range in it holds two scrapes",
            ),
        });
        // A missing series explains the gap better, so blame the query only if none was found.
        if self.depth == Depth::All || self.problems().is_empty() {
            self.note(&query.chars().take(200).collect::<String>(), SCORE, true, gap);
        }
        Ok(())
    }

    async fn check_rules(&mut self, query: &str, required: bool) -> Result<(), api::Error> {
        for name in series::recorded_in(query) {
            if !self.is_new(name, required) {
                continue;
            }
            let why = match required {
                true => "Prometheus has not loaded the descheduler's recording rules",
                false => {
                    "Prometheus has not loaded the recording rules, so the descheduler computes the score"
                }
            };
            let remedy = "to load them, label the PrometheusRule descheduler-rules as Prometheus's ruleSelector \
                          asks (release=NAME under kube-prometheus-stack), or on OpenShift label its namespace \
                          openshift.io/cluster-monitoring=true";
            let gap = (!exists(self.prometheus, name).await?).then(|| Gap::new(why, remedy));
            self.note(name, SCORE, required, gap);
        }
        Ok(())
    }

    async fn check(
        &mut self,
        all: impl IntoIterator<Item = Series>,
        required: bool,
    ) -> Result<(), api::Error> {
        for series in all {
            if self.is_new(series.name, required) {
                let gap = self.gap(series).await?;
                self.note(series.name, series.purpose, required, gap);
            }
        }
        Ok(())
    }

    /// Whether a series is still to be checked. One that was may turn out to be required after all.
    fn is_new(&mut self, name: &str, required: bool) -> bool {
        let Some(check) = self.checks.iter_mut().find(|check| check.series == name) else {
            return required || self.depth == Depth::All;
        };
        check.required |= required;
        false
    }

    fn note(&mut self, series: &str, purpose: &'static str, required: bool, gap: Option<Gap>) {
        self.checks.push(SeriesCheck { series: series.to_owned(), purpose, required, gap });
    }

    /// How many samples each node has in the last five minutes, of a series that has not ended.
    async fn samples(&self, series: Series) -> Result<ByNode, api::Error> {
        let selector = series.selector();
        let query = format!("max by (instance, node) (count_over_time({selector}[5m]) and {selector})");
        self.names.query(self.prometheus, &query, None).await
    }

    /// The nodes on which an exporter has something to report.
    fn reporting(&self, exporter: Exporter) -> BTreeSet<Name> {
        match exporter {
            Exporter::Node => self.nodes.clone(),
            Exporter::Kubelet => &hosts_of_pods(self.cluster) & self.nodes,
            Exporter::KubeVirt => {
                self.cluster.vms().filter_map(|vm| self.nodes.get(vm.node.as_ref()?)).cloned().collect()
            }
        }
    }

    async fn gap(&self, series: Series) -> Result<Option<Gap>, api::Error> {
        let (samples, nodes) = (self.samples(series).await?, self.reporting(series.exporter));
        let (lacking, exporter) = (samples.lacking(&nodes), series.exporter.name());
        let Some(names) = some_of(&lacking) else {
            let is_sparse = |node: &&Name| samples.values.get(*node) < Some(&series.least_samples());
            return Ok(some_of(nodes.iter().filter(is_sparse)).map(|names| {
                Gap::new(
                    format!("the last five minutes hold only one sample from {names}, and a rate needs two"),
                    format!("wait for the next scrape, or scrape {exporter} at least every two minutes"),
                )
            }));
        };
        if let Some(instance) = samples.stranger.as_ref().filter(|_| samples.values.is_empty()) {
            return Ok(Some(stranger(instance)));
        }
        if series.is_pressure() {
            let answering = self.samples(NODE_CPU).await?.values;
            if let Some(names) = some_of(lacking.iter().filter(|node| answering.contains_key(**node))) {
                let dropped =
                    if samples.values.is_empty() { dropped_pressure(self.prometheus).await? } else { None };
                return Ok(dropped.or_else(|| {
                    let why = format!("pressure stall information (PSI) is off on {names}");
                    Some(Gap::new(why, "to turn it on, boot with the kernel argument psi=1"))
                }));
            }
        }
        Ok(Some(match samples.values.is_empty() {
            true => absent(series),
            false => Gap::new(
                format!("Prometheus has no sample from {names}"),
                format!("check that {exporter} runs there, and that Prometheus shows the target as up"),
            ),
        }))
    }
}

fn absent(series: Series) -> Gap {
    let remedy = match series.exporter {
        Exporter::Node => {
            "have Prometheus scrape node_exporter; if it does, check the URL and any tenant header"
        }
        Exporter::Kubelet => "have Prometheus scrape /metrics/cadvisor of each kubelet",
        Exporter::KubeVirt if series == DIRTY_RATE => "it takes KubeVirt 1.6 or later, scraped by Prometheus",
        Exporter::KubeVirt => {
            "set monitorNamespace and monitorAccount in the KubeVirt resource, and label the ServiceMonitor that \
             it makes as Prometheus's serviceMonitorSelector asks (release=NAME under kube-prometheus-stack)"
        }
    };
    Gap::new("Prometheus has no such series", remedy)
}

fn stranger(instance: &str) -> Gap {
    Gap::new(
        format!("no series is about one of this cluster's nodes (one has instance={instance:?})"),
        "give each the node's name in the label instance or node, and check that this Prometheus is this cluster's",
    )
}

/// Why pressure series would not be stored even with PSI on. Ask only when node_exporter answers without any.
pub(super) async fn dropped_pressure(prometheus: &Prometheus) -> Result<Option<Gap>, api::Error> {
    let mut profiles = Vec::new();
    prometheus
        .query(COLLECTION_PROFILE, None, |labels: Labels<'_>, _| profiles.push(labels.profile.into_owned()))
        .await?;
    let remedy = "set prometheusK8s.collectionProfile to full in the ConfigMap \
                  openshift-monitoring/cluster-monitoring-config";
    Ok(match profiles.iter().find(|profile| *profile != "full") {
        Some(profile) => Some(Gap::new(
            format!("OpenShift's collection profile {profile:?} drops pressure series"),
            remedy,
        )),
        // Every node_exporter reports that one, so something keeps only a list of series.
        None if profiles.is_empty() && !exists(prometheus, "node_uname_info").await? => Some(Gap::new(
            "Prometheus keeps only some of node_exporter's series, as under OpenShift's minimal collection profile",
            format!("keep node_pressure_* and node_uname_info too; on OpenShift, {remedy}"),
        )),
        None => None,
    })
}

async fn exists(prometheus: &Prometheus, name: &str) -> Result<bool, api::Error> {
    let mut exists = false;
    prometheus.query(&format!("count({name})"), None, |_, _| exists = true).await?;
    Ok(exists)
}
