//! The verdict on a past time, and others' migrations in the logbook.

use descheduler_core::{
    preview::past::{
        Finding, HostSeries, Inquiry, Past, PastSeries, Question, Subject, Surroundings, Unanswerable,
        VmSeries, When,
    },
    record::Logbook,
};
use serde_json::{Value, json};

use crate::build::*;

fn question(when: When) -> Question {
    Question { subject: Subject::Vm("shop/db".into()), when, now: minute(0), only_namespace: None }
}

/// A VM of four vCPUs on `n1`, with the same figures all the time.
fn steady(question: &Question, [cores, wait, cpu, memory]: [Option<f32>; 4]) -> PastSeries {
    let periods = question.periods().unwrap();
    let all = |sample| vec![sample; periods.count];
    let vm = VmSeries {
        cores: [("n1".into(), all(cores))].into(),
        wait: all(wait),
        vcpus: all(Some(4.0)),
        bytes: all(None),
    };
    let host = HostSeries { cpu: all(cpu), memory: all(memory), vms: all(cpu), ..HostSeries::default() };
    PastSeries { periods, vm, hosts: [("n1".into(), host)].into() }
}

fn answer(question: &Question, series: &PastSeries, logbook: &Logbook) -> Past {
    Inquiry::new(question, series, logbook, 90.0).unwrap().conclude(
        Surroundings::default(),
        series.periods,
        None,
    )
}

#[test]
fn the_host_is_blamed_only_on_evidence_and_cleared_only_on_evidence() {
    let question = question(When::At(minute(-600)));
    for (figures, finding) in [
        ([Some(2.0), Some(0.2), Some(0.98), Some(0.5)], Finding::Contention),
        ([Some(2.0), None, Some(0.98), Some(0.5)], Finding::Contention),
        ([Some(2.0), Some(0.01), Some(0.98), Some(0.5)], Finding::Calm),
        ([Some(3.9), Some(0.01), Some(0.98), Some(0.5)], Finding::OwnLimit),
        ([Some(2.0), Some(0.2), Some(0.3), Some(0.5)], Finding::Throttled),
        ([Some(2.0), Some(0.0), Some(0.3), Some(0.97)], Finding::HostMemory),
        ([Some(2.0), Some(0.2), None, None], Finding::NoData),
        ([Some(2.0), None, Some(0.8), Some(0.5)], Finding::NoData),
        ([None, None, None, None], Finding::NoData),
    ] {
        let past = answer(&question, &steady(&question, figures), &Logbook::new(minute(0)));
        assert_eq!(past.focus.finding, finding, "{figures:?}");
    }
}

#[test]
fn a_time_is_taken_roughly_but_a_gap_is_never_filled_from_beside_it() {
    let (at, logbook) = (question(When::At(minute(-600))), Logbook::new(minute(0)));
    let mut series = steady(&at, [Some(2.0), Some(0.0), Some(0.95), Some(0.5)]);
    let index = |minutes| at.periods().unwrap().index_of(minute(minutes)).unwrap();
    series.vm.wait[index(-580)] = Some(0.3);
    assert_eq!(answer(&at, &series, &logbook).focus.finding, Finding::Calm);
    series.vm.wait[index(-590)] = Some(0.3);
    assert_eq!(answer(&at, &series, &logbook).focus.time, minute(-590));
    series.vm.cores.get_mut("n1").unwrap()[index(-600)] = None;
    assert_eq!(answer(&at, &series, &logbook).focus.finding, Finding::NotRunning);
    series.hosts.get_mut("n1").unwrap().vms[index(-600)] = None;
    assert_eq!(answer(&at, &series, &logbook).focus.finding, Finding::NoData);
    assert_eq!(question(When::At(minute(1))).periods(), Err(Unanswerable::Future));
    assert_eq!(question(When::Since(minute(-50_000))).periods(), Err(Unanswerable::TooLong));
}

fn finished(name: &str, start: i64) -> Value {
    let state = json!({"sourceNode": "n1", "targetNode": "n2", "startTimestamp": minute(start), "endTimestamp": minute(start + 1)});
    migration(name, "db", "Succeeded").status(json!({"migrationState": state}))
}

#[test]
fn others_migrations_are_kept_once_each_with_their_cause() {
    let scene = Scene::of(vm("db", "n2")).and([
        finished("old", -900),
        finished("a", -50).annotate("kubevirt.io/evacuationMigration", "n1"),
        finished("b", -40).annotate("kubevirt.io/workloadUpdateMigration", ""),
        finished("c", -30),
        finished("descheduler-1f", -20),
        migration("without-its-state-yet", "db", "Succeeded"),
        migration("running", "db", "Running"),
    ]);
    let origins = |logbook: &Logbook| logbook.entries().iter().map(|it| it.origin.kind()).collect::<Vec<_>>();
    let mut logbook = Logbook::new(minute(-60));
    logbook.adopt_migrations(scene.store.cluster());
    let mut logbook = Logbook::unpack(&logbook.pack().unwrap()).unwrap();
    logbook.adopt_migrations(scene.store.cluster());
    assert_eq!(
        (origins(&logbook), logbook.since()),
        (vec!["drain", "workloadUpdate", "person"], minute(-60))
    );
    assert_eq!(logbook.clone().with_present(scene.store.cluster()).entries().len(), 4);

    let at = question(When::At(minute(-50)));
    let past = answer(&at, &steady(&at, [Some(2.0), Some(0.0), Some(0.3), Some(0.5)]), &logbook);
    assert_eq!(
        (past.focus.finding, past.migrations[0].origin.as_deref()),
        (Finding::Migration, Some("drain"))
    );
}

#[test]
fn the_minutes_that_have_just_passed_are_judged_too() {
    for when in [When::At(minute(2)), When::Since(minute(-7))] {
        let question = Question { now: minute(3), ..question(when) };
        let mut series = steady(&question, [Some(2.0), Some(0.0), Some(0.95), Some(0.5)]);
        series.vm.wait[series.periods.index_of(minute(2)).unwrap()] = Some(0.3);
        assert_eq!(answer(&question, &series, &Logbook::new(minute(0))).focus.finding, Finding::Contention);
    }
}
