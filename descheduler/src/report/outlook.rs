//! Several cycles' plans in a row.

use descheduler_core::{
    duration::GoDuration,
    plan::{Move, NodeReport, Plan},
    preview::Ending,
};
use jiff::SignedDuration;

use super::{
    Situation, figure, new_page, nodes, notices, number,
    page::{Cell, Page, Span, Table, Tone},
    plain,
    plan::{at_rest, describe},
    text::count,
    time, workloads,
};

/// What a page tells of the plans so far.
#[derive(Default)]
pub struct Outlook {
    /// Before the first cycle, and after the last.
    nodes: Vec<NodeReport>,
    /// Each with its cycle.
    listed: Vec<(usize, Move)>,
    most_listed: usize,
    moves: usize,
    cycles: Vec<Vec<Cell>>,
    last: Option<Plan>,
}

impl Outlook {
    pub fn listing(most_listed: usize) -> Self {
        Self { most_listed, ..Self::default() }
    }

    pub fn add(&mut self, mut plan: Plan) {
        let (cycle, moves, [busiest, _]) =
            (self.cycles.len() + 1, plan.evictions.len(), nodes::figures(&plan.nodes));
        self.cycles.push(vec![
            plain(cycle),
            plain(time(plan.time)),
            plain(moves),
            plain(plan.kept.len()),
            busiest.value.into(),
        ]);
        if cycle == 1 {
            self.nodes.clone_from(&plan.nodes);
        }
        self.nodes.iter_mut().zip(&plan.nodes).for_each(|(node, at_last)| node.after = at_last.after);
        let room = self.most_listed - self.listed.len();
        self.listed.extend(plan.evictions.drain(..).take(room).map(|made| (cycle, made)));
        self.moves += moves;
        self.last = Some(plan);
    }

    pub fn page(self, situation: &Situation, ending: Ending, interval: SignedDuration) -> Page {
        let Some(last) = &self.last else { return Page::default() };
        let mut page = new_page("Descheduler outlook", self.verdict(ending, last), situation);
        page.facts.push(("Cycles", format!("{} apart, under the present load", GoDuration(interval)).into()));
        // What stopped the last cycle says more about where the cluster comes to rest.
        let in_last = |it: Span| Span::new(it.tone, format_args!("In cycle {}, {it}", self.cycles.len()));
        page.notices = notices(last.paused.as_ref(), &last.notes).into_iter().map(in_last).collect();
        if ending == Ending::Unpredictable {
            let why = "Nodes are judged by a Prometheus query, whose answer after a move cannot be predicted; \
                       LoadAwareRebalance can look ahead";
            page.notices.push(Span::new(Tone::Muted, why));
        }
        let listed: Vec<_> = self.listed.iter().map(|(cycle, made)| (Some(*cycle), made)).collect();
        describe(&mut page, situation, &self.nodes, ("Cycle", &listed), last);
        if listed.len() < self.moves {
            let listed = number(listed.len());
            let notice = format!(
                "Only the first {listed} moves are listed, and counted by node; --all shows every one"
            );
            page.notices.push(Span::new(Tone::Muted, notice));
            page.figures[0] = figure("Moves", number(self.moves), format!("{listed} are listed"));
        }
        let table = Table::new(&["Cycle", "Time", "Moves", "Held back", "Busiest node"], self.cycles);
        page.table("Cycles", table);
        page
    }

    fn verdict(&self, ending: Ending, last: &Plan) -> Span {
        let summary = match self.moves {
            0 => "no move listed here".to_owned(),
            all if all > self.listed.len() => count(all, "move"),
            _ => workloads::summary(self.listed.iter().map(|(_, made)| made)),
        };
        let cycles = count(self.cycles.len(), "cycle");
        let (tone, verdict) = match (ending, self.cycles.len()) {
            (Ending::AtRest, 1) => return at_rest(last),
            (Ending::AtRest, all) => {
                (Tone::Strong, format!("At rest after {}, with {summary}.", count(all - 1, "cycle")))
            }
            (Ending::StillMoving, _) => {
                (Tone::Warn, format!("Still moving after {cycles}, with {summary} so far."))
            }
            (Ending::Waiting, _) => (
                Tone::Warn,
                format!(
                    "Still waiting for a cooldown, a window or a migration after {cycles}, with {summary}."
                ),
            ),
            _ => (Tone::Warn, format!("The next cycle would make {summary}; later ones cannot be foreseen.")),
        };
        Span::new(tone, verdict)
    }
}
