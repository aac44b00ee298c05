//! The running descheduler, on one screen.

use descheduler_core::{
    duration::GoDuration,
    model::{Cluster, HostState, Name, Node, Stage},
    plan::{Class, DrainState, EvacuationState, Failover, Pause, Severity, VmWithoutRoom},
    resource::Held,
    score::Score,
    status::{CycleSummary, Status},
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{
    held, listed, notices,
    page::{Block, Page, Span, Table, Tone},
    plain,
    score::score_line,
    text::count,
    time, toned, workloads,
};

/// How long a cycle may be overdue before what it found is too old to rely on.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);
/// The rows of each table that a terminal shows.
const GLANCE: usize = 5;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub time: Timestamp,
    pub mode: Mode,
    pub interval_seconds: Option<i64>,
    pub held: Option<Held>,
    pub problems: Vec<String>,
    /// Those in trouble, the worst first. `None` if the nodes cannot be read.
    pub hosts: Option<Vec<TroubledHost>>,
    #[serde(flatten)]
    pub published: Published,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Mode {
    Automatic,
    /// Also one that runs dry, or is stopped.
    Predictive,
}

/// What an overview takes from the status that the descheduler stores.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    paused: Option<Pause>,
    usage_problem: Option<String>,
    placement_problem: Option<String>,
    update: Option<String>,
    vms_without_room: Vec<VmWithoutRoom>,
    vms_breaking_rules: Option<usize>,
    score: Option<Score>,
    last_cycle: Option<CycleSummary>,
}

impl From<Status> for Published {
    fn from(status: Status) -> Self {
        Self {
            paused: status.paused,
            usage_problem: status.usage_problem,
            placement_problem: status.placement_problem,
            update: status.update,
            vms_without_room: status.vms_without_room,
            vms_breaking_rules: status.broken_rules.map(|broken| broken.vms),
            score: status.score.map(|scores| scores.cluster),
            last_cycle: status.last_cycle,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TroubledHost {
    name: Name,
    state: HostState,
    /// Nothing changes until somebody steps in.
    needs_admin: bool,
    details: Vec<String>,
}

impl TroubledHost {
    pub fn in_trouble(cluster: &Cluster, status: &Status) -> Vec<Self> {
        let mut hosts: Vec<Self> = cluster.nodes().map(|node| Self::of(node, cluster, status)).collect();
        hosts.retain(|host| !host.state.is_open() || !host.details.is_empty());
        hosts.sort_by_key(|host| (!host.needs_admin, host.name.clone()));
        hosts
    }

    fn of(node: &Node, cluster: &Cluster, status: &Status) -> Self {
        let state = cluster.host_state(node);
        let mut host = Self {
            name: node.name.clone(),
            state,
            needs_admin: state == HostState::Down,
            details: Vec::new(),
        };
        for evacuation in status.evacuations.iter().filter(|it| it.node == node.name) {
            host.needs_admin |= evacuation.state == EvacuationState::Blocked;
            host.details.push(format!("{}: {}", evacuation.state, evacuation.message));
        }
        for drain in status.drains.iter().filter(|it| it.node == node.name) {
            host.needs_admin |= drain.state == DrainState::Stuck;
            host.details.push(format!("{}: {}", drain.state, drain.message));
        }
        if let Some(mark) =
            node.roll_mark().filter(|mark| !matches!(mark.stage, Stage::Pending | Stage::Done))
        {
            host.details.push(format!("Its turn in a round of maintenance: {}", mark.stage.as_str()));
        }
        host
    }
}

impl Overview {
    fn is_overdue(&self, cycle: &CycleSummary) -> bool {
        let age = self.time.duration_since(cycle.time) - PATIENCE;
        self.interval_seconds.is_some_and(|interval| age.as_secs() > interval)
    }

    fn verdict(&self) -> Span {
        let mode = self.mode;
        let (tone, doing) = match (&self.published.paused, &self.published.last_cycle) {
            (Some(_), _) => (Tone::Bad, "but paused"),
            (_, None) => {
                (Tone::Warn, "but it has not finished a cycle; if that lasts, run `descheduler doctor`")
            }
            (_, Some(cycle)) if self.is_overdue(cycle) => {
                (Tone::Bad, "but a cycle is overdue, so what follows may be out of date")
            }
            _ if !self.problems.is_empty() => (Tone::Warn, "but see the warnings"),
            _ if mode == Mode::Predictive => (Tone::Strong, "so it only recommends moves"),
            _ if self.held.as_ref().is_some_and(|held| held.all) => (Tone::Warn, "but all moves are held"),
            _ => (Tone::Strong, "so it makes its moves"),
        };
        Span::new(tone, format_args!("The descheduler is in {mode:?} mode, {doing}."))
    }

    fn holds(&self) -> Span {
        let by_admin = self.held.as_ref().map(|held| match &held.until {
            Some(until) => format!("{}, until {}", held.summary, time(until.0)),
            None => held.summary.clone(),
        });
        let holds: Vec<String> = by_admin.into_iter().chain(self.published.update.clone()).collect();
        if holds.is_empty() { "none".into() } else { Span::new(Tone::Warn, holds.join("; ")) }
    }

    fn hosts(&self) -> Span {
        let Some(hosts) = &self.hosts else { return Span::new(Tone::Warn, "not known") };
        let classes = self.published.last_cycle.as_ref().map(|cycle| &cycle.nodes);
        let busy = classes.and_then(|classes| classes.get(&Class::Overutilized)).copied().unwrap_or_default();
        let down = hosts.iter().filter(|host| host.state == HostState::Down).count();
        let counts =
            [(down, "down"), (hosts.len() - down, "closed or being emptied"), (busy, "overutilized")];
        let parts = counts.into_iter().filter(|(number, _)| *number > 0);
        match listed(parts.map(|(number, what)| format!("{number} {what}"))) {
            none if none.is_empty() => "none is down or closed".into(),
            some => Span::new(if down > 0 { Tone::Bad } else { Tone::Warn }, some),
        }
    }

    fn last_cycle(&self, cycle: &CycleSummary) -> Span {
        let age =
            GoDuration(SignedDuration::from_secs(self.time.duration_since(cycle.time).as_secs().max(0)));
        let (planned, started, in_flight) =
            (count(cycle.planned, "move"), cycle.started, cycle.in_flight_count);
        format!("{age} ago: {planned} planned, {started} begun, {in_flight} in flight").into()
    }

    fn warnings(&self) -> Vec<Span> {
        let Published { paused, usage_problem, placement_problem, vms_breaking_rules, last_cycle, .. } =
            &self.published;
        let mut notes = last_cycle.as_ref().map(|cycle| cycle.notes.clone()).unwrap_or_default();
        // Of the routine notes, only this one says why nothing is planned.
        let wait = last_cycle.as_ref().and_then(CycleSummary::wait_for_history);
        notes.retain(|note| note.severity != Severity::Info || wait == Some(&note.message));
        let rules = vms_breaking_rules.filter(|vms| *vms > 0).map(|vms| {
            format!("A required rule is broken for {}; see `descheduler rules`", count(vms, "VM"))
        });
        let cut_short = last_cycle.iter().flat_map(|cycle| &cycle.cut_short);
        let others =
            self.problems.iter().chain(usage_problem).chain(placement_problem).chain(cut_short).chain(&rules);
        let others = others.filter(|text| notes.iter().all(|note| note.message != **text));
        let mut warnings = notices(paused.as_ref(), &notes);
        warnings.extend(others.map(|text| Span::new(Tone::Warn, text)));
        warnings
    }
}

pub fn page(cluster: &str, origin: &str, overview: &Overview) -> Page {
    let Published { vms_without_room, score, last_cycle, .. } = &overview.published;
    let mut page = Page {
        title: "Descheduler status".into(),
        verdict: overview.verdict(),
        facts: vec![
            ("Cluster", cluster.into()),
            ("Policy", origin.into()),
            ("Holds", overview.holds()),
            ("Hosts", overview.hosts()),
        ],
        notices: overview.warnings(),
        ..Page::default()
    };
    page.facts.extend(score.as_ref().map(|score| ("Score", score_line(score).into())));
    page.section("Hosts in trouble", [hosts(overview.hosts.as_deref().unwrap_or_default())]);
    page.section("VMs that wait for room", [without_room(vms_without_room)]);
    if let Some(cycle) = last_cycle {
        page.facts.push(("Reserve", reserve(cycle.failover.as_ref())));
        page.facts.push(("Last cycle", overview.last_cycle(cycle)));
        if let Some(moves) = cycle.to_approve {
            let text = format!("{}; see `descheduler approve`", count(moves.get(), "move"));
            page.facts.push(("To approve", Span::new(Tone::Warn, text)));
        }
        if overview.mode == Mode::Predictive {
            page.section("Recommended moves", [recommended(cycle)]);
        }
        page.section("Moves that wait", [glance(held::recommendations(&cycle.recommendations))]);
    }
    page
}

fn reserve(failover: Option<&Failover>) -> Span {
    let Some(failover) = failover else { return "none was checked; see `descheduler capacity`".into() };
    let loss = format!("for the loss of {}", count(failover.hosts as usize, "host"));
    match (&failover.missing, &failover.unproven) {
        (Some(why), _) => Span::new(Tone::Bad, format_args!("missing {loss}: {why}")),
        (_, Some(why)) => Span::new(Tone::Warn, format_args!("not known to hold {loss}: {why}")),
        (None, None) => Span::new(Tone::Good, format_args!("kept {loss}")),
    }
}

fn hosts(hosts: &[TroubledHost]) -> Block {
    let row = |host: &TroubledHost| {
        let tone = if host.needs_admin { Tone::Bad } else { Tone::Warn };
        vec![toned(Tone::Strong, &host.name), toned(tone, host.state), plain(host.details.join("; "))]
    };
    glance(Block::Table(Table::new(&["Host", "State", "Detail"], hosts.iter().map(row)).compact()))
}

fn without_room(vms: &[VmWithoutRoom]) -> Block {
    let row =
        |it: &VmWithoutRoom| vec![toned(Tone::Strong, format_args!("vm/{}", it.vm)), plain(&it.message)];
    glance(Block::Table(Table::new(&["VM", "Detail"], vms.iter().map(row))))
}

fn recommended(cycle: &CycleSummary) -> Block {
    let rows = cycle.moves.iter().map(|planned| {
        vec![
            toned(Tone::Strong, workloads::name_of(planned)),
            plain(&planned.node),
            workloads::target(planned),
        ]
    });
    glance(Block::Table(Table::new(&["Workload", "From", "To"], rows)))
}

fn glance(block: Block) -> Block {
    match block {
        Block::Table(table) => Block::Table(table.at_a_glance(GLANCE)),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use descheduler_core::{Store, model::Kind};
    use serde_json::{Value, json};

    use super::*;

    fn overview(status: Value) -> Overview {
        let mut store = Store::default();
        for (name, ready, cordoned) in [("n1", "True", true), ("n2", "False", false), ("n3", "True", false)] {
            let node = json!({
                "metadata": {"name": name}, "spec": {"unschedulable": cordoned},
                "status": {"conditions": [{"type": "Ready", "status": ready}]},
            });
            store.apply(Kind::Node, &node.to_string()).unwrap();
        }
        let status: Status = serde_json::from_value(status).unwrap();
        Overview {
            time: "2026-01-01T12:00:00Z".parse().unwrap(),
            mode: Mode::Automatic,
            interval_seconds: Some(60),
            held: None,
            problems: Vec::new(),
            hosts: Some(TroubledHost::in_trouble(store.cluster(), &status)),
            published: status.into(),
        }
    }

    #[test]
    fn it_is_said_to_act_only_after_a_recent_cycle() {
        for (status, words) in [
            (json!({}), "has not finished a cycle"),
            (json!({"lastCycle": {"time": "2026-01-01T11:00:00Z"}}), "overdue"),
            (json!({"lastCycle": {"time": "2026-01-01T11:59:00Z"}}), "makes its moves"),
            (json!({"paused": {"reason": "StaleView", "message": "old"}}), "paused"),
        ] {
            let verdict = overview(status).verdict().to_string();
            assert!(verdict.contains(words), "{verdict}");
        }
    }

    #[test]
    fn hosts_that_need_an_admin_come_first() {
        let evacuation = json!({"node": "n1", "state": "Emptying", "left": 2, "message": "2 are left"});
        let overview = overview(json!({"evacuations": [evacuation]}));
        assert_eq!(
            json!(overview.hosts),
            json!([
                {"name": "n2", "state": "Down", "needsAdmin": true, "details": []},
                {"name": "n1", "state": "Closed", "needsAdmin": false, "details": ["Emptying: 2 are left"]},
            ])
        );
    }
}
