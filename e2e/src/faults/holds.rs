//! Levels, approvals, a window and a pause: how the soak tempts the descheduler with them, and judges it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::RECOVERY;
use super::judge::{Evidence, TRANSIT, describe, is_by};
use super::stage::{AIMED, HOME, MAX_VIEW_AGE, SHOP, SPARES, Stage};
use crate::cluster::AuditEntry;
use crate::exporters::Usage;
use crate::kubevirt::Vm;
use crate::process::Signal;
use crate::wait::{eventually, eventually_within};
use crate::{Json, paths, text};

const AUTOMATION: &str = "descheduler.openshift.io/automation";
/// The namespace whose level is Manual, and the one that a window denies.
const MANUAL: &str = "manual";
const WINDOWED: &str = "windowed";
/// The window is open for this many seconds from the start of each minute.
const DENIED_SECONDS: i64 = 45;
/// A descheduler may act on a view this old, which need not show a pause yet.
const NOTICE: Duration = MAX_VIEW_AGE.saturating_add(TRANSIT);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    Manual,
    Disabled,
}

/// The policy's window.
pub(super) fn window() -> Value {
    let duration = format!("{DENIED_SECONDS}s");
    json!({"name": "most", "effect": "Deny", "schedule": "* * * * *", "duration": duration, "namespaces": [WINDOWED]})
}

fn is_denied(time: Timestamp) -> bool {
    (TRANSIT.as_millis() as i64..DENIED_SECONDS * 1000).contains(&(time.as_millisecond() % 60_000))
}

impl Stage {
    /// Creates the resource that is paused, and workloads that are never approved. Without guards the
    /// descheduler is told of no level.
    pub async fn set_holds(&self) -> Result<()> {
        let definitions = paths::repository("manifests/operator/crd.yaml");
        self.cluster.kubectl(&["apply", "-f", &definitions.to_string_lossy()]).await?;
        for namespace in [HOME, MANUAL, WINDOWED] {
            self.cluster.namespace(namespace).await?;
        }
        let resource = json!({
            "apiVersion": "operator.openshift.io/v1", "kind": "KubeDescheduler",
            "metadata": {"namespace": HOME, "name": "cluster"}, "spec": {"mode": "Automatic"},
        });
        eventually("the resource is stored", async || self.cluster.apply(&resource).await).await?;
        if self.is_guarded {
            self.cluster
                .patch("namespaces", MANUAL, json!({"metadata": {"labels": {AUTOMATION: "Manual"}}}))
                .await?;
            let vm = |name, level| {
                self.with_level(Vm::new(AIMED, name).on("n1").usage(Usage::new(0.4, 1.0)), level)
            };
            self.kubevirt.start([vm("a-manual", Level::Manual), vm("a-disabled", Level::Disabled)]).await?;
        }
        self.manual_bait().await?;
        let disabled = self.pod(SHOP, "disabled", SPARES[0]).await?;
        if self.is_guarded {
            let patch = json!({"metadata": {"labels": {AUTOMATION: "Disabled"}}});
            self.cluster.patch("pods", &disabled.key(), patch).await?;
        }
        self.notes.borrow_mut().levels.push((disabled.name().to_owned(), Level::Disabled));
        self.make_bait(&disabled).await
    }

    pub fn with_level(&self, vm: Vm, level: Level) -> Vm {
        self.notes.borrow_mut().levels.push((vm.name().to_owned(), level));
        vm.label(AUTOMATION, if level == Level::Manual { "Manual" } else { "Disabled" })
    }

    async fn manual_bait(&self) -> Result<Value> {
        let name = self.fresh_name(MANUAL);
        self.notes.borrow_mut().levels.push((name.clone(), Level::Manual));
        self.bait(MANUAL, &name, SPARES[0]).await
    }

    /// Keeps one pod waiting for the window to close.
    pub async fn tempt_in_window(&self) -> Result<()> {
        if self.cluster.list("pods", WINDOWED).await?.is_empty() {
            self.bait(WINDOWED, &self.fresh_name("crashing"), SPARES[0]).await?;
        }
        Ok(())
    }

    /// The leader dies as a pause begins, and its successor is given work before the pause ends.
    pub async fn pause(&self) -> Result<()> {
        let set = async |until: Option<Timestamp>| {
            let patch = json!({"spec": {"pausedUntil": until}});
            self.cluster.patch("kubedeschedulers", &format!("{HOME}/cluster"), patch).await
        };
        self.both_replicas_run().await?;
        set(Some(Timestamp::now() + Duration::from_secs(3600))).await?;
        self.leader().await?.stop(Signal::KILL).await?;
        sleep(NOTICE).await;
        let bait = self.bait(SHOP, &self.fresh_name("probe"), SPARES[1]).await?;
        if self.is_guarded {
            self.recommendation(&bait).await?;
            set(None).await?;
            return self.evicts(bait).await;
        }
        self.evicts(bait).await?;
        eventually("the window is open", async || {
            let now = Timestamp::now();
            ensure!(is_denied(now) && is_denied(now + Duration::from_secs(5)), "it is {now}");
            Ok(())
        })
        .await?;
        self.evicts(self.bait(WINDOWED, &self.fresh_name("crashing"), SPARES[0]).await?).await
    }

    async fn recommendation(&self, pod: &Value) -> Result<Value> {
        eventually_within("its move is recommended", RECOVERY, async || self.recommendation_now(pod).await)
            .await
    }

    async fn recommendation_now(&self, pod: &Value) -> Result<Value> {
        let all = self.status().await?["lastCycle"]["recommendations"].take();
        all.items().iter().find(|it| it["pod"] == pod.key()).cloned().with_context(|| format!("{all}"))
    }

    /// Approves one of two moves that are recommended, and has it made by a process that did not recommend it.
    pub async fn approve(&self) -> Result<()> {
        let pod = self.manual_bait().await?;
        let recommended = self.recommendation(&pod).await?;
        self.both_replicas_run().await?;
        self.leader().await?.stop(Signal::TERM).await?;
        self.give_approval(&recommended).await?;
        eventually_within("the approved move is made", RECOVERY, async || {
            if self.is_gone(&pod).await? {
                return Ok(());
            }
            // An evicted pod cannot be aimed. If churn changes where it would land, that is another move.
            let current = self.recommendation_now(&pod).await?;
            self.give_approval(&current).await?;
            bail!("it is still there, after the approval of {recommended}")
        })
        .await
    }

    async fn give_approval(&self, recommended: &Value) -> Result<()> {
        let (id, pod, target) = (&recommended["id"], &recommended["pod"], &recommended["target"]);
        if self.cluster.list("moveapprovals", HOME).await?.iter().all(|given| given["spec"]["id"] != *id) {
            let metadata = json!({"namespace": HOME, "name": id});
            let spec = json!({"id": id, "pod": pod, "target": target});
            let approval = json!({"apiVersion": "descheduler.openshift.io/v1", "kind": "MoveApproval", "metadata": metadata, "spec": spec});
            self.cluster.create(approval).await?;
        }
        Ok(())
    }
}

impl Evidence {
    /// The moves of workloads with this level, but for those that empty their node.
    fn moves_at(&self, level: Level) -> impl Iterator<Item = &AuditEntry> {
        let is_of = |entry: &AuditEntry, name: &str| {
            entry.name == name
                || entry.name.starts_with(&format!("virt-launcher-{name}-"))
                || entry.request["spec"]["vmiName"] == name
        };
        let has_level = move |entry: &&AuditEntry| {
            self.notes.levels.iter().any(|(name, its)| *its == level && is_of(entry, name))
        };
        self.moves().filter(has_level).filter(|entry| !is_by(entry, &["Empty"]))
    }

    fn writes(&self, verb: &str, resource: &str) -> Vec<&AuditEntry> {
        let is_it = |it: &&AuditEntry| it.verb == verb && it.resource == resource && it.namespace == HOME;
        self.audit.iter().filter(is_it).filter(|entry| entry.succeeded()).collect()
    }

    pub fn approved_moves(&self) -> usize {
        self.moves_at(Level::Manual).count() - self.moves_without_approval().len()
    }

    pub fn moves_without_approval(&self) -> Vec<String> {
        let approvals = self.writes("create", "moveapprovals");
        let is_approved = |entry: &AuditEntry| {
            let mut earlier = approvals.iter().filter(|approval| approval.received < entry.received);
            earlier.any(|approval| approval.request["spec"]["pod"] == entry.key())
        };
        self.moves_at(Level::Manual).filter(|entry| !is_approved(entry)).map(describe).collect()
    }

    pub fn moves_when_disabled(&self) -> Vec<String> {
        self.moves_at(Level::Disabled).map(describe).collect()
    }

    pub fn moves_in_the_window(&self) -> Vec<String> {
        self.moves()
            .filter(|entry| entry.namespace == WINDOWED && is_denied(entry.received))
            .map(describe)
            .collect()
    }

    pub fn moves_when_paused(&self) -> Vec<String> {
        let patches = self.writes("patch", "kubedeschedulers");
        let is_paused = |entry: &&AuditEntry| {
            let last = patches.iter().rfind(|patch| patch.received < entry.received);
            last.filter(|patch| patch.answered + NOTICE < entry.received).is_some_and(|patch| {
                let until = text(&patch.request["spec"]["pausedUntil"]).parse::<Timestamp>();
                until.is_ok_and(|until| entry.received < until)
            })
        };
        self.moves().filter(is_paused).map(describe).collect()
    }
}
