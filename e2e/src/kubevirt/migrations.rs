//! Steps each migration through its phases, within KubeVirt's two limits.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::objects::{self, EVACUATION, Kind, Object, World, now, seconds_since};
use super::steering::{SKIP_BACKOFF, UNSCHEDULABLE_TIMEOUT};
use super::{Shared, pods};

const FINISHED_KEPT: usize = 5;
const FIRST_BACKOFF_SECONDS: f64 = 20.0;
const QUOTA_CONDITION: &str = "migrationRejectedByResourceQuota";

/// Takes every migration one step on, and returns what went wrong.
pub async fn reconcile(shared: &Shared, world: &World) -> Vec<kube::Error> {
    // A migration holds a slot from when its target pod exists, even an unschedulable one.
    let mut slots: Vec<&str> = (world.migrations.iter())
        .filter(|migration| !migration.is_finished() && world.target_pod(migration).is_some())
        .filter_map(|migration| Some(world.vmi_of(migration)?.text("/status/nodeName")))
        .collect();
    let mut queue: Vec<&Object> = world.migrations.iter().collect();
    queue.sort_by_key(|migration| (Reverse(rank(migration)), created(migration)));

    let mut errors = Vec::new();
    for migration in queue {
        let result = match world.vmi_of(migration) {
            None => orphaned(shared, migration).await,
            Some(vmi) => {
                Step { shared, world, migration, vmi, target: world.target_pod(migration) }
                    .take(&mut slots)
                    .await
            }
        };
        errors.extend(result.err());
    }
    errors
}

fn rank(migration: &Object) -> u8 {
    match migration.text("/spec/priority") {
        "system-critical" => 100,
        "user-triggered" => 50,
        "system-maintenance" => 20,
        _ => 0,
    }
}

fn created(migration: &Object) -> &str {
    migration.text("/metadata/creationTimestamp")
}

async fn orphaned(shared: &Shared, migration: &Object) -> kube::Result<()> {
    shared.objects.delete(Kind::Migration, migration).await?;
    release(shared, migration).await
}

async fn release(shared: &Shared, migration: &Object) -> kube::Result<()> {
    if !migration.items("/metadata/finalizers").is_empty() {
        shared.objects.patch(Kind::Migration, migration, json!({"metadata": {"finalizers": null}})).await?;
    }
    Ok(())
}

struct Step<'a> {
    shared: &'a Shared,
    world: &'a World,
    migration: &'a Object,
    vmi: &'a Object,
    target: Option<&'a Object>,
}

impl<'a> Step<'a> {
    async fn take(&self, slots: &mut Vec<&'a str>) -> kube::Result<()> {
        if self.migration.is_finished() {
            return self.clean_up().await;
        }
        let state = self.state().unwrap_or(&Value::Null);
        if state["failed"] == true {
            return self.enter("Failed", json!({"migrationState": state})).await;
        }
        if self.migration.is_deleting() && state.is_null() {
            return self.fail("migration was aborted").await;
        }
        if self.vmi.is_finished() {
            return self.fail("the VM has stopped").await;
        }
        let live_target = self.target.filter(|pod| !pod.is_finished() && !pod.is_deleting());
        let has_disks =
            |pod| objects::hotplugged(self.vmi).count() == 0 || self.world.is_equipped(self.vmi, pod);
        let next = match (self.migration.phase(), live_target) {
            ("", _) => "Pending",
            ("Pending", None) if self.target.is_none() => return self.begin(slots).await,
            (_, None) => return self.fail("Target pod is down").await,
            ("Pending", Some(pod)) if has_disks(pod) => {
                return self.enter("Scheduling", json!({"conditions": null})).await;
            }
            ("Scheduling", Some(pod)) if pod.phase() == "Running" => "Scheduled",
            ("Pending" | "Scheduling", Some(pod)) if pod.phase() != "Running" => {
                return self.time_out(pod).await;
            }
            ("Scheduled", Some(pod)) if state.is_null() => return self.hand_off(pod).await,
            ("Scheduled", _) => "PreparingTarget",
            ("PreparingTarget", _) if !state["targetNodeAddress"].is_null() => "TargetReady",
            ("TargetReady", _) if !state["startTimestamp"].is_null() => "Running",
            ("Running", _) if state["completed"] == true => {
                return self.enter("Succeeded", json!({"migrationState": state})).await;
            }
            // After the hand-off only virt-handler can abort, and it is not asked before the copy runs.
            ("Running", _) if self.migration.is_deleting() && state["abortRequested"] != true => {
                return self.patch_state(json!({"abortRequested": true})).await.map(drop);
            }
            _ => return Ok(()),
        };
        self.enter(next, json!({})).await
    }

    fn state(&self) -> Option<&Value> {
        objects::handed_off(self.vmi, self.migration.uid())
    }

    async fn enter(&self, phase: &str, mut status: Value) -> kube::Result<()> {
        let mut transitions = self.migration.items("/status/phaseTransitionTimestamps").to_vec();
        transitions.push(json!({"phase": phase, "phaseTransitionTimestamp": now()}));
        status["phase"] = phase.into();
        status["phaseTransitionTimestamps"] = transitions.into();
        self.shared.objects.patch_status(Kind::Migration, self.migration, status).await
    }

    async fn patch_state(&self, state: Value) -> kube::Result<Object> {
        self.shared.objects.patch(Kind::Vmi, self.vmi, json!({"status": {"migrationState": state}})).await
    }

    /// Creates the target pod, unless the migration must wait. No such wait ever times out.
    async fn begin(&self, slots: &mut Vec<&'a str>) -> kube::Result<()> {
        let node = self.vmi.text("/status/nodeName");
        let limits = self.world.config.at("/spec/configuration/migrations");
        let limit = |name: &str, default| limits[name].as_u64().map_or(default, |limit| limit as usize);
        let waits = slots.len() >= limit("parallelMigrationsPerCluster", 5)
            || slots.iter().filter(|source| **source == node).count()
                >= limit("parallelOutboundMigrationsPerNode", 2)
            || self.world.live_launchers(self.vmi).count() > 1
            || self.is_backing_off();
        let Some(source) = self.world.current_pod(self.vmi).filter(|_| !waits) else { return Ok(()) };
        let host = self.shared.objects.get(Kind::Node, "", node).await?;
        let Some(pod) = pods::target(self.vmi, self.world, self.migration, source, &host) else {
            return Ok(());
        };
        match self.shared.objects.create(Kind::Pod, pod).await {
            Ok(_) => slots.push(node),
            Err(kube::Error::Api(status)) if status.message.contains("exceeded quota") => {
                let conditions = json!({"conditions": [{"type": QUOTA_CONDITION, "status": "True"}]});
                self.shared.objects.patch_status(Kind::Migration, self.migration, conditions).await?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// An evacuation waits after a failed one, twice as long for each failure in a row.
    fn is_backing_off(&self) -> bool {
        let mut earlier: Vec<&Object> = (self.world.migrations_of(self.vmi))
            .filter(|other| other.is_finished() && other.annotation(EVACUATION).is_some())
            .collect();
        earlier.sort_by_key(|other| Reverse(created(other)));
        let failures = earlier.iter().take_while(|other| other.phase() == "Failed").count();
        let exempt = self.migration.annotation(EVACUATION).is_none()
            || self.migration.annotation(SKIP_BACKOFF).is_some();
        if failures == 0 || exempt {
            return false;
        }
        let backoff = FIRST_BACKOFF_SECONDS * 2f64.powi(failures as i32 - 1);
        let failed = earlier[0].items("/status/phaseTransitionTimestamps").last();
        failed.is_some_and(|failed| seconds_since(&failed["phaseTransitionTimestamp"]) < backoff)
    }

    async fn time_out(&self, pod: &Object) -> kube::Result<()> {
        let limit = |annotation: &str, default: f64| {
            self.migration.annotation(annotation).and_then(|seconds| seconds.parse().ok()).unwrap_or(default)
        };
        let waited = seconds_since(pod.at("/metadata/creationTimestamp"));
        let unschedulable =
            pod.has_condition("PodScheduled", "False") && waited >= limit(UNSCHEDULABLE_TIMEOUT, 300.0);
        if unschedulable || waited >= limit("kubevirt.io/migrationPendingPodTimeoutSeconds", 900.0) {
            self.shared.objects.delete(Kind::Pod, pod).await?;
        }
        Ok(())
    }

    /// Only now does the VMI learn of the migration; until here it still shows the one before.
    async fn hand_off(&self, target: &Object) -> kube::Result<()> {
        let mut state = json!({});
        for stale in self.vmi.keys("/status/migrationState") {
            state[stale] = Value::Null;
        }
        state["migrationUid"] = self.migration.uid().into();
        state["sourceNode"] = self.vmi.text("/status/nodeName").into();
        state["sourcePod"] = self.world.current_pod(self.vmi).map(Object::name).into();
        state["targetNode"] = target.text("/spec/nodeName").into();
        state["targetPod"] = target.name().into();
        self.patch_state(state).await?;
        self.enter("PreparingTarget", json!({})).await
    }

    /// The VM runs on where it was, and a mark on it stays.
    async fn fail(&self, reason: &str) -> kube::Result<()> {
        let mut status = json!({});
        if let Some(state) = self.state() {
            let started = state["startTimestamp"].as_str().map_or_else(now, String::from);
            let failed = json!({
                "completed": true, "failed": true, "failureReason": reason,
                "startTimestamp": started, "endTimestamp": now(),
            });
            status["migrationState"] = self.patch_state(failed).await?.at("/status/migrationState").clone();
        } else if let Some(target) = self.target {
            self.shared.objects.delete(Kind::Pod, target).await?;
        }
        self.enter("Failed", status).await
    }

    async fn clean_up(&self) -> kube::Result<()> {
        release(self.shared, self.migration).await?;
        let order = |migration: &'a Object| (created(migration), migration.name());
        let newer = (self.world.migrations.iter())
            .filter(|other| objects::is_migration_of(other, self.vmi) && other.is_finished())
            .filter(|other| order(other) > order(self.migration));
        if newer.count() < FINISHED_KEPT {
            return Ok(());
        }
        let state = self.migration.at("/status/migrationState");
        let leftover = &state[if state["failed"] == true { "targetPod" } else { "sourcePod" }];
        if let Some(pod) = self.world.pods.iter().find(|pod| leftover == pod.name()) {
            self.shared.objects.delete(Kind::Pod, pod).await?;
        }
        self.shared.objects.delete(Kind::Migration, self.migration).await
    }
}
