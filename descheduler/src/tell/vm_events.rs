//! Events about a migration, on the VirtualMachineInstance and the VirtualMachine. The launcher, which gets
//! the Go descheduler's event, is gone soon after.

use descheduler_core::executor::{Answer, Attempt};
use descheduler_core::model::{Cluster, Key};
use descheduler_core::plan::{Method, Move};
use descheduler_core::record::{Outcome, Record};

use super::Reporter;
use super::events::Subject;

impl Reporter {
    pub fn vm_attempted(&mut self, planned: &Move, attempt: &Attempt, cluster: &Cluster) {
        if let Some(vm) = planned.vm().filter(|_| attempt.answer == Answer::Migrating) {
            self.publish_on_vm(&vm, cluster, Ok("MoveStarted"), starting(planned, attempt.method));
        }
    }

    pub fn vm_ended(&mut self, record: &Record, cluster: &Cluster) {
        if let Some((reason, note)) = ending(&record.clone().timed(cluster))
            && let Some(vm) = record.made.vm()
        {
            self.publish_on_vm(&vm, cluster, reason, note);
        }
    }

    pub(super) fn publish_on_vm(
        &mut self,
        key: &Key,
        cluster: &Cluster,
        reason: Result<&str, &str>,
        note: String,
    ) {
        let Some(vm) = cluster.vm(key) else { return };
        for subject in Subject::of_vm(vm) {
            self.publish_on(subject, reason, note.clone());
        }
    }
}

fn starting(Move { node, target, reason, strategy, .. }: &Move, method: Method) -> String {
    let target = match target {
        Some(target) if method == Method::Migrate => target.to_string(),
        Some(target) => format!("a node that the scheduler chooses, probably {target}"),
        None => "a node that the scheduler chooses".to_owned(),
    };
    format!("Live-migrating from {node} to {target}: {reason} ({strategy})")
}

/// An `Err` reason makes a warning.
fn ending(record: &Record) -> Option<(Result<&'static str, &'static str>, String)> {
    let Move { node, target, reason, strategy, .. } = &record.made;
    if let Outcome::Landed { node: target } = &record.outcome {
        let seconds = record.duration()?.as_secs_f64();
        let note = format!("Live-migrated from {node} to {target} in {seconds:.0} s: {reason} ({strategy})");
        return Some((Ok("MoveLanded"), note));
    }
    let (why, target) = (record.outcome.failure()?, target.as_deref().unwrap_or("another node"));
    let note =
        format!("Not moved from {node} to {target}: {why}. It was to move because {reason} ({strategy})");
    Some((Err("MoveFailed"), note))
}
