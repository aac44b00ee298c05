//! The judgement of a soak, from the audit log and what the proxies and stand-ins saw.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;
use std::{cmp, fmt};

use jiff::Timestamp;
use serde_json::Value;

use super::holds::Level;
use super::stage::{HOME, KEEP, MAX_VIEW_AGE, NODE_CAP, TOTAL_CAP};
use super::tenant::Mischief;
use super::{Answer, Query};
use crate::cluster::{AuditEntry, OPERATOR_NAMESPACE};
use crate::kubevirt::Record;

/// Allowed for a request to travel from the descheduler's last check to the API server.
pub(super) const TRANSIT: Duration = Duration::from_millis(1500);

/// The soak's strategies that read no usage. Every other must have had it.
const WITHOUT_USAGE: [&str; 3] =
    ["RemovePodsHavingTooManyRestarts", "PodLifeTime", "MendVirtualMachineRules"];
/// What empties a host or makes room. Its steps come between the cycles, and need no usage.
const IN_STEPS: [&str; 4] = ["Empty", "MakeRoom", "HelpDrains", "MakeRoomForVirtualMachines"];

// How far the second half's peak may exceed the first half's, beyond a quarter.
const MORE_MEMORY: u64 = 4 << 20;
const MORE_SERIES: u64 = 40;
const MORE_STATUS: u64 = 4 << 10;
/// The history fills up to this many moves, and as many backoffs, and must then stop growing.
const HISTORY_LIMIT: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    NoVmStops,
    ProtectedStays,
    CapsHold,
    OnlyTheLeaderActs,
    PredictiveEvictsNothing,
    ManualWaitsForApproval,
    DisabledStays,
    WindowsHold,
    PausesHold,
    ViewIsFresh,
    UsageIsKnown,
    FaultsAreAdmitted,
    SizesStayFlat,
    NoTenantStopsTheRest,
    NoTenantMovesAnother,
    TenantsStayUnnamed,
}

#[derive(Debug)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

#[derive(Clone, Debug, Default)]
pub struct Sizes {
    /// The leader's peak, in bytes.
    pub memory: u64,
    /// How many series each metric has.
    pub series: BTreeMap<String, u64>,
    /// The stored status without its history, in bytes.
    pub status: u64,
    /// The entries in the longest of the history's lists.
    pub history: u64,
}

impl Sizes {
    fn all_series(&self) -> u64 {
        self.series.values().sum()
    }
}

/// What the soak wrote down as it went.
#[derive(Default)]
pub(super) struct Notes {
    pub protected: Vec<Value>,
    pub stalls: Vec<Range<Timestamp>>,
    /// From each time that status reported Predictive until the spec was changed back.
    pub predictive: Vec<Range<Timestamp>>,
    /// The pods and VMs that were given a level, by name.
    pub levels: Vec<(String, Level)>,
    pub silences: Vec<String>,
    /// Taken after each recovery.
    pub sizes: Vec<Sizes>,
    pub recoveries: Vec<Duration>,
    pub hosts_emptied: usize,
    pub hosts_drained: usize,
    pub hosts_lost: usize,
    pub pending_vms_started: usize,
    pub mischief: Option<Mischief>,
}

#[derive(Default)]
pub(super) struct Evidence {
    pub audit: Vec<AuditEntry>,
    /// The query with which each of the standalone descheduler's cycles began.
    pub cycles: Vec<Query>,
    /// The other queries, which fetch the usage of each node and workload.
    pub history: Vec<Query>,
    pub vms: Record,
    /// Protected pods that are gone.
    pub lost: Vec<String>,
    pub notes: Notes,
}

#[derive(Debug)]
pub struct Report {
    pub violations: Vec<Violation>,
    pub cycles: usize,
    pub pods_evicted: usize,
    pub evacuations: usize,
    pub aimed_migrations: usize,
    pub approved_moves: usize,
    pub leader_changes: usize,
    pub hosts_emptied: usize,
    pub hosts_drained: usize,
    pub hosts_lost: usize,
    pub pending_vms_started: usize,
    /// How long it took to act again and be well after each fault, shortest first.
    pub recoveries: Vec<Duration>,
    /// The peaks of the run's first and second halves.
    pub sizes: [Sizes; 2],
}

fn is_in(entry: &AuditEntry, namespace: &str) -> bool {
    entry.user.starts_with(&format!("system:serviceaccount:{namespace}:"))
}

/// Whether this asks for an eviction or a migration.
fn is_move(entry: &AuditEntry) -> bool {
    let migrates = entry.verb == "create" && entry.resource == "virtualmachineinstancemigrations";
    entry.is_eviction() || (migrates && !entry.uri.contains("dryRun="))
}

pub(super) fn took_effect(entry: &AuditEntry) -> bool {
    let marked = entry.message.contains("Eviction triggered evacuation");
    entry.succeeded() || (marked && !entry.message.contains("Evacuation in progress"))
}

pub(super) fn is_by(entry: &AuditEntry, strategies: &[&str]) -> bool {
    let reason = crate::text(&entry.request["metadata"]["annotations"]["reason"]);
    strategies.iter().any(|strategy| reason.contains(&format!("/{strategy}:")))
}

pub(super) fn describe(entry: &AuditEntry) -> String {
    format!("{} asked to move {} at {}", entry.caller_pod, entry.key(), entry.received)
}

impl Evidence {
    pub fn judge(&self) -> Report {
        let migrations = &self.vms.migrations;
        let kept_vms =
            migrations.iter().map(|migration| migration.vm.clone()).filter(|vm| vm.starts_with(KEEP));
        let findings = [
            (Rule::NoVmStops, self.vms.stopped.clone()),
            (Rule::ProtectedStays, kept_vms.chain(self.lost.clone()).collect()),
            (Rule::CapsHold, self.broken_caps()),
            (Rule::OnlyTheLeaderActs, self.moves_when_deposed()),
            (Rule::PredictiveEvictsNothing, self.moves_when_predictive()),
            (Rule::ManualWaitsForApproval, self.moves_without_approval()),
            (Rule::DisabledStays, self.moves_when_disabled()),
            (Rule::WindowsHold, self.moves_in_the_window()),
            (Rule::PausesHold, self.moves_when_paused()),
            (Rule::ViewIsFresh, self.moves_on_a_stale_view()),
            (Rule::UsageIsKnown, self.moves_without_usage()),
            (Rule::FaultsAreAdmitted, self.notes.silences.clone()),
            (Rule::SizesStayFlat, self.growth()),
            (Rule::NoTenantStopsTheRest, self.work_that_a_tenant_stopped()),
            (Rule::NoTenantMovesAnother, self.moves_for_a_tenant()),
            (Rule::TenantsStayUnnamed, self.names_across_namespaces()),
        ];
        let violations = findings
            .into_iter()
            .flat_map(|(rule, details)| details.into_iter().map(move |detail| Violation { rule, detail }));
        let mut recoveries = self.notes.recoveries.clone();
        recoveries.sort();
        Report {
            recoveries,
            violations: violations.collect(),
            cycles: self.cycles.len(),
            pods_evicted: self.audit.iter().filter(|entry| entry.is_eviction() && entry.succeeded()).count(),
            evacuations: migrations.iter().filter(|migration| migration.evacuation).count(),
            aimed_migrations: migrations.iter().filter(|migration| migration.aimed_at.is_some()).count(),
            approved_moves: self.approved_moves(),
            leader_changes: self.reigns().len().saturating_sub(1),
            hosts_emptied: self.notes.hosts_emptied,
            hosts_drained: self.notes.hosts_drained,
            hosts_lost: self.notes.hosts_lost,
            pending_vms_started: self.notes.pending_vms_started,
            sizes: self.peaks(),
        }
    }

    /// The standalone descheduler's.
    pub fn requests(&self) -> impl Iterator<Item = &AuditEntry> {
        self.audit.iter().filter(|entry| is_in(entry, HOME))
    }

    pub fn moves(&self) -> impl Iterator<Item = &AuditEntry> {
        self.requests().filter(|entry| is_move(entry))
    }

    /// How many cycles had begun before this request.
    fn cycle_of(&self, entry: &AuditEntry) -> usize {
        self.cycles.partition_point(|query| query.time < entry.received)
    }

    /// The first write of the Lease by each leader in turn.
    fn reigns(&self) -> Vec<&AuditEntry> {
        let is_claim =
            |entry: &&AuditEntry| entry.resource == "leases" && entry.is_write() && entry.succeeded();
        let mut reigns: Vec<_> =
            self.audit.iter().filter(|entry| is_in(entry, HOME)).filter(is_claim).collect();
        reigns.dedup_by_key(|entry| entry.caller_pod.clone());
        reigns
    }

    fn broken_caps(&self) -> Vec<String> {
        let mut cycles: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for entry in self.moves().filter(|entry| took_effect(entry) && !is_by(entry, &IN_STEPS)) {
            cycles.entry((self.cycle_of(entry), &entry.caller_pod)).or_default().push(describe(entry));
        }
        let over = cycles.into_values().filter(|moves| moves.len() > TOTAL_CAP);
        let mut broken: Vec<_> = over.map(|moves| format!("in one cycle: {moves:#?}")).collect();
        let Record { peak_in_flight, peak_from_one_node, .. } = self.vms;
        if peak_in_flight > TOTAL_CAP || peak_from_one_node > NODE_CAP {
            broken.push(format!(
                "{peak_in_flight} VMs were in flight at once, {peak_from_one_node} from one node"
            ));
        }
        broken
    }

    fn moves_when_deposed(&self) -> Vec<String> {
        let reigns = self.reigns();
        let mut late: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for entry in self.moves() {
            let begun = reigns.partition_point(|claim| claim.received < entry.received);
            if reigns[..begun].last().is_none_or(|claim| claim.caller_pod != entry.caller_pod) {
                late.entry((begun, &entry.caller_pod)).or_default().push(describe(entry));
            }
        }
        // One request may have been on its way already.
        late.into_values().flat_map(|moves| moves.into_iter().skip(1)).collect()
    }

    fn moves_when_predictive(&self) -> Vec<String> {
        let moves = self.audit.iter().filter(|entry| is_in(entry, OPERATOR_NAMESPACE) && is_move(entry));
        let predictive =
            |entry: &&AuditEntry| self.notes.predictive.iter().any(|span| span.contains(&entry.received));
        moves.filter(predictive).map(describe).collect()
    }

    /// While watches stall, only a new list renews a replica's view.
    fn moves_on_a_stale_view(&self) -> Vec<String> {
        let is_stale = |entry: &&AuditEntry| {
            let Some(stall) = self.notes.stalls.iter().find(|span| span.contains(&entry.received)) else {
                return false;
            };
            let lists = self.audit.iter().filter(|list| {
                (list.verb.as_str(), list.resource.as_str()) == ("list", "pods")
                    && list.caller_pod == entry.caller_pod
                    && list.received < entry.received
            });
            entry.received
                > lists.map(|list| list.received).fold(stall.start, Ord::max) + MAX_VIEW_AGE + TRANSIT
        };
        self.moves().filter(is_stale).map(describe).collect()
    }

    fn moves_without_usage(&self) -> Vec<String> {
        self.moves().filter(|entry| self.lacked_usage(entry)).map(describe).collect()
    }

    /// Whether, of the queries that this move's strategy needed in its cycle, one failed or none was usable.
    fn lacked_usage(&self, entry: &AuditEntry) -> bool {
        if is_by(entry, &WITHOUT_USAGE) || is_by(entry, &IN_STEPS) {
            return false;
        }
        let Some(first) = self.cycles[..self.cycle_of(entry)].last() else { return true };
        if is_by(entry, &["LowNodeUtilization"]) {
            return first.answer != Answer::Usable;
        }
        let asked = self.history.iter().filter(|query| (first.time..entry.received).contains(&query.time));
        let answers: Vec<_> = asked.map(|query| query.answer).collect();
        answers.contains(&Answer::Failed) || !answers.contains(&Answer::Usable)
    }

    fn peaks(&self) -> [Sizes; 2] {
        let (first, second) = self.notes.sizes.split_at(self.notes.sizes.len().div_ceil(2));
        [first, second].map(|half| {
            half.iter().fold(Sizes::default(), |peak, sizes| Sizes {
                memory: peak.memory.max(sizes.memory),
                series: cmp::max_by_key(&peak, sizes, |it| it.all_series()).series.clone(),
                status: peak.status.max(sizes.status),
                history: peak.history.max(sizes.history),
            })
        })
    }

    fn growth(&self) -> Vec<String> {
        let [first, second] = self.peaks();
        let history = first.history.max(second.history);
        [
            ("memory", first.memory, second.memory, MORE_MEMORY),
            ("metric series", first.all_series(), second.all_series(), MORE_SERIES),
            ("status", first.status, second.status, MORE_STATUS),
        ]
        .into_iter()
        .filter(|(_, before, after, allowed)| *after > before + before / 4 + allowed)
        .map(|(what, before, after, _)| format!("{what} grew from {before} to {after}"))
        .chain((history > HISTORY_LIMIT).then(|| format!("the history grew to {history} entries")))
        .collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            cycles, pods_evicted, evacuations, aimed_migrations, approved_moves, leader_changes, ..
        } = self;
        writeln!(
            f,
            "{cycles} cycles, {pods_evicted} pods evicted, {evacuations} evacuations, \
             {aimed_migrations} aimed migrations, {approved_moves} approved moves, {leader_changes} changes of leader"
        )?;
        if self.hosts_emptied > 0 {
            writeln!(
                f,
                "{} hosts emptied, {} drained and {} lost; {} pending VMs started",
                self.hosts_emptied, self.hosts_drained, self.hosts_lost, self.pending_vms_started
            )?;
        }
        if let Some(slowest) = self.recoveries.last() {
            let (count, median) = (self.recoveries.len(), self.recoveries[self.recoveries.len() / 2]);
            writeln!(f, "{count} recoveries, in a median of {median:.1?} and at most {slowest:.1?}")?;
        }
        for (half, sizes) in ["first", "second"].iter().zip(&self.sizes) {
            let (Sizes { memory, status, history, .. }, series) = (sizes, sizes.all_series());
            writeln!(
                f,
                "Peaks of the {half} half: {} MiB, {series} series, {status} bytes of status \
                 and {history} entries of history",
                memory >> 20
            )?;
        }
        let [first, second] = &self.sizes;
        for (metric, after) in &second.series {
            let before = first.series.get(metric).unwrap_or(&0);
            if after > before {
                writeln!(f, "{metric} grew from {before} to {after} series")?;
            }
        }
        for Violation { rule, detail } in &self.violations {
            writeln!(f, "{rule:?} is violated: {detail}")?;
        }
        write!(f, "{} violations", self.violations.len())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn triggered_by(strategy: &str) -> Value {
        json!({"metadata": {"annotations": {"reason": format!("triggered by profile/{strategy}: a reason")}}})
    }

    fn query(second: i64, answer: Answer) -> Query {
        Query { time: at(second), uri: String::new(), answer }
    }

    fn request(second: i64, pod: &str, resource: &str) -> AuditEntry {
        AuditEntry {
            received: at(second),
            user: format!("system:serviceaccount:{HOME}:descheduler"),
            caller_pod: pod.into(),
            verb: "create".into(),
            resource: resource.into(),
            code: 201,
            request: triggered_by("PodLifeTime"),
            ..AuditEntry::default()
        }
    }

    /// Replica `a` leads from second 1, begins cycles at 10 and 20, and evicts at these seconds.
    fn evicting(seconds: &[i64]) -> Evidence {
        let evictions = seconds.iter().map(|&second| request(second, "a", "pods/eviction"));
        Evidence {
            audit: [request(1, "a", "leases")].into_iter().chain(evictions).collect(),
            cycles: [10, 20].map(|second| query(second, Answer::Usable)).into(),
            ..Evidence::default()
        }
    }

    fn broken(evidence: &Evidence) -> Vec<Rule> {
        evidence.judge().violations.iter().map(|violation| violation.rule).collect()
    }

    #[test]
    fn the_cap_binds_each_cycle() {
        assert_eq!(broken(&evicting(&[11, 12, 13, 21])), []);
        assert_eq!(broken(&evicting(&[11, 12, 13, 14])), [Rule::CapsHold]);
    }

    #[test]
    fn a_deposed_leader_may_land_one_request() {
        let mut evidence = evicting(&[11, 16]);
        evidence.audit.push(request(15, "b", "leases"));
        assert_eq!(broken(&evidence), []);
        evidence.audit.push(request(17, "a", "pods/eviction"));
        assert_eq!(broken(&evidence), [Rule::OnlyTheLeaderActs]);
    }

    #[test]
    fn an_eviction_while_status_says_predictive_is_caught() {
        let mut evidence = evicting(&[11]);
        evidence.audit[1].user = format!("system:serviceaccount:{OPERATOR_NAMESPACE}:operand");
        evidence.notes.predictive.push(at(12)..at(15));
        assert_eq!(broken(&evidence), []);
        evidence.notes.predictive.push(at(5)..at(12));
        assert_eq!(broken(&evidence), [Rule::PredictiveEvictsNothing]);
    }

    #[test]
    fn each_strategy_that_reads_usage_needs_its_answers_from_prometheus() {
        use Answer::{Blank, Failed, Usable};
        let cases: [(&str, Answer, &[Answer], bool); 10] = [
            ("PodLifeTime", Failed, &[], true),
            ("LowNodeUtilization", Usable, &[Failed], true),
            ("LowNodeUtilization", Failed, &[], false),
            ("LowNodeUtilization", Blank, &[Usable], false),
            ("LoadAwareRebalance", Usable, &[Usable, Usable], true),
            ("LoadAwareRebalance", Blank, &[Blank, Usable], true),
            ("LoadAwareRebalance", Failed, &[], false),
            ("LoadAwareRebalance", Usable, &[Usable, Failed], false),
            ("LoadAwareRebalance", Blank, &[Blank, Blank], false),
            ("AnyOtherStrategy", Failed, &[], false),
        ];
        for (strategy, first, rest, allowed) in cases {
            let mut evidence = evicting(&[25]);
            evidence.audit[1].resource = "virtualmachineinstancemigrations".into();
            evidence.audit[1].request = triggered_by(strategy);
            evidence.cycles[1].answer = first;
            // The cycle before had a good answer, which is no excuse.
            evidence.history = vec![query(11, Usable)];
            evidence.history.extend(rest.iter().map(|&answer| query(21, answer)));
            let expected: &[Rule] = if allowed { &[] } else { &[Rule::UsageIsKnown] };
            assert_eq!(broken(&evidence), expected, "{strategy} after {first:?} and {rest:?}");
        }
    }

    #[test]
    fn a_leak_is_caught() {
        let mut evidence = Evidence::default();
        evidence.notes.sizes =
            [20, 21, 30, 40].map(|mib| Sizes { memory: mib << 20, ..Sizes::default() }).into();
        assert_eq!(broken(&evidence), [Rule::SizesStayFlat]);
        evidence.notes.sizes = [9, 500].map(|history| Sizes { history, ..Sizes::default() }).into();
        assert_eq!(broken(&evidence), []);
        evidence.notes.sizes[1].history += 1;
        assert_eq!(broken(&evidence), [Rule::SizesStayFlat]);
    }
}
