//! What it was like for a VM or a node at some past time.

mod verdict;

use descheduler_core::{
    preview::past::{DeschedulerState, Finding, Migrated, Moment, Neighbour, Past, Subject, When},
    reason::Cause,
    score::{CONTENDED, PERIOD_SECONDS},
};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::{
    figure, listed,
    page::{Block, Cell, Chart, ChartMark, Lane, Page, Span, Table, Tone},
    plain, score_line,
    text::count,
    toned,
};

const PERIOD: SignedDuration = SignedDuration::from_secs(PERIOD_SECONDS);
/// A move that begins this long before or after the period is told as what the descheduler did about it.
const ABOUT_THEN: SignedDuration = SignedDuration::from_hours(1);

pub fn past(origin: &str, past: &Past, zone: &TimeZone) -> Page {
    let (subject, focus) = (subject(past), &past.focus);
    let local = |time: Timestamp| time.to_zoned(zone.clone()).strftime("%a %Y-%m-%d %H:%M %Z").to_string();
    let asked = match past.when {
        When::At(time) => format!("at {}", local(time)),
        When::Since(time) => format!("since {}", local(time)),
    };
    let offset = focus.time.to_zoned(zone.clone()).strftime("UTC%:z").to_string();
    let mut page = Page::new(format_args!("{subject} {asked}"), verdict::verdict(past, zone), origin);
    page.facts.push(("Asked", asked.into()));
    page.facts.push(("Zone", format!("{} ({offset})", zone.iana_name().unwrap_or("local")).into()));
    page.figures = readings(past).into_iter().map(|(label, value)| figure(label, value, "")).collect();

    page.section("Over time", [Block::Chart(chart(past, zone))]);
    let rows = readings(past).into_iter().map(|(label, value)| vec![plain(label), value.into()]);
    page.table(
        format!("The five minutes from {}", local(focus.time)),
        Table::new(&["Measure", "Value"], rows),
    );
    if matches!(past.when, When::Since(_)) {
        let row = |(finding, minutes): (&Finding, &i64)| {
            vec![plain(verdict::length(*minutes)), plain(label(*finding))]
        };
        page.table("All of that time", Table::new(&["For", "It was"], past.minutes.iter().rev().map(row)));
    }
    let headers = ["Workload", "Cores", "Usually", "vCPU wait"];
    let neighbours = Table::new(&headers, past.neighbours.iter().map(neighbour)).compact();
    page.table(format!("Busiest on {} then", verdict::host(focus)), neighbours);
    page.section("Migrations", [migrations(past, zone)]);
    page.section("What the descheduler did", descheduler(past, zone));
    page.section(
        "Its score, up to now",
        past.score.iter().map(|score| Block::Text(score_line(score).into())),
    );
    page
}

fn subject(past: &Past) -> String {
    match &past.subject {
        Subject::Vm(key) => format!("vm/{key}"),
        Subject::Node(name) => format!("node/{name}"),
    }
}

fn workload(name: &impl std::fmt::Display, is_vm: bool) -> String {
    format!("{}/{name}", if is_vm { "vm" } else { "pod" })
}

fn clock(time: Timestamp, zone: &TimeZone) -> String {
    time.to_zoned(zone.clone()).strftime("%a %H:%M").to_string()
}

fn label(finding: Finding) -> &'static str {
    match finding {
        Finding::NotRunning => "not running",
        Finding::Calm => "without contention",
        Finding::NoData => "not measured",
        Finding::OverLimit => "over the CPU limit",
        Finding::OwnLimit => "using all its vCPUs",
        Finding::Throttled => "waiting on a host that had room",
        Finding::Migration => "migrating",
        Finding::HostMemory => "on a host short of memory",
        Finding::Contention => "short of CPU on a busy host",
    }
}

fn readings(past: &Past) -> Vec<(&'static str, Span)> {
    let focus = &past.focus;
    let unknown = || Span::new(Tone::Muted, "not measured");
    let share = |percent: Option<f64>, limit: f64| match percent {
        Some(percent) => {
            Span::new(if percent > limit { Tone::Bad } else { Tone::Plain }, format_args!("{percent:.0}%"))
        }
        None => unknown(),
    };
    let mut readings = Vec::new();
    let wait = share(focus.wait_percent, wait_limit());
    if let Subject::Vm(_) = past.subject {
        let of =
            focus.vcpus.map(|vcpus| format!(" of {}", count(vcpus as usize, "vCPU"))).unwrap_or_default();
        let gib = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)).into();
        readings.extend([
            ("Host", focus.host.as_deref().map_or_else(unknown, Span::from)),
            ("Cores in use", focus.cores.map_or_else(unknown, |cores| format!("{cores:.1}{of}").into())),
            ("Memory in use", focus.memory_bytes.map_or_else(unknown, gib)),
            ("vCPU wait", wait),
        ]);
    } else {
        readings.push(("Longest vCPU wait", wait));
    }
    readings.push(("Host CPU", share(focus.host_cpu_percent, past.cpu_limit)));
    readings.push(("Host memory", share(focus.host_memory_percent, 95.0)));
    readings
}

fn wait_limit() -> f64 {
    (100.0 * f64::from(CONTENDED)).round()
}

fn neighbour(it: &Neighbour) -> Vec<Cell> {
    vec![
        plain(workload(&it.name, it.is_vm)),
        plain(format_args!("{:.1}", it.cores)),
        toned(Tone::Muted, format_args!("{:.1}", it.usual_cores)),
        it.wait_percent.map_or_else(Cell::default, |wait| plain(format_args!("{wait:.0}%"))),
    ]
}

fn migrations(past: &Past, zone: &TimeZone) -> Block {
    if past.migrations.is_empty() {
        return Block::Text("None is known, of it or to or from its host, in the hours around.".into());
    }
    let row = |it: &Migrated| {
        let why = match (&it.reason, &it.failure) {
            (Some(reason), Some(failure)) => format!("{reason}; it failed: {failure}"),
            (Some(reason), None) => reason.clone(),
            (None, _) => "its series show it; that may also be a restart".to_owned(),
        };
        vec![
            plain(clock(it.started, zone)),
            plain(workload(&it.name, it.is_vm)),
            plain(&it.from),
            plain(it.to.as_deref().unwrap_or("-")),
            plain(it.origin.as_deref().unwrap_or("not on record")),
            plain(why),
        ]
    };
    let table =
        Table::new(&["Began", "Workload", "From", "To", "Origin", "Why"], past.migrations.iter().map(row));
    Block::Table(table.at_a_glance(20))
}

fn descheduler(past: &Past, zone: &TimeZone) -> Vec<Block> {
    let (mut lines, time) = (Vec::new(), past.focus.time);
    for it in
        past.migrations.iter().filter(|it| it.is_ours && it.started.duration_since(time).abs() <= ABOUT_THEN)
    {
        let verb = if it.failure.is_some() { "tried to move" } else { "moved" };
        lines.push(format!(
            "It {verb} {} off {} at {}.",
            workload(&it.name, it.is_vm),
            it.from,
            clock(it.started, zone)
        ));
    }
    if lines.is_empty() {
        lines.push(
            "No move of its own, to or from that host, is on record within an hour of then.".to_owned(),
        );
    }
    match &past.descheduler {
        Some(state) => lines.extend(hindrances(state)),
        None => lines.push(
            "Prometheus has none of its metrics for then, so what kept it from acting is not known."
                .to_owned(),
        ),
    }
    lines.into_iter().map(|line| Block::Text(line.into())).collect()
}

fn hindrances(state: &DeschedulerState) -> Vec<String> {
    let mut lines = Vec::new();
    if state.was_predictive {
        lines.push("It was in Predictive mode, in which it moves nothing.".to_owned());
    }
    lines.extend(state.paused.iter().map(|reason| format!("It had paused itself, for the reason {reason}.")));
    lines.extend(state.held_by.iter().map(|by| format!("A {} held every move.", by.to_lowercase())));
    if state.moves_to_approve > 0 {
        lines.push(format!(
            "In the whole cluster, {} waited for approval.",
            count(state.moves_to_approve, "move")
        ));
    }
    let why = |(name, workloads): (&String, &usize)| {
        let cause = Cause::ALL.iter().find(|cause| cause.name() == name);
        format!(
            "{} as {}",
            count(*workloads, "workload"),
            cause.map_or(name.as_str(), |cause| cause.summary())
        )
    };
    if !state.kept.is_empty() {
        lines.push(format!(
            "In the whole cluster, its last cycle held back {}.",
            listed(state.kept.iter().map(why))
        ));
    }
    if lines.is_empty() {
        lines.push("It was free to act, and held no workload back.".to_owned());
    }
    lines
}

fn chart(past: &Past, zone: &TimeZone) -> Chart {
    let lane = |title, limit, of: fn(&Moment) -> Option<f64>| Lane {
        title,
        limit,
        values: past.course.iter().map(of).collect(),
    };
    let mut lanes = vec![
        lane("CPU in use, of its own vCPUs", None, |it| {
            Some(100.0 * it.cores? / f64::from(it.vcpus?.max(1)))
        }),
        lane("vCPU wait", Some(wait_limit()), |it| it.wait_percent),
        lane("Host CPU", Some(past.cpu_limit), |it| it.host_cpu_percent),
        lane("Host memory", None, |it| it.host_memory_percent),
    ];
    lanes.retain(|lane| lane.values.iter().any(Option::is_some) || lane.limit.is_some());
    let mark = |it: &Migrated| ChartMark {
        time: it.started,
        is_own: matches!(&past.subject, Subject::Vm(vm) if it.is_vm && *vm == it.name),
        label: format!(
            "{}: {} from {} to {}",
            clock(it.started, zone),
            workload(&it.name, it.is_vm),
            it.from,
            it.to.as_deref().unwrap_or("another host")
        )
        .into(),
    };
    Chart {
        from: past.course.first().map_or(past.focus.time, |first| first.time),
        step: PERIOD,
        zone: zone.clone(),
        focus: past.focus.time,
        lanes,
        marks: past.migrations.iter().map(mark).collect(),
    }
}
