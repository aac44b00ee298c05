//! Follows a replay with plain arithmetic. It shares no code with the planner.

use std::collections::BTreeMap;

use super::world::{Rule, Vm, World};

const HOST_GIB: u32 = 100;
const MOST_MOVES: usize = 5;
const MOST_OFF_A_HOST: usize = 2;
/// To make room, to mend a rule, and to balance.
const MOST_MOVES_OF_A_VM: usize = 3;

/// In one cycle, VMs and hosts by their numbers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cycle {
    pub moves: Vec<(usize, usize)>,
    pub starts: Vec<(usize, usize)>,
}

pub fn judge(world: &World, cycles: &[Cycle]) -> Result<(), String> {
    let mut places: Vec<Option<usize>> = world.vms.iter().map(|vm| vm.host).collect();
    let mut counts = BTreeMap::<usize, usize>::new();
    for (number, cycle) in cycles.iter().enumerate() {
        let fault = |what: String| format!("cycle {number}: {what}");
        check_cycle(world, number, &places, &cycle.moves).map_err(fault)?;
        for &(vm, host) in cycle.moves.iter().chain(&cycle.starts) {
            places[vm] = Some(host);
        }
        for (vm, _) in &cycle.moves {
            let count = counts.entry(*vm).or_default();
            *count += 1;
            if *count > MOST_MOVES_OF_A_VM || 3 * number > 2 * cycles.len() {
                return Err(fault(format!("a loop, as VM {vm} still moves")));
            }
        }
    }
    Ok(())
}

fn check_cycle(
    world: &World,
    number: usize,
    places: &[Option<usize>],
    moves: &[(usize, usize)],
) -> Result<(), String> {
    let off = |host| moves.iter().filter(|(vm, _)| places[*vm] == Some(host)).count();
    if moves.len() > MOST_MOVES || (0..world.hosts).any(|host| off(host) > MOST_OFF_A_HOST) {
        return Err("a cap is broken".to_owned());
    }
    if number < world.frozen_cycles && !moves.is_empty() {
        return Err("a move in the Deny window".to_owned());
    }
    for &(moved, host) in moves {
        let vm = &world.vms[moved];
        // A migrating VM holds its room and its memory on both hosts.
        let is_there = |id: &usize| places[*id] == Some(host) || moves.contains(&(*id, host));
        let during: Vec<&Vm> = (0..places.len()).filter(is_there).map(|id| &world.vms[id]).collect();
        let is_overcommitted = during.iter().any(|it| it.used > it.requested);
        let fault = if places[moved].is_none_or(|source| source == host) {
            "does not run elsewhere"
        } else if vm.rule == Rule::Manual || vm.rule == Rule::Unmigratable {
            "must not move"
        } else if world.closed == Some(host) {
            "goes to a closed host"
        } else if during.iter().map(|it| it.requested).sum::<u32>() > HOST_GIB {
            "does not fit"
        } else if vm.rule == Rule::Apart && during.iter().filter(|it| it.rule == Rule::Apart).count() > 1 {
            "joins a VM that it must avoid"
        } else if vm.rule == Rule::EvenHosts && host % 2 == 1 {
            "leaves its zone"
        } else if is_overcommitted && during.iter().map(|it| it.used).sum::<u32>() > HOST_GIB * 95 / 100 {
            "takes overcommitted memory past 95%"
        } else {
            continue;
        };
        return Err(format!("VM {moved}, sent to host {host}, {fault}"));
    }
    Ok(())
}
