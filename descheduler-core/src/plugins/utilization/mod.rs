//! `LowNodeUtilization` relieves full nodes into idle ones. `HighNodeUtilization` empties the idle ones.

mod args;
mod gauge;
mod receivers;
mod survey;

use std::sync::LazyLock;

pub(super) use args::{build_high, build_low};

use self::{
    args::Thresholds,
    gauge::{Amounts, Source},
    receivers::Receivers,
    survey::UtilizationSurvey,
};
use crate::{
    framework::{Balance, Cycle, Eviction, Layout, NodeId, Observation, PodId, Scope, Stop},
    plan::{Class, Severity},
    reason::{Cause, Reason},
};

// Most pods of a crowded cluster stay for one of these, and so share its text.
static UNTOLERATED: LazyLock<Reason> =
    LazyLock::new(|| Cause::NoFit.with("each receiving node has a taint that it does not tolerate"));
static TOO_HEAVY: LazyLock<Reason> = LazyLock::new(|| {
    Cause::NoFit.with("it would take each receiving node that it may use over its target utilization")
});
static FREES_NOTHING: LazyLock<Reason> =
    LazyLock::new(|| Cause::NotWorthMoving.with("it takes none of what its node is short of"));

struct Utilization {
    direction: Direction,
    scope: Scope,
    source: Source,
    low: Thresholds,
    high: Thresholds,
    /// Whether the thresholds are distances from the mean.
    around_mean: bool,
    number_of_nodes: usize,
    per_node: Option<usize>,
    only_listed_resources: bool,
}

#[derive(PartialEq)]
enum Direction {
    Relieve,
    Compact,
}

impl Utilization {
    fn relieves(&self) -> bool {
        self.direction == Direction::Relieve
    }

    /// Sources in the order in which to take them, and destinations; or why there is nothing to do.
    fn sides(
        &self,
        cycle: &Cycle<'_, '_>,
        survey: &UtilizationSurvey<'_>,
    ) -> Result<(Vec<NodeId>, Vec<NodeId>), String> {
        let idle = survey.nodes(Class::Underutilized);
        if idle.is_empty() {
            return Err(
                "No node is underutilized, nothing to do here, you might tune your thresholds further"
                    .to_owned(),
            );
        }
        if idle.len() <= self.number_of_nodes {
            return Err(format!(
                "Only {} node(s) are underutilized, and numberOfNodes asks for more than {}",
                idle.len(),
                self.number_of_nodes
            ));
        }
        let (mut sources, mut destinations) = match self.direction {
            Direction::Relieve => (survey.nodes(Class::Overutilized), idle),
            // Where the landing is known, an idle node can take the pods of an emptier one.
            Direction::Compact if cycle.checks_fit() => {
                (idle, survey.classes.iter().map(|(node, _)| *node).collect())
            }
            Direction::Compact => (idle, survey.nodes(Class::Appropriate)),
        };
        destinations.retain(|node| !cycle.layout().node(*node).cordoned);
        if sources.is_empty() {
            return Err("All nodes are under target utilization, nothing to do here".to_owned());
        }
        if destinations.is_empty() {
            return Err("No node is available to schedule the pods, nothing to do here".to_owned());
        }
        let sign = if self.relieves() { -1.0 } else { 1.0 };
        sources.sort_by(|a, b| (sign * survey.peak(*a).1).total_cmp(&(sign * survey.peak(*b).1)));
        Ok((sources, destinations))
    }

    fn unload<'a>(
        &self,
        cycle: &mut Cycle<'_, 'a>,
        survey: &mut UtilizationSurvey<'_>,
        receivers: &mut Receivers<'a>,
        source: NodeId,
        emptied: &[bool],
    ) -> Result<(), Stop> {
        let node = &cycle.layout().node(source).name;
        let mut pods: Vec<PodId> =
            cycle.layout().running_on(source).filter(|id| !cycle.layout().has_moved(*id)).collect();
        cycle.order(&mut pods);
        let checks: Vec<_> = pods.iter().map(|id| cycle.check(*id, &self.scope)).collect();
        let removable = checks.iter().flatten().count();
        cycle.observe(Observation::PodsOnNode { node, all: pods.len(), removable });

        let mut leaving = if self.per_node.is_some() { cycle.in_flight_from(source) } else { 0 };
        for (id, check) in pods.into_iter().zip(checks) {
            if receivers.are_full() {
                break;
            }
            let (resource, percent, target) = match (&self.direction, survey.excess(source)) {
                (Direction::Relieve, None) => break,
                (Direction::Relieve, Some((resource, percent, high))) => (resource, percent, Some(high)),
                (Direction::Compact, _) => (survey.peak(source).0, survey.peak(source).1, None),
            };
            let weight = match check.and_then(|()| self.weigh(cycle, survey, receivers, id)) {
                Ok(weight) => weight,
                Err(reason) => {
                    cycle.keep(id, reason);
                    continue;
                }
            };
            if self.relieves() && cycle.checks_fit() && !survey.is_relieved_by(source, &weight) {
                cycle.keep(id, FREES_NOTHING.clone());
                continue;
            }
            if let Some(most) = self.per_node.filter(|most| leaving >= *most) {
                cycle.keep(id, Cause::SourceLimit.with(format_args!("the limit is {most}")));
                break;
            }
            let measure = if matches!(self.source, Source::Query(_)) { "load" } else { resource.as_str() };
            let reason = std::fmt::from_fn(|f| match target {
                Some(high) => write!(
                    f,
                    "{node} is overutilized: {measure} at {percent:.0}%, over the target of {high:.0}%"
                ),
                None => write!(
                    f,
                    "{node} is underutilized, with {measure} at {percent:.0}%, and is being emptied"
                ),
            });
            let has_room =
                |_: &Layout, node: NodeId| !emptied[node.index()] && survey.has_room(node, &weight);
            let otherwise = if self.relieves() {
                "would go over its target utilization"
            } else {
                "is full, or is being emptied"
            };
            // Any node that stays under its target will do, but a query does not tell which would.
            let eviction = Eviction::new(&self.scope, &reason)
                .among(&mut receivers.targets)
                .straying(!matches!(self.source, Source::Query(_)));
            if cycle.evict(id, eviction.only_where(&has_room, otherwise))?.moved() {
                leaving += 1;
                survey.follow(cycle);
                receivers.room.iter_mut().zip(&weight).for_each(|(room, weight)| *room -= weight);
            }
        }
        Ok(())
    }

    /// A candidate's weight, if the strategy has a use for moving it.
    fn weigh<'a>(
        &self,
        cycle: &Cycle<'_, 'a>,
        survey: &UtilizationSurvey<'_>,
        receivers: &mut Receivers<'a>,
        id: PodId,
    ) -> Result<Amounts, Reason> {
        let pod = cycle.layout().pod(id);
        if self.only_listed_resources && self.low.keys().all(|resource| pod.requests().get(resource) == 0) {
            return Err(Cause::OutOfScope.with("it requests none of the resources in thresholds"));
        }
        let prospects = receivers.prospects(cycle.layout(), &cycle.layout().rules(id).node);
        if !prospects.are_tolerant {
            return Err(UNTOLERATED.clone());
        }
        let weight = survey.scale.weigh(cycle, id).ok_or(Cause::NoUsage)?;
        if cycle.checks_fit() && !cycle.is_explaining(id) && !prospects.have_room_for(&weight, survey) {
            return Err(TOO_HEAVY.clone());
        }
        Ok(weight)
    }

    fn rebalance(&self, cycle: &mut Cycle<'_, '_>, survey: &mut UtilizationSurvey<'_>) -> Result<(), Stop> {
        let (sources, nodes) = match self.sides(cycle, survey) {
            Ok(sides) => sides,
            Err(why) => {
                cycle.note(Severity::Info, why);
                return Ok(());
            }
        };
        let mut receivers = Receivers::new(cycle.layout(), survey, nodes);
        let room: Vec<_> = survey.scale.tracked.iter().cloned().zip(receivers.room.iter().copied()).collect();
        cycle.observe(Observation::Room(&room));
        let mut emptied = vec![false; cycle.layout().nodes().count()];
        for source in sources {
            if receivers.are_full() {
                cycle.note(Severity::Info, "The receiving nodes have no room left below their targets");
                break;
            }
            // Packing leaves alone a node that has just been given pods.
            let layout = cycle.layout();
            if self.relieves()
                || !(cycle.checks_fit() && layout.running_on(source).any(|id| layout.has_moved(id)))
            {
                emptied[source.index()] = true;
                self.unload(cycle, survey, &mut receivers, source, &emptied)?;
            }
        }
        Ok(())
    }
}

impl Balance for Utilization {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let mut survey = UtilizationSurvey::take(self, cycle)?;
        let outcome = self.rebalance(cycle, &mut survey);
        cycle.report(survey.findings());
        outcome
    }
}
