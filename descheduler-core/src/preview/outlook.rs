//! Plans cycle after cycle on a copy of the cluster, as if every move worked.

use std::convert::Infallible;

use jiff::SignedDuration;
use serde::Serialize;

use crate::{
    duration::after,
    plan::{Basis, Plan},
    planner::{self, Input, run},
    reason::Cause,
    simulation::Scenario,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outlook {
    /// One for each cycle; there is always a first. A replacement keeps the name of the pod that it replaces.
    pub plans: Vec<Plan>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    /// The last plan moves nothing, and waits for nothing.
    AtRest,
    /// Pods were still moving when the cycles ran out.
    StillMoving,
    /// Nodes are judged by a Prometheus query, whose next answer cannot be told.
    Unpredictable,
    /// When the cycles ran out, only a cooldown, a window, a pause or a move in flight held the next move.
    Waiting,
}

/// Plans up to `cycles` cycles, `interval` apart, stopping once nothing more would move. Load stays as it is,
/// and every move lands before the next cycle.
pub fn look_ahead(input: &Input<'_>, cycles: usize, interval: SignedDuration) -> Outlook {
    let mut plans = Vec::new();
    let Ok(ending) = look_ahead_each(input, cycles, interval, |plan| {
        plans.push(plan);
        Ok::<_, Infallible>(())
    });
    Outlook { plans, ending }
}

/// As [`look_ahead`], but hands over each plan as it is made, and stops at an error.
pub fn look_ahead_each<E>(
    input: &Input<'_>,
    cycles: usize,
    interval: SignedDuration,
    mut on_plan: impl FnMut(Plan) -> Result<(), E>,
) -> Result<Ending, E> {
    let mut scenario = Scenario { cluster: input.cluster.clone(), history: input.history.clone() };
    let (mut usage, mut now, mut cycle) = (input.usage.clone(), input.now, 0);
    usage.suppose_requests(input.cluster.pods().filter(|pod| input.cluster.waits_to_start(pod)));
    loop {
        cycle += 1;
        let Scenario { cluster, history } = &scenario;
        let input = Input::new(input.policy, cluster, &usage, history, now);
        let (plan, mut simulation) = run(&input, input.draft(None));
        let (moves, is_last) = (!plan.evictions.is_empty(), cycle >= cycles);
        let passes = |cause| matches!(cause, Cause::Cooldown | Cause::Window | Cause::Paused);
        let starts = !moves && !scenario.clone().start_pending(now).is_empty();
        let waits =
            starts || !plan.in_flight.is_empty() || plan.kept.iter().any(|kept| passes(kept.reason.cause));
        let ending = if !moves && !waits {
            Some(Ending::AtRest)
        } else if (moves || !plan.in_flight.is_empty())
            && plan.nodes.iter().any(|node| node.basis == Basis::Score)
        {
            Some(Ending::Unpredictable)
        } else {
            is_last.then_some(if moves { Ending::StillMoving } else { Ending::Waiting })
        };
        if let Some(ending) = ending {
            // What is left for an admin to approve, or to wait for, is told once.
            let is_held = |cause| matches!(cause, Cause::Manual | Cause::Window | Cause::Paused);
            let has_holds = plan.kept.iter().any(|kept| is_held(kept.reason.cause));
            return on_plan(if has_holds { planner::plan(&input) } else { plan }).map(|()| ending);
        }
        simulation.finish_all();
        let node_metrics = simulation.node_metrics(&usage);
        scenario = simulation.into_scenario(history, &plan.evictions, now);
        scenario.start_pending(now);
        on_plan(plan)?;
        now = after(now, interval);
        usage.end = usage.end.map(|end| after(end, interval));
        usage.node_metrics = node_metrics;
    }
}
