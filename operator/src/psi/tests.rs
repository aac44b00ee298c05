//! The cases that need a clock or an unusual cluster. The end-to-end tests show each plain one.

use descheduler_core::{resource::KUBEVIRT_NODE_LABEL, status::CycleSummary};
use jiff::SignedDuration;
use kube::core::{Expression, Selector};

use super::*;
use crate::{
    facts::{self, Load, Mirror, Node},
    intent::tests::openshift,
};

/// Pools whose rendered configs have `psi=0`, under Automatic mode with nothing in the way.
struct Scene {
    nodes: Vec<(&'static str, Node)>,
    pools: Vec<(&'static str, facts::Pool)>,
    configs: Vec<(&'static str, MachineConfig)>,
    setting: &'static str,
    /// More fields of the spec.
    spec: Value,
    report: Report,
    now: Timestamp,
    nodes_load: Load,
}

fn node(role: &str, runs_vms: bool) -> Node {
    let labels = [("role".into(), role.into()), (KUBEVIRT_NODE_LABEL.into(), runs_vms.to_string())].into();
    Node { labels, in_service: true, ..Node::default() }
}

fn pool(name: &'static str, roles: &[&str]) -> (&'static str, facts::Pool) {
    let roles = roles.iter().map(|&role| role.to_owned()).collect();
    let pool = facts::Pool {
        node_selector: Some(Selector::from_iter([("role", name)])),
        config_selector: Some(Expression::In(ROLE_LABEL.into(), roles).into()),
        target: "off".into(),
        current: "off".into(),
        ..facts::Pool::default()
    };
    (name, pool)
}

fn config(role: &str, psi: bool) -> MachineConfig {
    MachineConfig { labels: [(ROLE_LABEL.into(), role.into())].into(), psi: Some(psi) }
}

impl Scene {
    fn new() -> Self {
        let report = Report {
            last_cycle: Some(CycleSummary::default()),
            drain_blockers: Some(Vec::new()),
            pressure: Some(PressureCoverage { nodes_with: 0, nodes_without: 1, missing: vec!["w".into()] }),
            ..Report::default()
        };
        Self {
            nodes: vec![("m", node("master", false)), ("w", node("worker", true))],
            pools: vec![pool("master", &["master"]), pool("worker", &["worker"])],
            configs: vec![
                ("off", config("", false)),
                ("on", config("", true)),
                ("bare", MachineConfig::default()),
            ],
            setting: "Auto",
            spec: json!({}),
            report,
            now: Timestamp::UNIX_EPOCH,
            nodes_load: Load::Done,
        }
    }

    /// The reason, and the roles for which a MachineConfig is created.
    fn decide(&self) -> (&'static str, String) {
        let mut nodes = Mirror::of(self.nodes.clone());
        nodes.load = self.nodes_load.clone();
        let facts = &Facts {
            nodes,
            pools: Mirror::of(self.pools.clone()),
            machine_configs: Mirror::of(self.configs.clone()),
            ..openshift()
        };
        let mut spec = self.spec.clone();
        spec["profiles"] = json!(["KubeVirtRelieveAndMigrate"]);
        spec["mode"] = json!("Automatic");
        spec["psiMachineConfig"] = json!(self.setting);
        let setup = &Setup::new(&spec, facts).unwrap();
        let decision =
            decide(&Inputs { setup, facts, report: Some(&self.report), inherited: false, now: self.now });
        (decision.finding.reason, decision.create.join(" "))
    }

    #[track_caller]
    fn creates(&self, roles: &str) {
        assert_eq!(self.decide(), ("RollingOut", roles.to_owned()));
    }

    #[track_caller]
    fn holds(&self, reason: &str) {
        assert_eq!(self.decide(), (reason, String::new()));
    }
}

#[test]
fn the_section_for_vms_needs_no_machine_config() {
    Scene::new().creates("worker");
    Scene { spec: json!({"virtualMachines": {"goal": "Contention"}}), ..Scene::new() }.holds("NotNeeded");
}

/// It lasts an hour. A scene's time is midnight.
fn window(effect: &str, schedule: &str) -> Value {
    json!({"windows": [{"name": "w", "effect": effect, "schedule": schedule, "duration": "1h"}]})
}

#[test]
fn a_pause_or_a_window_holds_the_reboot_whatever_the_setting() {
    let mut for_some = window("Deny", "0 0 * * *");
    for_some["windows"][0]["namespaces"] = json!(["prod"]);
    let pause = json!({"pausedUntil": "1970-01-01T00:30:00Z"});
    for spec in [pause, window("Deny", "0 0 * * *"), window("Allow", "0 2 * * *"), for_some] {
        for setting in ["Auto", "Always"] {
            let mut scene = Scene { setting, spec: spec.clone(), ..Scene::new() };
            scene.holds("MovesHeld");
            scene.now += SignedDuration::from_hours(2);
            scene.report.last_cycle = Some(CycleSummary { time: scene.now, ..CycleSummary::default() });
            scene.creates("worker");
        }
    }
}

#[test]
fn a_level_a_limit_of_0_or_a_window_that_is_near_holds_the_reboot_unless_it_is_asked_for() {
    for spec in [
        json!({"defaultAutomation": "Manual"}),
        json!({"evictionLimits": {"total": 0}}),
        json!({"evictionLimits": {"node": 0}}),
        json!({"evictionLimits": {"owner": 0}}),
        window("Deny", "5 0 * * *"),
        window("Allow", "5 23 * * *"),
    ] {
        Scene { spec: spec.clone(), ..Scene::new() }.holds("MovesHeld");
        Scene { spec, setting: "Always", ..Scene::new() }.creates("worker");
    }
    Scene { spec: window("Deny", "30 0 * * *"), ..Scene::new() }.creates("worker");
    Scene { spec: json!({"evictionLimits": {"total": 1}}), ..Scene::new() }.creates("worker");
}

#[test]
fn masters_that_run_no_vms_are_not_rebooted_and_do_not_hold_the_workers_back() {
    let mut scene = Scene::new();
    scene.pools[0].1.paused = true;
    scene.report.drain_blockers =
        serde_json::from_value(json!([{"node": "m", "vm": "a/b", "why": ""}])).unwrap();
    scene.creates("worker");
}

#[test]
fn an_old_or_missing_list_of_drain_blockers_reboots_nothing() {
    let mut scene = Scene::new();
    scene.now += SignedDuration::from_mins(6);
    scene.holds("AwaitingReport");
    let mut scene = Scene::new();
    scene.report.drain_blockers = None;
    scene.holds("AwaitingReport");
}

#[test]
fn nothing_is_rebooted_on_an_old_picture_whatever_the_setting() {
    Scene { setting: "Always", nodes_load: Load::Stale("forbidden".into()), ..Scene::new() }
        .holds("CannotWatch");
}

#[test]
fn a_node_that_is_being_updated_holds_a_pool_that_looks_settled() {
    let mut scene = Scene::new();
    scene.nodes[1].1.updating = true;
    scene.holds("PoolUpdating");
}

#[test]
fn two_roles_are_rebooted_one_after_the_other() {
    let mut scene = Scene::new();
    scene.nodes[0].1 = node("master", true);
    scene.creates("master");
    scene.configs.push(("99-openshift-machineconfig-master-psi-karg", own_config("master")));
    scene.holds("RollingOut");
    scene.pools[0].1.target = "on".into();
    scene.holds("RollingOut");
    scene.pools[0].1.current = "on".into();
    scene.creates("worker");
}

#[test]
fn a_pool_that_would_reboot_along_must_be_healthy_too() {
    let mut scene = Scene::new();
    scene.nodes.push(("i", node("infra", false)));
    scene.pools.push(pool("infra", &["worker", "infra"]));
    scene.pools[2].1.degraded = true;
    scene.holds("PoolDegraded");
}

#[test]
fn a_custom_roles_config_beats_ours_whatever_its_name() {
    let mut scene = Scene::new();
    scene.setting = "Always";
    scene.nodes[1].1 = node("virt", true);
    scene.pools.push(pool("virt", &["worker", "virt"]));
    scene.configs.push(("10-worker", config("worker", false)));
    scene.creates("worker");
    scene.configs.push(("10-virt", config("virt", false)));
    scene.holds("Overridden");
}

#[test]
fn a_pool_that_takes_no_worker_configs_gets_its_own_role() {
    let mut scene = Scene::new();
    scene.nodes[1].1 = node("virt", true);
    scene.pools.push(pool("virt", &["virt"]));
    scene.creates("virt");
    scene.pools[2] = pool("virt", &["another"]);
    scene.holds("KernelArgumentNeeded");
}

#[test]
fn an_admins_edit_that_is_not_rendered_yet_is_waited_for() {
    let mut scene = Scene::new();
    scene.configs.push(("98-admin", config("worker", true)));
    scene.pools[1].1.sources.push("98-admin".into());
    scene.holds("AdminConfigPending");
}

#[test]
fn silence_from_prometheus_is_not_a_missing_series() {
    let mut scene = Scene::new();
    scene.pools[1].1.target = "bare".into();
    scene.pools[1].1.current = "bare".into();
    scene.report.pressure = None;
    scene.holds("AwaitingReport");
    scene.report.pressure = Some(PressureCoverage::default());
    scene.holds("AwaitingReport");
    scene.report.pressure =
        Some(PressureCoverage { nodes_with: 0, nodes_without: 1, missing: vec!["w".into()] });
    scene.creates("worker");
}

#[test]
fn nothing_is_rebooted_for_series_that_would_be_dropped_nor_before_that_is_known() {
    for setting in ["Auto", "Always"] {
        let mut scene = Scene { setting, ..Scene::new() };
        scene.creates("worker");
        scene.report.dropped_pressure = Some("the profile is minimal".into());
        scene.holds("SeriesDropped");
        (scene.report.dropped_pressure, scene.report.pressure) = (None, None);
        scene.holds("AwaitingReport");
    }
}

#[test]
fn series_missing_despite_psi_1_reboot_nothing() {
    let mut scene = Scene::new();
    scene.setting = "Always";
    scene.pools[1].1.target = "on".into();
    scene.pools[1].1.current = "on".into();
    scene.report.pressure = None;
    scene.holds("Enabled");
    scene.report.pressure =
        Some(PressureCoverage { nodes_with: 0, nodes_without: 1, missing: vec!["w".into()] });
    scene.holds("SeriesMissing");
    // A report from just after the reboot is no sign of a fault.
    scene.pools[1].1.updated_at = Some(scene.now - SignedDuration::from_secs(30));
    scene.holds("Enabled");
    scene.pools[1].1.updated_at = Some(scene.now - SignedDuration::from_mins(3));
    scene.holds("SeriesMissing");
}
