//! Every feature at once, on untidy clusters, before a judge of its own.

mod judge;
mod world;

use descheduler_core::{
    preview::look_ahead,
    replay::{Script, replay},
};
use jiff::{SignedDuration, Timestamp};
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

use self::{
    judge::{Cycle, judge},
    world::{CYCLE_MINUTES, CYCLES, Rule, World, any_world},
};
use crate::{build::*, seeds::seeded};

const INTERVAL: SignedDuration = SignedDuration::from_mins(CYCLE_MINUTES);

fn number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

fn replayed(world: &World, count: usize) -> Vec<Cycle> {
    let (scene, policy) = (world.scene(CYCLE_MINUTES * count as i64), parse(&world.policy()));
    let script = Script { from: minute(0), interval: INTERVAL, events: &Default::default(), places: true };
    let replay = replay(&scene.input(&policy), script, &mut |_, _| {}).unwrap();
    let cycle_at = |time: Timestamp| (time.duration_since(minute(0)).as_mins() / CYCLE_MINUTES) as usize;
    let mut cycles = vec![Cycle::default(); CYCLES];
    for made in &replay.moves {
        cycles[cycle_at(made.time)].moves.push((number(&made.pod.name), number(&made.target)));
    }
    for start in &replay.placements {
        cycles[cycle_at(start.time)].starts.push((number(&start.vm.name), number(&start.target)));
    }
    cycles
}

fn foreseen(world: &World) -> Vec<Vec<(usize, usize)>> {
    let outlook = look_ahead(&world.scene(0).input(&parse(&world.policy())), CYCLES, INTERVAL);
    let mut cycles = vec![Vec::new(); CYCLES];
    for (moves, plan) in cycles.iter_mut().zip(&outlook.plans) {
        moves.extend(
            plan.evictions.iter().map(|it| (number(&it.pod.name), number(it.target.as_ref().unwrap()))),
        );
    }
    cycles
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 200, ..seeded(32) })]

    #[test]
    fn no_limit_is_broken_nothing_loops_and_the_outlook_agrees_with_the_replay(world in any_world()) {
        let cycles = replayed(&world, CYCLES);
        prop_assert_eq!(judge(&world, &cycles), Ok(()));
        prop_assert_eq!(foreseen(&world), cycles.into_iter().map(|cycle| cycle.moves).collect::<Vec<_>>());
    }
}

#[test]
fn the_judge_notices_a_planner_that_is_not_told_of_a_limit() {
    type Blindfold = fn(&mut World);
    let blindfolds: [(Blindfold, &str); 6] = [
        (|world| world.is_capped = false, "a cap is broken"),
        (|world| world.frozen_cycles = 0, "Deny window"),
        (|world| world.closed = None, "closed host"),
        (|world| world.vms.iter_mut().for_each(|vm| vm.rule = Rule::None), "must not move"),
        (|world| world.vms.iter_mut().for_each(|vm| vm.used = vm.requested), "past 95%"),
        (|world| world.vms.iter_mut().for_each(|vm| (vm.requested, vm.used) = (1, 1)), "does not fit"),
    ];
    for (blindfold, complaint) in blindfolds {
        let mut runner = TestRunner::new(seeded(1));
        let is_noticed = (0..200).any(|_| {
            let world = any_world().new_tree(&mut runner).unwrap().current();
            let mut blind = world.clone();
            blindfold(&mut blind);
            judge(&world, &replayed(&blind, 1)).is_err_and(|fault| fault.contains(complaint))
        });
        assert!(is_noticed, "nothing drew the complaint: {complaint}");
    }
}

#[test]
fn the_judge_notices_a_loop() {
    let vm = world::Vm { host: Some(0), cores: 1.0, requested: 1, used: 1, rule: Rule::None };
    let mut world = any_world().new_tree(&mut TestRunner::new(seeded(1))).unwrap().current();
    (world.vms, world.closed, world.frozen_cycles) = (vec![vm], None, 0);
    let to_and_fro = (1..CYCLES).map(|cycle| Cycle { moves: vec![(0, cycle % 2)], starts: Vec::new() });
    assert!(judge(&world, &to_and_fro.collect::<Vec<_>>()).unwrap_err().contains("a loop"));
}
