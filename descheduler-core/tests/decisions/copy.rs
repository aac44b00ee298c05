//! How long a migration takes, whether it can finish, and when windows leave it the time.

use descheduler_core::{
    model::Kind,
    plan::Plan,
    planner::{Rearrangement, rearrange},
    reason::Cause,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::build::*;

const MIB: f32 = (1 << 20) as f32;

/// A VM that has 16 GiB and uses them all, and changes this many MiB a second.
fn scene(dirtied: f32, settings: Value) -> Scene {
    let kubevirt = object(Kind::KubeVirt, "kv").spec(json!({"configuration": {"migrations": settings}}));
    let mut scene = Scene::of(nodes(2)).covered("db", "n1", 1.0, 16).and([kubevirt]);
    scene.history_of("db").dirty_rate = Some(dirtied * MIB);
    scene
}

fn obstacle(scene: &Scene) -> Option<Cause> {
    kept(&scene.plan(&evict_all(json!({}))), "db")
}

fn under(scene: &Scene, windows: Value) -> Plan {
    scene.plan(&evict_all(json!({})).with(json!({"windows": windows})))
}

/// `None` if the VM moves.
fn held_until(scene: &Scene, windows: Value) -> Option<Option<Timestamp>> {
    let plan = under(scene, windows);
    assert_eq!(plan.evictions.len() + plan.recommendations.len(), 1, "{plan:#?}");
    plan.recommendations.first().map(|held| held.hold.until)
}

fn once(effect: &str, from: i64, until: i64) -> Value {
    json!({"name": format!("w{from}"), "effect": effect, "from": minute(from), "until": minute(until)})
}

fn daily(effect: &str, hour: u32, length: &str) -> Value {
    json!({"name": format!("w{hour}"), "effect": effect, "schedule": format!("0 {hour} * * *"), "duration": length})
}

#[test]
fn no_migration_begins_that_cannot_finish() {
    for (dirtied, more, finishes) in [
        (50.0, json!({}), true),
        (60.0, json!({}), false),
        (100.0, json!({}), false),
        (50.0, json!({"completionTimeoutPerGiB": 20}), false),
        (60.0, json!({"completionTimeoutPerGiB": 0}), true),
        (100.0, json!({"allowAutoConverge": true}), true),
        (100.0, json!({"allowAutoConverge": true, "completionTimeoutPerGiB": 20}), false),
        (100.0, json!({"allowWorkloadDisruption": true}), true),
        (100.0, json!({"allowWorkloadDisruption": true, "completionTimeoutPerGiB": 5}), false),
        (1000.0, json!({"bandwidthPerMigration": "0"}), true),
    ] {
        let settings = json!({"bandwidthPerMigration": "64Mi"}).with(more);
        let expected = (!finishes).then_some(Cause::CannotFinish);
        assert_eq!(obstacle(&scene(dirtied, settings.clone())), expected, "{dirtied} {settings}");
    }
    let post_copy =
        json!({"bandwidthPerMigration": "64Mi", "allowPostCopy": true, "completionTimeoutPerGiB": 5});
    let willing = vmi("db", "n1").label("descheduler.openshift.io/automation", "Automatic");
    assert_eq!(obstacle(&scene(100.0, post_copy).and([willing])), None);
}

#[test]
fn emptying_a_host_names_such_a_vm_and_still_moves_it() {
    let scene = scene(100.0, json!({"bandwidthPerMigration": "64Mi"}));
    let policy = parse(&evict_all(json!({})));
    let plan = rearrange(
        &scene.input(&policy),
        &Rearrangement::Empty { nodes: vec!["n1".into()], leave_behind: false, delete_emptydir_data: false },
    )
    .plan;
    assert_eq!(moves(&plan), ["db>n2"]);
    assert!(notes(&plan).contains("shop/db has to leave, but its migration could not finish"), "{plan:#?}");
}

#[test]
fn the_bandwidth_is_learnt_from_recent_copies() {
    // Each copied 6 GiB in two minutes, which is 51 MiB a second.
    let after = |copies: usize, ended: i64, dirtied| {
        let mut scene = scene(dirtied, json!({}));
        let state =
            json!({"startTimestamp": minute(ended - 2), "endTimestamp": minute(ended), "targetNode": "n2"});
        for name in &["a", "b", "c"][..copies] {
            let arrived = vmi(name, "n2").status(json!({"migrationState": state})).annotate(EVICT, "false");
            scene = scene.covered(name, "n2", 1.0, 6).and([arrived]);
        }
        scene
    };
    assert_eq!(obstacle(&after(3, -60, 60.0)), Some(Cause::CannotFinish));
    assert_eq!([obstacle(&after(2, -60, 60.0)), obstacle(&after(3, -8 * 24 * 60, 60.0))], [None; 2]);
    let soon = || json!([once("Deny", 4, 60)]);
    assert_eq!(
        [0, 3].map(|copies| held_until(&after(copies, -60, 0.0), soon())),
        [None, Some(Some(minute(60)))]
    );
}

#[test]
fn a_copy_must_end_inside_the_allowed_hours() {
    // It takes 17 minutes.
    let scene = scene(48.0, json!({"bandwidthPerMigration": "64Mi"}));
    assert_eq!(held_until(&scene, json!([once("Allow", -9, 18)])), None);
    assert_eq!(held_until(&scene, json!([once("Allow", -9, 10), once("Allow", 10, 18)])), None);
    let short_ones_first = json!([once("Allow", -9, 16), once("Allow", 30, 40), once("Allow", 60, 90)]);
    assert_eq!(held_until(&scene, short_ones_first), Some(Some(minute(60))));
    assert_eq!(held_until(&scene, json!([daily("Allow", 12, "10m")])), Some(None));
}

#[test]
fn a_hold_lasts_until_moves_resume() {
    let scene = scene(0.0, json!({}));
    for (windows, until) in [
        (json!([once("Deny", -1, 10), once("Deny", 10, 20), once("Deny", 21, 30)]), 30),
        (json!([daily("Allow", 14, "1h"), once("Deny", 100, 200)]), 26 * 60),
        (json!([{"name": "w", "effect": "Deny", "schedule": "0 0 * * mon,tue", "duration": "24h"}]), 36 * 60),
    ] {
        assert_eq!(held_until(&scene, windows.clone()), Some(Some(minute(until))), "{windows}");
        assert!(!notes(&under(&scene, windows)).contains("never"));
    }
    let paused = json!({"pausedUntil": minute(10), "windows": [once("Deny", 5, 20)]});
    let plan = scene.plan(&evict_all(json!({})).with(paused));
    assert_eq!(plan.recommendations[0].hold.until, Some(minute(20)));
}

#[test]
fn windows_that_never_allow_a_move_draw_a_warning() {
    let scene = scene(0.0, json!({}));
    for windows in [
        json!([daily("Deny", 0, "24h")]),
        json!([daily("Allow", 2, "1h"), daily("Deny", 1, "4h").with(json!({"namespaces": ["shop"]}))]),
        json!([once("Allow", -20, -10)]),
    ] {
        assert_eq!(held_until(&scene, windows.clone()), Some(None));
        assert!(notes(&under(&scene, windows.clone())).contains("never"), "{windows}");
    }
}
