//! KubeVirt's release and settings, and how many VMs can move.

use descheduler_core::{
    model::{Access, Kind},
    planner::{KubeVirtSettings, Mobility},
    resource::KUBEVIRT_NODE_LABEL,
};
use serde_json::Value;

use super::{Finding, Level, VisibleCluster, text};
use crate::report::text::count;

/// Each release, and what is missing before it. The oldest comes first.
const RELEASES: [((u32, u32), Level, &str); 3] = [
    ((1, 3), Level::Problem, "is not supported"),
    ((1, 6), Level::Warning, "cannot aim a migration, so the scheduler picks each VM's new host"),
    ((1, 7), Level::Note, "cannot cancel an evacuation, so one that keeps failing holds a migration slot"),
];
const WHERE: &str = "in the KubeVirt resource, or in the HyperConverged resource if that manages it";

pub fn check(view: &VisibleCluster) -> Vec<Finding> {
    let Some(resource) = &view.kubevirt else {
        return vec![match view.access(Kind::KubeVirt) {
            Access::Absent => Finding::ok("KubeVirt is not installed, so there are only pods to move"),
            Access::Forbidden => Level::Unknown
                .finding("KubeVirt's release and settings are hidden from you", "Ask for list on kubevirts."),
            Access::Visible | Access::Partial => Level::Warning.finding(
                "KubeVirt's API is there, but no KubeVirt resource is",
                "Finish installing KubeVirt, or finish removing it.",
            ),
        }];
    };
    let mut findings = of_release(&resource["status"]);
    findings.extend(of_settings(&KubeVirtSettings::of(&view.cluster)));
    let hosts = view
        .cluster
        .nodes()
        .filter(|it| it.ready && !it.cordoned && it.labels.has(KUBEVIRT_NODE_LABEL, "true"));
    if let (hosts @ ..2, Access::Visible) = (hosts.count(), view.access(Kind::Node)) {
        findings.push(Level::Problem.finding(
            format_args!("VMs can be placed on {}, so none can migrate", count(hosts, "node")),
            format_args!("See that two nodes are ready, uncordoned and labelled {KUBEVIRT_NODE_LABEL}=true by virt-handler."),
        ));
    }
    findings
}

/// `None` for what a distribution may give instead, such as an image's digest or a version of its own.
fn release_of(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.trim_start_matches('v').split(['.', '-', '+']).map_while(|it| it.parse().ok());
    numbers.next().zip(numbers.next()).filter(|(major, _)| *major < 2)
}

fn of_release(status: &Value) -> Vec<Finding> {
    let version = text(&status["observedKubeVirtVersion"]);
    let versions = [version, text(&status["operatorVersion"])];
    let release = match versions.into_iter().find_map(|version| Some((version, release_of(version)?))) {
        Some((version, release)) => match RELEASES.iter().find(|(first, ..)| release < *first) {
            Some(((major, minor), level, lack)) => level.finding(
                format_args!("KubeVirt {version} {lack}"),
                format_args!("Upgrade KubeVirt to {major}.{minor} or later."),
            ),
            None => {
                Finding::ok(format_args!("KubeVirt {version} can aim a migration, and cancel an evacuation"))
            }
        },
        None => Level::Unknown.finding(
            format_args!("KubeVirt gives its version as {version:?}, which names no release of its own"),
            "Look up which KubeVirt your distribution holds. Aiming a migration needs 1.6.",
        ),
    };
    let phase = text(&status["phase"]);
    let unready = (phase != "Deployed").then(|| {
        let message = format!("KubeVirt's phase is {phase:?}, and not Deployed");
        Level::Warning.finding(message, "Wait for its installation or upgrade, or read virt-operator's log.")
    });
    [release].into_iter().chain(unready).collect()
}

fn of_settings(settings: &KubeVirtSettings) -> Vec<Finding> {
    let KubeVirtSettings { migrates_by_default, per_cluster, per_node, disruptive } = settings;
    let limits =
        format!("KubeVirt allows {} at once, and {per_node} from one host", count(*per_cluster, "migration"));
    let mut findings = vec![match per_cluster.min(per_node) {
        0 => Level::Problem.finding(
            limits,
            format_args!("Raise parallelMigrationsPerCluster and parallelOutboundMigrationsPerNode {WHERE}."),
        ),
        _ => Finding::ok(limits),
    }];
    findings.push(match migrates_by_default {
        true => Finding::ok("A VM that sets no evictionStrategy migrates when it is evicted"),
        false => Level::Note.finding(
            "A VM that sets no evictionStrategy never moves, as KubeVirt would not migrate it on eviction",
            format_args!("Set evictionStrategy to LiveMigrate or LiveMigrateIfPossible {WHERE}."),
        ),
    });
    findings.extend(disruptive.iter().map(|setting| {
        Level::Warning.finding(
            format_args!(
                "{setting} is on, so a slow migration may pause its VM, and a failed post-copy stops it"
            ),
            "Turn it off, or opt out the VMs that must not run that risk.",
        )
    }));
    findings
}

pub fn check_vms(view: &VisibleCluster, Mobility { running, movable, .. }: &Mobility) -> Vec<Finding> {
    let needed = [Kind::Node, Kind::Pod, Kind::VirtualMachineInstance, Kind::PodDisruptionBudget];
    if !view.has_kubevirt() {
        return Vec::new();
    }
    if let Some(hidden) = needed.into_iter().find(|kind| view.access(*kind) == Access::Forbidden) {
        let remedy = format!("Ask for list on {}.", hidden.resource());
        return vec![Level::Unknown.finding("Cannot tell which VMs can move", remedy)];
    }
    let message = format!("{movable} of {} can move", count(*running, "running VM"));
    let remedy = "Each VM that stays is listed with its reason. `descheduler explain vm/NAME` says more.";
    vec![match (*running, *movable) {
        (0, _) => Finding::ok("No VM is running"),
        _ if running == movable => Finding::ok(message),
        (_, 0) => Level::Warning.finding(message, remedy),
        _ => Level::Note.finding(message, remedy),
    }]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::assert_finds, *};

    #[test]
    fn a_release_is_judged_by_what_it_lacks() {
        let of = |version| of_release(&json!({"observedKubeVirtVersion": version, "phase": "Deployed"}));
        assert_finds(&of("v0.59.2"), &[(Level::Problem, "not supported")]);
        assert_finds(&of("1.5.2-150700.3.5.2"), &[(Level::Warning, "cannot aim")]);
        assert_finds(&of("v1.6.0-rc.1"), &[(Level::Note, "cannot cancel")]);
        assert_finds(&of("v1.10.0"), &[]);
        for foreign in ["sha256:1234", "v4.17.3", ""] {
            assert_finds(&of(foreign), &[(Level::Unknown, "names no release")]);
        }
    }

    #[test]
    fn a_limit_of_zero_is_a_problem() {
        let settings = KubeVirtSettings {
            migrates_by_default: true,
            per_cluster: 5,
            per_node: 0,
            disruptive: Vec::new(),
        };
        assert_finds(&of_settings(&settings), &[(Level::Problem, "0 from one host")]);
    }
}
