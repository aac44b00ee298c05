//! `capacity` and the failover reserve against a brute force that shares no code with them.

use std::cell::Cell;

use descheduler_core::{policy::Policy, preview::capacity};
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::json;

use crate::{
    build::*,
    capacity::{down, leaving},
    seeds::seeded,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Ready,
    Cordoned,
    Leaving,
    Down,
}

#[derive(Clone, Debug)]
struct Host {
    state: State,
    size: Size,
    is_in_pool: bool,
}

#[derive(Clone, Copy, Debug)]
struct Size {
    cores: u32,
    gib: u32,
}

#[derive(Clone, Debug)]
struct Vm {
    /// `None` while it is pending.
    host: Option<usize>,
    size: Size,
    needs_pool: bool,
    /// It must be apart from the others of its group, by this topology key.
    apart_by: Option<&'static str>,
}

#[derive(Clone, Debug)]
struct World {
    hosts: Vec<Host>,
    vms: Vec<Vm>,
}

fn worlds() -> impl Strategy<Value = World> {
    let states = [vec![State::Ready; 12], vec![State::Cordoned, State::Leaving, State::Down]].concat();
    let host = (select(states), select(vec![8, 16]), select(vec![64, 100, 100]), prop::bool::weighted(0.6))
        .prop_map(|(state, cores, gib, is_in_pool)| Host { state, size: Size { cores, gib }, is_in_pool });
    let rules =
        (prop::bool::weighted(0.2), select(vec![None, None, None, None, Some(HOST), Some(HOST), Some(ZONE)]));
    let vm = (0..60_usize, select(vec![1, 1, 5]), select(vec![4, 10, 30, 30, 55]), rules);
    (vec(host, 2..=7), vec(vm, 1..=8)).prop_map(|(hosts, vms)| {
        let mut world = World { hosts, vms: Vec::new() };
        for (place, cores, gib, (needs_pool, apart_by)) in vms {
            world.vms.push(Vm { host: None, size: Size { cores, gib }, needs_pool, apart_by });
            let (vm, count) = (world.vms.len() - 1, world.hosts.len());
            let mut hosts = (0..count).map(|step| (place + step) % count).filter(|_| place >= 3);
            world.vms[vm].host = hosts.find(|host| world.fits(vm, *host));
        }
        world
    })
}

fn zone(host: usize) -> usize {
    host % 3
}

impl World {
    fn scene(&self) -> Scene {
        let mut scene = Scene::of([]);
        let amounts =
            |size: Size| json!({"cpu": size.cores.to_string(), "memory": format!("{}Gi", size.gib)});
        for (index, host) in self.hosts.iter().enumerate() {
            let node = node(&format!("n{index}"))
                .label(ZONE, &format!("z{}", zone(index)))
                .label("pool", &host.is_in_pool.to_string())
                .status(json!({"allocatable": amounts(host.size)}));
            scene.put(match host.state {
                State::Ready => node,
                State::Cordoned => node.spec(json!({"unschedulable": true})),
                State::Leaving => leaving(node),
                State::Down => down(node),
            });
        }
        for (index, vm) in self.vms.iter().enumerate() {
            let group = vm.apart_by.map_or("free", |key| if key == HOST { "db" } else { "dc" });
            let mut rules = vm.apart_by.map_or(json!({}), |key| pod_term("podAntiAffinity", group, key));
            if vm.needs_pool {
                rules = rules.with(json!({"nodeSelector": {"pool": "true"}}));
            }
            let node = vm.host.map(|host| format!("n{host}")).unwrap_or_default();
            let [launcher, vmi] = ruled_vm(&format!("{group}-{index}"), &node, &rules);
            let phase = json!({"phase": if vm.host.is_some() { "Running" } else { "Pending" }});
            scene = scene.and([launcher.requests(amounts(vm.size)).status(phase.clone()), vmi.status(phase)]);
        }
        scene
    }

    fn rules_allow(&self, index: usize, host: usize) -> bool {
        let vm = &self.vms[index];
        let is_near =
            |other: usize| other == host || (vm.apart_by == Some(ZONE) && zone(other) == zone(host));
        let is_rival = |(other, it): (usize, &Vm)| {
            other != index
                && vm.apart_by.is_some()
                && it.apart_by == vm.apart_by
                && it.host.is_some_and(is_near)
        };
        (!vm.needs_pool || self.hosts[host].is_in_pool) && !self.vms.iter().enumerate().any(is_rival)
    }

    fn fits(&self, index: usize, host: usize) -> bool {
        let sizes =
            || self.vms.iter().filter(|it| it.host == Some(host)).chain([&self.vms[index]]).map(|it| it.size);
        self.rules_allow(index, host)
            && sizes().map(|it| it.cores).sum::<u32>() <= self.hosts[host].size.cores
            && sizes().map(|it| it.gib).sum::<u32>() <= self.hosts[host].size.gib
    }

    fn counts(&self, vm: usize) -> bool {
        (0..self.hosts.len()).any(|host| Some(host) != self.vms[vm].host && self.rules_allow(vm, host))
    }

    /// `lost` has a bit for each host.
    fn survives(&self, lost: u32) -> bool {
        let is_gone = |host: usize| {
            lost >> host & 1 == 1 || matches!(self.hosts[host].state, State::Down | State::Leaving)
        };
        let (mut after, mut homeless) = (self.clone(), Vec::new());
        for index in (0..self.vms.len()).filter(|index| self.vms[*index].host.is_none_or(is_gone)) {
            after.vms[index].host = None;
            homeless.extend(self.counts(index).then_some(index));
        }
        let open =
            (0..self.hosts.len()).filter(|host| !is_gone(*host) && self.hosts[*host].state == State::Ready);
        after.can_place(&homeless, &open.collect::<Vec<_>>())
    }

    fn can_place(&mut self, vms: &[usize], open: &[usize]) -> bool {
        let Some((&vm, others)) = vms.split_first() else { return true };
        for &host in open {
            if self.fits(vm, host) {
                self.vms[vm].host = Some(host);
                if self.can_place(others, open) {
                    return true;
                }
                self.vms[vm].host = None;
            }
        }
        false
    }

    /// The size of the smallest loss that is too much, if any is.
    fn least_fatal(&self) -> Option<usize> {
        let mut losses: Vec<u32> = (0..1 << self.hosts.len()).collect();
        losses.sort_by_key(|lost| lost.count_ones());
        losses.into_iter().find(|lost| !self.survives(*lost)).map(|lost| lost.count_ones() as usize)
    }
}

fn reserve_holds(scene: &Scene, hosts: usize) -> bool {
    let policy = policy("RemoveFailedPods", json!({}), json!({})).with(json!({"failoverHosts": hosts}));
    let reserve = scene.plan(&policy).failover.unwrap();
    reserve.missing.is_none() && reserve.unproven.is_none()
}

#[test]
fn the_reserve_never_holds_falsely_and_is_seldom_missed_falsely() {
    let (true_yeses, false_noes) = (Cell::new(0), Cell::new(0));
    proptest!(seeded(400), |(world in worlds())| {
        let (scene, least_fatal) = (world.scene(), world.least_fatal());
        for hosts in 1..=3 {
            let (holds, is_true) = (reserve_holds(&scene, hosts), least_fatal.is_none_or(|size| size > hosts));
            prop_assert!(is_true || !holds, "it is said to hold for {hosts}");
            true_yeses.update(|count| count + usize::from(holds));
            false_noes.update(|count| count + usize::from(is_true && !holds));
        }
    });
    assert!(false_noes.get() * 50 < true_yeses.get(), "{false_noes:?} against {true_yeses:?}");
}

#[test]
fn capacity_gives_no_false_yes() {
    proptest!(seeded(40), |(world in worlds())| {
        let found = capacity(&world.scene().input(&Policy::default()));
        let truth = world.least_fatal().map_or(found.hosts.len(), |size| size.saturating_sub(1));
        prop_assert!(found.tolerance.hosts <= truth, "{:?} is more than {truth}", found.tolerance);
        for failure in found.hosts.iter().filter(|failure| failure.crowded_out.is_empty()) {
            prop_assert!(world.survives(1 << failure.name[1..].parse::<u32>().unwrap()), "{failure:?}");
        }
        prop_assert_eq!(found.left_out.len(), (0..world.vms.len()).filter(|vm| !world.counts(*vm)).count());
    });
}

/// Too many hosts to try every set, so only the bound can say yes. With VMs of one size, the truth is a count.
#[test]
fn the_bound_stops_short_of_the_first_fatal_loss() {
    let size = |cores, gib| Size { cores, gib };
    let host = (4..24_u32, 30..200_u32, 0..4_u32).prop_map(|(cores, gib, vms)| (size(cores, gib), vms));
    proptest!(seeded(25), |(hosts in vec(host, 40), cores in 1..4_u32, gib in 5..30_u32)| {
        let (mut world, mut slots) = (World { hosts: Vec::new(), vms: Vec::new() }, Vec::new());
        for (index, (room, vms)) in hosts.into_iter().enumerate() {
            world.hosts.push(Host { state: State::Ready, size: room, is_in_pool: false });
            slots.push((room.cores / cores).min(room.gib / gib) as usize);
            let vm = Vm { host: Some(index), size: size(cores, gib), needs_pool: false, apart_by: None };
            world.vms.extend(vec![vm; slots[index].min(vms as usize)]);
        }
        slots.sort_unstable();
        let is_fatal = |lost: &usize| slots[..slots.len() - lost].iter().sum::<usize>() < world.vms.len();
        let (scene, least_fatal) = (world.scene(), (1..=slots.len()).find(is_fatal).unwrap());
        prop_assert!(!reserve_holds(&scene, least_fatal));
        prop_assert!(least_fatal < 12 || reserve_holds(&scene, 3));
    });
}
