//! The long record of moves: what goes in, who may complete it, and how much it holds.

use std::{collections::BTreeMap, io::Write};

use descheduler_core::{
    plan::{Basis, Method},
    record::{History, Outcome, Record, *},
    status::Status,
    usage::Reading,
};
use flate2::{Compression, write::GzEncoder};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::build::*;

const PROMETHEUS: LoadSource = LoadSource { remembers: true, span: SignedDuration::from_mins(5) };
const METRICS_API: LoadSource = LoadSource { remembers: false, ..PROMETHEUS };

/// The VM `db` of 2 vCPUs and 8 GiB has been asked to go from `n1` to `n2`.
fn begun() -> (Scene, Entry) {
    let instance = vmi("db", "n1").spec(json!({"domain": {"memory": {"guest": "8Gi"}}}));
    let mut scene = Scene::of(nodes(2)).and([launcher("db", "n1"), instance]);
    let plan = scene.plan(&evict_all(json!({"nodeFit": true})));
    scene.history.started(
        &plan.evictions[0],
        Method::Migrate,
        Some("m".into()),
        scene.store.cluster(),
        scene.now,
    );
    let entry = Entry::begun(&scene.history.records()[0], scene.store.cluster(), &plan.nodes);
    (scene, entry)
}

/// It lands after a minute, which is seen a minute later.
fn land(scene: &mut Scene) {
    scene.put(vmi("db", "n2").status(json!({"migrationState": {"endTimestamp": minute(1)}})));
    scene.now = minute(2);
}

fn holding(entry: Entry) -> Logbook {
    let mut logbook = Logbook::new(minute(-10));
    logbook.add(&News::Began(entry));
    logbook
}

/// Answers whatever is asked at `now` with these cores in use on `n1`, and returns the times asked about.
fn measure(
    logbook: &mut Logbook,
    scene: &Scene,
    with: LoadSource,
    now: Timestamp,
    cpu: f64,
) -> Vec<Timestamp> {
    let hosts = BTreeMap::from([("n1".into(), Reading { cpu, memory: f64::from(1 << 30) })]);
    let readings = logbook.unmeasured(with, now).into_iter().map(|time| (time, hosts.clone())).collect();
    logbook.measured(with, &readings, scene.store.cluster(), now);
    readings.into_keys().collect()
}

fn cpu_of_n1(logbook: &Logbook) -> [Option<f64>; 2] {
    let entry = &logbook.entries()[0];
    [&entry.before, &entry.after].map(|hosts| hosts.as_ref().map(|hosts| hosts["n1"].cpu))
}

#[test]
fn an_entry_has_the_guests_size_and_the_plans_figures_for_both_hosts() {
    let (_, entry) = begun();
    assert_eq!((entry.size.unwrap().to_string(), entry.origin), ("2 CPU, 8 GiB".into(), Origin::Automatic));
    let cpu = |host| (entry.predicted[host].basis, entry.predicted[host].cpu);
    assert_eq!([cpu("n1"), cpu("n2")], [(Basis::Requests, 0.0), (Basis::Requests, 10.0)]);
}

#[test]
fn the_workloads_own_move_tells_who_decided_on_it() {
    let (scene, entry) = begun();
    let origin = |record: &Record| Entry::begun(record, scene.store.cluster(), &[]).origin.to_string();
    let (mut approved, mut ordered) = (entry.record.clone(), entry.record);
    approved.made.approval = Some("db-ok".into());
    (ordered.made.profile, ordered.made.strategy) = ("".into(), descheduler_core::plan::Strategy::Empty);
    assert_eq!([origin(&approved), origin(&ordered)], ["approved: db-ok", "command: evacuate"]);
    ordered.made.strategy = descheduler_core::plan::Strategy::Plugin("PodLifeTime".into());
    assert_eq!(origin(&ordered), "automatic", "a profile need have no name");
}

#[test]
fn a_move_that_its_command_left_is_seen_to_its_end_with_kubevirts_time() {
    let (mut scene, entry) = begun();
    let mut logbook = holding(Entry { origin: Origin::Command("apply".into()), ..entry });
    land(&mut scene);
    logbook.observe(&scene.history, scene.store.cluster(), scene.now);
    assert_eq!(logbook.entries()[0].record.outcome, Outcome::Requested, "the workload follows its own");
    logbook.observe(&History::default(), scene.store.cluster(), minute(25 * 60));
    assert_eq!(logbook.entries()[0].record.outcome, Outcome::Requested, "anything may have moved it since");

    logbook.observe(&History::default(), scene.store.cluster(), scene.now);
    let [Entry { record, origin, .. }] = logbook.entries() else { panic!("{logbook:?}") };
    assert_eq!(record.outcome, Outcome::Landed { node: "n2".into() });
    assert_eq!(
        (record.duration(), origin.to_string()),
        (Some(SignedDuration::from_mins(1)), "command: apply".into())
    );
}

#[test]
fn writers_agree_whatever_their_order_and_however_often_they_repeat() {
    let (mut scene, entry) = begun();
    let mut only_requested = Logbook::new(minute(-10));
    only_requested.adopt(&scene.history);
    assert_eq!(only_requested.entries(), []);

    scene.put(migration("m", "db", "Running"));
    scene.history.observe(scene.store.cluster(), scene.now);
    let stale = scene.history.clone();
    land(&mut scene);
    let ended =
        scene.history.observe(scene.store.cluster(), scene.now).remove(0).timed(scene.store.cluster());
    let writers: [&dyn Fn(&mut Logbook); 4] = [
        &|logbook| logbook.add(&News::Began(entry.clone())),
        &|logbook| logbook.add(&News::Ended(ended.clone())),
        &|logbook| logbook.adopt(&stale),
        &|logbook| logbook.adopt(&scene.history),
    ];
    for order in [[0, 1, 2, 3, 0], [3, 2, 1, 0, 1], [2, 3, 0, 1, 2], [1, 2, 0, 3, 3]] {
        let mut logbook = Logbook::new(minute(-10));
        order.into_iter().for_each(|writer| writers[writer](&mut logbook));
        assert_eq!(logbook.entries(), [Entry { record: ended.clone(), ..entry.clone() }], "{order:?}");
    }
}

#[test]
fn prometheus_is_asked_once_about_the_start_and_once_about_a_whole_span_after_the_end() {
    let (mut scene, entry) = begun();
    let mut logbook = holding(entry);
    land(&mut scene);
    logbook.observe(&History::default(), scene.store.cluster(), scene.now);
    assert_eq!(measure(&mut logbook, &scene, PROMETHEUS, minute(6), 9.0), [minute(0)]);
    let settled = minute(6) + SignedDuration::from_secs(30);
    assert_eq!(measure(&mut logbook, &scene, PROMETHEUS, minute(600), 5.0), [settled]);
    assert_eq!(measure(&mut logbook, &scene, PROMETHEUS, minute(601), 1.0), []);
    assert_eq!(cpu_of_n1(&logbook), [Some(90.0), Some(50.0)]);
    assert!(!logbook.entries()[0].after.as_ref().unwrap().contains_key("n2"), "it had no sample");
}

#[test]
fn a_reading_of_the_present_never_stands_for_another_time() {
    let (mut scene, entry) = begun();
    let (mut prompt, mut late) = (holding(entry.clone()), holding(entry));
    measure(&mut prompt, &scene, METRICS_API, minute(0), 9.0);
    measure(&mut late, &scene, METRICS_API, minute(1), 9.0);
    land(&mut scene);
    for (logbook, times) in [(&mut prompt, [5, 7]), (&mut late, [5, 17])] {
        logbook.observe(&History::default(), scene.store.cluster(), scene.now);
        for time in times {
            measure(logbook, &scene, METRICS_API, minute(time), time as f64);
        }
    }
    assert_eq!([cpu_of_n1(&prompt), cpu_of_n1(&late)], [[Some(90.0), Some(70.0)], [None, None]]);
}

#[test]
fn the_moves_in_a_status_of_version_1_are_taken_over() {
    // The sample has one pod set off three times in one instant, which no clock allows.
    let mut stored: serde_json::Value = include_str!("cases/status-v1.json").parse().unwrap();
    for (record, time) in stored["history"]["moves"].as_array_mut().unwrap().iter_mut().zip(-3..) {
        record["started"] = json!(minute(time));
    }
    let history = Status::from_json(&stored.to_string()).unwrap().history;
    let mut logbook = Logbook::new(Timestamp::MAX);
    logbook.adopt(&history);
    let logbook = Logbook::unpack(&logbook.pack().unwrap()).unwrap();
    let sent: Vec<&Record> = history.records().iter().filter(|it| it.outcome != Outcome::Requested).collect();
    assert!(!sent.is_empty() && sent.len() == logbook.entries().len());
    assert!(logbook.entries().iter().all(|entry| sent.contains(&&entry.record)));
    assert_eq!(Some(logbook.since()), sent.iter().map(|record| record.started).min());
}

/// A hundred moves a day, each of another VM between other hosts, with names of random letters.
fn busy_logbook(moves: i64, name_length: usize) -> Logbook {
    let noise = |seed: String, length: usize| -> String {
        let bytes = (0..).flat_map(|block| Sha256::digest(format!("{seed} {block}")));
        bytes.take(length).map(|byte| char::from(b'a' + byte % 26)).collect()
    };
    let mut logbook = Logbook::new(minute(0));
    for index in 0..moves {
        let name = |of: &str| noise(format!("{index} {of}"), name_length);
        let (space, vm, from, to) = (name("namespace"), name("vm"), name("from"), name("to"));
        let started = minute(0) + SignedDuration::from_nanos(index * 864_000_012_345);
        let share = |step: i64| json!({"cpu": (index * step % 997) as f64 / 10.0, "memory": (index * step % 991) as f64 / 10.0});
        let predicted = |step| share(step).with(json!({"basis": "usage"}));
        let made = json!({
            "id": noise(vm.clone(), 10), "step": 1, "pod": format!("{space}/virt-launcher-{vm}-{index}"),
            "uid": noise(space.clone(), 36), "workload": {"namespace": space, "kind": "VirtualMachineInstance", "name": vm},
            "node": from, "target": to, "method": "migrate", "profile": "vms", "strategy": "LoadAwareRebalance",
            "reason": format!("{from} is hot against a mean of {}%; the move takes {to} to {}%", index % 89, index % 97),
        });
        let record = json!({
            "move": made, "started": started, "ended": started + SignedDuration::from_secs(index % 300),
            "migration": format!("descheduler-{:x}", started.as_nanosecond()), "outcome": {"state": "landed", "node": to},
        });
        let entry = json!({
            "record": record, "origin": {"kind": "automatic"}, "size": {"cpus": index % 16, "memory": (index % 64) << 30},
            "predicted": {&from: predicted(3), &to: predicted(5)},
            "before": {&from: share(7), &to: share(11)}, "after": {&from: share(13), &to: share(17)},
        });
        logbook.add(&News::Began(serde_json::from_value(entry).unwrap()));
    }
    logbook
}

#[test]
fn it_holds_well_over_a_week_at_a_hundred_moves_a_day_and_says_how_far_it_reaches() {
    // 63 is the longest that a namespace, a VM's label or a hostname can be.
    for (name_length, days) in [(12, 14), (63, 7)] {
        let mut logbook = busy_logbook(2100, name_length);
        let (oldest, newest) = (logbook.entries()[0].clone(), logbook.entries()[2099].clone());
        assert!(newest.after.is_some());
        let packed = logbook.pack().unwrap();
        let mut stored = Logbook::unpack(&packed).unwrap();
        let kept = stored.entries().len();
        println!("names of {name_length}: {kept} moves in {} bytes", packed.len());
        assert!(packed.len() <= MAX_BYTES && (100 * days..=MAX_ENTRIES).contains(&kept), "{kept}");
        assert!(stored.is_full() && stored.since() == stored.entries()[0].record.started);
        assert_eq!(Logbook::unpack_latest(&packed, 1).unwrap().entries(), [newest]);
        stored.add(&News::Began(oldest));
        assert_eq!(stored, logbook, "what was dropped does not come back");
    }
}

#[test]
fn damage_is_told_from_a_later_version() {
    let packed = busy_logbook(3, 8).pack().unwrap();
    for bytes in [&packed[..packed.len() / 2], &packed[..packed.len() - 4], b"{}", b""] {
        assert!(matches!(Logbook::unpack(bytes), Err(Unreadable::Damaged(_))), "{}", bytes.len());
    }
    let mut later = GzEncoder::new(Vec::new(), Compression::default());
    later.write_all(br#"{"version": 2} [1]"#).unwrap();
    assert!(matches!(Logbook::unpack(&later.finish().unwrap()), Err(Unreadable::Version(2))));
}

#[test]
fn damage_loses_only_the_moves_that_cannot_be_read() {
    let mut logbook = busy_logbook(400, 12);
    let packed = logbook.pack().unwrap();
    let rest = Logbook::salvage(&packed[..packed.len() / 2]).unwrap();
    assert!(rest.entries().len() > 150 && logbook.entries().ends_with(rest.entries()));
    assert_eq!(rest.since(), rest.entries()[0].record.started);

    let mut edited = GzEncoder::new(Vec::new(), Compression::default());
    let [first, second] = [0, 1].map(|index| json!(logbook.entries()[index]));
    write!(edited, "{{\"version\": 1}}\n{second}\n{{\"record\n{first}\n").unwrap();
    assert_eq!(Logbook::salvage(&edited.finish().unwrap()).unwrap().entries(), &logbook.entries()[..2]);
    assert_eq!(Logbook::salvage(b"{}"), None);
}
