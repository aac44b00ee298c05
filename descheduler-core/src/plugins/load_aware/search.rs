//! Takes the most worthwhile move, again and again, until none is left.

use std::{cell::Cell, cmp::Reverse, collections::BinaryHeap, rc::Rc};

use foldhash::{HashMap, HashSet};
use jiff::SignedDuration;

use super::{LoadAware, clearing::Clearing};
use crate::{
    forecast::usable,
    framework::{Aim, Cycle, Eviction, NodeId, PodId, Purpose, Stop, Verdict},
    load::{Goal, Guest, Host, Load, MoveCost, Objective, Overload, Weight, millionths},
    model::Ground,
    plan::Severity,
    reason::{Cause, Reason},
};

/// Each move within this time makes the next one dearer.
const RECENT: SignedDuration = SignedDuration::from_hours(6);
/// How many weeks of load a cycle may weigh. Only a large cluster that is overloaded all over comes to this.
const MOST_WEEKS_WEIGHED: usize = 1_000_000;

/// A workload on an overloaded node, with an upper bound on what moving it gains.
///
/// Sources only cool and targets only fill, so a gain never grows. An offer that is still the best
/// after being worked out afresh is the best of all, and the others need not be looked at.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    /// Overload that exists now is served first.
    is_real: bool,
    /// In millionths.
    gain: i64,
    /// Its place in its node's victim order, which settles ties.
    rank: Reverse<usize>,
    source: NodeId,
    pod: PodId,
}

enum Choice {
    Move(NodeId),
    Clear(Clearing),
}

pub(super) struct Search<'s, 'a> {
    pub plugin: &'s LoadAware,
    pub objective: Rc<dyn Objective>,
    /// With the moves so far.
    pub load: Rc<Load<'a>>,
    /// Each host's cost as it stands.
    costs: HashMap<NodeId, f64>,
    /// The moves that it has made, by their source.
    made: HashMap<NodeId, usize>,
    /// Hosts on which a move waits for room to be cleared, or from which it will come.
    promised: HashSet<NodeId>,
    weighed: Cell<usize>,
    /// Whether moves may break preferred rules.
    is_urgent: bool,
}

impl<'s, 'a> Search<'s, 'a> {
    pub fn new(plugin: &'s LoadAware, load: Rc<Load<'a>>) -> Self {
        let objective = load.objective();
        let costs = load.hosts().map(|host| (host.id, objective.cost(host, None))).collect();
        Self {
            plugin,
            objective,
            load,
            costs,
            made: HashMap::default(),
            promised: HashSet::default(),
            weighed: Cell::new(0),
            is_urgent: false,
        }
    }

    pub fn has_moved_any(&self) -> bool {
        !self.made.is_empty()
    }

    pub fn run(&mut self, cycle: &mut Cycle<'_, 'a>) -> Result<(), Stop> {
        let outranked = self.take_offers(cycle, self.first_offers(cycle))?;
        // Only a real overload that no other move has ended is worth a preferred rule.
        self.is_urgent = true;
        self.take_offers(cycle, outranked).map(drop)
    }

    /// Returns the offers that a rule stood in the way of.
    fn take_offers(
        &mut self,
        cycle: &mut Cycle<'_, 'a>,
        mut offers: BinaryHeap<Offer>,
    ) -> Result<BinaryHeap<Offer>, Stop> {
        let mut outranked = BinaryHeap::new();
        let least = if self.is_urgent { Overload::Real } else { Overload::Expected };
        while let Some(mut offer) = offers.pop() {
            let Some((source, guest)) = self.load.host(offer.source).zip(self.load.guest(offer.pod)) else {
                continue;
            };
            let overload = self.objective.overload(source);
            if overload < least || self.promised.contains(&offer.source) {
                continue;
            }
            if self.plugin.limits.goal != Goal::Evenness && self.weighed.get() > MOST_WEEKS_WEIGHED {
                cycle.note(
                    Severity::Info,
                    "Only the most promising moves were weighed, as so many nodes are overloaded",
                );
                break;
            }
            match self.choose(cycle, source, guest) {
                Ok((gain, choice)) => {
                    (offer.is_real, offer.gain) = (overload == Overload::Real, millionths(gain));
                    let is_best = offers.peek().is_none_or(|next| *next <= offer);
                    // The gate offers no host again that the reserve has refused, so the next best gets its turn.
                    if !is_best || self.take(cycle, &offer, choice)? == Verdict::Kept(Cause::FailoverReserve)
                    {
                        offers.push(offer);
                    }
                }
                // A host that is fine now has most of its guests in this state, which is no news.
                Err(reason) if overload == Overload::Expected && reason.cause == Cause::NotWorthMoving => {}
                Err(reason) => {
                    let cause = reason.cause;
                    cycle.keep(offer.pod, reason);
                    match cause {
                        Cause::TotalLimit => return Err(Stop::Full),
                        Cause::Outranked => outranked.push(offer),
                        _ => {}
                    }
                }
            }
        }
        Ok(outranked)
    }

    fn first_offers(&self, cycle: &Cycle<'_, 'a>) -> BinaryHeap<Offer> {
        let mut offers = BinaryHeap::new();
        for host in self.load.hosts() {
            let overload = self.objective.overload(host);
            if overload == Overload::None {
                continue;
            }
            let mut pods: Vec<PodId> = cycle.layout().running_on(host.id).collect();
            cycle.order(&mut pods);
            for (rank, guest) in pods.into_iter().filter_map(|pod| self.load.guest(pod)).enumerate() {
                let gain = self.most_gain(cycle, host, guest, &guest.weight());
                if gain > 0.0 || overload > Overload::Expected || cycle.is_explaining(guest.id) {
                    offers.push(Offer {
                        is_real: overload == Overload::Real,
                        gain: millionths(gain),
                        rank: Reverse(rank),
                        source: host.id,
                        pod: guest.id,
                    });
                }
            }
        }
        offers
    }

    /// By how much a host's cost changes with a weight added, times a `sign` of 1 or -1.
    pub fn change(&self, host: &Host, weight: &Weight, sign: f64) -> f64 {
        self.weighed.set(self.weighed.get() + 1);
        self.objective.cost(host, Some((weight, sign))) - self.costs.get(&host.id).copied().unwrap_or(0.0)
    }

    /// The gain if the target took the guest at no cost.
    fn most_gain(&self, cycle: &Cycle<'_, '_>, source: &Host, guest: &Guest<'_>, weight: &Weight) -> f64 {
        -self.change(source, weight, -1.0) - self.price(cycle, source, guest)
    }

    pub fn price(&self, cycle: &Cycle<'_, '_>, source: &Host, guest: &Guest<'_>) -> f64 {
        let (pod, view) = (cycle.layout().pod(guest.id), cycle.view());
        let vm = view.cluster.vm_of(pod);
        let move_cost = MoveCost {
            restarts: vm.is_none(),
            bytes: guest.bytes,
            dirty_rate: cycle
                .usage()
                .of_workload(pod)
                .and_then(|history| usable(history.dirty_rate))
                .unwrap_or(0.0),
            recent_moves: match vm {
                Some(vm) => view.recent_migrations(vm, RECENT),
                None => view.recent_landings(&pod.workload(), RECENT).min(1),
            },
        };
        self.objective.price(self.plugin.aggressiveness, source, guest.evidence) * move_cost.factor()
    }

    /// That of a move off this host.
    pub fn purpose(&self, source: NodeId) -> Purpose {
        let is_real =
            self.load.host(source).is_some_and(|host| self.objective.overload(host) == Overload::Real);
        let ground = if is_real { Ground::Overload } else { Ground::Optional };
        Purpose { ground, ..Purpose::of(if self.is_urgent { Aim::Overload } else { Aim::Load }) }
    }

    /// Whether a guest could leave its host now, if that paid.
    pub fn may_leave(&self, cycle: &Cycle<'_, '_>, source: &Host, guest: &Guest<'_>) -> Result<(), Reason> {
        cycle.gate().check_departure(guest.id, &self.plugin.scope, self.purpose(source.id).ground)?;
        let leaving = cycle.in_flight_from(source.id) + self.made.get(&source.id).unwrap_or(&0);
        self.plugin
            .per_node
            .filter(|most| leaving >= *most)
            .map_or(Ok(()), |most| Err(Cause::SourceLimit.with(format_args!("the limit is {most}"))))
    }

    /// Whether a guest is of a kind that the balancer moves, and is known well enough.
    pub fn is_candidate(&self, cycle: &Cycle<'_, '_>, guest: &Guest<'_>) -> Result<(), Reason> {
        cycle.check(guest.id, &self.plugin.scope)?;
        if guest.is_known() { Ok(()) } else { Err(Cause::NoUsage.into()) }
    }

    /// The hosts that may take a weight, each with what is left of `gain` after its burden, the best first.
    pub fn rank_targets(
        &self,
        cycle: &Cycle<'_, '_>,
        guest: &Guest<'_>,
        weight: &Weight,
        gain: f64,
        except: &[NodeId],
    ) -> Vec<(f64, NodeId)> {
        let (layout, rules) = (cycle.layout(), &cycle.layout().rules(guest.id).node);
        let is_open = |host: &&Host| {
            !except.contains(&host.id)
                && !self.promised.contains(&host.id)
                && self.objective.bar(host, weight).is_none()
        };
        let rank = |host: &Host| {
            let (mut gain, load) = (gain - self.change(host, weight, 1.0), host.load_with(weight, 1.0));
            // From there it would have to migrate once more.
            if layout.node(host.id).is_outdated_for(rules) {
                gain -= self.objective.price(self.plugin.aggressiveness, host, guest.evidence);
            }
            // Among equal gains, the emptier host leaves more room for the next move.
            let fullness = 100.0 * load.cpu.level / host.cores + host.memory_share(&load);
            (Reverse(millionths(gain)), millionths(fullness), host.id)
        };
        let mut targets: Vec<_> = self.load.hosts().filter(is_open).map(rank).collect();
        targets.sort_unstable();
        targets.into_iter().map(|(Reverse(gain), _, node)| (gain as f64 / 1e6, node)).collect()
    }

    /// The first of some ranked targets that the gate would let a pod onto, with its gain.
    pub fn first_fitting(
        &self,
        cycle: &Cycle<'_, '_>,
        pod: PodId,
        targets: &[(f64, NodeId)],
    ) -> Result<(f64, NodeId), Reason> {
        let nodes = targets.iter().map(|(_, node)| *node);
        let fitting = cycle.gate().first_fit(pod, nodes, self.purpose(cycle.layout().home(pod)))?;
        targets.iter().copied().find(|(_, node)| *node == fitting).ok_or_else(|| Cause::NoFit.into())
    }

    /// The best thing to do for a guest, and its gain.
    fn choose(
        &self,
        cycle: &mut Cycle<'_, 'a>,
        source: &Host,
        guest: &Guest<'_>,
    ) -> Result<(f64, Choice), Reason> {
        self.is_candidate(cycle, guest)?;
        let weight = guest.weight();
        let most_gain = self.most_gain(cycle, source, guest, &weight);
        if most_gain <= 0.0 {
            return Err(Cause::NotWorthMoving.into());
        }
        self.may_leave(cycle, source, guest)?;

        cycle.rule_out(guest.id, |node| {
            let Some(host) = self.load.host(node) else { return Some("its load is not known".to_owned()) };
            let costs_more = || {
                (self.change(host, &weight, 1.0) >= most_gain)
                    .then_some("would gain as much overload as the move ends")
            };
            self.objective.bar(host, &weight).or_else(costs_more).map(str::to_owned)
        });
        let mut targets = self.rank_targets(cycle, guest, &weight, most_gain, &[source.id]);
        if targets.is_empty() {
            return Err(Cause::NoFit.with("every other node would be overloaded by it"));
        }
        targets.retain(|(gain, _)| *gain > 0.0);
        if targets.is_empty() {
            return Err(Cause::NotWorthMoving.into());
        }
        let direct = self.first_fitting(cycle, guest.id, &targets);
        let to_beat = direct.as_ref().map_or(0.0, |(gain, _)| *gain);
        // Evenness is not worth two moves for one.
        match (self.plugin.limits.goal != Goal::Evenness && !self.is_urgent)
            .then(|| Clearing::best(self, cycle, guest, &weight, &targets, to_beat))
            .flatten()
        {
            Some((gain, clearing)) => Ok((gain, Choice::Clear(clearing))),
            None => direct.map(|(gain, target)| (gain, Choice::Move(target))),
        }
    }

    fn take(&mut self, cycle: &mut Cycle<'_, 'a>, offer: &Offer, choice: Choice) -> Result<Verdict, Stop> {
        let (Choice::Move(target) | Choice::Clear(Clearing { host: target, .. })) = choice;
        let [from, to] = [offer.source, target].map(|node| &*cycle.layout().node(node).name);
        let hosts = self.load.host(offer.source).zip(self.load.host(target));
        let Some(((source, host), guest)) = hosts.zip(self.load.guest(offer.pod)) else {
            return Ok(Verdict::Kept(Cause::NoUsage));
        };
        let Choice::Clear(Clearing { first, .. }) = choice else {
            let price = self.price(cycle, source, guest);
            let reason = self.objective.describe(source, host, &guest.weight(), [from, to], price);
            return self.make(cycle, offer.pod, target, &reason);
        };
        if let Some((pod, elsewhere)) = first {
            let waiting = cycle.layout().pod(offer.pod);
            let waiting = waiting.vm().unwrap_or_else(|| waiting.key.clone());
            let reason = format!("it makes room on {to} for {waiting}, which is to relieve {from}");
            let verdict = self.make(cycle, pod, elsewhere, &reason)?;
            if verdict == Verdict::Kept(Cause::FailoverReserve) {
                return Ok(verdict);
            }
        }
        cycle.keep(offer.pod, Cause::AwaitingRoom.with(format_args!("on {to}")));
        self.promised.extend([offer.source, target]);
        Ok(Verdict::Kept(Cause::AwaitingRoom))
    }

    fn make(
        &mut self,
        cycle: &mut Cycle<'_, 'a>,
        pod: PodId,
        target: NodeId,
        reason: &str,
    ) -> Result<Verdict, Stop> {
        let source = cycle.layout().home(pod);
        let eviction = Eviction::new(&self.plugin.scope, &reason).to(target).with(self.purpose(source));
        let verdict = cycle.evict(pod, eviction)?;
        if verdict.moved() {
            *self.made.entry(source).or_default() += 1;
            self.load = cycle.load();
            let changed = [source, target].into_iter().filter_map(|node| self.load.host(node));
            self.costs.extend(changed.map(|host| (host.id, self.objective.cost(host, None))));
        }
        Ok(verdict)
    }
}
