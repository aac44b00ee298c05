//! VMs are moved only by live migration, within every limit, and only where KubeVirt would put them.

use descheduler_core::{
    model::{Access, Kind},
    plan::Method,
    reason::Cause::{self, *},
    recheck, verify,
};
use serde_json::{Value, json};

use crate::{build::*, fit::fit};

fn db() -> Scene {
    Scene::of(nodes(2)).and([launcher("db", "n1").annotate(EVICT, "true"), vmi("db", "n1")])
}

fn verdict(scene: Scene) -> Option<Cause> {
    kept(&scene.plan(&evict_all(json!({}))), "db")
}

fn kubevirt(configuration: Value) -> Value {
    object(Kind::KubeVirt, "kubevirt").spec(json!({"configuration": configuration}))
}

#[test]
fn only_a_vm_that_eviction_migrates_is_a_candidate() {
    let stuck = json!({"conditions": [{"type": "LiveMigratable", "status": "False", "reason": "DisksNotLiveMigratable"}]});
    for strategy in ["LiveMigrate", "LiveMigrateIfPossible"] {
        let vmi = vmi("db", "n1").spec(json!({"evictionStrategy": strategy}));
        assert_eq!(verdict(db().and([vmi.clone()])), None);
        assert_eq!(verdict(db().and([vmi.clone().status(stuck.clone())])), Some(VmNotMigratable));
        assert_eq!(verdict(db().and([vmi.status(json!({"conditions": []}))])), Some(VmNotMigratable));
    }
    for strategy in [json!("None"), json!("External"), json!("Novel"), Value::Null] {
        assert_eq!(
            verdict(db().and([vmi("db", "n1").spec(json!({"evictionStrategy": strategy}))])),
            Some(VmEvictionStrategy)
        );
    }
    let by_default = [
        vmi("db", "n1").spec(json!({"evictionStrategy": null})),
        kubevirt(json!({"evictionStrategy": "LiveMigrate"})),
    ];
    assert_eq!(db().and(by_default).plan(&evict_all(json!({}))).evictions[0].method, Method::Evacuate);
}

#[test]
fn any_sign_of_a_launcher_keeps_a_pod_whose_vm_is_unknown() {
    let plain = || pod("db", "n1").annotate(EVICT, "true");
    let signs = [
        plain().owned_by("VirtualMachineInstance", "db"),
        plain().label("kubevirt.io", "virt-launcher"),
        plain().annotate("kubevirt.io/domain", "db"),
    ];
    for launcher in signs {
        assert_eq!(verdict(Scene::of(nodes(2)).and([launcher])), Some(VmUnknown));
    }
    assert_eq!(verdict(db().and([vmi("db", "n1").meta(json!({"uid": "restarted"}))])), Some(VmUnknown));
    assert_eq!(verdict(db().and([plain().label("kubevirt.io", "hotplug-disk")])), Some(HotplugPod));
}

#[test]
fn hidden_vms_or_budgets_keep_every_vm_and_name_the_right() {
    for kind in [Kind::VirtualMachineInstance, Kind::PodDisruptionBudget] {
        let mut scene = db().and([pod("web", "n1")]);
        scene.store.set_access(kind, Access::Forbidden);
        let plan = scene.plan(&evict_all(json!({})));
        assert_eq!((moves(&plan), kept(&plan, "db")), (vec!["web".to_owned()], Some(MissingRight)));
        assert_eq!(notes(&plan), format!("Without list and watch on {}, no VM is moved", kind.resource()));
    }
}

#[test]
fn prefer_no_eviction_wins_over_evict_on_the_pod_or_the_instance() {
    let on_pod = launcher("db", "n1").annotate(EVICT, "true").annotate(PREFER_NO_EVICTION, "");
    assert_eq!(verdict(db().and([on_pod])), Some(PreferNoEviction));
    assert_eq!(
        verdict(db().and([vmi("db", "n1").annotate(PREFER_NO_EVICTION, "true")])),
        Some(PreferNoEviction)
    );
}

#[test]
fn a_finished_launcher_is_an_ordinary_pod() {
    let plan = Scene::of(nodes(2))
        .and([launcher("db", "n1").status(json!({"phase": "Succeeded"}))])
        .plan(&evict_all(json!({})));
    assert_eq!(plan.evictions[0].method, Method::Evict);
}

/// `a-1` to `a-3` on `n1`, and likewise `b` on `n2` and `c` on `n3`.
fn fleet() -> Scene {
    let names = [("a", "n1"), ("b", "n2"), ("c", "n3")]
        .into_iter()
        .flat_map(|(app, node)| (1..=3).map(move |index| (format!("{app}-{index}"), node)));
    Scene::of(nodes(3)).and(names.flat_map(|(name, node)| vm(&name, node)))
}

#[test]
fn kubevirt_limits_bind_without_any_cap() {
    assert_eq!(moves(&fleet().plan(&evict_all(json!({})))), ["a-1", "a-2", "b-1", "b-2", "c-1"]);
    let tight = kubevirt(
        json!({"migrations": {"parallelMigrationsPerCluster": 2, "parallelOutboundMigrationsPerNode": 1}}),
    );
    assert_eq!(moves(&fleet().and([tight]).plan(&evict_all(json!({})))), ["a-1", "b-1"]);
}

#[test]
fn what_cannot_be_read_of_kubevirts_lifts_no_limit() {
    let moves_without = |object: Value, policy: Value| {
        let mut scene = fleet().and([pod("web", "n3")]);
        scene.store.apply(kind_of(&object), &object.spec(json!(7)).to_string()).unwrap_err();
        moves(&scene.plan(&evict_all(json!({})).with(policy)))
    };
    assert_eq!(moves_without(vmi("a-1", "n1"), json!({})), ["a-2", "b-1", "b-2", "c-1", "web"]);
    let capped = json!({"maxNoOfPodsToEvictTotal": 2});
    assert_eq!(moves_without(migration("odd", "c-3", "Pending"), capped), ["a-1"]);
    assert_eq!(moves_without(kubevirt(json!({})), json!({})), ["web"]);
}

#[test]
fn a_toleration_added_to_a_running_vm_opens_its_nodes() {
    let args = json!({"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}});
    let tolerant = vmi("db", "n1").spec(json!({"tolerations": [{"key": "special", "operator": "Exists"}]}));
    let scene = Scene::of(nodes(2)).and([
        node("n3").tainted("special", "NoSchedule"),
        launcher("db", "n1").requests(json!({"cpu": 4})),
        tolerant,
        pod("agent", "n1").owned_by("DaemonSet", "agent").requests(json!({"cpu": 2})),
        pod("web", "n2").requests(json!({"cpu": 2})),
    ]);
    assert_eq!(moves(&scene.plan(&policy("LowNodeUtilization", args, json!({"nodeFit": true})))), ["db>n3"]);
}

#[test]
fn every_kind_of_migration_in_flight_counts_against_the_caps() {
    let policy = evict_all(json!({})).with(json!({"maxNoOfPodsToEvictTotal": 2}));
    let signs = [
        vmi("a-1", "n1").status(json!({"evacuationNodeName": "n1"})),
        vmi("a-1", "n1").status(json!({"migrationState": {"startTimestamp": minute(-1)}})),
        migration("by-hand", "a-1", "Pending"),
    ];
    for sign in signs {
        let plan = fleet().and([sign]).plan(&policy);
        assert_eq!((moves(&plan), plan.in_flight.len()), (vec!["a-2".to_owned()], 1));
    }

    let mut scene = fleet();
    let first = scene.plan(&policy).evictions.remove(0);
    scene.history.started(&first, Method::Evacuate, None, scene.store.cluster(), scene.now);
    assert_eq!(moves(&scene.plan(&policy)), ["a-2"], "one that the cluster does not show yet");
}

#[test]
fn a_users_budget_counts_migrations_and_kubevirts_own_is_ignored() {
    let own = budget("b", 0).owned_by("VirtualMachineInstance", "b-1");
    let scene = fleet().and([budget("a", 1), migration("m", "a-1", "Running"), own, budget("c", 1)]);
    assert_eq!(moves(&scene.plan(&evict_all(json!({})))), ["b-1", "b-2", "c-1"]);
}

#[test]
fn a_migrating_vm_holds_room_on_both_nodes() {
    let large = |pod: Value| pod.requests(json!({"cpu": 6}));
    let target = large(launcher("db", "n2"))
        .meta(json!({"name": "db-target", "uid": "target", "creationTimestamp": minute(0)}));
    let scene = Scene::of(nodes(3)).and([
        large(launcher("db", "n1")),
        vmi("db", "n1"),
        migration("m", "db", "Running"),
        target,
        large(pod("web", "n3")),
    ]);
    let plan = scene.plan(&evict_all(json!({"nodeFit": true})));
    assert_eq!((moves(&plan), kept(&plan, "web")), (vec![], Some(NoFit)));
    assert_eq!(plan.in_flight[0].target.as_deref(), Some("n2"));
}

/// `db`, of 6 cores, went from `n1` to `n2` at this minute, and its old launcher is still running.
fn db_landed(at: i64) -> Scene {
    let launcher = |node| launcher("db", node).requests(json!({"cpu": 6}));
    let state = json!({"sourceNode": "n1", "targetNode": "n2", "startTimestamp": minute(at - 1), "endTimestamp": minute(at)});
    Scene::of(nodes(3)).and([
        launcher("n1"),
        launcher("n2")
            .meta(json!({"name": "db-target", "uid": "target", "creationTimestamp": minute(at - 1)})),
        vmi("db", "n2").status(json!({"migrationState": state})),
    ])
}

#[test]
fn the_launcher_that_a_vm_has_just_left_drives_nothing_else_away() {
    let low = json!({"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 65}});
    let neighbour = pod("web", "n1").spec(pod_term("podAntiAffinity", "db", HOST));
    for (strategy, args) in
        [("LowNodeUtilization", low), ("RemovePodsViolatingInterPodAntiAffinity", json!({}))]
    {
        let policy = policy(strategy, args, json!({}));
        let plan = db_landed(0).and([neighbour.clone()]).plan(&policy);
        assert_eq!((moves(&plan), plan.in_flight.len()), (vec![], 0), "{strategy}");
        // One that never ends is there to stay, for the scheduler too.
        assert_eq!(db_landed(-10).and([neighbour.clone()]).plan(&policy).evictions.len(), 1, "{strategy}");
    }
}

#[test]
fn the_launcher_that_a_vm_has_just_left_still_holds_its_room() {
    let scene = db_landed(0).and([pod("web", "n3").requests(json!({"cpu": 6}))]);
    assert_eq!(kept(&scene.plan(&evict_all(json!({"nodeFit": true}))), "web"), Some(NoFit));
}

#[test]
fn a_vm_is_pinned_by_its_instance_and_not_by_its_last_migration() {
    let pinned = json!({"nodeSelector": {HOST: "n1"}});
    assert_eq!(fit(launcher("db", "n1").spec(pinned.clone()), [vmi("db", "n1")]), "fits");
    assert_eq!(
        fit(launcher("db", "n1"), [vmi("db", "n1").spec(pinned)]),
        format!("fails the node selector on label {HOST}")
    );
}

#[test]
fn a_target_must_offer_the_vms_cpu() {
    let labelled = |name, labels: &[&str]| {
        labels
            .iter()
            .fold(node(name), |node, label| node.label(&label.replace('/', ".node.kubevirt.io/"), "true"))
    };
    let source =
        labelled("n1", &["cpu-vendor/AMD", "host-model-cpu/Milan", "host-model-required-features/vaes"]);
    let lacks = |launcher, cpu: Value, labels: &[&str]| {
        let verdict = fit(
            launcher,
            [vmi("db", "n1").spec(json!({"domain": {"cpu": cpu}})), source.clone(), labelled("n2", labels)],
        );
        verdict.trim_start_matches("fails the node selector on label ").replace(".node.kubevirt.io", "")
    };
    let db = || launcher("db", "n1");
    assert_eq!(lacks(db(), json!({}), &["cpu-vendor/Intel"]), "cpu-vendor/AMD");
    assert_eq!(lacks(db(), json!({}), &["cpu-vendor/AMD"]), "cpu-model-migration/Milan");
    assert_eq!(lacks(db(), json!({}), &["cpu-vendor/AMD", "cpu-model-migration/Milan"]), "cpu-feature/vaes");
    assert_eq!(
        lacks(db(), json!({}), &["cpu-vendor/AMD", "cpu-model-migration/Milan", "cpu-feature/vaes"]),
        "fits"
    );
    let moved_before =
        db().spec(json!({"nodeSelector": {"cpu-model-migration.node.kubevirt.io/Rome": "true"}}));
    assert_eq!(lacks(moved_before, json!({}), &["cpu-vendor/AMD", "cpu-model-migration/Rome"]), "fits");
    assert_eq!(lacks(db(), json!({"model": "EPYC"}), &["cpu-vendor/AMD"]), "cpu-model/EPYC");
    let forbidding = json!({"model": "EPYC", "features": [{"name": "svm", "policy": "forbid"}]});
    assert_eq!(
        lacks(db(), forbidding, &["cpu-vendor/AMD", "cpu-model/EPYC", "cpu-feature/svm"]),
        "cpu-feature/svm"
    );
    assert_eq!(
        lacks(db(), json!({"model": "host-passthrough"}), &["cpu-vendor/AMD"]),
        "host-model-cpu/Milan"
    );
}

#[test]
fn a_migration_needs_quota_for_a_second_pod() {
    let quota = |used| {
        object(Kind::ResourceQuota, "team")
            .status(json!({"hard": {"requests.cpu": "4"}, "used": {"requests.cpu": used}}))
    };
    let verdict = |quota| kept(&db().and([quota]).plan(&evict_all(json!({"nodeFit": true}))), "db");
    assert_eq!(verdict(quota("3")), None);
    assert_eq!(verdict(quota("3001m")), Some(Quota));
    assert_eq!(verdict(quota("4").spec(json!({"scopes": ["Terminating"]}))), None);
}

#[test]
fn migrations_share_the_quota_that_is_left() {
    let quota =
        object(Kind::ResourceQuota, "team").status(json!({"hard": {"pods": "11"}, "used": {"pods": "9"}}));
    let plan =
        |more: Vec<Value>| fleet().and([quota.clone()]).and(more).plan(&evict_all(json!({"nodeFit": true})));
    assert_eq!(plan(vec![]).evictions.len(), 2);
    assert_eq!(plan(vec![migration("m", "c-1", "Pending")]).evictions.len(), 1);
}

#[test]
fn a_vm_that_ended_while_marked_holds_no_slot() {
    let ended = vmi("a-1", "n1").status(json!({"phase": "Failed", "evacuationNodeName": "n1"}));
    assert!(fleet().and([ended]).plan(&evict_all(json!({}))).in_flight.is_empty());
}

#[test]
fn a_ready_target_pod_is_no_spare_replica() {
    let target = launcher("a-1", "n2")
        .meta(json!({"name": "a-target", "uid": "target", "creationTimestamp": minute(0)}));
    let plan =
        fleet().and([budget("a", 2), migration("m", "a-1", "Running"), target]).plan(&evict_all(json!({})));
    assert_eq!(kept(&plan, "a-2"), Some(Budget));
}

#[test]
fn the_cooldown_doubles_with_each_recent_migration_up_to_its_maximum() {
    let mut policy = evict_all(json!({}));
    let profile = &mut policy["profiles"][0];
    profile["pluginConfig"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "KubevirtMigrationAware", "args": {"maxMigrationCooldown": "90m"}}));
    profile["plugins"]["preEvictionFilter"] = json!({"enabled": ["KubevirtMigrationAware"]});
    let rest = |count: usize, took: i64, ago: i64| {
        let last =
            json!({"migrationState": {"startTimestamp": minute(-ago - took), "endTimestamp": minute(-ago)}});
        let past =
            (0..count).map(|index| migration(&format!("m{index}"), "db", "Succeeded").status(last.clone()));
        let plan = db().and(past).and([vmi("db", "n1").status(last.clone())]).plan(&policy);
        plan.kept.first().map(|kept| kept.reason.cooldown.unwrap().0.as_mins())
    };
    assert_eq!([rest(0, 1, 14), rest(1, 1, 14), rest(1, 1, 15)], [Some(15), Some(15), None]);
    assert_eq!([rest(1, 20, 15), rest(3, 1, 15), rest(5, 1, 15)], [Some(20), Some(60), Some(90)]);
}

#[test]
fn a_move_is_checked_again_against_the_cluster_as_it_is() {
    let policy = parse(&evict_all(json!({"nodeFit": true})));
    let planned_on = db();
    let planned = descheduler_core::plan(&planned_on.input(&policy)).evictions.remove(0);
    let after = |change: Value| {
        recheck(&db().and([change]).input(&policy), planned_on.store.cluster(), &planned)
            .map_err(|reason| reason.cause)
    };
    assert_eq!(after(node("n3")), Ok(()));
    assert_eq!(after(vmi("db", "n1").spec(json!({"evictionStrategy": "None"}))), Err(VmEvictionStrategy));
    assert_eq!(after(launcher("db", "n1").meta(json!({"uid": "another"}))), Err(Stale));
    assert_eq!(after(migration("by-hand", "db", "Pending")), Err(Moving));
    assert_eq!(after(budget("db", 0)), Err(Budget));
    assert_eq!(after(node("n2").spec(json!({"unschedulable": true}))), Err(NoFit));

    let mut edited = planned.clone();
    edited.method = Method::Evict;
    assert_eq!(verify(&planned_on.input(&policy), &[edited])[0].clone().unwrap_err().cause, Stale);
}

#[test]
fn post_copy_is_warned_of() {
    let warns = |is_on: bool| {
        let settings = json!({"configuration": {"migrations": {"allowPostCopy": is_on}}});
        let scene =
            Scene::of(nodes(2)).and(vm("db", "n1")).and([object(Kind::KubeVirt, "kubevirt").spec(settings)]);
        notes(&scene.plan(&evict_all(json!({})))).contains("allowPostCopy")
    };
    assert_eq!([warns(true), warns(false)], [true, false]);
}
