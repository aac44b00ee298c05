//! The metrics and events on scores, rules and approvals.

use std::sync::atomic::AtomicU64;

use descheduler_core::model::{ApprovalState, Cluster, Name};
use descheduler_core::plan::Move;
use descheduler_core::preview::ApprovalNews;
use descheduler_core::status::Status;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tracing::info;

use super::Reporter;
use super::events::Subject;

type Gauges<const N: usize> = Family<[(&'static str, Name); N], Gauge<f64, AtomicU64>>;

#[derive(Debug, Default)]
pub struct AnswerGauges {
    score: Gauges<1>,
    vm_score: Gauges<3>,
    breaking_rules: Gauge<f64, AtomicU64>,
}

impl AnswerGauges {
    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register(
            "score_ratio",
            "The share of their time in which VMs did not wait for CPU",
            self.score.clone(),
        );
        registry.register(
            "vms_breaking_rules",
            "Running VMs that break a required rule",
            self.breaking_rules.clone(),
        );
    }

    pub(super) fn register_naming_workloads(&self, registry: &mut Registry) {
        registry.register(
            "vm_score_ratio",
            "The score of the VMs that fared worst in the last hour",
            self.vm_score.clone(),
        );
    }

    pub fn show(&self, status: &Status) {
        self.breaking_rules.set(status.broken_rules.as_ref().map_or(0, |broken| broken.vms) as f64);
        self.score.clear();
        self.vm_score.clear();
        let Some(scores) = &status.score else { return };
        for (window, percent) in scores.cluster.windows() {
            if let Some(percent) = percent {
                self.score.get_or_create(&[("window", window.into())]).set(percent / 100.0);
            }
        }
        for worst in &scores.worst {
            for (window, percent) in worst.score.windows() {
                let labels = [
                    ("name", worst.vm.name.clone()),
                    ("namespace", worst.vm.namespace.clone()),
                    ("window", window.into()),
                ];
                if let Some(percent) = percent {
                    self.vm_score.get_or_create(&labels).set(percent / 100.0);
                }
            }
        }
    }
}

impl Reporter {
    pub fn approval_changed(&mut self, news: &ApprovalNews<'_>) {
        let ApprovalNews { approval, state, message } = news;
        info!(v = 1, approval = %approval.key, %state, detail = message, "Approval");
        let reason = format!("Approval{state}");
        let is_bad = matches!(state, ApprovalState::Invalid | ApprovalState::Failed | ApprovalState::Expired);
        let subject = Subject::Approval { key: approval.key.clone(), uid: approval.uid.clone() };
        self.publish_on(subject, if is_bad { Err(&reason) } else { Ok(&reason) }, message.clone());
    }

    pub fn vm_needs_approval(&mut self, planned: &Move, cluster: &Cluster) {
        let Some(vm) = planned.vm() else { return };
        let Move { node, target, reason, .. } = planned;
        let target = target.as_deref().unwrap_or("another node");
        let note = format!("Its move from {node} to {target} waits for `descheduler approve {vm}`: {reason}");
        self.publish_on_vm(&vm, cluster, Ok("MoveNeedsApproval"), note);
    }
}
