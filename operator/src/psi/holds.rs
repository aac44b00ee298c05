//! Every reason not to create a MachineConfig that is needed.

use descheduler_core::resource::PsiMachineConfig;
use jiff::SignedDuration;

use super::{
    Inputs, config_name, is_own, moves, own_config, own_configs,
    pools::{Pool, State},
};
use crate::{
    catalog::PSI_MANIFEST,
    finding::{Finding, listed},
};

/// An older list of the VMs that would block a drain is too old to reboot on.
const FRESH: SignedDuration = SignedDuration::from_mins(5);
const MOVES_HELD: &str = "MovesHeld";

/// `busy` says that another role's MachineConfig is on its way.
pub fn check(inputs: &Inputs, pools: &[Pool], role: &str, busy: bool) -> Result<(), Finding> {
    let affected: Vec<&Pool> = pools.iter().filter(|pool| pool.takes(role)).collect();
    for pool in affected.iter().filter(|pool| pool.state == State::Needed) {
        would_work(inputs, pool, role)?;
    }
    let (name, published) = (config_name(role), PSI_MANIFEST.name);
    let rebooted = listed(affected.iter().map(|pool| format!("{} ({} nodes)", pool.name, pool.nodes.len())));
    match inputs.setting() {
        PsiMachineConfig::Always => match moves::passing_hold(&inputs.setup.spec, inputs.now) {
            Some(why) => Err(Finding::new(MOVES_HELD, format!("PSI is off, and {name} is held back: {why}"))),
            None => has_seen_prometheus(inputs, &name),
        },
        PsiMachineConfig::Never => Err(Finding::new(
            "Published",
            format!(
                "PSI is off; applying {name}, from the ConfigMap {published}, reboots the pools {rebooted}"
            ),
        )),
        PsiMachineConfig::Auto if !inputs.is_automatic() => Err(Finding::new(
            "AwaitingAutomaticMode",
            format!(
                "PSI is off; a switch to Automatic would create the MachineConfig {name} and reboot the pools \
                 {rebooted}. It is in the ConfigMap {published}; set spec.psiMachineConfig to Never to prevent that"
            ),
        )),
        PsiMachineConfig::Auto => {
            is_safe(inputs, &affected, &name, busy).map_err(|Finding { reason, message }| {
                let way_on = match moves::passing_hold(&inputs.setup.spec, inputs.now) {
                    Some(_) => format!("It would reboot the pools {rebooted}"),
                    None => format!(
                        "To reboot the pools {rebooted} regardless, set spec.psiMachineConfig to Always"
                    ),
                };
                Finding::new(reason, format!("PSI is off, and {name} is held back: {message}. {way_on}"))
            })?;
            has_seen_prometheus(inputs, &name)
        }
    }
}

pub fn awaiting_render(role: &str) -> Finding {
    let message =
        format!("the MachineConfig {} is created; its pools reboot node by node", config_name(role));
    Finding::new("RollingOut", message)
}

/// The holds that no setting lifts: a reboot would be repeated or in vain, or we cannot tell.
fn would_work(inputs: &Inputs, pool: &Pool, role: &str) -> Result<(), Finding> {
    inputs.facts.failure().map_or(Ok(()), Err)?;
    let (name, ours) = (config_name(role), own_config(role));
    if let Some(why) = inputs.dropped_series() {
        let message = format!("PSI is off, and {name} is held back, as a reboot would be in vain: {why}");
        return Err(Finding::new("SeriesDropped", message));
    }
    let is_new = |name: &str| !pool.pool.sources.iter().any(|source| source == name);
    let added = pool.configs().find(|(name, it)| !is_own(it) && it.psi == Some(true) && is_new(name));
    let edited = pool.last_word(None).filter(|&(other, psi)| {
        Some(psi) != pool.rendered_psi() && !inputs.facts.machine_configs.get(other).is_some_and(is_own)
    });
    if let Some(other) = added.map(|(name, _)| name).or(edited.map(|(name, _)| name)) {
        let message =
            format!("the MachineConfig {other} sets psi=, and the pool {} has yet to render it", pool.name);
        return Err(Finding::new("AdminConfigPending", message));
    }
    if let Some((other, false)) = pool.last_word(Some((&name, &ours))) {
        let message = format!(
            "in the pool {}, psi=0 from the MachineConfig {other} comes after {name} and wins; change it there",
            pool.name
        );
        return Err(Finding::new("Overridden", message));
    }
    match inputs.facts.machine_configs.get(&name) {
        None => Ok(()),
        Some(existing) if is_own(existing) && existing.psi == ours.psi => Err(awaiting_render(role)),
        Some(_) => {
            let message =
                format!("the MachineConfig {name} does not give the pool {} psi=1; change it", pool.name);
            Err(Finding::new("Overridden", message))
        }
    }
}

/// Until the descheduler has asked Prometheus, we cannot tell whether the series would be dropped.
fn has_seen_prometheus(inputs: &Inputs, name: &str) -> Result<(), Finding> {
    let message = format!(
        "PSI is off, and {name} is held back until the descheduler has found its nodes in Prometheus"
    );
    inputs.coverage().map(drop).ok_or_else(|| Finding::new("AwaitingReport", message))
}

fn is_safe(inputs: &Inputs, affected: &[&Pool], name: &str, busy: bool) -> Result<(), Finding> {
    let hold = |reason, message: &str| Err(Finding::new(reason, message));
    if own_configs(inputs.facts).any(|own| own == name) {
        return hold("DeletedBefore", "it was created once, and someone deleted it");
    }
    if inputs.inherited {
        return hold("TakenOver", "the spec is as it was when it was taken over from another operator");
    }
    let (spec, now) = (&inputs.setup.spec, inputs.now);
    let nodes = affected.iter().map(|pool| pool.nodes.len()).sum();
    let held = moves::passing_hold(spec, now).or_else(|| moves::standing_hold(spec));
    if let Some(why) = held.or_else(|| moves::coming_hold(spec, now, nodes)) {
        return hold(MOVES_HELD, &format!("a reboot moves every VM, and {why}"));
    }
    if inputs.facts.nodes.len() == 1 {
        return hold("SingleNode", "the cluster's only node would reboot, with all that runs on it");
    }
    if busy {
        return hold("PoolUpdating", "another pool is being updated first");
    }
    for Pool { name, pool, nodes, .. } in affected {
        let (reason, state) = if pool.degraded {
            ("PoolDegraded", "degraded")
        } else if pool.paused {
            ("PoolPaused", "paused")
        } else if pool.is_behind() || nodes.values().any(|node| node.updating) {
            ("PoolUpdating", "being updated")
        } else if pool.unavailable > 0 || nodes.values().any(|node| !node.in_service) {
            ("PoolShortOfNodes", "short of a node that is cordoned or not ready")
        } else {
            continue;
        };
        return hold(reason, &format!("the pool {name} is {state}"));
    }

    let fresh = inputs.report.filter(|report| {
        report.paused.is_none()
            && report.last_cycle.as_ref().is_some_and(|cycle| inputs.now.duration_since(cycle.time) < FRESH)
    });
    let Some(blockers) = fresh.and_then(|report| report.drain_blockers.as_ref()) else {
        return hold("AwaitingReport", "the descheduler's next cycle must show that every VM can be drained");
    };
    let drained = |node: &str| affected.iter().any(|pool| pool.nodes.contains_key(node));
    match blockers.iter().find(|blocker| drained(&blocker.node)) {
        Some(it) => hold("DrainBlocked", &format!("{} cannot leave {}: {}", it.vm, it.node, it.why)),
        None => Ok(()),
    }
}
