//! The goal `Contention`: no VM waits for CPU, now or at times like those of the past week. Its unit is a core.

use jiff::SignedDuration;

use super::{
    Aggressiveness, Goal, Limits, Objective, Overload,
    host::{Host, Weight, change},
    percent,
};
use crate::{
    duration::roughly,
    forecast::{Demand, Evidence, SLOTS_A_DAY, Week},
    usage::Peaks,
};

/// The present costs from this share of a host below the limit, so that a relieved host is not left at the brink.
const PRESENT_MARGIN: f64 = 0.02;
/// Next week will not be just like the last, so a peak costs from this share of a host below the limit...
const WEEK_MARGIN: f32 = 0.04;
/// ...and that edge is blurred by this much on either side.
const WEEK_BLUR: f32 = 0.1;
/// What an overload that lasts all week weighs, against the same overload now.
const WEEK_WEIGHT: f32 = 4.0;
/// The coming two hours, as they were on earlier days, weigh this many times as much as other hours.
const COMING_SLOTS: usize = 4;
const COMING_WEIGHT: f32 = 3.0;
/// On a small host a core is much, so the price of a `Moderate` move is at most this share of its host.
const HIGHEST_PRICE: f64 = 0.05;
const MODERATE_PRICE: f64 = 0.75;
/// Under `Packing`, the cost of a host that runs any VM. An empty one is used again when that gains more.
const OCCUPIED_COST: f64 = 1.5;
/// A host is idle if it is this share of itself below the limit.
const IDLE_MARGIN: f64 = 0.2;

pub(crate) struct Contention {
    /// A share of a host, from 0 to 1.
    limit: f64,
    /// How many half hours the longest history has.
    pub length: usize,
    weights: Week,
    /// Whether hosts without VMs are to stay so, as under `Packing`.
    packs: bool,
}

struct Excess {
    hours: f64,
    core_hours: f64,
}

impl Contention {
    pub fn new(limits: Limits, length: usize) -> Self {
        let weight = |slot: usize| if slot % SLOTS_A_DAY < COMING_SLOTS { COMING_WEIGHT } else { 1.0 };
        // A few hours cannot stand for a week, so they weigh only as their share of a day.
        let total: f32 = (Peaks::MOST - length.max(SLOTS_A_DAY)..Peaks::MOST).map(weight).sum();
        let share =
            |slot| if slot + length >= Peaks::MOST { WEEK_WEIGHT * weight(slot) / total } else { 0.0 };
        Self {
            limit: limits.cpu / 100.0,
            length,
            weights: Week(std::array::from_fn(share)),
            packs: limits.goal == Goal::Packing,
        }
    }

    fn present_cost(&self, host: &Host, load: &Demand) -> f64 {
        (load.present_cpu() - (self.limit - PRESENT_MARGIN) * host.cores).max(0.0)
    }

    fn week_cost(&self, host: &Host, weight: Option<(&Weight, f64)>) -> f64 {
        const LANES: usize = 8;
        let (more, sign) = weight.map_or((&Week::IDLE, 0.0), |(weight, sign)| (&weight.week, sign as f32));
        let blur = WEEK_BLUR * host.cores as f32;
        let start = (self.limit as f32 - WEEK_MARGIN) * host.cores as f32 - blur;
        let [week, more, weights] =
            [&host.week, more, &self.weights].map(|week| week.0.as_chunks::<LANES>().0);
        // Separate sums, so that the compiler may add several slots at once.
        let mut sums = [0.0; LANES];
        for ((week, more), weights) in week.iter().zip(more).zip(weights) {
            for lane in 0..LANES {
                // A parabola across the blur, and beyond it the excess itself.
                let over = (week[lane] + sign * more[lane] - start).max(0.0);
                let blurred = over.min(2.0 * blur);
                sums[lane] += weights[lane] * (blurred * blurred * (0.25 / blur) + over - blurred);
            }
        }
        sums.iter().sum::<f32>().into()
    }

    /// Memory that requests cover cannot run out, and costs nothing.
    fn memory_cost(host: &Host, load: &Demand) -> f64 {
        if host.is_overcommitted(load) { host.memory_cost(load) * host.cores / 100.0 } else { 0.0 }
    }

    /// What a workload adds to a host's cost.
    pub fn burden(&self, host: &Host, weight: &Weight) -> f64 {
        self.cost(host, Some((weight, 1.0))) - self.cost(host, None)
    }

    /// Its highest share of the week, in percent, and how many half hours ago that was.
    pub fn peak(&self, host: &Host) -> (f64, usize) {
        let (cores, age) = host.week.peak(self.length).unwrap_or_default();
        (percent(cores.into(), host.cores), age)
    }

    /// How far and for how long it is over the limit, going by each half hour's peak.
    fn excess(&self, host: &Host) -> Excess {
        let over = host.week.0[Peaks::MOST - self.length..]
            .iter()
            .map(|cores| f64::from(*cores) - self.limit * host.cores);
        let mut excess = Excess { hours: 0.0, core_hours: 0.0 };
        for cores in over.filter(|cores| *cores > 0.0) {
            excess.hours += 0.5;
            excess.core_hours += 0.5 * cores;
        }
        excess
    }

    /// What a move does to the time that its hosts spend over the limit.
    fn describe_week(
        &self,
        [source, relieved, target, burdened]: [&Host; 4],
        [from, to]: [&str; 2],
    ) -> String {
        let [was, is, had, has] = [source, relieved, target, burdened].map(|host| self.excess(host));
        let (before, after) = (was.core_hours + had.core_hours, is.core_hours + has.core_hours);
        let decimals = usize::from(before.round() == after.round());
        let span = match self.length {
            Peaks::MOST => "a week".to_owned(),
            length => format!(
                "of the last {}",
                roughly(SignedDuration::from_secs(length as i64 * Peaks::STEP_SECONDS))
            ),
        };
        format!(
            "{from}'s workloads go over its CPU limit of {:.0}% for {} hours {span}; the move makes that {}, and \
             takes {to} from {} to {}. Together their demand over the limit goes from {before:.decimals$} to {after:.decimals$} core-hours",
            100.0 * self.limit,
            was.hours,
            is.hours,
            had.hours,
            has.hours,
        )
    }

    /// Its CPU in percent, now or at the week's peak, whichever is higher.
    pub fn highest_share(&self, host: &Host) -> f64 {
        self.peak(host).0.max(self.cpu_share(host))
    }

    /// Whether it is this share of itself below the limit, now and all week, and is not short of memory.
    pub fn has_margin(&self, host: &Host, margin: f64) -> bool {
        self.highest_share(host) <= 100.0 * (self.limit - margin) && !host.is_short_of_memory()
    }
}

impl Objective for Contention {
    fn cost(&self, host: &Host, weight: Option<(&Weight, f64)>) -> f64 {
        let load = weight.map_or(host.load, |(weight, sign)| host.load_with(weight, sign));
        let vms = weight.map_or(host.vms, |(weight, sign)| host.vms_with(weight, sign));
        let occupied =
            if self.packs && vms > 0 { OCCUPIED_COST.min(2.0 * HIGHEST_PRICE * host.cores) } else { 0.0 };
        self.present_cost(host, &load)
            + self.week_cost(host, weight)
            + Self::memory_cost(host, &load)
            + occupied
    }

    fn price(&self, aggressiveness: Aggressiveness, source: &Host, _: Evidence) -> f64 {
        let factor = match aggressiveness {
            Aggressiveness::Conservative => 2.0,
            Aggressiveness::Moderate => 1.0,
            Aggressiveness::Aggressive => 0.4,
        };
        factor * MODERATE_PRICE.min(HIGHEST_PRICE * source.cores)
    }

    fn overload(&self, host: &Host) -> Overload {
        if self.cpu_share(host) > 100.0 * self.limit || host.is_short_of_memory() {
            Overload::Real
        } else if self.has_margin(host, 0.0) {
            Overload::None
        } else {
            Overload::Expected
        }
    }

    fn bar(&self, host: &Host, weight: &Weight) -> Option<&'static str> {
        host.saturated.then_some("has workloads waiting for CPU").or_else(|| host.memory_bar(&weight.demand))
    }

    fn has_headroom(&self, host: &Host, weight: &Weight) -> bool {
        self.bar(host, weight).is_none() && self.has_margin(&host.shifted(weight, 1.0), 0.0)
    }

    fn is_idle(&self, host: &Host) -> bool {
        let is_spare = self.packs && host.vms == 0;
        !host.saturated && !host.memory_pressed && self.has_margin(host, IDLE_MARGIN) && !is_spare
    }

    fn cpu_share(&self, host: &Host) -> f64 {
        percent(host.load.present_cpu(), host.cores)
    }

    fn describe(
        &self,
        source: &Host,
        target: &Host,
        weight: &Weight,
        names @ [from, to]: [&str; 2],
        price: f64,
    ) -> String {
        let (relieved, burdened) = (source.shifted(weight, -1.0), target.shifted(weight, 1.0));
        let present = self.present_cost(source, &source.load) - self.present_cost(source, &relieved.load);
        let week = self.week_cost(source, None) - self.week_cost(&relieved, None);
        let memory = Self::memory_cost(source, &source.load) - Self::memory_cost(source, &relieved.load);
        let (limit, peak) = (100.0 * self.limit, self.peak(source).0);
        if Host::is_short_of_memory(source) && memory > present + week {
            source.describe_memory_move(target, weight, names)
        } else if self.cpu_share(source) > limit && present > 0.0 || peak <= limit {
            let [relief, burden] = [(source, &relieved), (target, &burdened)]
                .map(|(before, after)| change(self.cpu_share(before), self.cpu_share(after)));
            format!(
                "{from} is over its CPU limit of {limit:.0}%; the move takes its CPU demand {relief}, and that of {to} {burden}"
            )
        } else {
            let gain = self.cost(source, None) - self.cost(&relieved, None) - self.burden(target, weight);
            let week = self.describe_week([source, &relieved, target, &burdened], names);
            format!("{week}, and the gain is {:.1} times the move's price", gain / price)
        }
    }
}
