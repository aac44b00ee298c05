//! `PodLifeTime`: evicts pods by age, state, condition or exit code, oldest first.

use serde::Deserialize;

use crate::{
    duration::roughly,
    framework::{Cycle, Deschedule, Eviction, Namespaces, Problem, Roles, Scope, Setup, Stop, View},
    model::{Pod, Selector},
    strict,
};

const STATES: [&str; 24] = [
    "Running",
    "Pending",
    "Succeeded",
    "Failed",
    "Unknown",
    "NodeAffinity",
    "NodeLost",
    "Shutdown",
    "UnexpectedAdmissionError",
    "PodInitializing",
    "ContainerCreating",
    "ImagePullBackOff",
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImagePull",
    "CreateContainerError",
    "InvalidImageName",
    "OOMKilled",
    "Error",
    "Completed",
    "DeadlineExceeded",
    "Evicted",
    "ContainerCannotRun",
    "StartError",
];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    namespaces: Namespaces,
    label_selector: Selector,
    max_pod_life_time_seconds: Option<u64>,
    states: Vec<String>,
    conditions: Vec<ConditionFilter>,
    exit_codes: Vec<i32>,
    owner_kinds: OwnerKinds,
    including_init_containers: bool,
    including_ephemeral_containers: bool,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ConditionFilter {
    #[serde(rename = "type")]
    kind: String,
    status: Status,
    reason: String,
    min_time_since_last_transition_seconds: Option<u32>,
}

/// A condition's status. Unquoted, YAML reads `True` as a boolean.
#[derive(PartialEq, Deserialize)]
#[serde(untagged)]
enum Status {
    Text(String),
    Flag(bool),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerKinds {
    include: Vec<String>,
    exclude: Vec<String>,
}

struct PodLifeTime {
    scope: Scope,
    args: Args,
}

pub(super) fn build(mut args: Args, _: &Setup) -> Result<Roles, Problem> {
    if args.max_pod_life_time_seconds.is_none()
        && args.states.is_empty()
        && args.conditions.is_empty()
        && args.exit_codes.is_empty()
    {
        return Err(Problem::new(
            "",
            "give at least one of maxPodLifeTimeSeconds, states, conditions and exitCodes",
        ));
    }
    for state in &mut args.states {
        let known = STATES.into_iter().find(|known| known.eq_ignore_ascii_case(state));
        *state =
            known.ok_or_else(|| Problem::new("states", strict::unknown("state", state, STATES)))?.to_owned();
    }
    if args.conditions.contains(&ConditionFilter::default()) {
        return Err(Problem::new("conditions", "each entry needs at least one field"));
    }
    if !args.owner_kinds.include.is_empty() && !args.owner_kinds.exclude.is_empty() {
        return Err(Problem::new("ownerKinds", "give include or exclude, not both"));
    }
    let scope = Scope::new(args.namespaces.clone(), args.label_selector.clone())?;
    Ok(Roles::default().deschedule(PodLifeTime { scope, args }))
}

impl Default for Status {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl ConditionFilter {
    fn matches(&self, pod: &Pod, view: &View<'_>) -> bool {
        let status = match &self.status {
            Status::Text(text) => text,
            Status::Flag(true) => "True",
            Status::Flag(false) => "False",
        };
        pod.conditions().any(|(condition, changed)| {
            let lasted =
                |least: u32| changed.is_some_and(|changed| view.now.as_second() - changed >= least.into());
            (self.kind.is_empty() || *self.kind == *condition.kind)
                && (status.is_empty() || status.eq_ignore_ascii_case(&condition.status))
                && (self.reason.is_empty() || *self.reason == *condition.reason)
                && self.min_time_since_last_transition_seconds.is_none_or(lasted)
        })
    }
}

impl PodLifeTime {
    fn matches(&self, pod: &Pod, view: &View<'_>) -> bool {
        let args = &self.args;
        let containers =
            || pod.state.containers(args.including_init_containers, args.including_ephemeral_containers);
        let older_than = |most: u64| {
            pod.created.is_some_and(|created| i128::from(view.age(created).as_secs()) > most.into())
        };
        let reasons = containers().filter_map(|container| container.reason.as_deref());
        let mut states = [pod.phase().as_str()].into_iter().chain(pod.state.reason.as_deref()).chain(reasons);
        args.max_pod_life_time_seconds.is_none_or(older_than)
            && (args.states.is_empty()
                || states.any(|state| args.states.iter().any(|wanted| wanted == state)))
            && (args.conditions.is_empty() || args.conditions.iter().any(|filter| filter.matches(pod, view)))
            && (args.exit_codes.is_empty()
                || containers()
                    .filter_map(|container| container.exit_code)
                    .any(|code| args.exit_codes.contains(&code)))
            && (args.owner_kinds.include.is_empty() || pod.owned_by_any(&args.owner_kinds.include))
            && !pod.owned_by_any(&args.owner_kinds.exclude)
    }
}

impl Deschedule for PodLifeTime {
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        for id in cycle.victims(|pod, _| self.matches(pod, cycle.view()), |pod| pod.created) {
            let age =
                cycle.layout().pod(id).created.map(|created| cycle.view().age(created)).unwrap_or_default();
            let reason = match self.args.max_pod_life_time_seconds {
                Some(most) => format!("it is {} old, past the limit of {most}s", roughly(age)),
                None => "it is in a state that the policy lists".to_owned(),
            };
            cycle.evict(id, Eviction::new(&self.scope, &reason))?;
        }
        Ok(())
    }
}
