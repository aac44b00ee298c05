//! The one planner. It is deterministic, and takes the time as an argument.

mod cycle;
mod eviction;
mod flights;
pub(crate) mod guards;
mod ledger;
mod observation;
mod recheck;
mod report;
mod state;

use std::collections::BTreeMap;

pub use cycle::Cycle;
pub use eviction::{Eviction, Stop, Verdict};
use jiff::Timestamp;
pub(crate) use ledger::Ledger;
pub use observation::{Measure, Observation};
pub use recheck::{recheck, verify};
pub use report::Finding;
pub(crate) use report::percent;
pub(crate) use state::{Focus, State};

use crate::{
    framework::Point,
    history::History,
    model::{Cluster, Kind, Name, Pod},
    plan::{Pause, PauseReason, Plan, Severity},
    policy::{Pipeline, Policy},
    reason::Reason,
    usage::Usage,
};

/// The pods, by UID, that could not be moved earlier in this cycle, and why.
pub type Refusals = BTreeMap<Name, Reason>;

static NO_REFUSALS: Refusals = Refusals::new();

#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Input<'a> {
    pub policy: &'a Policy,
    pub cluster: &'a Cluster,
    pub usage: &'a Usage,
    pub history: &'a History,
    pub now: Timestamp,
    refused: &'a Refusals,
}

impl<'a> Input<'a> {
    pub fn new(
        policy: &'a Policy,
        cluster: &'a Cluster,
        usage: &'a Usage,
        history: &'a History,
        now: Timestamp,
    ) -> Self {
        Self { policy, cluster, usage, history, now, refused: &NO_REFUSALS }
    }

    /// For planning again after a refusal. With all else the same, the moves before the refused one
    /// come out as they did, and the rest count on neither its cap nor its room.
    pub fn refusing(self, refused: &'a Refusals) -> Self {
        Self { refused, ..self }
    }
}

pub fn plan(input: &Input<'_>) -> Plan {
    plan_observed(input, &mut |_| {})
}

/// Plans, and tells `observer` of each step as it happens.
pub fn plan_observed(input: &Input<'_>, observer: &mut dyn FnMut(Observation<'_>)) -> Plan {
    let mut state = State::new(*input, observer);
    let paused = state.run();
    state.into_plan(paused)
}

fn pause(input: &Input<'_>) -> Option<Pause> {
    let cluster = input.cluster;
    let (reason, message) =
        if let Some(kind) = Kind::ALL.iter().find(|kind| kind.is_essential() && cluster.hides(**kind)) {
            (PauseReason::MissingRights, format!("grant list and watch on {}", kind.resource()))
        } else if let Err(problem) = input.policy.check(cluster) {
            (PauseReason::InvalidPolicy, problem)
        } else {
            let updating = cluster.nodes().filter(|node| node.updating).map(|node| &*node.name);
            (
                PauseReason::NodesUpdating,
                format!("waiting for the machine config update of {}", some_of(updating)?),
            )
        };
    Some(Pause { reason, message })
}

/// `a, b, c and 7 more`, or `None` if there are none.
pub(crate) fn some_of(names: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let mut names = names.into_iter();
    let first: Vec<String> = names.by_ref().take(3).map(|name| name.to_string()).collect();
    match names.count() {
        0 => (!first.is_empty()).then(|| first.join(", ")),
        more => Some(format!("{} and {more} more", first.join(", "))),
    }
}

impl State<'_> {
    /// Runs every strategy, unless the cycle must pause.
    pub(crate) fn run(&mut self) -> Option<Pause> {
        self.note_gaps();
        let paused = pause(&self.input);
        let pipelines = self.input.policy.pipelines.iter().filter(|_| paused.is_none());
        for pipeline in pipelines.clone() {
            for (name, plugin) in &pipeline.deschedule {
                self.run_strategy(pipeline, name, Point::Deschedule, |cycle| plugin.deschedule(cycle));
            }
        }
        for pipeline in pipelines {
            for (name, plugin) in &pipeline.balance {
                self.run_strategy(pipeline, name, Point::Balance, |cycle| plugin.balance(cycle));
            }
        }
        paused
    }

    fn run_strategy(
        &mut self,
        pipeline: &Pipeline,
        strategy: &Name,
        point: Point,
        run: impl FnOnce(&mut Cycle) -> Result<(), Stop>,
    ) {
        let (profile, moves_before) = (&*pipeline.name, self.moves.len());
        self.observe(Observation::StrategyStarted { profile, strategy, point });
        match run(&mut Cycle::new(self, pipeline, strategy.clone())) {
            Ok(()) => {}
            Err(Stop::Full) => self.note(
                Severity::Info,
                Some(strategy.clone()),
                "Stopped at the limit of moves for a cycle".to_owned(),
            ),
            Err(Stop::Failed(why)) => self.note(Severity::Error, Some(strategy.clone()), why),
        }
        self.observe(Observation::StrategyFinished {
            profile,
            strategy,
            point,
            moves: self.moves.len() - moves_before,
        });
    }

    /// Says what this cycle cannot see or vouch for.
    fn note_gaps(&mut self) {
        let Input { policy, cluster, usage, .. } = self.input;
        let has_vms = || cluster.pods().any(Pod::runs_vm);
        let mut gaps = usage.problems.clone();
        for &kind in policy.needs().kinds.iter().filter(|kind| cluster.hides(**kind) && !kind.is_essential())
        {
            let effect = match kind {
                Kind::VirtualMachineInstance | Kind::PodDisruptionBudget if has_vms() => "no VM is moved",
                Kind::KubeVirt if has_vms() => "KubeVirt's default migration limits are assumed",
                Kind::VirtualMachineInstanceMigration if has_vms() => {
                    "migrations are seen only once they copy"
                }
                Kind::VirtualMachineInstance | Kind::VirtualMachineInstanceMigration | Kind::KubeVirt => {
                    continue;
                }
                _ => "the checks that read them are skipped",
            };
            gaps.push(format!("Without list and watch on {}, {effect}", kind.resource()));
        }
        let unreadable = some_of(cluster.unreadable.keys().map(|(kind, key)| format!("{kind} {key}")));
        gaps.extend(
            unreadable
                .map(|objects| format!("Cannot read {objects}; whatever depends on them is left alone")),
        );
        if let Some(setting) = cluster.kubevirt().disruptive_setting.filter(|_| has_vms()) {
            gaps.push(format!(
                "KubeVirt's {setting} is on, so a slow migration may pause its VM, and a failed post-copy stops it"
            ));
        }
        for gap in gaps {
            self.note(Severity::Warning, None, gap);
        }
        if self.nodes.len() < 2 {
            let message =
                format!("The cycle has {} ready node(s), so only finished pods can go", self.nodes.len());
            self.note(Severity::Info, None, message);
        }
    }

    pub(crate) fn into_plan(self, paused: Option<Pause>) -> Plan {
        Plan {
            version: Plan::VERSION,
            time: self.input.now,
            paused,
            nodes: self.node_reports(),
            taints: self.taint_changes(),
            evictions: self.moves,
            kept: self.kept.into_values().collect(),
            in_flight: self.in_flight,
            notes: self.notes,
        }
    }
}
