//! Rehearses one loss after another. Nothing moves or is preempted but the workloads that have lost their host.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    amounts::{Amounts, CPU, MEMORY},
    table::{ResourceTable, Restartable},
    ties::clashes,
};
use crate::{
    layout::{Layout, NodeId},
    model::Pod,
    placement::{Misfit, Misfits},
    reason::{Cause, Reason},
    simulation::Simulation,
};

/// How often the workload that found no place is given the first choice.
const RETRIES: usize = 3;

/// What becomes of the workloads that need a host.
#[derive(Default)]
pub(crate) struct Outage<'a> {
    pub restarted: Vec<(Restartable<'a>, NodeId)>,
    pub stranded: Vec<(Restartable<'a>, Reason)>,
}

#[derive(Clone, Copy, PartialEq)]
enum HostOrder {
    /// As the scheduler tends to choose.
    Roomiest,
    Tightest,
}

/// A host's free memory and CPU, and its index.
type RoomKey = (i64, i64, usize);

pub(crate) struct LossRehearsal<'s, 'a> {
    pub(super) table: &'s ResourceTable<'a>,
    /// By node.
    rooms: Vec<Amounts>,
    /// The hosts that take workloads.
    open: BTreeSet<RoomKey>,
    /// By node, whether it takes workloads before any loss.
    is_open: Vec<bool>,
    /// By node, whether its workloads need another host already.
    is_gone: Vec<bool>,
    /// By node, its workloads. It is filled only for those who ask about them all.
    residents: Vec<Vec<usize>>,
}

/// One attempt to place some workloads.
struct Trial<'a> {
    choice: HostOrder,
    /// Whether some rule is about other workloads, so that the layout has to show where they are.
    has_ties: bool,
    /// Whether it goes on after a workload has found no place, and says why.
    is_thorough: bool,
    placed: Vec<(usize, NodeId)>,
    pending: Vec<(&'a Pod, NodeId)>,
    stranded: Vec<(usize, Reason)>,
}

impl<'s, 'a> LossRehearsal<'s, 'a> {
    pub(super) fn new(table: &'s ResourceTable<'a>, layout: &Layout<'a>, switched_off: &[NodeId]) -> Self {
        let is_away = |id| layout.state(id).is_away();
        let mut is_gone: Vec<bool> = layout.nodes().map(is_away).collect();
        for node in switched_off {
            is_gone[node.index()] = true;
        }
        let takes_workloads =
            |id: NodeId| !is_gone[id.index()] && !layout.is_closed(id) && !layout.is_opaque(id);
        let is_open: Vec<bool> = layout.nodes().map(takes_workloads).collect();
        let rooms = table.hosts.iter().map(|host| host.room.clone()).collect();
        let mut rehearsal =
            Self { table, rooms, open: BTreeSet::new(), is_open, is_gone, residents: Vec::new() };
        rehearsal.open =
            layout.nodes().filter(|id| rehearsal.is_open(*id)).map(|id| rehearsal.rank(id)).collect();
        rehearsal
    }

    /// Whether it is down, leaving or switched off.
    pub fn is_gone(&self, node: NodeId) -> bool {
        self.is_gone[node.index()]
    }

    pub fn is_open(&self, node: NodeId) -> bool {
        self.is_open[node.index()]
    }

    /// Those that have no other possible host even when all are up.
    pub fn barred(&self) -> &'s [Restartable<'a>] {
        &self.table.barred
    }

    /// The open hosts that some VM could use or, where there is no VM, some workload.
    pub fn usable_hosts(&self, layout: &Layout<'a>) -> Vec<NodeId> {
        let workloads = || self.table.workloads.iter();
        let vms = workloads().filter(|it| it.subject.is_some_and(|it| it.pod(layout).runs_vm()));
        let mut classes: BTreeSet<usize> = vms.map(|it| it.class).collect();
        if classes.is_empty() {
            classes = workloads().map(|it| it.class).collect();
        }
        let reaches: BTreeSet<usize> = classes.into_iter().map(|it| self.table.classes[it].reach).collect();
        let is_usable =
            |id: NodeId| reaches.is_empty() || reaches.iter().any(|it| self.table.reaches[*it][id.index()]);
        layout.nodes().filter(|id| self.is_open(*id) && is_usable(*id)).collect()
    }

    /// Restarts the workloads of `lost`, together with those that need a host already.
    pub fn lose(&mut self, simulation: &mut Simulation<'a>, lost: &[NodeId]) -> Outage<'a> {
        let mut workloads =
            self.workloads_on(lost.iter().filter(|it| !self.is_gone(**it)).copied().collect());
        workloads.extend(self.residents.last().into_iter().flatten());
        self.outage(simulation, lost, workloads)
    }

    /// Restarts only the workloads of `lost`.
    pub fn lose_only(&mut self, simulation: &mut Simulation<'a>, lost: &[NodeId]) -> Outage<'a> {
        let workloads = self.workloads_on(lost.to_vec());
        self.outage(simulation, lost, workloads)
    }

    fn workloads_on(&mut self, nodes: Vec<NodeId>) -> Vec<usize> {
        if self.residents.is_empty() {
            // The one list more is of those that need a host already.
            self.residents = vec![Vec::new(); self.rooms.len() + 1];
            for (index, workload) in self.table.workloads.iter().enumerate() {
                if let Some(host) = workload.host {
                    self.residents[host.index()].push(index);
                }
                if self.is_homeless(index) {
                    self.residents[self.rooms.len()].push(index);
                }
            }
        }
        nodes.into_iter().flat_map(|node| &self.residents[node.index()]).copied().collect()
    }

    fn outage(
        &mut self,
        simulation: &mut Simulation<'a>,
        lost: &[NodeId],
        workloads: Vec<usize>,
    ) -> Outage<'a> {
        let trial = self.rehearse(simulation, lost, workloads, true);
        let subject = |workload: usize| self.table.workloads[workload].subject;
        Outage {
            restarted: trial.placed.into_iter().filter_map(|(it, node)| Some((subject(it)?, node))).collect(),
            stranded: trial.stranded.into_iter().filter_map(|(it, why)| Some((subject(it)?, why))).collect(),
        }
    }

    pub(super) fn survives(
        &mut self,
        simulation: &mut Simulation<'a>,
        lost: &[NodeId],
        workloads: Vec<usize>,
    ) -> bool {
        workloads.is_empty() || self.rehearse(simulation, lost, workloads, false).stranded.is_empty()
    }

    pub(super) fn is_homeless(&self, workload: usize) -> bool {
        let workload = &self.table.workloads[workload];
        matches!(workload.subject, Some(Restartable::Pending(_)))
            || workload.host.is_some_and(|it| self.is_gone(it))
    }

    pub(super) fn room(&self, node: NodeId) -> &Amounts {
        &self.rooms[node.index()]
    }

    /// The open hosts that have the memory for `need`, those with the most first.
    pub(super) fn roomiest(&self, need: &Amounts) -> impl DoubleEndedIterator<Item = NodeId> {
        self.open.range((need.0[MEMORY], i64::MIN, 0)..).rev().map(|(.., index)| self.table.hosts[*index].id)
    }

    fn rank(&self, node: NodeId) -> RoomKey {
        let room = &self.room(node).0;
        (room[MEMORY].max(0), room[CPU], node.index())
    }

    /// Places the largest first. The rooms and the simulation end as they were.
    fn rehearse(
        &mut self,
        simulation: &mut Simulation<'a>,
        lost: &[NodeId],
        mut workloads: Vec<usize>,
        is_thorough: bool,
    ) -> Trial<'a> {
        let table = self.table;
        workloads
            .sort_by_key(|it| (table.class_of(*it).ties.follows, Reverse(&table.workloads[*it].need), *it));
        let has_ties = workloads.iter().any(|it| table.class_of(*it).ties.are_any());
        let closed: Vec<RoomKey> =
            lost.iter().map(|node| self.rank(*node)).filter(|it| self.open.contains(it)).collect();
        for rank in &closed {
            self.open.remove(rank);
        }
        let trial = simulation.without_trace(|simulation| {
            if has_ties {
                let gone = table.hosts.iter().map(|host| host.id).filter(|id| self.is_gone(*id));
                gone.chain(lost.iter().copied()).for_each(|node| simulation.fail(node));
            }
            let mut run = |workloads: &[usize], choice, is_thorough| {
                let (placed, pending, stranded) = Default::default();
                let mut trial = Trial { choice, has_ties, is_thorough, placed, pending, stranded };
                self.trial(simulation, workloads, &mut trial);
                trial
            };
            let (mut order, mut trial) = (workloads.clone(), run(&workloads, HostOrder::Roomiest, false));
            for _ in 0..RETRIES {
                let Some(&(unlucky, _)) = trial.stranded.first() else { return trial };
                if trial.choice == HostOrder::Tightest {
                    order.sort_by_key(|it| *it != unlucky);
                }
                trial = run(&order, HostOrder::Tightest, false);
            }
            if is_thorough && !trial.stranded.is_empty() {
                run(&workloads, HostOrder::Tightest, true)
            } else {
                trial
            }
        });
        self.open.extend(closed);
        trial
    }

    fn trial(&mut self, simulation: &mut Simulation<'a>, workloads: &[usize], trial: &mut Trial<'a>) {
        let (table, start) = (self.table, simulation.checkpoint());
        let mut needs = workloads.iter().map(|it| &table.workloads[*it].need);
        let Some(mut least) = needs.next().cloned() else { return };
        needs.for_each(|need| least.combine(need, i64::min));
        // Hosts that can take none of these any more, and that no search need look at again.
        let mut full = Vec::new();
        for &index in workloads {
            let workload = &table.workloads[index];
            let Some(target) = self.find_host(simulation.layout(), index, trial) else {
                let reason = self.explain(simulation.layout(), index, trial, &full);
                trial.stranded.push((index, reason));
                if trial.is_thorough {
                    continue;
                }
                break;
            };
            self.open.remove(&self.rank(target));
            self.rooms[target.index()].shift(&workload.need, -1);
            if self.room(target).shortage(&least).is_none() {
                self.open.insert(self.rank(target));
            } else {
                full.push(target);
            }
            trial.placed.push((index, target));
            match workload.subject.filter(|_| trial.has_ties) {
                Some(Restartable::Bound(id)) => simulation.settle(id, target),
                Some(Restartable::Pending(pod)) => trial.pending.push((pod, target)),
                None => {}
            }
        }
        for &(index, target) in &trial.placed {
            self.open.remove(&self.rank(target));
            self.rooms[target.index()].shift(&table.workloads[index].need, 1);
            self.open.insert(self.rank(target));
        }
        simulation.rollback(start);
    }

    fn find_host(&self, layout: &Layout<'a>, index: usize, trial: &Trial<'a>) -> Option<NodeId> {
        let (workload, class) = (&self.table.workloads[index], self.table.class_of(index));
        let reach = &self.table.reaches[class.reach];
        let tied =
            workload.subject.filter(|_| class.ties.are_any()).map(|subject| (subject, subject.fit(layout)));
        let will_do = |node: &NodeId| {
            reach[node.index()]
                && self.room(*node).shortage(&workload.need).is_none()
                && tied.as_ref().is_none_or(|(subject, fit)| {
                    fit.objections(*node).next().is_none()
                        && !trial.pending.iter().any(|pending| clashes(layout, (*subject, *node), *pending))
                })
        };
        match trial.choice {
            HostOrder::Roomiest => self.roomiest(&workload.need).find(will_do),
            HostOrder::Tightest => self.roomiest(&workload.need).rfind(will_do),
        }
    }

    /// What each host that is left has against a workload.
    fn explain(&self, layout: &Layout<'a>, index: usize, trial: &Trial<'a>, full: &[NodeId]) -> Reason {
        let (table, workload, class) = (self.table, &self.table.workloads[index], self.table.class_of(index));
        let Some(subject) = workload.subject.filter(|_| trial.is_thorough) else {
            return Cause::NoFit.into();
        };
        let is_alike = |other: usize| table.workloads[other].class == workload.class && !class.ties.are_any();
        if let Some((_, reason)) = trial.stranded.last().filter(|(other, _)| is_alike(*other)) {
            return reason.clone();
        }
        let (fit, mut misfits) = (subject.fit(layout), Misfits::default());
        let mut hosts: Vec<NodeId> = self.open.iter().map(|(.., index)| table.hosts[*index].id).collect();
        hosts.extend(full);
        for node in hosts {
            let shortage =
                self.room(node).shortage(&workload.need).filter(|_| table.reaches[class.reach][node.index()]);
            let misfit = shortage.map(|dimension| Misfit::Insufficient(table.dimensions[dimension].name()));
            let misfit = misfit.or_else(|| fit.objections(node).next());
            misfits.count(
                misfit.unwrap_or(Misfit::Unsuitable("is taken by a pending VM that it must be apart from")),
            );
        }
        Cause::NoFit.with(misfits)
    }
}
