//! Which failures the cluster survives, and what still fits.

use descheduler_core::preview::{Capacity, Failure, Largest, Stranded, Tolerance};

use super::{
    Situation, figure, listed, new_page, notices, number,
    page::{Block, Cell, Page, Span, Table, Tone},
    plain,
    text::count,
    toned, workloads,
};

const GLANCE: usize = 20;

pub fn capacity(situation: &Situation, answer: &Capacity) -> Page {
    let Capacity { hosts, zones, tolerance, largest_now, largest_after_rearranging, notes } = answer;
    let mut page = new_page("Capacity", verdict(hosts, tolerance), situation);
    page.notices = notices(None, notes);
    if let barred @ 1.. = hosts.iter().map(|host| host.barred.len()).sum() {
        let barred = count(barred, "workload");
        let notice = format!("{barred} could restart on no other node, however much room there were");
        page.notices.push(Span::new(Tone::Warn, notice));
    }
    if !tolerance.is_exhaustive {
        let notice = format!("Of the sets of {} hosts, only the likely worst were tried", tolerance.hosts);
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
    let tone = if tolerance.hosts > 0 { Tone::Good } else { Tone::Bad };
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
    page.section(
        "The largest VM that fits",
        [Block::Table(Table::new(&["When", "Size", "On", "Moves"], fits))],
    );
    page.section("If a host fails", [failures("Host", hosts)]);
    page.section("If a zone fails", [failures("Zone", zones)]);
    let stranded = |of: fn(&Failure) -> &Vec<Stranded>| {
        let all =
            hosts.iter().chain(zones).flat_map(|failure| of(failure).iter().map(move |it| (failure, it)));
        let rows = all.map(|(failure, it)| {
            let detail = it.reason.detail.as_deref().unwrap_or_default();
            vec![
                plain(&failure.name),
                plain(workloads::name(&situation.cluster, &it.pod)),
                toned(Tone::Muted, detail),
            ]
        });
        [Block::Table(Table::new(&["Without", "Workload", "The other nodes"], rows).at_a_glance(10))]
    };
    page.section("Would find no room", stranded(|failure| &failure.crowded_out));
    page.section("Barred from every other node", stranded(|failure| &failure.barred));
    page
}

fn verdict(hosts: &[Failure], tolerance: &Tolerance) -> Span {
    let fatal = hosts.iter().filter(|host| !host.crowded_out.is_empty());
    match (tolerance.hosts, fatal.clone().count()) {
        _ if hosts.is_empty() => Span::new(Tone::Bad, "The cluster has no ready host."),
        (0, few @ ..=3) => {
            let (names, any) =
                (listed(fatal.map(|host| host.name.to_string())), if few > 1 { "any of " } else { "" });
            Span::new(Tone::Bad, format_args!("The cluster has too little room to lose {any}{names}."))
        }
        (0, many) => Span::new(
            Tone::Bad,
            format_args!(
                "The cluster has too little room to lose any of {many} of its {} hosts.",
                hosts.len()
            ),
        ),
        (1, _) => Span::new(Tone::Good, "The cluster has the room to lose any one host."),
        (several, _) => Span::new(
            Tone::Good,
            format_args!("The cluster has the room to lose any {} hosts at once.", number(several)),
        ),
    }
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
