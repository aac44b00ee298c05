//! Plans cycle after cycle on a copy of the cluster, as if every move worked.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    fit::Fit,
    history::{History, after},
    layout::{Layout, Targets},
    model::{Cluster, Key, LastMigration, Many, Name, Pod, PodState, Vm},
    plan::{Basis, Move, Plan},
    planner::{Input, plan},
    usage::Usage,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outlook {
    /// One for each cycle; there is always a first. A replacement keeps the name of the pod that it replaces.
    pub plans: Vec<Plan>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Ending {
    /// The last plan moves nothing.
    AtRest,
    /// Pods were still moving when the cycles ran out.
    StillMoving,
    /// Nodes are judged by a Prometheus query, whose next answer cannot be told.
    Unpredictable,
}

/// Plans up to `cycles` cycles, `interval` apart, stopping when one moves nothing. Load stays as it is.
pub fn look_ahead(input: &Input<'_>, cycles: usize, interval: SignedDuration) -> Outlook {
    let mut world = World { cluster: input.cluster.clone(), usage: input.usage.clone(), now: input.now };
    let mut plans = Vec::new();
    let mut history: History = input.history.clone();
    loop {
        let next = plan(&Input::new(input.policy, &world.cluster, &world.usage, &history, world.now));
        let ending = if next.evictions.is_empty() {
            Some(Ending::AtRest)
        } else if next.nodes.iter().any(|node| node.basis == Basis::Score) {
            Some(Ending::Unpredictable)
        } else {
            (plans.len() + 1 >= cycles).then_some(Ending::StillMoving)
        };
        if ending.is_none() {
            world.carry_out(&next.evictions, &mut history);
            world.now = after(world.now, interval);
            world.usage.end = world.usage.end.map(|end| after(end, interval));
        }
        plans.push(next);
        if let Some(ending) = ending {
            return Outlook { plans, ending };
        }
    }
}

struct World {
    cluster: Cluster,
    usage: Usage,
    now: Timestamp,
}

impl World {
    fn carry_out(&mut self, moves: &[Move], history: &mut History) {
        for (made, landing) in moves.iter().zip(self.landings(moves)) {
            let Some(pod) = self.cluster.pod(&made.pod).cloned() else { continue };
            self.shift_metrics(&made.pod, &made.node, landing.as_ref());
            if made.finished || (pod.owners.is_empty() && !pod.runs_vm()) {
                self.cluster.pods.remove(&made.pod);
                continue;
            }
            history.foresee(made, landing.as_ref(), self.now);
            let now = Some(self.now);
            if let Some(vm) = made.vm().and_then(|key| self.cluster.vm(&key)).cloned() {
                let last_migration =
                    Some(LastMigration { started: now, ended: now, ..LastMigration::default() });
                self.cluster.vms.insert(vm.key.clone(), Vm { node: landing.clone(), last_migration, ..vm });
            }
            let state = Arc::new(PodState { containers: Many::default(), ..PodState::clone(&pod.state) });
            self.cluster
                .pods
                .insert(made.pod.clone(), Pod { node: landing, created: now, started: now, state, ..pod });
        }
    }

    /// Where each replacement lands. One without a target goes to the emptiest node that fits, or back.
    fn landings(&self, moves: &[Move]) -> Vec<Option<Name>> {
        let mut layout = Layout::new(&self.cluster);
        let mut targets = Targets::new(&layout, layout.nodes());
        let land = |made: &Move| {
            let id = layout.find_pod(&made.pod).filter(|_| !made.finished)?;
            let fit = Fit::new(&layout, id);
            let planned = made.target.as_deref().and_then(|name| layout.find_node(name));
            let target = planned.or_else(|| {
                targets.emptiest(&layout, fit.node_rules(), layout.pod(id).requests(), |node| {
                    fit.check(node).is_ok()
                })
            });
            drop(fit);
            if target.is_some() {
                layout.relocate(id, target);
            }
            Some(target.map_or(&made.node, |node| &layout.node(node).name).clone())
        };
        moves.iter().map(land).collect()
    }

    fn shift_metrics(&mut self, pod: &Key, from: &Name, to: Option<&Name>) {
        let Some(weight) = self.usage.pod_metrics.get(pod) else { return };
        for (node, sign) in [(Some(from), -1.0), (to, 1.0)] {
            if let Some(reading) = node.and_then(|node| self.usage.node_metrics.get_mut(node)) {
                reading.cpu = (reading.cpu + sign * weight.cpu).max(0.0);
                reading.memory = (reading.memory + sign * weight.memory).max(0.0);
            }
        }
    }
}
