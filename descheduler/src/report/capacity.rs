//! Which failures the cluster survives, and what still fits.

use descheduler_core::preview::{Capacity, Failure, Largest, Stranded};

use super::{
    Situation, after_dead_hosts, figure, listed, new_page, notices, number,
    page::{Block, Cell, Page, Span, Table, Tone},
    plain,
    text::count,
    toned, workloads,
};

const GLANCE: usize = 20;

pub fn capacity(situation: &Situation, answer: &Capacity) -> Page {
    let Capacity { hosts, zones, tolerance, largest_now, largest_after_rearranging, notes, .. } = answer;
    let verdict = verdict(answer);
    let tone = verdict.tone;
    let mut page = new_page("Capacity", after_dead_hosts(situation, verdict), situation);
    for host in &answer.absent {
        let (state, vms) = (host.state.to_string().to_lowercase(), count(host.vms, "VM"));
        let notice = format!("{} is {state}: it is no room, and its workloads need some ({vms})", host.name);
        page.notices.push(Span::new(Tone::Warn, notice));
    }
    if !answer.pending.is_empty() {
        let notice = format!("Room is needed for {} too", count(answer.pending.len(), "pending VM"));
        page.notices.push(Span::new(Tone::Warn, notice));
    }
    page.notices.extend(notices(None, notes));
    if !answer.left_out.is_empty() {
        let barred = count(answer.left_out.len(), "workload");
        let notice = format!("The count leaves out {barred} that could restart on no other node");
        page.notices.push(Span::new(Tone::Warn, notice));
    }
    if !tolerance.is_exhaustive {
        let notice = format!("The loss of {} is not proven either way", count(tolerance.hosts + 1, "host"));
        page.notices.push(Span::new(Tone::Muted, notice));
    }
    match hosts.iter().find_map(|host| host.peak.as_ref()).map(|peak| peak.hours) {
        None => page.notices.push(Span::new(Tone::Muted, "No use was measured, so no peak is given")),
        Some(hours @ ..160.0) => {
            page.notices.push(Span::new(
                Tone::Muted,
                format_args!("The peaks are those of only {hours} h of history"),
            ));
        }
        Some(_) => {}
    }

    let gib = |it: &Option<Largest>| {
        it.as_ref().map_or("none".to_owned(), |it| format!("{} GiB", it.size.memory >> 30))
    };
    page.figures = vec![
        figure(
            "Hosts that can be down",
            Span::new(tone, number(tolerance.hosts)),
            format!("of {}", number(hosts.len())),
        ),
        figure("Largest VM now", gib(largest_now), "with no move"),
        figure("Largest VM after moves", gib(largest_after_rearranging), "see plan --fit-size"),
    ];
    let fits =
        [("now", largest_now), ("after rearranging", largest_after_rearranging)].map(|(when, largest)| {
            let cells = match largest {
                Some(it) => [toned(Tone::Strong, it.size), plain(&it.node), plain(it.moves)],
                None => [toned(Tone::Warn, "none"), Cell::default(), Cell::default()],
            };
            [plain(when)].into_iter().chain(cells).collect()
        });
    page.table("The largest VM that fits", Table::new(&["When", "Size", "On", "Moves"], fits));
    page.section("If a host fails", [failures("Host", hosts)]);
    page.section("If a zone fails", [failures("Zone", zones)]);
    let row = |without: &str, it: &Stranded| {
        let detail = toned(Tone::Muted, it.reason.detail.as_deref().unwrap_or_default());
        vec![plain(without), plain(workloads::name(&situation.cluster, &it.pod)), detail]
    };
    let table = |first, rows: Vec<Vec<Cell>>| {
        [Block::Table(Table::new(&[first, "Workload", "The other nodes"], rows).at_a_glance(10))]
    };
    let mut crowded_out: Vec<_> = answer.without_place.iter().map(|it| row("any more failing", it)).collect();
    for failure in hosts.iter().chain(zones) {
        let is_new = |it: &&Stranded| !answer.without_place.iter().any(|known| known.pod == it.pod);
        crowded_out.extend(failure.crowded_out.iter().filter(is_new).map(|it| row(&failure.name, it)));
    }
    page.section("Would find no room", table("Without", crowded_out));
    let host_of = |it: &Stranded| situation.cluster.pod(&it.pod).and_then(|pod| pod.node.as_deref());
    let left_out = answer.left_out.iter().map(|it| row(host_of(it).unwrap_or("(pending)"), it));
    page.section("Barred from every other node", table("On", left_out.collect()));
    page
}

fn verdict(Capacity { hosts, tolerance, without_place, .. }: &Capacity) -> Span {
    let fatal: Vec<&Failure> = hosts.iter().filter(|host| !host.crowded_out.is_empty()).collect();
    let bad = |text: String| Span::new(Tone::Bad, text);
    let loss = match (tolerance.hosts, fatal.len()) {
        _ if hosts.is_empty() => return bad("The cluster has no ready host.".to_owned()),
        _ if !without_place.is_empty() => {
            let workloads = count(without_place.len(), "workload");
            return bad(format!("The cluster has too little room already: there is none for {workloads}."));
        }
        (0, 0) if tolerance.is_exhaustive => {
            let names = listed(&tolerance.too_many);
            return bad(format!("The cluster has too little room to lose {names}."));
        }
        (0, 0) => {
            return Span::new(
                Tone::Warn,
                "It is not proven that the cluster can lose a host, as some pods or volumes are not in view.",
            );
        }
        (0, few @ ..=3) => {
            let (names, any) =
                (listed(fatal.iter().map(|it| it.name.to_string())), if few > 1 { "any of " } else { "" });
            return bad(format!("The cluster has too little room to lose {any}{names}."));
        }
        (0, many) => {
            return bad(format!(
                "The cluster has too little room to lose any of {many} of its {} hosts.",
                hosts.len()
            ));
        }
        (1, _) => "any one host".to_owned(),
        (several, _) => format!("any {} hosts at once", number(several)),
    };
    let peak = hosts.iter().filter_map(highest_cpu).chain(tolerance.peak_cpu).fold(0.0, f64::max);
    if peak > 100.0 {
        let shortage = format!("CPU would then run short, at {}% in the week's peak", peak.round());
        return Span::new(
            Tone::Warn,
            format_args!("The workloads could restart after the loss of {loss}, but {shortage}."),
        );
    }
    Span::new(Tone::Good, format_args!("The cluster has the room to lose {loss}."))
}

fn highest_cpu(failure: &Failure) -> Option<f64> {
    failure.peak.as_ref().map(|peak| peak.cpu.max(peak.busiest_cpu))
}

/// The worst first.
fn failures(kind: &'static str, failures: &[Failure]) -> Block {
    let mut failures: Vec<&Failure> = failures.iter().collect();
    failures.sort_by(|a, b| a.survives.cmp(&b.survives).then(b.memory.total_cmp(&a.memory)));
    let gauge =
        |percent: f64| Cell { span: format!("{}%", percent.round()).into(), gauge: Some((percent, percent)) };
    let row = |it: &Failure| {
        let troubles = [(it.crowded_out.len(), "without room"), (it.barred.len(), "barred")];
        let troubles = troubles.into_iter().filter(|(number, _)| *number > 0);
        let answer = match it.survives {
            true if highest_cpu(it) > Some(100.0) => toned(Tone::Warn, "yes, but short of CPU"),
            true => toned(Tone::Good, "yes"),
            false => toned(
                Tone::Bad,
                format_args!("no: {}", listed(troubles.map(|(n, what)| format!("{n} {what}")))),
            ),
        };
        let (together, busiest) = it.peak.as_ref().map_or_else(Default::default, |peak| {
            let tone = if peak.busiest_cpu > 100.0 { Tone::Warn } else { Tone::Plain };
            (gauge(peak.cpu), toned(tone, format_args!("{} at {}%", peak.busiest, peak.busiest_cpu.round())))
        });
        vec![plain(&it.name), plain(it.workloads), answer, gauge(it.memory), together, busiest]
    };
    let headers = [kind, "Workloads", "All restart", "Memory of the rest", "Peak CPU of the rest", "Busiest"];
    Block::Table(Table::new(&headers, failures.into_iter().map(row)).compact().at_a_glance(GLANCE))
}
