//! `RemovePodsHavingTooManyRestarts`: gives a crashing pod another node to try.

use std::cmp::Reverse;

use serde::Deserialize;

use crate::{
    framework::{Cycle, Deschedule, Eviction, Namespaces, Problem, Roles, Scope, Setup, Stop},
    model::{Phase, Pod, Selector},
};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    namespaces: Namespaces,
    label_selector: Selector,
    pod_restart_threshold: u64,
    including_init_containers: bool,
    states: Vec<State>,
}

#[derive(Clone, Copy, Deserialize)]
enum State {
    Running,
    CrashLoopBackOff,
}

struct Restarts {
    scope: Scope,
    threshold: u64,
    with_init: bool,
    states: Vec<State>,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    if args.pod_restart_threshold == 0 {
        return Err(Problem::new("podRestartThreshold", "is required, and must be at least 1"));
    }
    Ok(Roles::default().deschedule(Restarts {
        scope: Scope::new(args.namespaces, args.label_selector)?,
        threshold: args.pod_restart_threshold,
        with_init: args.including_init_containers,
        states: args.states,
    }))
}

impl Restarts {
    fn count(&self, pod: &Pod) -> u64 {
        pod.state.containers(self.with_init, false).map(|container| u64::from(container.restarts)).sum()
    }

    fn matches(&self, pod: &Pod) -> bool {
        let is_in = |state: &State| match state {
            State::Running => pod.phase() == Phase::Running,
            State::CrashLoopBackOff => pod
                .state
                .containers(self.with_init, false)
                .any(|container| container.reason.as_deref() == Some("CrashLoopBackOff")),
        };
        self.count(pod) >= self.threshold && (self.states.is_empty() || self.states.iter().any(is_in))
    }
}

impl Deschedule for Restarts {
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let victims = cycle.victims(|pod, _| self.matches(pod), |pod| Reverse(self.count(pod)));
        cycle.walk(victims, |cycle, id| {
            let reason = format!("it has restarted {} times", self.count(cycle.layout().pod(id)));
            cycle.evict(id, Eviction::new(&self.scope, &reason)).map(drop)
        })
    }
}
