//! `RemoveFailedPods`: cleans up pods that ended in failure.

use serde::Deserialize;

use crate::{
    framework::{Cycle, Deschedule, Namespaces, Problem, Roles, Scope, Setup, Stop},
    model::{Phase, Pod, Selector},
};

const DEFAULT_MIN_LIFETIME_SECONDS: u32 = 3600;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    namespaces: Namespaces,
    label_selector: Selector,
    min_pod_lifetime_seconds: Option<u32>,
    exclude_owner_kinds: Vec<String>,
    reasons: Vec<String>,
    exit_codes: Vec<i32>,
    including_init_containers: bool,
}

struct FailedPods {
    scope: Scope,
    args: Args,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    let scope = Scope::new(args.namespaces.clone(), args.label_selector.clone())?;
    Ok(Roles::default().deschedule(FailedPods { scope, args }))
}

impl Deschedule for FailedPods {
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let (args, now) = (&self.args, cycle.view().now);
        let least_age = args.min_pod_lifetime_seconds.unwrap_or(DEFAULT_MIN_LIFETIME_SECONDS);
        let is_due = |pod: &Pod| {
            let containers = || pod.state.containers(args.including_init_containers, false);
            let mut reasons =
                pod.state.reason.iter().chain(containers().filter_map(|container| container.reason.as_ref()));
            pod.created.is_some_and(|created| now.duration_since(created).as_secs() >= least_age.into())
                && !pod.owned_by_any(&args.exclude_owner_kinds)
                && (args.reasons.is_empty()
                    || reasons.any(|reason| args.reasons.iter().any(|wanted| **wanted == **reason)))
                && (args.exit_codes.is_empty()
                    || containers()
                        .filter_map(|container| container.exit_code)
                        .any(|code| args.exit_codes.contains(&code)))
        };
        cycle.evict_each(&self.scope, |pod| {
            (pod.phase() == Phase::Failed && is_due(pod)).then_some("it has failed")
        })
    }
}
