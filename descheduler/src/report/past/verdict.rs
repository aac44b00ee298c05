//! The answer about a past time, in one sentence.

use descheduler_core::preview::past::{Finding, Moment, Neighbour, Past, Subject, When};
use jiff::tz::TimeZone;

use super::{PERIOD, clock, subject, workload};
use crate::report::{
    listed,
    page::{Span, Tone},
};

/// A neighbour is named if it used this many cores, and this share of what the busiest did.
const LEAST_CORES: f64 = 0.5;
const LEAST_SHARE: f64 = 0.25;
const MOST_NAMED: usize = 3;

pub fn verdict(past: &Past, zone: &TimeZone) -> Span {
    let focus = &past.focus;
    let minutes = past.minutes.get(&focus.finding).copied().unwrap_or(0);
    let time = clock(focus.time, zone);
    let when = match (past.when, focus.finding) {
        (When::At(_), _) => format!("at {time}"),
        (When::Since(_), Finding::NoData | Finding::Migration) => {
            format!("for {}, first at {time}", length(minutes))
        }
        (When::Since(_), Finding::NotRunning) => "in all that time".to_owned(),
        (When::Since(_), Finding::Calm) => format!("at the worst, on {time},"),
        (When::Since(_), _) => format!("for {} in all, and at the worst, on {time},", length(minutes)),
    };
    let sentence = match &past.subject {
        _ if focus.finding == Finding::NoData => no_data(past, &when),
        Subject::Vm(_) => of_vm(past, &when),
        Subject::Node(_) => of_node(past, &when),
    };
    let tone = match focus.finding {
        Finding::Calm if is_over_limit(past) => Tone::Strong,
        Finding::Calm => Tone::Good,
        Finding::Contention | Finding::HostMemory => Tone::Bad,
        Finding::NoData | Finding::OverLimit => Tone::Warn,
        _ => Tone::Strong,
    };
    Span::new(tone, sentence)
}

fn is_over_limit(past: &Past) -> bool {
    past.focus.host_cpu_percent > Some(past.cpu_limit)
}

/// `45 min`, `2 h 5 min`.
pub fn length(minutes: i64) -> String {
    match (minutes / 60, minutes % 60) {
        (0, minutes) => format!("{minutes} min"),
        (hours, 0) => format!("{hours} h"),
        (hours, minutes) => format!("{hours} h {minutes} min"),
    }
}

pub fn host(moment: &Moment) -> &str {
    moment.host.as_deref().unwrap_or("its host")
}

fn percent(share: Option<f64>) -> String {
    share.map_or_else(|| "an unknown share".to_owned(), |share| format!("{share:.0}%"))
}

fn no_data(past: &Past, when: &str) -> String {
    let (name, focus) = (subject(past), &past.focus);
    if past.course.iter().all(|moment| moment.cores.or(moment.host_cpu_percent).is_none()) {
        return format!(
            "This cannot be told: Prometheus has no data on {name} then or in the hours around, so it was not \
             running, was not recorded, or has another name."
        );
    }
    let lacking = match (focus.cores, focus.host_cpu_percent) {
        (None, _) => name,
        (Some(_), None) => format!("{}, the host of {name},", host(focus)),
        (Some(_), Some(_)) => format!("the vCPU wait of {name}, whose host was busy,"),
    };
    let has_rest = matches!(past.when, When::Since(_)) && past.minutes.contains_key(&Finding::Calm);
    let rest = if has_rest { "; the rest of the time shows no contention" } else { "" };
    format!("This cannot be told: Prometheus has no data on {lacking} {when}{rest}.")
}

fn of_vm(past: &Past, when: &str) -> String {
    let (name, focus) = (subject(past), &past.focus);
    let (host, cpu, wait) = (host(focus), percent(focus.host_cpu_percent), percent(focus.wait_percent));
    let cores = focus.cores.unwrap_or(0.0);
    match focus.finding {
        Finding::Contention if focus.wait_percent.is_none() => format!(
            "The host was probably the cause: {when} {host} had {cpu} of its CPU in use{}, but the wait of {name} \
             was not measured.",
            culprits(past)
        ),
        Finding::Contention => format!(
            "The host was the cause: {when} {name} waited for CPU {wait} of the time, as {host} had {cpu} of its \
             CPU in use{}.",
            culprits(past)
        ),
        Finding::HostMemory => format!(
            "The host was probably the cause: {when} {host} was short of memory, with {} in use.",
            percent(focus.host_memory_percent)
        ),
        Finding::Migration => format!("A migration may be the cause: {when} {name} {}.", migration(past)),
        Finding::OwnLimit => format!(
            "The host was not the cause: {when} {name} was at its own limit, using {cores:.1} cores with {} vCPUs \
             that hardly waited.",
            focus.vcpus.unwrap_or(0)
        ),
        Finding::Throttled => format!(
            "The host's load was not the cause: {when} {name} waited for CPU {wait} of the time although {host} had \
             only {cpu} in use, as happens under a CPU limit of the VM's own."
        ),
        Finding::NotRunning => format!("{name} was not running {when}."),
        _ => {
            let waited =
                focus.wait_percent.map(|_| format!(" and waited {wait} of the time")).unwrap_or_default();
            let (link, over) =
                if is_over_limit(past) { ("although", ", over its limit") } else { ("and", "") };
            format!(
                "The host was not the cause: {when} {name} used {cores:.1} cores{waited}, {link} {host} had {cpu} of \
                 its CPU in use{over}."
            )
        }
    }
}

fn of_node(past: &Past, when: &str) -> String {
    let focus = &past.focus;
    let (host, cpu, wait) = (host(focus), percent(focus.host_cpu_percent), percent(focus.wait_percent));
    match focus.finding {
        Finding::Contention => format!(
            "{host} was overloaded: {when} its VMs waited for CPU up to {wait} of the time, as it had {cpu} in use{}.",
            culprits(past)
        ),
        Finding::HostMemory => {
            format!(
                "{host} was short of memory: {when} it had {} in use.",
                percent(focus.host_memory_percent)
            )
        }
        Finding::OverLimit => format!(
            "{host} was over its CPU limit, but no VM is known to have waited: {when} it had {cpu} in use{}.",
            culprits(past)
        ),
        _ => format!("{host} was not overloaded: {when} it had {cpu} of its CPU in use."),
    }
}

fn culprits(past: &Past) -> String {
    let most = past.neighbours.iter().map(|it| it.cores).fold(0.0, f64::max);
    let heavy = past.neighbours.iter().filter(|it| it.cores >= LEAST_CORES.max(LEAST_SHARE * most));
    let describe = |it: &Neighbour| {
        let usual =
            (it.cores > 1.5 * it.usual_cores).then(|| format!(", usually {:.1} there", it.usual_cores));
        format!("{} ({:.1} cores{})", workload(&it.name, it.is_vm), it.cores, usual.unwrap_or_default())
    };
    let names = listed(heavy.take(MOST_NAMED).map(describe));
    if names.is_empty() { names } else { format!(", with {names} the busiest") }
}

fn migration(past: &Past) -> String {
    let (start, end) = (past.focus.time, past.focus.time + PERIOD);
    let mut own =
        past.migrations.iter().filter(|it| matches!(&past.subject, Subject::Vm(vm) if *vm == it.name));
    let Some(it) = own.find(|it| it.overlaps(start, end)) else { return "was migrating".to_owned() };
    let to = it.to.as_deref().unwrap_or("another host");
    match &it.origin {
        Some(origin) => format!("was migrating from {} to {to} ({origin})", it.from),
        None => format!(
            "changed host from {} to {to}, by a migration that is not on record or by a restart",
            it.from
        ),
    }
}
