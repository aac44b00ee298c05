//! One cycle's plan.

use descheduler_core::plan::{DrainState, Move, NodeReport, Plan, Severity};

use super::{
    Situation, after_dead_hosts, figure, held, new_page, nodes, notices, number,
    page::{Page, Span, Table, Tone},
    plain,
    text::count,
    workloads,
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
    let mut page = new_page("Descheduler plan", after_dead_hosts(situation, verdict), situation);
    page.notices = notices(plan.paused.as_ref(), &plan.notes);
    let missing = plan.failover.iter().filter_map(|failover| failover.missing.as_ref());
    page.notices.extend(
        missing.map(|why| Span::new(Tone::Warn, format_args!("The failover reserve is missing: {why}"))),
    );
    if let Some(why) = plan.failover.as_ref().and_then(|failover| failover.unproven.as_ref()) {
        page.notices.push(Span::new(Tone::Warn, format_args!("The failover reserve is not proven: {why}")));
    }
    if !plan.spare_nodes.is_empty() {
        let hosts = super::listed(&plan.spare_nodes);
        page.notices
            .push(Span::new(Tone::Good, format_args!("Without VMs, and free to be switched off: {hosts}")));
    }
    let down =
        plan.vms_without_room.iter().map(|it| vec![plain(format_args!("vm/{}", it.vm)), plain(&it.message)]);
    page.table("Down for want of room", Table::new(&["VM", "Outlook"], down).at_a_glance(10));
    describe(&mut page, situation, &plan.nodes, ("#", &moves), plan);
    page.section("Already under way", [workloads::flights(&plan.in_flight)]);
    let taints = plan.taints.iter().map(|change| {
        let keys = change.taints.iter().filter_map(|taint| taint.key().rsplit('/').next());
        let keys = Some(keys.collect::<Vec<_>>().join(", ")).filter(|keys| !keys.is_empty());
        vec![plain(&change.node), plain(keys.as_deref().unwrap_or("none"))]
    });
    let taints = Table::new(&["Node", "Soft taints afterwards"], taints).at_a_glance(5);
    page.table("Soft taints that would change", taints);
    page
}

pub(super) fn at_rest(plan: &Plan) -> Span {
    if plan.paused.is_some() {
        Span::new(Tone::Bad, "Nothing would move: the descheduler is paused.")
    } else if let Some(drain) = plan.drains.iter().find(|drain| drain.state == DrainState::Stuck) {
        Span::new(Tone::Bad, format_args!("Nothing would move, and the drain of {} is stuck.", drain.node))
    } else if let down @ 1.. = plan.vms_without_room.iter().filter(|vm| !vm.is_helped).count() {
        Span::new(Tone::Bad, format_args!("Nothing would move, and {} cannot start.", count(down, "VM")))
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

pub(super) fn describe(
    page: &mut Page,
    situation: &Situation,
    nodes: &[NodeReport],
    (label, numbered): (&'static str, &[(Option<usize>, &Move)]),
    last: &Plan,
) {
    let moves = || numbered.iter().map(|(_, made)| *made);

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
