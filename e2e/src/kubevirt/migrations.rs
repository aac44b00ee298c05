//! Steps each migration through its phases, within KubeVirt's two limits.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Instant;

use serde_json::{Value, json};

use super::objects::{self, EVACUATION, EVICTION_SOURCE, Kind, Object, World, now, seconds_since};
use super::record::Outcome;
use super::{Fault, Shared, pods};

const FINISHED_KEPT: usize = 5;
const QUOTA_CONDITION: &str = "migrationRejectedByResourceQuota";

#[derive(Default)]
pub struct Migrations {
    /// When each running migration began to copy memory. The API's timestamps are too coarse.
    copying_since: HashMap<String, Instant>,
}

impl Migrations {
    /// Takes every migration one step on, and returns what went wrong.
    pub async fn reconcile(&mut self, shared: &Shared, world: &World) -> Vec<kube::Error> {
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
                    let step = Step { shared, world, migration, vmi, target: world.target_pod(migration) };
                    step.take(&mut slots, &mut self.copying_since).await
                }
            };
            errors.extend(result.err());
        }
        errors
    }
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
    if !migration.is_finished() {
        shared.record().finish(migration, Outcome::Failed);
    }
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
    async fn take(
        &self,
        slots: &mut Vec<&'a str>,
        copying: &mut HashMap<String, Instant>,
    ) -> kube::Result<()> {
        if self.migration.is_finished() {
            return self.clean_up().await;
        }
        if self.migration.is_deleting() {
            return self.fail(Outcome::Aborted, "migration was aborted").await;
        }
        if self.vmi.is_finished() {
            return self.fail(Outcome::Failed, "the VM has stopped").await;
        }
        let live_target = self.target.filter(|pod| !pod.is_finished() && !pod.is_deleting());
        match (self.migration.phase(), live_target) {
            ("", _) => self.enter("Pending", json!({})).await,
            ("Pending", None) if self.target.is_none() => self.begin(slots).await,
            (_, None) => self.fail(Outcome::Failed, "Target pod is down").await,
            ("Pending", _) => self.enter("Scheduling", json!({"conditions": null})).await,
            ("Scheduling", Some(pod)) if pod.phase() == "Running" => self.enter("Scheduled", json!({})).await,
            ("Scheduling", Some(pod)) => self.time_out(pod).await,
            ("Scheduled", Some(pod)) => self.hand_off(pod).await,
            ("PreparingTarget", _) => self.enter("TargetReady", json!({})).await,
            ("TargetReady", _) => {
                self.patch_state(json!({"startTimestamp": now(), "mode": "PreCopy"})).await?;
                self.enter("Running", json!({})).await
            }
            (_, Some(pod)) => {
                let since = copying.entry(self.migration.uid().into()).or_insert_with(Instant::now);
                let copied = since.elapsed() >= self.shared.settings().copy_time;
                match self.fault() {
                    _ if !copied => Ok(()),
                    Some(Fault::NeverConverges) => Ok(()),
                    Some(Fault::FailsMidCopy) => self.fail(Outcome::Failed, "connection reset").await,
                    _ => self.complete(pod).await,
                }
            }
        }
    }

    fn fault(&self) -> Option<Fault> {
        self.shared.settings().faults.get(self.vmi.name()).copied()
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
            || self.fault() == Some(Fault::StaysPending)
            || self.is_backing_off();
        let Some(source) = self.world.current_pod(self.vmi).filter(|_| !waits) else { return Ok(()) };
        let host = self.shared.objects.get(Kind::Node, "", node).await?;
        let Some(mut pod) = pods::target(self.vmi, &self.world.config, self.migration, source, &host) else {
            return Ok(());
        };
        match self.fault() {
            Some(Fault::Unschedulable) => {
                pod["spec"]["nodeSelector"]["stand-in.test/nowhere"] = "true".into()
            }
            Some(Fault::TargetNeverStarts) => pod["spec"]["schedulerName"] = "nobody".into(),
            _ => {}
        }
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
        if failures == 0 || self.migration.annotation(EVACUATION).is_none() {
            return false;
        }
        let backoff = self.shared.settings().retry_backoff.as_secs_f64() * 2f64.powi(failures as i32 - 1);
        let failed = earlier[0].items("/status/phaseTransitionTimestamps").last();
        failed.is_some_and(|failed| seconds_since(&failed["phaseTransitionTimestamp"]) < backoff)
    }

    async fn time_out(&self, pod: &Object) -> kube::Result<()> {
        let limit = |annotation: &str, default: f64| {
            self.migration.annotation(annotation).and_then(|seconds| seconds.parse().ok()).unwrap_or(default)
        };
        let default = self.shared.settings().unschedulable_timeout.as_secs_f64();
        let waited = seconds_since(pod.at("/metadata/creationTimestamp"));
        let unschedulable = pod.has_condition("PodScheduled", "False")
            && waited >= limit("kubevirt.io/migrationUnschedulablePodTimeoutSeconds", default);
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

    async fn complete(&self, target: &Object) -> kube::Result<()> {
        let node = target.text("/spec/nodeName");
        let switch = json!({
            "metadata": {"labels": {"kubevirt.io/nodeName": node}, "annotations": {EVICTION_SOURCE: null}},
            "status": {
                "nodeName": node,
                "evacuationNodeName": null,
                "migrationState": {"completed": true, "endTimestamp": now()},
            },
        });
        let vmi = self.shared.objects.patch(Kind::Vmi, self.vmi, switch).await?;
        for source in self.world.live_launchers(self.vmi).filter(|pod| pod.uid() != target.uid()) {
            self.end_pod(source, "Succeeded").await?;
        }
        self.enter("Succeeded", json!({"migrationState": vmi.at("/status/migrationState")})).await?;
        self.shared.record().finish(self.migration, Outcome::Landed(node.into()));
        Ok(())
    }

    /// The VM runs on where it was, and a mark on it stays.
    async fn fail(&self, outcome: Outcome, reason: &str) -> kube::Result<()> {
        let mut status = json!({});
        if self.vmi.text("/status/migrationState/migrationUid") == self.migration.uid() {
            let mut state =
                json!({"completed": true, "failed": true, "failureReason": reason, "endTimestamp": now()});
            if self.vmi.at("/status/migrationState/startTimestamp").is_null() {
                state["startTimestamp"] = now().into();
            }
            if outcome == Outcome::Aborted {
                state["abortRequested"] = true.into();
            }
            status["migrationState"] = self.patch_state(state).await?.at("/status/migrationState").clone();
            if let Some(target) = self.target {
                self.end_pod(target, "Failed").await?;
            }
        } else if let Some(target) = self.target {
            self.shared.objects.delete(Kind::Pod, target).await?;
        }
        self.enter("Failed", status).await?;
        self.shared.record().finish(self.migration, outcome);
        Ok(())
    }

    async fn end_pod(&self, pod: &Object, phase: &str) -> kube::Result<()> {
        let not_ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": now()});
        let status = json!({"phase": phase, "conditions": [not_ready], "containerStatuses": null});
        self.shared.objects.patch_status(Kind::Pod, pod, status).await?;
        for attachment in &self.world.pods {
            if attachment.text("/metadata/ownerReferences/0/uid") == pod.uid() {
                self.shared.objects.delete(Kind::Pod, attachment).await?;
            }
        }
        Ok(())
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
