//! The series on `/metrics`. Their names are promised; docs/metrics.md describes them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use descheduler_core::model::{Kind, Name};
use descheduler_core::plan::{
    Class, DrainState, HeldBy, Method, NodeDrain, NodeReport, PauseReason, Plan, Workload,
};
use descheduler_core::reason::Cause;
use descheduler_core::record::History;
use descheduler_runtime::scrapers::Scrapers;
use descheduler_runtime::server::{Restricted, Series};
use jiff::{SignedDuration, Timestamp};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::answers::AnswerGauges;
use super::fullest::fullest_nodes;
use super::series::BoundedCounters;

type Labels<const N: usize> = [(&'static str, Name); N];
type Gauge = prometheus_client::metrics::gauge::Gauge<f64, AtomicU64>;

const LOOP_BUCKETS: [f64; 15] =
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0];
const STRATEGY_BUCKETS: usize = 13;
const COOLDOWN_BUCKETS: [f64; 6] = [900.0, 1800.0, 3600.0, 7200.0, 14400.0, 21600.0];
const PAUSE_REASONS: [PauseReason; 5] = [
    PauseReason::MissingRights,
    PauseReason::InvalidPolicy,
    PauseReason::PolicyMismatch,
    PauseReason::StaleView,
    PauseReason::NotAutomatic,
];
/// What `workload_recent_moves` calls recent, and how many workloads it shows.
const RECENT: SignedDuration = SignedDuration::from_hours(24);
const MOST_MOVED: usize = 20;

/// The `outcome` label of `moves_total`.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Started,
    Refused,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Debug)]
pub struct Metrics {
    pub pods_evicted: Arc<BoundedCounters<5>>,
    pub kubevirt_blocks: Arc<BoundedCounters<3>>,
    pub cooldown: Histogram,
    loop_duration: Histogram,
    strategy_duration: Family<Labels<2>, Histogram, fn() -> Histogram>,
    pub answers: AnswerGauges,
    pub counters: Counters,
    pub gauges: Gauges,
}

#[derive(Debug, Default)]
pub struct Counters {
    cycles: Family<Labels<1>, Counter>,
    moves: Family<Labels<2>, Counter>,
    kept: Family<Labels<1>, Counter>,
    watch_errors: Family<Labels<1>, Counter>,
    undecodable: Family<Labels<1>, Counter>,
    pub usage_errors: Counter,
}

#[derive(Debug, Default)]
pub struct Gauges {
    pub interval: Gauge,
    pub leader: Gauge,
    pub dry_run: Gauge,
    pub view_age: Gauge,
    pub in_flight: Gauge,
    pub last_cycle_failed: Gauge,
    last_cycle: Gauge,
    planned: Gauge,
    imbalance: Gauge,
    reserve_missing: Gauge,
    reserve_unproven: Gauge,
    spare: Family<Labels<1>, Gauge>,
    stuck_drains: Family<Labels<1>, Gauge>,
    pub vms_without_room: Gauge,
    overloaded: Family<Labels<1>, Gauge>,
    paused: Family<Labels<1>, Gauge>,
    held: Family<Labels<1>, Gauge>,
    recommendations: Family<Labels<1>, Gauge>,
    to_approve: Gauge,
    kept: Family<Labels<1>, Gauge>,
    nodes: Family<Labels<1>, Gauge>,
    node_load: Family<Labels<1>, Gauge>,
    node_resources: Family<Labels<3>, Gauge>,
    recent_moves: Family<Labels<2>, Gauge>,
}

impl Default for Metrics {
    fn default() -> Self {
        let pods_evicted = BoundedCounters::new(
            "descheduler_pods_evicted",
            "Evictions by result, those of a dry run included.",
            ["namespace", "node", "profile", "result", "strategy"],
        );
        let kubevirt_blocks = BoundedCounters::new(
            "descheduler_kubevirt_eviction_blocks",
            "Times that KubevirtMigrationAware kept a VM.",
            ["namespace", "node", "reason"],
        );
        Self {
            pods_evicted: Arc::new(pods_evicted.with_twin()),
            kubevirt_blocks: Arc::new(kubevirt_blocks),
            cooldown: Histogram::new(COOLDOWN_BUCKETS),
            loop_duration: Histogram::new(LOOP_BUCKETS),
            strategy_duration: Family::new_with_constructor(|| {
                Histogram::new(LOOP_BUCKETS.into_iter().take(STRATEGY_BUCKETS))
            }),
            answers: AnswerGauges::default(),
            counters: Counters::default(),
            gauges: Gauges::default(),
        }
    }
}

impl Metrics {
    /// `api` checks the logins of scrapers.
    pub fn series(&self, api: kube::Client) -> Series {
        let restricted = Restricted { registry: self.naming_workloads(), scrapers: Scrapers::new(api) };
        Series { open: self.registry(), restricted: Some(restricted) }
    }

    /// Anyone who can create a pod can reach our port, and must not learn what other tenants run.
    fn naming_workloads(&self) -> Registry {
        let mut registry = Registry::with_prefix("descheduler");
        let help = "Moves of the most moved workloads in the last day";
        registry.register("workload_recent_moves", help, self.gauges.recent_moves.clone());
        self.answers.register_naming_workloads(&mut registry);
        registry
    }

    fn registry(&self) -> Registry {
        self.start_at_zero();
        let mut root = Registry::default();
        root.register_collector(Box::new(Arc::clone(&self.pods_evicted)));
        root.register_collector(Box::new(Arc::clone(&self.kubevirt_blocks)));
        let registry = root.sub_registry_with_prefix("descheduler");
        self.answers.register(registry);
        let (counters, gauges) = (&self.counters, &self.gauges);
        macro_rules! register {
            ($($name:literal: $metric:expr, $help:literal;)*) => { $(registry.register($name, $help, $metric.clone());)* };
        }
        register! {
            "loop_duration_seconds": self.loop_duration, "Time that a cycle takes";
            "descheduler_loop_duration_seconds": self.loop_duration, "Deprecated name of descheduler_loop_duration_seconds";
            "strategy_duration_seconds": self.strategy_duration, "Time that a strategy takes to plan";
            "descheduler_strategy_duration_seconds": self.strategy_duration,
                "Deprecated name of descheduler_strategy_duration_seconds";
            "kubevirt_effective_cooldown_seconds": self.cooldown, "Cooldowns that KubevirtMigrationAware applied";
            "cycles": counters.cycles, "Cycles by result";
            "moves": counters.moves, "Real moves by method and outcome";
            "pods_kept": counters.kept, "Pods that a strategy would have moved, by why they stayed";
            "watch_errors": counters.watch_errors, "Lists and watches that failed";
            "undecodable_objects": counters.undecodable, "Objects that could not be decoded";
            "usage_errors": counters.usage_errors, "Failed attempts to measure usage";
            "cycle_interval_seconds": gauges.interval, "Time between cycles";
            "leader": gauges.leader, "Whether this process runs the cycles";
            "dry_run": gauges.dry_run, "Whether this process only plans";
            "paused": gauges.paused, "Whether nothing is being moved for this reason or, in an update, nothing that can wait";
            "held": gauges.held, "Whether an admin's pause, window or limit of 0 holds every move";
            "recommendations": gauges.recommendations, "Moves in the last plan that are held back, by what holds them";
            "moves_to_approve": gauges.to_approve, "Moves in the last plan that wait for an approval";
            "view_age_seconds": gauges.view_age, "Time since every watch was last known to be complete";
            "last_cycle_timestamp_seconds": gauges.last_cycle, "When the last cycle that planned began";
            "last_cycle_failed": gauges.last_cycle_failed, "Whether a strategy failed in the last cycle, or a fault cut it short";
            "last_cycle_kept_pods": gauges.kept, "Pods that stayed in the last cycle, by reason";
            "planned_moves": gauges.planned, "Moves in the last plan";
            "moves_in_flight": gauges.in_flight, "Migrations and background evictions under way";
            "nodes": gauges.nodes, "Nodes by class in the last plan";
            "node_load_ratio": gauges.node_load, "A node's load as the last plan judged it";
            "node_resource_ratio": gauges.node_resources, "The CPU and memory of the fullest nodes in the last plan, used or requested";
            "imbalance_ratio": gauges.imbalance, "The highest node load less the mean";
            "failover_reserve_missing": gauges.reserve_missing, "Whether fewer hosts may fail than failoverHosts asks for";
            "failover_reserve_unproven": gauges.reserve_unproven, "Whether the failover reserve is not proven either way";
            "drain_stuck": gauges.stuck_drains, "Whether a VM or a pod holds up someone else's drain of a node";
            "vms_without_room": gauges.vms_without_room, "VMs that cannot start, as the scheduler finds no room for them";
            "node_overloaded": gauges.overloaded, "The hosts that are over their CPU limit, or whose memory could run out";
            "node_spare": gauges.spare, "The hosts that the goal Packing has emptied, and that could be switched off";
        }
        registry.register("build", "The version of this binary", Info::new(build_labels()));
        root
    }

    /// `rate` misses the first increase of a series that did not exist before it.
    fn start_at_zero(&self) {
        let counters = &self.counters;
        for method in [Method::Evict, Method::Evacuate, Method::Migrate] {
            for stage in [Stage::Started, Stage::Refused, Stage::Succeeded, Stage::Failed, Stage::Cancelled] {
                counters.moves.get_or_create(&move_labels(method, stage)).inc_by(0);
            }
        }
        for result in ["completed", "paused"] {
            counters.cycles.get_or_create(&[("result", result.into())]).inc_by(0);
        }
        for cause in Cause::ALL {
            counters.kept.get_or_create(&[("reason", cause.name().into())]).inc_by(0);
        }
        for &kind in Kind::ALL {
            counters.watch_errors.get_or_create(&kind_label(kind)).inc_by(0);
            counters.undecodable.get_or_create(&kind_label(kind)).inc_by(0);
        }
        self.set_paused(None);
        self.set_updating(false);
        self.set_held(None);
    }

    pub fn count_watch_error(&self, kind: Kind) {
        self.counters.watch_errors.get_or_create(&kind_label(kind)).inc();
    }

    pub fn count_undecodable(&self, kind: Kind) {
        self.counters.undecodable.get_or_create(&kind_label(kind)).inc();
    }

    pub fn count_move(&self, method: Method, stage: Stage) {
        self.counters.moves.get_or_create(&move_labels(method, stage)).inc();
    }

    pub fn count_cycle(&self, was_paused: bool, took: Duration) {
        let result = if was_paused { "paused" } else { "completed" };
        self.counters.cycles.get_or_create(&[("result", result.into())]).inc();
        self.loop_duration.observe(took.as_secs_f64());
    }

    pub fn time_strategy(&self, profile: &str, strategy: &str, took: Duration) {
        let labels = [("profile", profile.into()), ("strategy", strategy.into())];
        self.strategy_duration.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn set_paused(&self, reason: Option<PauseReason>) {
        for known in PAUSE_REASONS {
            let gauge = self.gauges.paused.get_or_create(&[("reason", format!("{known:?}").into())]);
            gauge.set((reason == Some(known)).into());
        }
    }

    pub fn set_updating(&self, is_updating: bool) {
        self.gauges.paused.get_or_create(&[("reason", "NodesUpdating".into())]).set(is_updating.into());
    }

    /// For a pause, in which no host's load is known.
    pub fn forget_overload(&self) {
        self.gauges.overloaded.clear();
    }

    pub fn show_drains(&self, drains: &[NodeDrain]) {
        self.gauges.stuck_drains.clear();
        for drain in drains.iter().filter(|drain| drain.state != DrainState::Suspected) {
            let gauge = self.gauges.stuck_drains.get_or_create(&[("node", drain.node.clone())]);
            gauge.set((drain.state == DrainState::Stuck).into());
        }
    }

    pub fn set_held(&self, held_by: Option<HeldBy>) {
        for known in [HeldBy::Pause, HeldBy::Window, HeldBy::Limit] {
            self.gauges.held.get_or_create(&held_label(known)).set((held_by == Some(known)).into());
        }
    }

    pub fn show_plan(&self, plan: &Plan) {
        let gauges = &self.gauges;
        gauges.last_cycle.set(plan.time.as_millisecond() as f64 / 1e3);
        gauges.planned.set(plan.evictions.len() as f64);
        for held_by in [HeldBy::Level, HeldBy::Window, HeldBy::Pause] {
            let count = plan.recommendations.iter().filter(|it| it.hold.held_by == held_by).count();
            gauges.recommendations.get_or_create(&held_label(held_by)).set(count as f64);
        }
        gauges.to_approve.set(plan.recommendations.iter().filter(|it| it.needs_approval).count() as f64);
        let kept = plan.kept_by_cause();
        for cause in Cause::ALL {
            let (labels, count) = ([("reason", cause.name().into())], kept.get(cause).copied().unwrap_or(0));
            self.counters.kept.get_or_create(&labels).inc_by(count as u64);
            gauges.kept.get_or_create(&labels).set(count as f64);
        }
        for class in [Class::Underutilized, Class::Appropriate, Class::Overutilized] {
            let count = plan.nodes.iter().filter(|node| node.class == Some(class)).count();
            gauges.nodes.get_or_create(&[("class", class.to_string().into())]).set(count as f64);
        }
        gauges.reserve_missing.set(plan.failover.as_ref().is_some_and(|it| it.missing.is_some()).into());
        gauges.reserve_unproven.set(plan.failover.as_ref().is_some_and(|it| it.unproven.is_some()).into());
        gauges.spare.clear();
        for node in &plan.spare_nodes {
            gauges.spare.get_or_create(&[("node", node.clone())]).set(1.0);
        }
        gauges.overloaded.clear();
        for node in plan.nodes.iter().filter(|node| node.is_overloaded) {
            gauges.overloaded.get_or_create(&[("node", node.name.clone())]).set(1.0);
        }
        let loads = node_loads(&plan.nodes);
        gauges.node_load.clear();
        for (node, load) in &loads {
            gauges.node_load.get_or_create(&[("node", node.clone())]).set(*load);
        }
        gauges.node_resources.clear();
        for (labels, ratio) in fullest_nodes(&plan.nodes) {
            gauges.node_resources.get_or_create(&labels).set(ratio);
        }
        let (highest, sum) =
            loads.iter().fold((0.0, 0.0), |(highest, sum), (_, load)| (load.max(highest), sum + load));
        gauges.imbalance.set(highest - sum / loads.len().max(1) as f64);
    }

    pub fn show_history(&self, history: &History, now: Timestamp) {
        self.gauges.recent_moves.clear();
        for (workload, moves) in most_moved(history, now) {
            let labels = [("namespace", workload.namespace.clone()), ("workload", workload.name.clone())];
            self.gauges.recent_moves.get_or_create(&labels).inc_by(moves as f64);
        }
    }
}

/// Where a strategy classed nodes, one that it left out has no comparable load.
fn node_loads(nodes: &[NodeReport]) -> Vec<(Name, f64)> {
    let are_classed = nodes.iter().any(|node| node.class.is_some());
    let judged = nodes.iter().filter(|node| node.class.is_some() == are_classed);
    let percent = |node: &NodeReport| node.before.score.unwrap_or(node.before.cpu.max(node.before.memory));
    judged.map(|node| (node.name.clone(), percent(node) / 100.0)).collect()
}

/// Replicas that move within a minute of the first are one move of their workload, unless one of them had
/// only just replaced another.
fn most_moved(history: &History, now: Timestamp) -> Vec<(&Workload, usize)> {
    const TOGETHER: SignedDuration = SignedDuration::from_mins(1);
    let replacements: BTreeMap<&Name, Timestamp> =
        history.records().iter().filter_map(|record| Some((record.replacement()?, record.started))).collect();
    let mut moves = BTreeMap::<_, (usize, Timestamp)>::new();
    for record in history.records().iter().filter(|record| now.duration_since(record.started) < RECENT) {
        let (count, first) = moves.entry(&record.made.workload).or_insert((0, Timestamp::MIN));
        let replaces_one_of_these = replacements.get(&record.made.uid).is_some_and(|left| left >= first);
        if record.made.method.migrates()
            || replaces_one_of_these
            || record.started.duration_since(*first) > TOGETHER
        {
            (*count, *first) = (*count + 1, record.started);
        }
    }
    let mut repeated: Vec<_> = moves.into_iter().map(|(workload, (count, _))| (workload, count)).collect();
    repeated.retain(|&(_, count)| count >= 2);
    repeated.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    repeated.truncate(MOST_MOVED);
    repeated
}

fn held_label(held_by: HeldBy) -> Labels<1> {
    [("held_by", held_by.to_string().into())]
}

fn kind_label(kind: Kind) -> Labels<1> {
    [("kind", kind.name().into())]
}

fn move_labels(method: Method, stage: Stage) -> Labels<2> {
    let method = match method {
        Method::Evacuate => "evacuation",
        Method::Migrate => "migration",
        _ => "eviction",
    };
    [("method", method.into()), ("outcome", format!("{stage:?}").to_lowercase().into())]
}

/// The Go descheduler's labels. Git's are known only if the build is told them.
fn build_labels() -> [(&'static str, &'static str); 5] {
    [
        ("AppVersion", env!("CARGO_PKG_VERSION")),
        ("DeschedulerVersion", env!("CARGO_PKG_VERSION")),
        ("GitBranch", option_env!("GIT_BRANCH").unwrap_or_default()),
        ("GitSha1", option_env!("GIT_COMMIT").unwrap_or_default()),
        ("GoVersion", ""),
    ]
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::prometheus_text;
    use serde_json::json;

    use super::*;

    #[test]
    fn every_series_is_documented() {
        let metrics = Metrics::default();
        metrics.time_strategy("p", "s", Duration::ZERO);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &metrics.registry()).unwrap();
        let names: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE descheduler_")?.split(' ').next())
            .collect();
        assert!(names.len() > 20);
        for name in names {
            assert!(include_str!("../../../docs/metrics.md").contains(&format!("`{name}`")), "{name}");
        }
    }

    #[test]
    fn a_loop_at_a_short_interval_counts_as_many_moves() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let counted = |replacement: fn(i64) -> String| {
            let record = |cycle: i64| {
                let workload = json!({"namespace": "a", "kind": "ReplicaSet", "name": "web"});
                let made = json!({
                    "pod": "a/b", "uid": cycle.to_string(), "workload": workload,
                    "node": "n1", "method": "evict", "profile": "p", "strategy": "s", "reason": "",
                });
                let outcome = json!({"state": "landed", "node": "n2"});
                json!({"move": made, "started": at(30 * cycle), "outcome": outcome, "replacement": replacement(cycle)})
            };
            let history =
                serde_json::from_value(json!({"moves": Vec::from_iter((0..12).map(record))})).unwrap();
            most_moved(&history, at(400))[0].1
        };
        assert_eq!(counted(|cycle| (cycle + 1).to_string()), 12);
        assert_eq!(counted(|cycle| format!("stays-{cycle}")), 4);
    }

    #[test]
    fn replicas_that_move_together_count_once() {
        let (mut history, at) = (History::default(), |second| Timestamp::from_second(second).unwrap());
        for (name, second) in [("batch", 0), ("batch", 1), ("batch", 2), ("restless", 0), ("restless", 600)] {
            let workload = json!({"namespace": "a", "kind": "ReplicaSet", "name": name});
            let made = json!({
                "pod": "a/b", "uid": "u", "workload": workload,
                "node": "n1", "method": "evict", "profile": "p", "strategy": "s", "reason": "",
            });
            history.started(
                &serde_json::from_value(made).unwrap(),
                Method::Evict,
                None,
                &Default::default(),
                at(second),
            );
        }
        let moved = |now| {
            most_moved(&history, at(now)).iter().map(|(w, n)| format!("{} {n}", w.name)).collect::<Vec<_>>()
        };
        assert_eq!(moved(700), ["restless 2"]);
        assert!(moved(90_000).is_empty());
    }
}
