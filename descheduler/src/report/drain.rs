//! What draining a node would do.

use descheduler_core::{
    model::{Access, Kind},
    preview::{Departure, Drain, Fate},
    reason::Reason,
};

use super::{
    Situation, figure, listed, new_page, number,
    page::{Cell, Page, Span, Table, Tone},
    plain,
    text::count,
    toned, workloads,
};

pub fn drain(situation: &Situation, drain: &Drain) -> Page {
    let [mut blocking, mut stopped, mut moving, mut staying] = [const { Vec::<Vec<Cell>>::new() }; 4];
    for Departure { pod, fate, .. } in &drain.pods {
        let name = toned(Tone::Strong, workloads::name(&situation.cluster, pod));
        let why = |reason: &Reason| [plain(reason), toned(Tone::Muted, reason.cause.remedy())];
        let (rows, cells) = match fate {
            Fate::Blocks { reason } => (&mut blocking, why(reason).into()),
            Fate::Stops { reason } => (&mut stopped, why(reason).into()),
            Fate::Stays { reason } => (&mut staying, vec![plain(reason)]),
            Fate::Waits => {
                (&mut staying, vec![plain("it belongs to its node, and is evicted until that is back")])
            }
            Fate::Migrates { target } => (&mut moving, vec![plain("live-migrates"), plain(target)]),
            Fate::Restarts { target, loses_local_data: true } => {
                (&mut moving, vec![toned(Tone::Warn, "restarts without its local data"), plain(target)])
            }
            Fate::Restarts { target, .. } => (&mut moving, vec![plain("restarts"), plain(target)]),
        };
        rows.push([name].into_iter().chain(cells).collect());
    }

    let node = listed(&drain.nodes);
    let verdict = if drain.is_clear() {
        Span::new(
            Tone::Good,
            format_args!("Yes, {node} can be drained: {} would move.", count(moving.len(), "workload")),
        )
    } else if !drain.down.is_empty() {
        let down = listed(&drain.down);
        Span::new(
            Tone::Bad,
            format_args!("No, a drain of {node} would never end: nothing can leave {down} while it is down."),
        )
    } else {
        let troubles = [
            (blocking.len(), "would block it"),
            (stopped.len(), "would be stopped"),
            (drain.must_go_first.len(), "must go first"),
        ];
        let troubles = troubles.into_iter().filter(|(number, _)| *number > 0);
        let troubles = troubles.map(|(number, what)| format!("{} {what}", count(number, "workload")));
        let overfilled =
            drain.overfilled.iter().map(|host| format!("{host} would use over 95% of its memory"));
        let troubles = listed(troubles.chain(overfilled));
        Span::new(Tone::Bad, format_args!("No, a drain of {node} is not clear: {troubles}."))
    };
    let mut page = new_page(format_args!("Drain of {node}"), verdict, situation);
    // A MigrationPolicy says how a VM migrates, not whether, and an upgrade holds back only our own moves.
    let read =
        Kind::ALL.iter().filter(|kind| !matches!(kind, Kind::MigrationPolicy | Kind::HarvesterUpgrade));
    for kind in read.filter(|kind| situation.cluster.access(**kind) == Access::Forbidden) {
        let gap = format!("You may not list {}, so the answer leaves them out", kind.resource());
        page.notices.push(Span::new(Tone::Warn, gap));
    }
    let alarm = |rows: &[Vec<Cell>]| {
        Span::new(if rows.is_empty() { Tone::Good } else { Tone::Bad }, number(rows.len()))
    };
    page.figures = vec![
        figure("Would block", alarm(&blocking), "the drain waits for ever"),
        figure("Would be stopped", alarm(&stopped), "nothing takes over"),
        figure("Would move", number(moving.len()), "there is room elsewhere"),
        figure("Would stay", number(staying.len()), "they belong to the node"),
    ];
    let troubles = ["Workload", "Why", "To change that"];
    let first = drain.must_go_first.iter().map(|pod| {
        let why = plain("a drain evicts all at once, and the others may take the only room that it has");
        let remedy = toned(Tone::Muted, "Move it first, and then drain.");
        vec![toned(Tone::Strong, workloads::name(&situation.cluster, pod)), why, remedy]
    });
    page.table("Must go first", Table::new(&troubles, first));
    page.table("Would block the drain", Table::new(&troubles, blocking));
    page.table("Would be stopped", Table::new(&troubles, stopped));
    page.table("Would move", Table::new(&["Workload", "How", "Room on"], moving));
    page.table("Would stay", Table::new(&["Workload", "Why"], staying).at_a_glance(5));
    page
}
