//! Who may move, and when: levels, approvals, windows and a pause. Scenes are planned on a Monday at noon UTC.

use descheduler_core::{
    executor::{Answer, Attempt, Executor, Next},
    framework::Registry,
    model::{Access, Kind},
    plan::{EvacuationState, HeldBy, Method, Move, Plan},
    planner::{EVACUATE, Feasibility, PlanScope, Rearrangement, rearrange},
    policy::Policy,
    reason::Cause,
    resource::Spec,
};
use serde_json::{Value, json};

use crate::build::*;

const AUTOMATION: &str = "descheduler.openshift.io/automation";

fn everything() -> Value {
    evict_all(json!({"nodeFit": true}))
}

fn by_default(level: &str) -> Value {
    everything().with(json!({"defaultAutomation": level}))
}

fn windows(windows: Value) -> Value {
    everything().with(json!({"windows": windows}))
}

fn contention() -> Value {
    policy("LoadAwareRebalance", json!({"goal": "Contention"}), json!({}))
}

fn machine(name: &str) -> Value {
    object(Kind::VirtualMachine, name)
}

fn one_vm() -> Scene {
    Scene::of(nodes(3)).and(vm("db", "n1"))
}

fn paused_until(minutes: i64) -> Value {
    object(Kind::KubeDescheduler, "cluster")
        .spec(json!({"mode": "Automatic", "pausedUntil": minute(minutes)}))
}

fn approval(planned: &Move) -> Value {
    object(Kind::MoveApproval, "yes")
        .meta(json!({"creationTimestamp": minute(0)}))
        .spec(json!({"id": planned.id, "pod": planned.pod, "target": planned.target}))
}

fn recommended(plan: &Plan) -> Vec<String> {
    let describe = |it: &Move| format!("{}>{}", it.pod.name, it.target.as_deref().unwrap_or_default());
    plan.recommendations.iter().map(|it| describe(&it.planned)).collect()
}

/// What becomes of the scene's one workload.
#[track_caller]
fn fate(plan: &Plan) -> String {
    match (&plan.evictions[..], &plan.recommendations[..], &plan.kept[..]) {
        ([_], [], []) => "moves".to_owned(),
        ([], [held], []) => held.hold.held_by.to_string(),
        ([], [], [kept]) => kept.reason.cause.to_string(),
        _ => panic!("{plan:#?}"),
    }
}

#[test]
fn the_nearest_level_wins() {
    let set = |place, level: &str| match place {
        0 => machine("db").label(AUTOMATION, level),
        1 => machine("db").spec(json!({"template": {"metadata": {"annotations": {AUTOMATION: level}}}})),
        2 => vmi("db", "n1").label(AUTOMATION, level),
        _ => global(Kind::Namespace, "shop").annotate(AUTOMATION, level),
    };
    for near in 0..4 {
        assert_eq!(fate(&one_vm().and([set(near, "automatic")]).plan(&by_default("Manual"))), "moves");
        for far in near + 1..4 {
            let (manual, disabled) = (set(near, " MANUAL"), set(far, "Disabled"));
            let objects = if far == 1 { vec![manual.with(disabled)] } else { vec![manual, disabled] };
            assert_eq!(fate(&one_vm().and(objects).plan(&everything())), "Level", "{near} {far}");
        }
    }
    assert_eq!(fate(&one_vm().plan(&by_default("Manual"))), "Level");
}

#[test]
fn a_level_in_doubt_is_the_stricter() {
    let with = |machine| one_vm().and([machine]).plan(&everything());
    assert_eq!(
        fate(&with(machine("db").label(AUTOMATION, "Automatic").annotate(AUTOMATION, "Manual"))),
        "Level"
    );
    let misspelt = with(machine("db").label(AUTOMATION, "Manaul"));
    assert_eq!(fate(&misspelt), "Disabled");
    assert!(notes(&misspelt).contains("on VM shop/db counts as Disabled"), "{}", notes(&misspelt));

    let mut unreadable = one_vm();
    unreadable.store.apply(Kind::VirtualMachine, &machine("db").spec(json!(7)).to_string()).unwrap_err();
    assert_eq!(fate(&unreadable.plan(&everything())), "Disabled");
}

#[test]
fn a_vm_stays_while_any_kind_that_could_keep_it_is_hidden() {
    for kind in [Kind::VirtualMachine, Kind::MigrationPolicy, Kind::Namespace] {
        let mut scene = one_vm();
        scene.store.set_access(kind, Access::Forbidden);
        let plan = scene.plan(&everything());
        assert_eq!(fate(&plan), "MissingRight");
        assert!(notes(&plan).contains(&kind.resource()), "{}", notes(&plan));
    }
}

#[test]
fn no_level_lifts_a_protection() {
    let shy =
        [vmi("db", "n1").annotate(PREFER_NO_EVICTION, ""), machine("db").label(AUTOMATION, "Automatic")];
    assert_eq!(fate(&one_vm().and(shy).plan(&everything())), "PreferNoEviction");
}

#[test]
fn an_automatic_vm_that_does_as_well_goes_in_place_of_a_manual_one() {
    let busy = || Scene::of(nodes(2)).covered("a", "n1", 6.0, 4).covered("b", "n1", 4.0, 2);
    assert_eq!(moves(&busy().plan(&contention())), ["b>n2"]);
    let plan = busy().and([machine("b").label(AUTOMATION, "Manual")]).plan(&contention());
    assert_eq!((moves(&plan), recommended(&plan)), (vec!["a>n2".to_owned()], vec![]));
    let plan = busy().plan(&contention().with(json!({"defaultAutomation": "Manual"})));
    assert_eq!((moves(&plan), recommended(&plan)), (vec![], vec!["b>n2".to_owned()]));
    assert_eq!(plan.recommendations[0].memory_bytes, Some(2 << 30));
}

#[test]
fn a_recommendation_uses_no_cap_and_no_cap_hides_it() {
    let manual = |name| pod(name, "n1").label(AUTOMATION, "Manual");
    let scene = Scene::of(nodes(2)).and([manual("a"), pod("b", "n1"), pod("c", "n1"), manual("d")]);
    let plan = scene.plan(&everything().with(json!({"maxNoOfPodsToEvictTotal": 1})));
    assert_eq!((moves(&plan), recommended(&plan)), (vec!["b>n2".into()], vec!["a>n2".into(), "d>n2".into()]));
    assert_eq!(recommended(&scene.plan(&everything().with(json!({"maxNoOfPodsToEvictTotal": 0})))), NOTHING);
}

#[test]
fn a_recommendation_keeps_its_id_while_its_target_will_do() {
    let scene = |n2, n3| {
        let busy = Scene::of(nodes(3)).covered("a", "n1", 7.0, 4).covered("b", "n1", 3.0, 2);
        busy.covered("c", "n2", n2, 2).covered("d", "n3", n3, 2)
    };
    let policy = contention().with(json!({"defaultAutomation": "Manual"}));
    let first = scene(3.0, 3.5).plan(&policy);
    let next = |scene: Scene| {
        descheduler_core::plan(&scene.input(&parse(&policy)).recommending(&first.recommendations))
    };
    assert_eq!(
        (recommended(&first), recommended(&scene(3.5, 3.0).plan(&policy))),
        (vec!["b>n2".into()], vec!["b>n3".into()])
    );
    assert_eq!(next(scene(3.5, 3.0)).recommendations[0].planned.id, first.recommendations[0].planned.id);
    assert_eq!(recommended(&next(scene(8.5, 3.0))), ["b>n3"]);
}

#[test]
fn an_approval_covers_one_move_to_one_target_until_it_expires() {
    let policy = by_default("Manual");
    let planned = one_vm().plan(&policy).recommendations.remove(0).planned;
    let approved = || one_vm().and([approval(&planned)]);
    assert_eq!(planned.target.as_deref(), Some("n2"));

    // n3 has become the emptier, and the VM is aimed where it was approved to go.
    let made = approved().and([pod("w", "n2").annotate(EVICT, "false")]).plan(&policy).evictions.remove(0);
    assert_eq!(
        (&made.id, made.method, made.approval.as_deref()),
        (&planned.id, Method::Migrate, Some("yes"))
    );

    let elsewhere = approved().and([node("n2").tainted("broken", "NoSchedule")]).plan(&policy);
    assert_eq!((moves(&elsewhere).len(), recommended(&elsewhere)), (0, vec!["db>n3".to_owned()]));
    let restarted = approved().and([launcher("db", "n1").meta(json!({"uid": "another"}))]);
    assert_eq!(fate(&restarted.plan(&policy)), "Level");
    let edited = one_vm().and([approval(&planned).spec(json!({"target": "n3"}))]);
    assert_eq!(fate(&edited.plan(&policy)), "Level");
    assert_eq!(fate(&Scene { now: minute(60), ..approved() }.plan(&policy)), "Level");

    let mut failed = approved();
    let cluster = failed.store.cluster().clone();
    failed.history.started(&made, made.method, None, &cluster, minute(1));
    failed.history.failed(&made.uid, "it did not converge", minute(2));
    failed.now = minute(30);
    assert_eq!(fate(&failed.plan(&policy)), "Level");
}

#[test]
fn an_approval_lifts_neither_a_window_nor_a_pause_nor_disabled() {
    let policy = by_default("Manual");
    let approved = || one_vm().and([approval(&one_vm().plan(&policy).recommendations[0].planned)]);
    // It is still the approved move that waits, although n3 has become the emptier.
    let paused = approved().and([paused_until(1), pod("w", "n2").annotate(EVICT, "false")]).plan(&policy);
    let held = &paused.recommendations[0];
    assert_eq!((paused.evictions.len(), held.hold.held_by, held.needs_approval), (0, HeldBy::Pause, false));
    let frozen = json!({"windows": [{"name": "audit", "effect": "Deny", "until": minute(1)}]});
    assert_eq!(fate(&approved().plan(&policy.clone().with(frozen))), "Window");
    assert_eq!(
        fate(&approved().and([machine("db").label(AUTOMATION, "Disabled")]).plan(&policy)),
        "Disabled"
    );
}

#[test]
fn a_cycle_for_approved_moves_makes_no_other() {
    let scene = one_vm().and([machine("db").label(AUTOMATION, "Manual")]);
    let approval = approval(&scene.plan(&everything()).recommendations[0].planned);
    let (scene, policy) = (scene.and([approval, pod("web", "n1")]), parse(&everything()));
    assert_eq!(
        moves(&descheduler_core::plan(&scene.input(&policy).with_scope(PlanScope::Approved))),
        ["db>n2"]
    );
}

/// Whether a pod may move at each of these times, under one daily window in Berlin.
fn moves_at<const N: usize>(effect: &str, schedule: &str, duration: &str, times: [&str; N]) -> [bool; N] {
    let window = json!({"name": "w", "effect": effect, "schedule": schedule, "duration": duration, "timeZone": "Europe/Berlin"});
    let scene =
        |time: &str| Scene { now: time.parse().unwrap(), ..Scene::of(nodes(2)).and([pod("web", "n1")]) };
    times.map(|time| fate(&scene(time).plan(&windows(json!([window])))) == "moves")
}

#[test]
fn a_window_is_open_from_its_start_up_to_its_end() {
    let times = [
        "2026-06-05T19:59:59.9Z",
        "2026-06-05T20:00:00Z",
        "2026-06-05T23:59:59Z",
        "2026-06-06T00:00:00Z",
        "2026-06-06T21:00:00Z",
    ];
    assert_eq!(moves_at("Deny", "0 22 * * 1-5", "4h", times), [true, false, false, true, true]);
    assert_eq!(moves_at("allow", "0 22 * * mon-fri", "4h", times), [false, true, true, false, false]);
}

#[test]
fn a_window_follows_the_clock_through_both_changes_of_daylight_saving() {
    // On 25 October 2026 Berlin has 02:00 to 03:00 twice, and on 28 March 2027 not at all.
    let noon =
        ["2026-10-24T10:10:00Z", "2026-10-25T10:10:00Z", "2026-10-25T11:10:00Z", "2027-03-28T10:10:00Z"];
    assert_eq!(moves_at("Allow", "0 12 * * *", "30m", noon), [true, false, true, true]);
    let twice =
        ["2026-10-25T00:29:00Z", "2026-10-25T00:40:00Z", "2026-10-25T01:10:00Z", "2026-10-25T01:40:00Z"];
    assert_eq!(moves_at("Deny", "30 2 * * *", "20m", twice), [true, false, true, false]);
    let skipped =
        ["2027-03-28T00:40:00Z", "2027-03-28T01:10:00Z", "2027-03-28T01:40:00Z", "2027-03-28T01:50:00Z"];
    assert_eq!(moves_at("Deny", "30 2,14 * * *", "20m", skipped), [true, true, false, true]);
    let across =
        ["2026-10-25T03:59:00Z", "2026-10-25T04:00:00Z", "2027-03-28T04:59:00Z", "2027-03-28T05:00:00Z"];
    assert_eq!(moves_at("Deny", "0 22 * * *", "8h", across), [false, true, false, true]);
}

#[test]
fn a_window_binds_only_what_it_selects() {
    let under = |selection: Value, objects: Vec<Value>| {
        let window = json!({"name": "w", "effect": "Deny", "from": minute(-1)}).with(selection);
        fate(&one_vm().and(objects).plan(&windows(json!([window]))))
    };
    let databases = || json!({"labelSelector": {"matchLabels": {"tier": "db"}}});
    assert_eq!(under(databases(), vec![]), "moves");
    assert_eq!(under(databases(), vec![machine("db").label("tier", "db")]), "Window");
    assert_eq!(
        under(databases(), vec![machine("db").label("tier", "x"), vmi("db", "n1").label("tier", "db")]),
        "Window"
    );
    let others =
        json!({"labelSelector": {"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}});
    assert_eq!(under(others, vec![machine("db").label("tier", "db")]), "moves");
    assert_eq!(under(json!({"namespaces": ["sh*"]}), vec![]), "Window");
    assert_eq!(under(json!({"namespaces": ["vault"]}), vec![]), "moves");
}

#[test]
fn one_open_allow_window_is_enough_and_deny_outranks_it() {
    let window = |effect, from, until| json!({"name": "w", "effect": effect, "from": minute(from), "until": minute(until)});
    let (past, open, later) = (window("Allow", -9, -1), window("Allow", -1, 9), window("Allow", 60, 90));
    assert_eq!(fate(&one_vm().plan(&windows(json!([past, open, later])))), "moves");
    let waiting = one_vm().plan(&windows(json!([past, later])));
    assert_eq!(waiting.recommendations[0].hold.until, Some(minute(60)));
    assert_eq!(fate(&one_vm().plan(&windows(json!([open, window("Deny", -1, 1)])))), "Window");
}

#[test]
fn no_migration_begins_that_would_run_into_a_deny_window() {
    let policy =
        windows(json!([{"name": "backups", "effect": "Deny", "from": minute(10), "until": minute(70)}]));
    // 1 Gbit/s copies 69.8 GiB in ten minutes.
    let using = |gib| Scene::of(nodes(2)).covered("db", "n1", 1.0, 90).measured("db", &[1.0; 3], gib);
    assert_eq!([69.0, 71.0].map(|gib| fate(&using(gib).plan(&policy))), ["moves", "Window"]);
    let unmeasured = Scene { usage: Default::default(), ..using(1.0) };
    assert_eq!(unmeasured.plan(&policy).recommendations[0].hold.until, Some(minute(70)));

    let limit = |bandwidth| json!({"bandwidthPerMigration": bandwidth});
    let kubevirt =
        |it| object(Kind::KubeVirt, "kv").spec(json!({"configuration": {"migrations": limit(it)}}));
    assert_eq!(
        ["1Gi", "0"].map(|it| fate(&using(71.0).and([kubevirt(it)]).plan(&policy))),
        ["moves", "Window"]
    );
    let slow = |tier| {
        let selectors = json!({"selectors": {"virtualMachineInstanceSelector": {"tier": tier}}});
        let objects =
            [global(Kind::MigrationPolicy, "slow").spec(limit("10Mi").with(selectors)), kubevirt("1Gi")];
        fate(&using(8.0).and(objects).and([vmi("db", "n1").label("tier", "db")]).plan(&policy))
    };
    assert_eq!(["db", "web"].map(slow), ["Window", "moves"]);
}

#[test]
fn an_invalid_window_makes_the_policy_and_the_resource_invalid() {
    let daily = json!({"name": "w", "effect": "Deny", "schedule": "0 22 * * *", "duration": "1d"});
    for (patch, place) in [
        (json!({"schedule": "0 0 22 * * *"}), "schedule"),
        (json!({"schedule": "0 25 * * *"}), "schedule"),
        (json!({"schedule": "0 0 30 2 *"}), "schedule"),
        (json!({"from": minute(0)}), "schedule"),
        (json!({"duration": null}), "duration"),
        (json!({"duration": "0s"}), "duration"),
        (json!({"timeZone": "Europe/Berlim"}), "timeZone"),
        (json!({"timezone": "Europe/Berlin"}), "timezone"),
        (json!({"namespaces": ["Shop"]}), "namespaces"),
        (json!({"labelSelector": {"matchLabel": {"a": "b"}}}), "labelSelector"),
        (json!({"labelSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}), "labelSelector"),
        (json!({"schedule": null, "duration": null, "from": minute(1), "until": minute(0)}), "until"),
        (json!({"schedule": null, "duration": null, "until": "2026-12-18"}), "until"),
    ] {
        let list = json!([daily, daily.clone().with(patch)]);
        let of_policy =
            Policy::parse(&windows(list.clone()).to_string(), &Registry::default()).err().unwrap();
        let spec = Spec::from_value(&json!({"profiles": ["AffinityAndTaints"], "windows": list}));
        let of_resource = spec.and_then(|spec| spec.configuration(None)).unwrap_err();
        for message in [of_policy.to_string(), of_resource.to_string()] {
            assert!(message.contains(&format!("windows[1].{place}")), "{message}");
        }
    }
}

#[test]
fn a_pause_is_no_part_of_the_rendered_policy_and_the_status_names_what_holds_moves() {
    let spec = |more| Spec::from_value(&json!({"profiles": ["AffinityAndTaints"]}).with(more)).unwrap();
    let paused = json!({"pausedUntil": minute(5), "pauseReason": "storage incident"});
    assert_eq!(spec(paused.clone()).configuration(None), spec(json!({})).configuration(None));
    assert_eq!(spec(paused.clone()).next_change_of_hold(minute(0)), Some(minute(5)));
    let held = |more, at| spec(more).held(minute(at)).map(|held| (held.summary, held.until.map(|it| it.0)));
    assert_eq!(held(paused.clone(), 0), Some(("moves are paused: storage incident".into(), Some(minute(5)))));
    assert_eq!(held(paused, 5), None);
    assert_eq!(
        held(json!({"evictionLimits": {"total": 0}}), 0),
        Some(("the limit of moves for a cycle is 0".into(), None))
    );
    let some =
        json!({"windows": [{"name": "audit", "effect": "Deny", "until": minute(9), "namespaces": ["db"]}]});
    assert_eq!(
        held(some, 0),
        Some(("for some workloads, the window audit denies moves".into(), Some(minute(9))))
    );
}

#[test]
fn a_move_is_not_sent_once_something_has_come_to_hold_it() {
    let policy = windows(json!([{"name": "w", "effect": "Deny", "from": minute(1)}]));
    let changes: [fn(&mut Scene); 4] = [
        |scene| scene.now = minute(1),
        |scene| scene.put(paused_until(9)),
        |scene| scene.put(global(Kind::Namespace, "shop").label(AUTOMATION, "Manual")),
        |scene| scene.put(pod("web-2", "n1").label(AUTOMATION, "Disabled")),
    ];
    for (change, is_saved) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
        let mut scene = Scene::of(nodes(2)).and([pod("web-1", "n1"), pod("web-2", "n1")]);
        let (plan, policy) = (scene.plan(&policy), parse(&policy));
        let cluster = scene.store.cluster();
        let mut executor =
            if is_saved { Executor::approved(plan.evictions, cluster) } else { Executor::new(plan, cluster) };
        assert!(matches!(executor.next(&scene.input(&policy)), Next::Send(_)));
        executor.answered(
            &Attempt::new(Answer::Evicted, Method::Evict, scene.now),
            &mut scene.history,
            scene.now,
        );
        change(&mut scene);
        let next = std::iter::repeat_with(|| executor.next(&scene.input(&policy)))
            .find(|it| !matches!(it, Next::Skip(..)));
        assert_eq!(next, Some(Next::Done { cut_short: None }));
    }
}

#[test]
fn the_limit_for_an_owner_counts_a_controllers_pods_and_a_pools_vms() {
    let finished = pod("web-0", "n1").status(json!({"phase": "Failed"}));
    let pooled = ["x", "y"].map(|name| machine(name).owned_by("VirtualMachinePool", "farm"));
    let scene =
        Scene::of(nodes(3)).and([finished, pod("web-1", "n1"), pod("web-2", "n2"), pod("api-1", "n2")]);
    let scene = scene.and(vm("x", "n1")).and(vm("y", "n2")).and(pooled);
    let plan = scene.plan(&everything().with(json!({"maxNoOfPodsToEvictPerOwner": 1})));
    let stays: Vec<_> = plan.kept.iter().map(|kept| (&*kept.pod.name, kept.reason.cause)).collect();
    assert_eq!(stays, [("web-2", Cause::OwnerLimit), ("y", Cause::OwnerLimit)]);
}

/// `big` must leave `n1`, and fits only once `small` has made room.
fn crowded(annotation: &str) -> Scene {
    let sized = |name, node, gib: u32| {
        [launcher(name, node).requests(json!({"memory": format!("{gib}Gi")})), vmi(name, node)]
    };
    let vms =
        [sized("big", "n1", 50), sized("small", "n2", 20), sized("mid", "n2", 45), sized("large", "n3", 70)];
    let asked = node("n1").spec(json!({"unschedulable": true})).annotate(EVACUATE, annotation);
    Scene::of(nodes(3)).and([asked]).and(vms.concat())
}

fn idle() -> Value {
    policy("RemovePodsHavingTooManyRestarts", json!({"podRestartThreshold": 100}), json!({}))
}

#[test]
fn a_node_is_emptied_whatever_its_own_vms_level_but_no_other_is_moved_against_its() {
    let with = |name, level| crowded("true").and([machine(name).label(AUTOMATION, level)]).plan(&idle());
    assert_eq!(moves(&with("big", "Disabled")), ["small>n3"]);
    for level in ["Manual", "Disabled"] {
        let plan = with("small", level);
        assert_eq!((moves(&plan).len(), plan.evacuations[0].state), (0, EvacuationState::Blocked));
    }
}

#[test]
fn an_evacuation_waits_for_a_pause_and_for_windows_unless_it_overrides_them() {
    let selector = json!({"matchLabels": {"tier": "db"}});
    let frozen = idle().with(
        json!({"windows": [{"name": "w", "effect": "Deny", "until": minute(9), "labelSelector": selector}]}),
    );
    for hold in [paused_until(9), machine("small").label("tier", "db"), machine("big").label("tier", "db")] {
        let plan = crowded("true").and([hold.clone()]).plan(&frozen);
        assert_eq!((moves(&plan).len(), plan.evacuations[0].state), (0, EvacuationState::Waiting), "{hold}");

        let (scene, policy) = (crowded("partial, Override").and([hold]), parse(&frozen));
        let mut executor = Executor::new(scene.plan(&frozen), scene.store.cluster());
        let scene = scene.and([pod("news", "n3").requests(json!({}))]);
        let next = executor.next(&scene.input(&policy));
        assert!(matches!(&next, Next::Send(planned) if &*planned.pod.name == "small"), "{next:?}");
    }
}

#[test]
fn a_node_that_overrides_a_pause_does_not_lift_it_for_another() {
    let asked = |name, value| node(name).spec(json!({"unschedulable": true})).annotate(EVACUATE, value);
    let scene =
        one_vm().and(vm("other", "n2")).and([asked("n1", "override"), asked("n2", "true"), paused_until(9)]);
    assert_eq!(moves(&scene.plan(&idle())), ["db>n3"]);
}

#[test]
fn a_plan_for_a_goal_is_made_in_a_pause_but_not_carried_out() {
    let (scene, policy) = (one_vm().and([paused_until(9)]), parse(&idle()));
    let found = rearrange(
        &scene.input(&policy),
        &Rearrangement::Empty { nodes: vec!["n1".into()], leave_behind: false, delete_emptydir_data: false },
    );
    assert_eq!((found.verdict, moves(&found.plan).len()), (Feasibility::Reached, 1));
    assert!(notes(&found.plan).contains("moves are paused, until"), "{}", notes(&found.plan));
    let next = Executor::approved(found.plan.evictions, scene.store.cluster()).next(&scene.input(&policy));
    assert!(matches!(&next, Next::Skip(_, reason) if reason.cause == Cause::Paused), "{next:?}");
    assert_eq!(
        policy.standstill(scene.store.cluster(), minute(0)).map(|hold| hold.held_by),
        Some(HeldBy::Pause)
    );
}

#[test]
fn an_approval_of_just_the_vm_is_good_for_one_move_and_each_approval_says_how_it_stands() {
    let policy = by_default("Manual");
    let planned = one_vm().plan(&policy).recommendations.remove(0).planned;
    let of_vm =
        |vm: &str| approval(&planned).spec(json!({"id": null, "pod": null, "target": null, "vm": vm}));
    let stands = |scene: &Scene| {
        let policy = parse(&policy);
        let news = descheduler_core::preview::approval_news(&scene.input(&policy), None).remove(0);
        format!("{}: {}", news.state, news.message)
    };
    for (given, expected) in [
        (of_vm("shop/db"), "Waiting"),
        (of_vm("shop/bd"), "Invalid: no VM shop/bd"),
        (of_vm("shop/db").spec(json!({"target": "n9"})), "Invalid: there is no node n9"),
        (approval(&planned).spec(json!({"pod": "shop/bd"})), "Invalid: there is no pod shop/bd"),
        (approval(&planned).spec(json!({"target": "n3"})), "Invalid: "),
        (of_vm("shop/db").spec(json!({"expires": minute(0)})), "Expired"),
    ] {
        let scene = one_vm().and([given]);
        assert!(stands(&scene).starts_with(expected), "{}", stands(&scene));
        assert_eq!(scene.plan(&policy).evictions.len(), usize::from(expected == "Waiting"));
    }
    let mut scene = one_vm().and([of_vm("shop/db")]);
    let made = scene.plan(&policy).evictions.remove(0);
    let record = json!({"move": made, "started": minute(0), "outcome": {"state": "landed", "node": "n2"}, "ended": minute(0)});
    scene.history = serde_json::from_value(json!({"moves": [record]})).unwrap();
    assert_eq!(
        (stands(&scene).as_str(), scene.plan(&policy).evictions.len()),
        ("Done: it moved from n1 to n2", 0)
    );
}
