//! Alerts on the workload's own metrics.

use serde_json::{Value, json};

use super::RECENT_MOVES;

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
            // `absent` also covers a workload that is not running at all.
            expr: "absent(time() - descheduler_last_cycle_timestamp_seconds \
                   < 2 * descheduler_cycle_interval_seconds + 60) unless on () descheduler_paused == 1"
                .into(),
            lasting: "15m",
            summary: "The descheduler is not completing cycles.",
            description: "No descheduler has finished a cycle for two intervals, or none is being scraped, \
                so nothing is rebalanced. Check its pod, and the conditions of the KubeDescheduler.",
        },
        Alert {
            name: "DeschedulerPaused",
            expr: r#"max by (reason) (descheduler_paused{reason!="NodesUpdating"}) == 1"#.into(),
            lasting: "15m",
            summary: "The descheduler has paused itself.",
            description: "The descheduler moves nothing, for the reason {{ $labels.reason }}. Its log and \
                the ConfigMap descheduler-status say what to fix, and it resumes by itself.",
        },
        Alert {
            name: "DeschedulerPausedByNodeUpdate",
            expr: r#"max(descheduler_paused{reason="NodesUpdating"}) == 1"#.into(),
            lasting: "4h",
            summary: "A node update has kept the descheduler paused for hours.",
            description: "The descheduler moves nothing while a node's desiredConfig differs from its \
                currentConfig, or Harvester is being upgraded. Look for a MachineConfigPool that is \
                degraded or cannot drain a node, or for an Upgrade that is stuck.",
        },
        Alert {
            name: "DeschedulerCyclesFailing",
            expr: "max(descheduler_last_cycle_failed) == 1 unless on () descheduler_paused == 1".into(),
            // Longer than one cycle at the default interval.
            lasting: "90m",
            summary: "The descheduler's cycles keep failing.",
            description: "A strategy cannot plan, as when Prometheus gives no usable answer, or the API \
                server takes no moves. Its /healthz and the conditions of the KubeDescheduler say why.",
        },
        Alert {
            name: "DeschedulerFailoverReserveMissing",
            expr: "max(descheduler_failover_reserve_missing) == 1".into(),
            // Long enough for the moves that restore it, and for one host to be patched.
            lasting: "1h",
            summary: "The cluster would not survive as many host failures as failoverHosts asks for.",
            description: "Some workloads would have nowhere to restart. `descheduler capacity` says which, \
                and after the loss of which hosts.",
        },
        Alert {
            name: "DeschedulerWorkloadMovedRepeatedly",
            expr: format!("{RECENT_MOVES} >= 4"),
            lasting: "5m",
            summary: "One workload is moved again and again.",
            description: "{{ $labels.workload_namespace }}/{{ $labels.workload }} has been moved \
                {{ $value }} times recently. `descheduler explain` shows each move and its reason.",
        },
        Alert {
            name: "DeschedulerMigrationsFailing",
            expr: format!("round({failed}) >= 3 and {failed} >= {finished} / 4"),
            lasting: "5m",
            summary: "Live migrations begun by the descheduler keep failing.",
            description: "{{ $value }} migrations failed or were cancelled in three hours, at least a \
                quarter of all. The VMs run on where they were. See `kubectl get vmim -A` for the causes.",
        },
    ];
    json!({"name": "descheduler.health", "rules": alerts.map(Alert::into_rule)})
}

struct Alert {
    name: &'static str,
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
            "annotations": {"summary": self.summary, "description": self.description},
        })
    }
}
