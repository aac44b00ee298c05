//! The condition that says whether every running VM meets its required rules.

use descheduler_core::resource::Truth;

use super::Outcome;
use crate::finding::Finding;

const VM_RULES_MET: &str = "VMRulesMet";

/// Only where the descheduler sees VMs.
pub(super) fn condition(outcome: &Outcome) -> Option<(&'static str, Truth, Finding)> {
    let broken = outcome.report?.broken_rules.as_ref()?;
    let (truth, finding) = match (broken.first.first(), broken.unreadable) {
        (Some(first), _) => {
            let message =
                format!("{} VM(s) break a required rule; see: descheduler rules. {first}", broken.vms);
            (Truth::False, Finding::new("Broken", message))
        }
        (None, 0) => (Truth::True, Finding::new("Met", "every running VM meets its required rules")),
        (None, unreadable) => (
            Truth::Unknown,
            Finding::new(
                "Unreadable",
                format!("{unreadable} VM(s) cannot be checked; see: descheduler rules"),
            ),
        ),
    };
    Some((VM_RULES_MET, truth, finding))
}
