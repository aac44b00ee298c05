//! What can be said of a VM from its own namespace alone.

use serde::Serialize;

use super::rules::words_of;
use crate::{
    model::{Cluster, Dimensions, Key, Level, Name},
    reason::{Cause, Reason},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnVm {
    pub vm: Key,
    /// `None` if it is not running.
    pub node: Option<Name>,
    pub size: Option<Dimensions>,
    pub is_migrating: bool,
    /// Those of its own settings that keep it. The policy, its namespace and the hosts may add more.
    pub obstacles: Vec<Reason>,
    pub rules: Vec<String>,
    pub rules_only_in_template: Vec<String>,
}

/// `None` if there is neither a VirtualMachine nor an instance of that name.
pub fn own_vm(cluster: &Cluster, key: &Key) -> Option<OwnVm> {
    let (vm, machine) = (cluster.vm(key), cluster.machines.get(key));
    if vm.is_none() && machine.is_none() {
        return None;
    }
    let mut obstacles = Vec::new();
    if let Some(vm) = vm.filter(|vm| vm.running) {
        obstacles.extend(vm.migratable.as_ref().err().map(|why| Cause::VmNotMigratable.with(why)));
        if vm.eviction_strategy.is_some_and(|strategy| !strategy.migrates()) {
            obstacles.push(Cause::VmEvictionStrategy.into());
        }
    }
    let opt_outs = cluster.opt_outs(key);
    if opt_outs.refuses_eviction {
        obstacles.push(Cause::OptedOut.into());
    }
    if opt_outs.prefers_no_eviction {
        obstacles.push(Cause::PreferNoEviction.into());
    }
    match machine.and_then(|machine| machine.level).or_else(|| vm?.level) {
        Some(Level::Manual) => obstacles.push(Cause::Manual.into()),
        Some(Level::Disabled | Level::Unreadable) => obstacles.push(Cause::Disabled.into()),
        Some(Level::Automatic) | None => {}
    }
    let rules = vm.map(|vm| words_of(&vm.rules)).unwrap_or_default();
    let mut rules_only_in_template = machine.map(|machine| words_of(&machine.rules)).unwrap_or_default();
    rules_only_in_template.retain(|rule| !rules.contains(rule));
    Some(OwnVm {
        vm: key.clone(),
        node: vm.filter(|vm| vm.running).and_then(|vm| vm.node.clone()),
        size: vm.and_then(Dimensions::of_vm),
        is_migrating: cluster.migrations_of(key).any(|migration| !migration.is_finished()),
        obstacles,
        rules,
        rules_only_in_template,
    })
}
