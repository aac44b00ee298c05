//! `KubevirtMigrationAware`: lets a VM rest after a migration, and for longer the more it has moved.

use jiff::SignedDuration;
use serde::Deserialize;

use crate::{
    duration::{GoDuration, after},
    framework::{Filter, PreEvictionFilter, Problem, Roles, Setup, View},
    model::{Pod, Vm},
    reason::{Cause, Reason},
};

pub(crate) const DEFAULT_COOLDOWN: SignedDuration = SignedDuration::from_mins(15);
pub(crate) const DEFAULT_MAX_COOLDOWN: SignedDuration = SignedDuration::from_hours(6);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    migration_cooldown: GoDuration,
    max_migration_cooldown: GoDuration,
    migration_history_window: GoDuration,
}

#[derive(Clone, Copy)]
struct Cooldown {
    base: SignedDuration,
    longest: SignedDuration,
    window: SignedDuration,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    let or_default = |key, given: GoDuration, default| match given.0 {
        SignedDuration::ZERO => Ok(default),
        negative if negative.is_negative() => Err(Problem::new(key, "must not be negative")),
        given => Ok(given),
    };
    let cooldown = Cooldown {
        base: or_default("migrationCooldown", args.migration_cooldown, DEFAULT_COOLDOWN)?,
        longest: or_default("maxMigrationCooldown", args.max_migration_cooldown, DEFAULT_MAX_COOLDOWN)?,
        window: or_default(
            "migrationHistoryWindow",
            args.migration_history_window,
            SignedDuration::from_hours(48),
        )?,
    };
    if cooldown.longest < cooldown.base {
        let (longest, base) = (GoDuration(cooldown.longest), GoDuration(cooldown.base));
        return Err(Problem::new(
            "maxMigrationCooldown",
            format!("{longest} is shorter than migrationCooldown, {base}"),
        ));
    }
    Ok(Roles { is_rest: true, ..Roles::default() }.filter(cooldown).pre_eviction_filter(cooldown))
}

impl Filter for Cooldown {
    fn filter(&self, pod: &Pod, view: &View<'_>) -> Result<(), Reason> {
        if view.cluster.vm_of(pod).is_some_and(Vm::is_copying) { Err(Cause::Moving.into()) } else { Ok(()) }
    }
}

impl PreEvictionFilter for Cooldown {
    fn pre_eviction_filter(&self, pod: &Pod, view: &View<'_>) -> Result<(), Reason> {
        let Some((vm, last)) = view.cluster.vm_of(pod).and_then(|vm| Some((vm, vm.last_migration.as_ref()?)))
        else {
            return Ok(());
        };
        let Some(ended) = last.ended else { return Ok(()) };
        let took = last.started.map_or(SignedDuration::ZERO, |started| ended.duration_since(started));
        let doublings = view.recent_migrations(vm, self.window).saturating_sub(1).min(30) as u32;
        let cooldown = self.base.max(took).saturating_mul(2_i32.pow(doublings)).min(self.longest);
        if view.age(ended) >= cooldown {
            return Ok(());
        }
        let reason = Cause::Cooldown.with(format_args!(
            "resting for {}, until {:.0}",
            GoDuration(cooldown),
            after(ended, cooldown)
        ));
        Err(Reason { cooldown: Some(GoDuration(cooldown)), ..reason })
    }
}
