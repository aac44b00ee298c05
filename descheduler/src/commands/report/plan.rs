//! A plan, and several cycles' plans in a row.

use descheduler_core::{
    duration::GoDuration,
    plan::{Move, NodeReport, Plan, Severity},
    preview::{Ending, Outlook},
};
use jiff::SignedDuration;

use super::{figure, held, nodes, notices, number, page, plain, time, unprotected, workloads};
use crate::commands::{
    misplaced::PREFER_NO_EVICTION,
    output::{
        count,
        page::{Block, Page, Span, Table, Tone},
    },
    situation::Situation,
};

pub fn plan(situation: &Situation, plan: &Plan) -> Page {
    let moves: Vec<_> = (1..).map(Some).zip(&plan.evictions).collect();
    let verdict = match moves.len() {
        0 => at_rest(plan),
        _ => Span::new(
            Tone::Strong,
            format_args!("The next cycle would make {}.", workloads::summary(plan.evictions.iter())),
        ),
    };
    let mut page = page("Descheduler plan", verdict, situation);
    page.notices = notices(plan.paused.as_ref(), &plan.notes);
    let missing = plan.failover.iter().filter_map(|failover| failover.missing.as_ref());
    page.notices.extend(
        missing.map(|why| Span::new(Tone::Warn, format_args!("The failover reserve is missing: {why}"))),
    );
    if !plan.spare_nodes.is_empty() {
        let hosts = super::listed(plan.spare_nodes.iter().map(ToString::to_string));
        page.notices
            .push(Span::new(Tone::Good, format_args!("Without VMs, and free to be switched off: {hosts}")));
    }
    describe(&mut page, situation, &plan.nodes, ("#", &moves), plan);
    page.section("Already under way", [workloads::flights(&plan.in_flight)]);
    let taints = plan.taints.iter().map(|change| {
        let keys = change.taints.iter().filter_map(|taint| taint.key().rsplit('/').next());
        let keys = Some(keys.collect::<Vec<_>>().join(", ")).filter(|keys| !keys.is_empty());
        vec![plain(&change.node), plain(keys.as_deref().unwrap_or("none"))]
    });
    let taints = Table::new(&["Node", "Soft taints afterwards"], taints).at_a_glance(5);
    page.section("Soft taints that would change", [Block::Table(taints)]);
    page
}

pub fn outlook(situation: &Situation, outlook: &Outlook, interval: SignedDuration) -> Page {
    let (Some(first), Some(last)) = (outlook.plans.first(), outlook.plans.last()) else {
        return Page::default();
    };
    let cycles = || (1..).zip(&outlook.plans);
    let moves: Vec<_> = cycles()
        .flat_map(|(cycle, plan)| plan.evictions.iter().map(move |made| (Some(cycle), made)))
        .collect();
    let summary = workloads::summary(moves.iter().map(|(_, made)| *made));
    let summary = if summary.is_empty() { "no move listed here".to_owned() } else { summary };
    let verdict = match (outlook.ending, outlook.plans.len()) {
        (Ending::AtRest, 1) => at_rest(first),
        (Ending::AtRest, all) => Span::new(
            Tone::Strong,
            format_args!("At rest after {}, with {summary}.", count(all - 1, "cycle")),
        ),
        (Ending::StillMoving, all) => Span::new(
            Tone::Warn,
            format_args!("Still moving after {}, with {summary} so far.", count(all, "cycle")),
        ),
        (Ending::Waiting, all) => Span::new(
            Tone::Warn,
            format_args!(
                "Still waiting for a cooldown, a window or a migration after {}, with {summary}.",
                count(all, "cycle")
            ),
        ),
        _ => Span::new(
            Tone::Warn,
            format_args!("The next cycle would make {summary}; later ones cannot be foreseen."),
        ),
    };
    let mut page = page("Descheduler outlook", verdict, situation);
    page.facts.push(("Cycles", format!("{} apart, under the present load", GoDuration(interval)).into()));
    // What stopped the last cycle says more about where the cluster comes to rest.
    let in_last = |it: Span| Span::new(it.tone, format_args!("In cycle {}, {it}", outlook.plans.len()));
    page.notices = notices(last.paused.as_ref(), &last.notes).into_iter().map(in_last).collect();
    if outlook.ending == Ending::Unpredictable {
        let why = "Nodes are judged by a Prometheus query, whose answer after a move cannot be predicted; \
                   LoadAwareRebalance can look ahead";
        page.notices.push(Span::new(Tone::Muted, why));
    }

    let mut nodes = first.nodes.clone();
    nodes.iter_mut().zip(&last.nodes).for_each(|(node, at_last)| node.after = at_last.after);
    describe(&mut page, situation, &nodes, ("Cycle", &moves), last);
    let row = |(cycle, plan): (usize, &Plan)| {
        let [busiest, _] = nodes::figures(&plan.nodes);
        vec![
            plain(cycle),
            plain(time(plan.time)),
            plain(plan.evictions.len()),
            plain(plan.kept.len()),
            busiest.value.into(),
        ]
    };
    let table = Table::new(&["Cycle", "Time", "Moves", "Held back", "Busiest node"], cycles().map(row));
    page.section("Cycles", [Block::Table(table)]);
    page
}

fn at_rest(plan: &Plan) -> Span {
    if plan.paused.is_some() {
        Span::new(Tone::Bad, "Nothing would move: the descheduler is paused.")
    } else if !plan.recommendations.is_empty() {
        let moves = count(plan.recommendations.len(), "move");
        Span::new(Tone::Warn, format_args!("Nothing would move now: {moves} recommended."))
    } else if !plan.kept.is_empty() {
        Span::new(
            Tone::Warn,
            format_args!("Nothing would move: {} held back.", count(plan.kept.len(), "workload")),
        )
    } else if plan.notes.iter().any(|note| note.severity > Severity::Info) {
        Span::new(Tone::Warn, "Nothing would move, but see the warnings.")
    } else {
        Span::new(Tone::Good, "Nothing would move.")
    }
}

fn describe(
    page: &mut Page,
    situation: &Situation,
    nodes: &[NodeReport],
    (label, numbered): (&'static str, &[(Option<usize>, &Move)]),
    last: &Plan,
) {
    let moves = || numbered.iter().map(|(_, made)| *made);
    let is_unprotected =
        |vm: &_| situation.misplaced.of(vm).is_some_and(|it| it.annotations.contains(&PREFER_NO_EVICTION));
    let unprotected = moves().filter_map(Move::vm).filter(is_unprotected).map(|vm| unprotected(&vm));
    page.notices.splice(0..0, unprotected.map(|warning| Span::new(Tone::Warn, warning)));

    let restarts = moves().filter(|made| !made.method.migrates() && !made.finished).count();
    let disruption =
        if restarts == 0 { "nothing restarts".to_owned() } else { count(restarts, "pod restart") };
    page.figures.push(figure("Moves", number(numbered.len()), disruption));
    page.figures.push(figure(
        "Held back",
        number(last.kept.len()),
        format!("for {}", count(last.kept_by_cause().len(), "reason")),
    ));
    page.figures.extend(nodes::figures(nodes));

    page.section("Before and after", nodes::pictures(nodes));
    page.section("Moves", workloads::moves(&situation.cluster, label, numbered.iter().copied()));
    page.section(
        "Recommended: these wait for an approval, a window or the end of a pause",
        [held::recommendations(&last.recommendations)],
    );
    page.section(
        "Held back: a strategy would move these, but may not",
        workloads::kept(&situation.cluster, &last.kept),
    );
    page.section(
        nodes::title(nodes),
        [nodes::table(nodes, moves())].into_iter().chain(nodes::caveat(moves())),
    );
}

impl Page {
    /// Says that the workloads of all namespaces but one are left out.
    pub fn narrowed(mut self, namespace: Option<&str>, moves_elsewhere: usize) -> Self {
        if let Some(namespace) = namespace {
            self.verdict = Span::new(self.verdict.tone, format_args!("In {namespace}: {}", self.verdict));
        }
        if moves_elsewhere > 0 {
            let moves = count(moves_elsewhere, "move");
            let notice = format!("Not listed: {moves} in other namespaces, which the nodes' load includes");
            self.notices.push(Span::new(Tone::Warn, notice));
        }
        self
    }
}
