//! Alerts on the descheduler's own metrics.

use serde_json::{Value, json};

use super::{RECENT_MOVES, annotations};

/// An update holds only the moves that can wait, so it excuses no fault.
const PAUSED: &str = r#"descheduler_paused{reason!="NodesUpdating"}"#;

/// Alerts for a descheduler that has stopped working, or whose moves do no good.
pub fn health_alerts() -> Value {
    let migrations = |outcomes: &str| {
        format!(
            r#"sum(increase(descheduler_moves_total{{method=~"evacuation|migration", outcome=~"{outcomes}"}}[3h]))"#
        )
    };
    // One that is cancelled counts as failed too.
    let (failed, finished) = (migrations("failed"), migrations("failed|succeeded"));
    let alerts = [
        Alert {
            name: "DeschedulerNoCycle",
            page: "troubleshooting.md#1-is-it-running-and-allowed-to-move-anything",
            // `absent` also covers a descheduler that is not running at all.
            expr: format!(
                "absent(time() - descheduler_last_cycle_timestamp_seconds \
                 < 2 * descheduler_cycle_interval_seconds + 60) unless on () {PAUSED} == 1"
            ),
            lasting: "15m",
            summary: "The descheduler is not completing cycles.",
            description: "No descheduler has finished a cycle for two intervals, or none is being scraped, \
                so nothing is rebalanced. Check its pod, and the conditions of the KubeDescheduler.",
        },
        Alert {
            name: "DeschedulerPaused",
            page: "troubleshooting.md#2-ask-what-it-would-do",
            expr: format!("max by (reason) ({PAUSED}) == 1"),
            lasting: "15m",
            summary: "The descheduler has paused itself.",
            description: "The descheduler moves nothing, for the reason {{ $labels.reason }}. Its log and \
                the ConfigMap descheduler-status say what to fix, and it resumes by itself.",
        },
        Alert {
            name: "DeschedulerPausedByNodeUpdate",
            page: "upgrading-hosts.md#2-watch-the-drains",
            expr: r#"max(descheduler_paused{reason="NodesUpdating"}) == 1"#.into(),
            lasting: "4h",
            summary: "A node update has held balancing back for hours.",
            description: "While a pool is being updated, or Harvester upgraded, its workloads move only to \
                make room, mend a required rule or end overload. If the update should be over, look for \
                a node that cannot be drained, or for an Upgrade that is stuck.",
        },
        Alert {
            name: "DeschedulerCyclesFailing",
            page: "troubleshooting.md#2-ask-what-it-would-do",
            expr: format!("max(descheduler_last_cycle_failed) == 1 unless on () {PAUSED} == 1"),
            // Longer than one cycle at the default interval.
            lasting: "90m",
            summary: "The descheduler's cycles keep failing.",
            description: "A strategy cannot plan, as when Prometheus gives no usable answer, or the API \
                server takes no moves. Its /healthz and the conditions of the KubeDescheduler say why.",
        },
        Alert {
            name: "DeschedulerFailoverReserveMissing",
            page: "capacity.md",
            expr: "max(descheduler_failover_reserve_missing) == 1".into(),
            // Long enough for the moves that restore it, and for one host to be patched.
            lasting: "1h",
            summary: "The cluster would not survive as many host failures as failoverHosts asks for.",
            description: "Some workloads would have nowhere to restart. `descheduler capacity` says which, \
                and after the loss of which hosts.",
        },
        Alert {
            name: "DeschedulerVMRuleBroken",
            page: "rules.md",
            expr: "max(descheduler_vms_breaking_rules) > 0".into(),
            // Long enough for the cycle that mends it, and the next one that sees that.
            lasting: "90m",
            summary: "A virtual machine runs against one of its required placement rules.",
            description: "{{ $value }} VM(s) break a node selector, an affinity or a spread that is required. \
                `descheduler rules` says which, and why the descheduler has not moved them.",
        },
        Alert {
            name: "DeschedulerWorkloadMovedRepeatedly",
            page: "troubleshooting.md#something-moves-that-should-not",
            expr: format!("{RECENT_MOVES} >= 4"),
            lasting: "5m",
            summary: "One workload is moved again and again.",
            description: "{{ $labels.workload_namespace }}/{{ $labels.workload }} has been moved \
                {{ $value }} times recently. `descheduler explain` shows each move and its reason.",
        },
        Alert {
            name: "DeschedulerMigrationsFailing",
            page: "virtual-machines.md#when-a-migration-fails",
            expr: format!("round({failed}) >= 3 and {failed} >= {finished} / 4"),
            lasting: "5m",
            summary: "Live migrations begun by the descheduler keep failing.",
            description: "{{ $value }} migrations failed or were cancelled in three hours, at least a \
                quarter of all. The VMs run on where they were. See `kubectl get vmim -A` for the causes.",
        },
    ];
    let rules: Vec<Value> = alerts.into_iter().chain(host_alerts()).map(Alert::into_rule).collect();
    json!({"name": "descheduler.health", "rules": rules})
}

/// Trouble in the cluster that the descheduler has not been able to end.
fn host_alerts() -> [Alert; 3] {
    [
        Alert {
            name: "DeschedulerDrainStuck",
            page: "upgrading-hosts.md#3-if-a-drain-is-stuck",
            expr: "max by (node) (descheduler_drain_stuck) == 1".into(),
            lasting: "10m",
            summary: "The drain of a node cannot finish.",
            description: "A VM cannot leave {{ $labels.node }}. `descheduler explain node/{{ $labels.node }}` \
                says which, why, and what would help.",
        },
        Alert {
            name: "DeschedulerVirtualMachineWithoutRoom",
            page: "failed-host.md#3-if-a-vm-stays-down",
            expr: "max(descheduler_vms_without_room) > 0".into(),
            lasting: "10m",
            summary: "A VM is down because no host has room for it.",
            description: "{{ $value }} VMs cannot start for want of room. `descheduler doctor` names them, \
                and `descheduler explain vm/NAME` says what would help.",
        },
        Alert {
            name: "DeschedulerHostOverloaded",
            page: "troubleshooting.md#a-host-stays-overloaded",
            expr: "max by (node) (descheduler_node_overloaded) == 1".into(),
            // Several cycles, each of which may relieve it.
            lasting: "30m",
            summary: "A host stays overloaded.",
            description: "{{ $labels.node }} is over its CPU limit, or its memory could run out, and no move \
                has ended that. `descheduler explain node/{{ $labels.node }}` says what holds its workloads.",
        },
    ]
}

struct Alert {
    name: &'static str,
    /// Where the manual says what to do.
    page: &'static str,
    expr: String,
    lasting: &'static str,
    summary: &'static str,
    description: &'static str,
}

impl Alert {
    fn into_rule(self) -> Value {
        json!({
            "alert": self.name,
            "expr": self.expr,
            "for": self.lasting,
            "labels": {"severity": "warning"},
            "annotations": annotations(self.summary, self.description, self.page),
        })
    }
}
