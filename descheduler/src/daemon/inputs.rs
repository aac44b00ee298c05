//! What a cycle plans on: the policy, the cluster and its usage.

use std::rc::Rc;
use std::time::Duration;

use descheduler_core::model::{Cluster, Key, Kind, Name};
use descheduler_core::plan::{Move, Pause, PauseReason};
use descheduler_core::planner::Order;
use descheduler_core::policy::Policy;
use descheduler_core::usage::Usage;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::policy_file::PolicyFile;
use crate::flags::Flags;
use crate::measure::UsageCollector;
use crate::watch::Cache;

/// How long the watches may take to show our own evictions.
const CATCH_UP: Duration = Duration::from_secs(5);
/// A cycle that is taken up again measures afresh if its usage is older than this.
const USAGE_LIFETIME: Duration = Duration::from_secs(120);

pub struct Inputs {
    pub policy_file: PolicyFile,
    pub collector: UsageCollector,
    pub node_events: watch::Receiver<()>,
    /// Those of [`Kind::OWN`] that this process has a use for.
    own_kinds: Vec<Kind>,
    /// The KubeDescheduler that must let us move things.
    resource: Option<Key>,
    /// When usage was last measured.
    pub measured: Option<Instant>,
    expected: Expectations,
    /// Whether the cache has all that a check of fit reads, which not every policy asks for.
    reads_everything: bool,
}

/// Pods that we evicted and the cache may still show as running.
#[derive(Default)]
struct Expectations {
    pods: Vec<(Key, Name)>,
    last_written: Option<Instant>,
}

impl Expectations {
    fn are_met(&self, cluster: &Cluster) -> bool {
        self.pods
            .iter()
            .all(|(key, uid)| cluster.pod(key).is_none_or(|pod| pod.uid != *uid || pod.terminating))
    }
}

impl Inputs {
    pub fn new(
        policy_file: PolicyFile,
        collector: UsageCollector,
        node_events: watch::Receiver<()>,
        flags: &Flags,
    ) -> Self {
        let own_kinds = match (&flags.resource, &flags.status_configmap) {
            (Some(_), _) => vec![Kind::KubeDescheduler, Kind::MoveApproval],
            (None, Some(_)) => vec![Kind::MoveApproval],
            (None, None) => Vec::new(),
        };
        Self {
            policy_file,
            collector,
            node_events,
            own_kinds,
            resource: flags.resource.clone().filter(|_| !flags.dry_run),
            measured: None,
            expected: Expectations::default(),
            reads_everything: false,
        }
    }

    /// Loads the policy and makes sure of the cache, for whose recovery it waits up to `patience`.
    pub async fn sync(&mut self, cache: &mut Cache, patience: Duration) -> Result<Rc<Policy>, Pause> {
        let policy = self.policy_file.load()?;
        cache.follow(policy.needs().kinds.iter().chain(&self.own_kinds).copied()).await;
        let _ = timeout(patience, cache.recovered()).await;
        self.check(cache).map(|()| policy)
    }

    /// Whether the view is fresh, and the KubeDescheduler in it lets us act. The operator may be gone, so we
    /// cannot count on being stopped.
    pub fn check(&self, cache: &Cache) -> Result<(), Pause> {
        cache.check()?;
        self.switched_off(cache)
            .map_or(Ok(()), |message| Err(Pause { reason: PauseReason::NotAutomatic, message }))
    }

    fn switched_off(&self, cache: &Cache) -> Option<String> {
        let name = self.resource.as_ref()?;
        Some(format!("the KubeDescheduler {name} {}", cache.last_seen().switched_off(name)?))
    }

    pub fn is_usage_old(&self) -> bool {
        self.measured.is_none_or(|measured| measured.elapsed() > USAGE_LIFETIME)
    }

    pub async fn measure(&mut self, policy: &Policy, cluster: &Cluster) -> Usage {
        let usage = self.collector.measure(policy, cluster).await.clone();
        self.measured = Some(Instant::now());
        usage
    }

    /// The cluster to plan on.
    pub async fn snapshot(&mut self, cache: &mut Cache) -> Result<Cluster, Pause> {
        let cluster = cache.snapshot()?;
        if !self.is_too_narrow_for(&cluster) {
            return Ok(cluster);
        }
        cache.follow(Kind::ALL.iter().copied()).await;
        self.reads_everything = true;
        cache.snapshot()
    }

    /// Why no more of a plan may be carried out, if that is so.
    pub fn permit(&self, cache: &Cache) -> Result<(), String> {
        if !self.policy_file.is_unchanged() {
            Err("the policy file has changed".to_owned())
        } else if let Some(why) = self.switched_off(cache) {
            Err(why)
        } else if self.is_too_narrow_for(&cache.last_seen()) {
            Err("a node is to be emptied first".to_owned())
        } else {
            Ok(())
        }
    }

    fn is_too_narrow_for(&self, cluster: &Cluster) -> bool {
        !self.reads_everything && cluster.nodes().any(|node| Order::of(node).is_some())
    }

    pub fn expect_deletion(&mut self, made: &Move, now: Instant) {
        self.expected.pods.push((made.pod.clone(), made.uid.clone()));
        self.expected.last_written = Some(now);
    }

    /// A cache that lacks our last evictions would have us make as many again.
    pub async fn see_deletions(&mut self, cache: &Cache, max_age: Duration) -> Result<(), Pause> {
        let Some(written) = self.expected.last_written else { return Ok(()) };
        let limit = CATCH_UP.min(max_age / 3);
        if !cache.caught_up(written, limit, |cluster| self.expected.are_met(cluster)).await {
            let message = "the view of pods does not show our last evictions yet".to_owned();
            return Err(Pause { reason: PauseReason::StaleView, message });
        }
        self.expected = Expectations::default();
        Ok(())
    }

    pub fn problem(&self, cache: &Cache) -> Option<String> {
        (cache.check().err().map(|pause| pause.message))
            .or_else(|| self.collector.failure().map(String::from))
    }
}

#[cfg(test)]
mod tests {
    use descheduler_core::Store;
    use descheduler_core::model::Kind;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_eviction_shows_once_its_pod_is_terminating_gone_or_another() {
        let expected = Expectations { pods: vec![("a/web".into(), "u1".into())], last_written: None };
        let shows = |name, uid, deleted: Option<&str>| {
            let metadata = json!({"namespace": "a", "name": name, "uid": uid, "deletionTimestamp": deleted});
            let mut store = Store::default();
            store.apply(Kind::Pod, &json!({"metadata": metadata}).to_string()).unwrap();
            expected.are_met(store.cluster())
        };
        assert!(!shows("web", "u1", None));
        assert!(shows("web", "u1", Some("2026-06-01T12:00:00Z")));
        assert!(shows("web", "u2", None) && shows("db", "u3", None));
    }
}
