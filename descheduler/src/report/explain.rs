//! Why one workload, or one node's workloads, move or stay.

use std::{collections::BTreeMap, slice};

use descheduler_core::{
    model::{Name, Node},
    plan::{Class, Flight, Kept, Move, NodeReport, Note, Pause, Recommendation},
    preview::{Explanation, LoadReport, NodeVerdict},
    reason::Reason,
    record::Record,
};
use serde::Serialize;

use super::{
    Situation, held, listed, new_page, nodes, notices,
    page::{Block, Page, Span, Table, Tone},
    plain,
    text::{count, to_target},
    time, toned, workloads,
};

/// One node's share of a plan.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeAnswer {
    pub node: Name,
    /// `None` if the node is not ready or the policy does not select it.
    pub node_report: Option<NodeReport>,
    pub paused: Option<Pause>,
    /// The moves that leave it or arrive on it, as with the flights and the history.
    pub evictions: Vec<Move>,
    pub recommendations: Vec<Recommendation>,
    pub in_flight: Vec<Flight>,
    pub kept: Vec<Kept>,
    pub notes: Vec<Note>,
    pub history: Vec<Record>,
}

pub fn workload(situation: &Situation, it: &Explanation) -> Page {
    let name = workloads::name(&situation.cluster, &it.pod);
    let mut page =
        new_page(format_args!("Why {name} moves or stays"), verdict(situation, &name, it), situation);
    page.notices = notices(it.paused.as_ref(), &it.notes);
    page.section(
        "Its move",
        workloads::moves(&situation.cluster, "#", it.planned.iter().map(|made| (None, made))),
    );
    page.section("Its recommended move", [held::recommendations(&it.recommended)]);
    if let Some(stuck) = &it.stuck {
        page.section("What would help", [Block::Text(Span::new(Tone::Cool, &stuck.remedy))]);
    } else if it.planned.is_none() && it.in_flight.is_none() {
        page.section("What keeps it", obstacles(it));
    }
    let backoffs = it.backoffs.iter().map(|it| vec![plain(&it.node), plain(time(it.until)), plain(&it.why)]);
    page.table("Left alone for now", Table::new(&["On", "Until", "Why"], backoffs));
    page.section("Its load", it.load.iter().flat_map(|report| load(situation, &it.node, report)));
    page.section("Its node", judgement(situation, &it.node, it.node_report.as_ref()));
    page.section("Other nodes", [other_nodes(&it.nodes)]);
    page.section("Its recent moves", [workloads::history(&it.history)]);
    page
}

fn verdict(situation: &Situation, name: &str, it: &Explanation) -> Span {
    let node = &it.node;
    if let Some(stuck) = &it.stuck {
        return Span::new(Tone::Bad, format_args!("{name} holds up any drain of {node}: {}.", stuck.why));
    }
    if let Some(made) = &it.planned {
        let to = to_target(made.target.as_deref());
        let verb = if made.finished { "be cleaned up" } else { workloads::action(made) };
        let loss = if made.loses_local_data { ", without its local data" } else { "" };
        return Span::new(Tone::Strong, format_args!("{name} would {verb} from {node}{to}{loss}."));
    }
    if let Some(recommended) = &it.recommended {
        let to = to_target(recommended.planned.target.as_deref());
        return Span::new(
            Tone::Warn,
            format_args!("{name} should move from {node}{to}, but {}.", recommended.hold),
        );
    }
    if let Some(flight) = &it.in_flight {
        let to = to_target(flight.target.as_deref());
        return Span::new(Tone::Strong, format_args!("{name} is already moving from {node}{to}."));
    }
    let obstacles: Option<Vec<&Reason>> =
        it.candidacy.iter().map(|profile| profile.obstacle.as_ref()).collect();
    let reason = it.kept.first().map(|kept| &kept.reason).or(obstacles.and_then(|all| all.first().copied()));
    let (tone, why) = match reason {
        _ if it.paused.is_some() => (Tone::Bad, "the descheduler is paused".to_owned()),
        _ if it.node_report.is_none() => {
            (Tone::Warn, format!("its node is {}", outside(situation.cluster.node(node))))
        }
        Some(reason) => (Tone::Warn, reason.to_string()),
        None => (Tone::Strong, "no strategy picks it in this cycle".to_owned()),
    };
    Span::new(tone, format_args!("{name} stays on {node}: {why}."))
}

/// Whether it is slow, and who else is busy on its node.
fn load(situation: &Situation, node: &str, report: &LoadReport) -> Vec<Block> {
    let of =
        report.vcpus.map(|vcpus| format!(" of its {}", count(vcpus as usize, "vCPU"))).unwrap_or_default();
    let own = match report.cpu.zip(report.memory) {
        Some((cores, bytes)) => {
            format!(
                "It uses {cores:.1} cores{of}, and {:.1} GiB of its host's memory.",
                bytes / f64::from(1 << 30)
            )
        }
        None => "Its own use is not measured.".to_owned(),
    };
    let wait = report.vcpus.map(|vcpus| match report.cpu_wait {
        Some(wait) => {
            format!("Its vCPUs wait to run {:.0}% of the time.", 100.0 * wait / f64::from(vcpus.max(1)))
        }
        None => "Its vCPU wait is not measured.".to_owned(),
    });
    let peak =
        report.node_peak_cpu.map(|peak| format!(", and its present workloads have peaked at {peak:.0}%"));
    let host = format!("{node} has {:.0}% of its CPU in use{}.", report.node_cpu, peak.unwrap_or_default());
    let neighbours = report.neighbours.iter().map(|other| {
        vec![plain(workloads::name(&situation.cluster, &other.pod)), plain(format_args!("{:.1}", other.cpu))]
    });
    let text = [Some(own), wait, Some(host)].into_iter().flatten().collect::<Vec<_>>().join(" ");
    vec![Block::Text(text.into()), Block::Table(Table::new(&["Busiest neighbours", "Cores"], neighbours))]
}

fn obstacles(it: &Explanation) -> Vec<Block> {
    let wanted = it.kept.iter().map(|kept| (format!("{} would move it, but", kept.strategy), &kept.reason));
    let unasked =
        it.candidacy.iter().filter(|profile| it.kept.iter().all(|kept| kept.profile != profile.profile));
    let unasked = unasked.filter_map(|candidacy| {
        let lead = format!("No strategy of the profile {} picks it, and none could:", candidacy.profile);
        Some((lead, candidacy.obstacle.as_ref()?))
    });
    let say = |lead: String, advice: &str| {
        [
            Block::Text(lead.into()),
            Block::Text(Span::new(Tone::Cool, format_args!("To change that: {advice}"))),
        ]
    };
    let blocks: Vec<Block> = wanted
        .chain(unasked)
        .flat_map(|(lead, reason)| say(format!("{lead} {reason}."), reason.cause.remedy()))
        .collect();
    if !blocks.is_empty() || it.paused.is_some() || it.node_report.is_none() {
        return blocks;
    }
    let (why, advice) = match it.node_report.as_ref().and_then(|report| report.class) {
        Some(Class::Overutilized) => (
            "Its node is overutilized, but other workloads come first or no other node can take more."
                .to_owned(),
            format!(
                "`descheduler explain node/{}` shows what leaves instead; it may go in a later cycle.",
                it.node
            ),
        ),
        Some(class) => (
            format!("Its node counts as {class}, and no strategy chose it."),
            "Tighten the balancer's thresholds, or add a strategy that applies to it.".to_owned(),
        ),
        None => (
            "No strategy chose it, and none has judged its node's load.".to_owned(),
            "Add a strategy that applies to it; `descheduler policy` shows the present ones.".to_owned(),
        ),
    };
    say(format!("No guard, filter or budget keeps it. {why}"), &advice).into()
}

/// A row for each reason, the nodes that fit first.
pub(super) fn other_nodes(verdicts: &[NodeVerdict]) -> Block {
    let mut by_reason = BTreeMap::<Option<&str>, Vec<&str>>::new();
    verdicts.iter().for_each(|it| by_reason.entry(it.ruled_out.as_deref()).or_default().push(&it.name));
    let mut groups: Vec<_> = by_reason.into_iter().collect();
    groups.sort_by_key(|(reason, names)| (reason.is_some(), std::cmp::Reverse(names.len())));
    // Each reason shows once before any shows twice, so a glance gives them all.
    let reasons = groups.len();
    let answer = |reason: Option<&str>| match reason {
        Some(reason) => plain(format_args!("no: {reason}")),
        None => toned(Tone::Good, "yes"),
    };
    let (mut firsts, mut rest) = (Vec::new(), Vec::new());
    let is_long = verdicts.len() > 12;
    for (reason, names) in groups {
        for (index, name) in names.iter().enumerate() {
            let others = names.len() - 1;
            let is_first = is_long && index == 0;
            let alike = if is_first && others > 0 { count(others, "other node") } else { String::new() };
            let row = vec![plain(name), answer(reason), toned(Tone::Muted, alike)];
            if is_first { firsts.push(row) } else { rest.push(row) }
        }
    }
    let table = Table::new(&["Node", "Fits it", "The same for"], firsts.into_iter().chain(rest)).compact();
    Block::Table(if is_long { table.at_a_glance(reasons.min(20)) } else { table })
}

/// Why a node is not one of the cycle's.
fn outside(node: Option<&Node>) -> &'static str {
    if node.is_some_and(|node| node.ready) {
        "not selected by the policy's nodeSelector"
    } else {
        "not ready"
    }
}

fn judgement(situation: &Situation, name: &Name, report: Option<&NodeReport>) -> Vec<Block> {
    let Some(node) = situation.cluster.node(name) else { return Vec::new() };
    let taints = listed(node.taints.iter());
    let remarks = [
        report
            .is_none()
            .then(|| format!("It is {}, so the descheduler leaves it alone.", outside(Some(node)))),
        node.cordoned.then(|| "It is cordoned, so nothing moves to it.".to_owned()),
        (!taints.is_empty()).then(|| format!("It is tainted {taints}.")),
    ];
    let load = report.map(|report| nodes::table(slice::from_ref(report), []));
    load.into_iter().chain(remarks.into_iter().flatten().map(|remark| Block::Text(remark.into()))).collect()
}

pub fn node(situation: &Situation, it: &NodeAnswer) -> Page {
    let node = &it.node;
    let leaving = it.evictions.iter().filter(|made| made.node == *node).count();
    let verdict = match &it.node_report {
        None => Span::new(
            Tone::Warn,
            format_args!("{node} is left alone: it is {}.", outside(situation.cluster.node(node))),
        ),
        Some(report) => {
            let class = report.class.map(|class| format!(" is {class}")).unwrap_or_default();
            let recommended = it.recommendations.iter().filter(|it| it.planned.node == *node).count();
            let (arriving, kept) = (it.evictions.len() - leaving, it.kept.len() + recommended);
            let leaving = count(leaving, "workload");
            Span::new(
                Tone::Strong,
                format_args!(
                    "{node}{class}: {leaving} would leave, {arriving} would arrive, {kept} held back."
                ),
            )
        }
    };
    let mut page = new_page(format_args!("Node {node}"), verdict, situation);
    page.notices = notices(it.paused.as_ref(), &it.notes);
    page.section(
        nodes::title(it.node_report.as_slice()),
        judgement(situation, node, it.node_report.as_ref()),
    );
    page.section(
        "Moves",
        workloads::moves(&situation.cluster, "#", it.evictions.iter().map(|made| (None, made))),
    );
    page.section("Recommended", [held::recommendations(&it.recommendations)]);
    page.section("Held back", workloads::kept(&situation.cluster, &it.kept));
    page.section("Already under way", [workloads::flights(&it.in_flight)]);
    page.section("Recent moves", [workloads::history(&it.history)]);
    page
}
