//! What is sent next, given the answers and a cluster that changes.

use descheduler_core::{
    executor::{Answer, Attempt, Executor, Fault, Next},
    plan::{Method, Move},
    policy::Policy,
    reason::Cause,
    usage::Reading,
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::build::*;

const DONE: Next = Next::Done { cut_short: None };

/// An executor, and a cluster that changes only when the test says so.
struct Run {
    scene: Scene,
    policy: Policy,
    executor: Executor,
}

impl Run {
    fn planned(scene: Scene, policy: &Value) -> Self {
        let executor = Executor::new(scene.plan(policy), scene.store.cluster());
        Self { scene, policy: parse(policy), executor }
    }

    /// As `apply` does it. `steps` gives each move's.
    fn approved(scene: Scene, policy: &Value, steps: &[u32]) -> Self {
        let mut moves = scene.plan(policy).evictions;
        moves.iter_mut().zip(steps).for_each(|(planned, step)| planned.step = *step);
        Self { executor: Executor::approved(moves, scene.store.cluster()), scene, policy: parse(policy) }
    }

    fn next(&mut self) -> Next {
        self.executor.next(&self.scene.input(&self.policy))
    }

    #[track_caller]
    fn head(&mut self) -> Move {
        match self.next() {
            Next::Send(planned) => planned,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn answer(&mut self, answer: Answer, fault: Option<Fault>) -> Move {
        let (planned, now) = (self.head(), self.scene.now);
        let attempt = Attempt { fault, ..Attempt::new(answer, planned.method, now) };
        self.executor.answered(&attempt, &mut self.scene.history, now);
        planned
    }

    /// Sends a move, after which an evicted pod is gone.
    #[track_caller]
    fn send(&mut self) -> Move {
        if self.head().method.migrates() {
            return self.answer(Answer::Migrating, None);
        }
        let made = self.answer(Answer::Evicted, None);
        self.scene.delete(pod(&made.pod.name, "").meta(json!({"namespace": made.pod.namespace})));
        made
    }

    fn replace(&mut self, made: &Move, node: &str) {
        let created = json!({"creationTimestamp": self.scene.now});
        self.scene.put(pod(&format!("{}b", made.pod.name), node).meta(created));
    }

    /// Sends until there is something else to do, and returns the moves' targets.
    fn send_all(&mut self) -> Vec<String> {
        let mut targets = Vec::new();
        while let Next::Send(_) = self.next() {
            targets.push(self.send().target.as_deref().unwrap_or_default().to_owned());
        }
        targets
    }

    /// Lets a backoff pass, and returns its seconds.
    #[track_caller]
    fn wait(&mut self) -> i64 {
        let next = self.next();
        let Next::BackOff { until, .. } = next else { panic!("{next:?}") };
        until.duration_since(std::mem::replace(&mut self.scene.now, until)).as_secs()
    }

    fn fail(&mut self, fault: Fault) {
        self.executor.failed(fault, self.scene.now);
    }

    fn skipped(&mut self) -> Vec<Cause> {
        std::iter::from_fn(|| if let Next::Skip(_, reason) = self.next() { Some(reason.cause) } else { None })
            .collect()
    }
}

fn leave_tainted() -> Value {
    policy("RemovePodsViolatingNodeTaints", json!({}), json!({"nodeFit": true}))
}

fn replicas(app: &str, count: usize, node: &str) -> Vec<Value> {
    (1..=count).map(|index| pod(&format!("{app}-{index}"), node)).collect()
}

/// `count` pods that must leave `n1`, and `targets` more nodes with room for ten each.
fn tainted(count: usize, targets: usize) -> Scene {
    Scene::of(nodes(1 + targets))
        .and([node("n1").tainted("old", "NoSchedule")])
        .and(replicas("web", count, "n1"))
}

fn filler(node: &str, cores: usize) -> Value {
    let pod = pod(&format!("filler-{node}"), node).requests(json!({"cpu": cores.to_string()}));
    pod.meta(json!({"namespace": "other"}))
}

fn relieve(args: Value) -> Value {
    let thresholds = json!({"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}});
    policy("LowNodeUtilization", thresholds.with(args), json!({}))
}

fn overloaded(seconds: i64) -> Fault {
    Fault::Overloaded { retry_after: SignedDuration::from_secs(seconds) }
}

#[test]
fn nothing_more_is_sent_once_the_reason_or_the_room_is_gone() {
    let changes = [
        node("n1"),
        node("n2").tainted("new", "NoSchedule"),
        node("n2").spec(json!({"unschedulable": true})),
        filler("n2", 9),
        pod("guard", "n2").spec(pod_term("podAntiAffinity", "web", HOST)),
        budget("web", 0),
    ];
    for change in changes {
        let mut run = Run::planned(tainted(5, 1), &leave_tainted());
        run.send();
        run.scene.put(change.clone());
        assert_eq!(run.next(), DONE, "{change}");
    }
}

#[test]
fn a_pod_that_no_longer_has_the_fault_stays() {
    let mut run = Run::planned(tainted(3, 1), &leave_tainted());
    run.scene.put(pod("web-2", "n1").spec(json!({"tolerations": [{"operator": "Exists"}]})));
    assert_eq!([run.send().pod.name, run.send().pod.name], ["web-1".into(), "web-3".into()]);
    assert_eq!(run.next(), DONE);
}

#[test]
fn a_node_is_relieved_no_further_than_it_needs_when_others_leave_or_receivers_fill() {
    let start = || Run::planned(Scene::of(nodes(2)).and(replicas("web", 9, "n1")), &relieve(json!({})));
    assert_eq!(start().send_all().len(), 4);

    let mut run = start();
    run.send();
    replicas("web", 9, "n1").into_iter().skip(7).for_each(|pod| run.scene.delete(pod));
    assert_eq!(run.send_all().len(), 1);

    let mut run = start();
    run.send();
    run.scene.put(filler("n2", 6));
    assert_eq!(run.next(), DONE);
}

#[test]
fn the_rest_goes_elsewhere_when_a_target_is_cordoned_or_pods_are_deleted() {
    let mut run = Run::planned(tainted(9, 3), &leave_tainted());
    run.send();
    run.scene.put(node("n3").spec(json!({"unschedulable": true})));
    run.scene.delete(pod("web-2", "n1"));
    let targets = run.send_all();
    assert!(targets.len() == 7 && !targets.contains(&"n3".to_owned()), "{targets:?}");
    let plan = run.executor.plan().unwrap();
    assert_eq!((plan.evictions.len(), plan.kept.len(), run.executor.counts().revisions), (8, 0, 1));
}

#[test]
fn a_replacement_holds_its_room_once_whatever_state_it_is_in() {
    let terminating = || pod("web-1", "n1").meta(json!({"deletionTimestamp": minute(0)}));
    let states = [
        vec![pod("web-1", "n1")],
        vec![terminating()],
        vec![terminating(), pod("web-new", "n2")],
        vec![],
        vec![pod("web-new", "")],
        vec![pod("web-new", "n2")],
        vec![pod("web-1", "").meta(json!({"uid": "again"}))],
        vec![pod("web-1", "n2").meta(json!({"uid": "again"}))],
    ];
    for state in states {
        let mut run = Run::planned(tainted(6, 1), &leave_tainted());
        run.send();
        run.scene = run.scene.and(state.clone()).and([filler("n2", 7)]);
        assert_eq!(run.send_all().len(), 2, "{state:#?}");
    }
}

#[test]
fn a_replacement_that_lands_elsewhere_takes_its_room_there() {
    let scene = tainted(2, 2).and([filler("n2", 9), filler("n3", 9)]);
    let mut run = Run::planned(scene, &leave_tainted());
    let first = run.send();
    run.replace(&first, "n3");
    assert_eq!((first.target.as_deref(), run.send_all()), (Some("n2"), vec!["n2".to_owned()]));
}

#[test]
fn planning_again_after_each_move_spreads_replicas_no_further_than_the_first_plan() {
    let strategies = ["RemoveDuplicates", "RemovePodsViolatingTopologySpreadConstraint"];
    for (strategy, fit) in strategies.into_iter().flat_map(|strategy| [(strategy, true), (strategy, false)]) {
        let rule = json!({"topologySpreadConstraints": [spread("web", HOST, "DoNotSchedule")]});
        let scene =
            Scene::of(nodes(2)).and(replicas("web", 8, "n1").into_iter().map(|pod| pod.spec(rule.clone())));
        let mut run = Run::planned(scene, &policy(strategy, json!({}), json!({"nodeFit": fit})));
        for round in 0..4 {
            run.send();
            run.scene.put(node("n2").label("round", &round.to_string()));
        }
        assert_eq!(run.next(), DONE, "{strategy} {fit}");
    }
}

#[test]
fn a_new_plan_keeps_to_the_caps_and_leaves_the_replacements_alone() {
    for (cap, expected) in [(json!(3), 3), (json!(null), 5)] {
        let policy = evict_all(json!({})).with(json!({"maxNoOfPodsToEvictTotal": cap}));
        let mut run = Run::planned(Scene::of(nodes(2)).and(replicas("web", 5, "n1")), &policy);
        for round in 0..expected {
            let made = run.send();
            run.replace(&made, "n2");
            run.scene.put(node("n2").label("round", &round.to_string()));
        }
        assert_eq!(run.next(), DONE);
    }
}

#[test]
fn a_new_plan_does_not_relieve_a_node_again_by_what_was_measured_before() {
    let by = |source: Value, top: Value| relieve(json!({"metricsUtilization": source})).with(top);
    let metrics = by(
        json!({"source": "KubernetesMetrics"}),
        json!({"metricsProviders": [{"source": "KubernetesMetrics"}]}),
    );
    let mut scores = by(
        json!({"source": "Prometheus", "prometheus": {"query": "load"}}),
        json!({"metricsProviders": [{"source": "Prometheus", "prometheus": {"url": "http://prometheus"}}]}),
    );
    let args = &mut scores["profiles"][0]["pluginConfig"][1]["args"];
    (args["thresholds"], args["targetThresholds"]) =
        (json!({"MetricResource": 20}), json!({"MetricResource": 50}));
    args["evictionLimits"] = json!({"node": 4});
    for policy in [metrics, scores] {
        let mut scene = Scene::of(nodes(2)).and(replicas("web", 9, "n1"));
        let cores = |cpu| Reading { cpu, memory: 0.0 };
        scene.usage.node_score = [("n1".into(), 0.9), ("n2".into(), 0.0)].into();
        scene.usage.node_metrics = [("n1".into(), cores(9.0)), ("n2".into(), cores(0.0))].into();
        scene.usage.pod_metrics =
            scene.store.cluster().pods().map(|pod| (pod.key.clone(), cores(1.0))).collect();
        let mut run = Run::planned(scene, &policy);
        let first = run.send();
        run.replace(&first, "n2");
        run.send();
        run.scene.put(node("n2").label("new", "label"));
        assert_eq!(run.send_all().len(), 2, "{policy}");
    }
}

#[test]
fn a_new_plan_does_not_move_load_again_that_a_replacement_has_no_samples_of() {
    let start = || {
        let mut scene = Scene::of(nodes(2)).and(replicas("web", 9, "n1"));
        let samples = json!({"cpu": vec![1.0; 12], "memory": vec![1e6; 12]});
        let pods: Value = (1..=9).map(|index| (format!("shop/web-{index}"), samples.clone())).collect();
        let idle = json!({"unexplainedCpu": vec![0.0; 12]});
        let usage = json!({"stepSeconds": 300, "pods": pods, "nodes": {"n1": idle, "n2": idle}});
        scene.usage = serde_json::from_value(usage).unwrap();
        Run::planned(scene, &policy("LoadAwareRebalance", json!({}), json!({})))
    };
    let (planned, mut run) = (start().send_all().len(), start());
    assert!(planned > 2);
    for round in 0..planned {
        let made = run.send();
        if round > 0 {
            run.replace(&made, "n2");
        }
        run.scene.put(node("n2").label("round", &round.to_string()));
    }
    assert_eq!(run.next(), DONE);
}

#[test]
fn the_taints_of_each_plan_come_before_its_moves_and_none_is_asked_for_twice() {
    let scene = Scene::of(nodes(3)).and(replicas("web", 9, "n1"));
    let mut run = Run::planned(scene, &relieve(json!({})).with(json!({"softTainter": true})));
    let tainted = |next| match next {
        Next::Taint(changes) => changes.iter().map(|change| change.node.to_string()).collect::<Vec<_>>(),
        other => panic!("{other:?}"),
    };
    assert_eq!(tainted(run.next()), ["n1"]);
    let head = run.head();
    run.scene.put(filler("n3", 4));
    assert!(!run.executor.confirm(&head, &run.scene.input(&run.policy)));
    assert_eq!(tainted(run.next()), ["n3"]);
    run.send();
}

#[test]
fn our_own_moves_and_what_cannot_matter_cost_no_plan() {
    let crowd = (0..2000).map(|index| pod(&format!("idle-{index}"), "far").requests(json!({})));
    let far = node("far").spec(json!({"unschedulable": true}));
    let mut run = Run::planned(tainted(20, 3).and([far, budget("web", 99)]).and(crowd), &leave_tainted());
    run.scene.delete(pod("idle-0", "far"));
    for round in 1..=20 {
        let made = run.send();
        run.replace(&made, "");
        // The scheduler has a mind of its own.
        run.replace(&made, ["n3", "n2", "n2", "n4", "n3", "n4"][round % 6]);
        run.scene.put(budget("web", 99 - round));
        run.scene.put(pod(&format!("pending-{round}"), ""));
        let unready = json!({"conditions": [{"type": "Ready", "status": "False"}]});
        run.scene.put(pod(&format!("idle-{round}"), "far").requests(json!({})).status(unready));
        run.scene.put(
            node("n2").tainted("nodeutilization.descheduler.openshift.io/appropriate", "PreferNoSchedule"),
        );
    }
    let counts = run.executor.counts();
    assert_eq!((run.next(), counts.revisions, counts.fit_checks), (DONE, 0, 0));
}

#[test]
fn vms_cost_nothing_on_the_snapshot_of_their_plan_and_are_checked_whole_on_any_other() {
    let start = || {
        let scene = tainted(0, 1).and(vm("a", "n1")).and(vm("b", "n1"));
        Run::planned(scene, &leave_tainted())
    };
    let mut run = start();
    assert_eq!((run.send_all().len(), run.executor.counts().fit_checks), (2, 0));

    let mut run = start();
    run.send();
    run.scene.put(migration("ours", "a", "Running"));
    assert_eq!(run.head().method, Method::Evacuate);
    assert_eq!(run.executor.counts().revisions, 0);
    run.scene.put(vmi("b", "n1").spec(json!({"evictionStrategy": "None"})));
    assert_eq!(run.next(), DONE);
}

#[test]
fn a_refusal_uses_no_cap_and_an_unclear_answer_does() {
    let policy = leave_tainted().with(json!({"maxNoOfPodsToEvictTotal": 2}));
    let mut run = Run::planned(tainted(5, 1), &policy);
    run.answer(Answer::Refused("no".to_owned()), None);
    run.answer(Answer::Unknown("lost".to_owned()), None);
    assert_eq!((&*run.send().pod.name, run.next()), ("web-3", DONE));
    assert_eq!(kept(&run.executor.plan().unwrap(), "web-1"), Some(Cause::Refused));
}

#[test]
fn a_fault_is_waited_out_for_longer_each_time_and_the_caps_still_hold() {
    let policy = leave_tainted().with(json!({"maxNoOfPodsToEvictTotal": 3}));
    let mut run = Run::planned(tainted(5, 1), &policy);
    run.send();
    let waits = [1, 30, 1, 1, 1, 1, 1, 1, 1, 99_999].map(|retry_after| {
        run.fail(overloaded(retry_after));
        run.wait()
    });
    assert_eq!(waits, [2, 30, 8, 16, 32, 64, 128, 256, 300, 900]);
    assert_eq!(&*run.send().pod.name, "web-2");
    run.fail(overloaded(0));
    assert_eq!((run.wait(), run.send_all().len(), run.next()), (2, 1, DONE));
}

#[test]
fn a_driver_that_cannot_wait_long_is_told_why_the_cycle_is_over() {
    let mut run = Run::planned(tainted(9, 1), &leave_tainted());
    run.executor = run.executor.retrying(1);
    for _ in 0..3 {
        run.answer(Answer::Unknown("lost".to_owned()), None);
    }
    run.wait();
    run.answer(Answer::Unknown("lost".to_owned()), None);
    assert_eq!(run.next(), Next::Done { cut_short: Some(Fault::UnclearAnswers.to_string()) });
}

#[test]
fn a_webhook_that_times_out_stops_the_cycle_and_its_namespace_goes_last() {
    let scene = tainted(3, 1).and([pod("worker", "n1").meta(json!({"namespace": "tools"}))]);
    let mut run = Run::planned(scene, &leave_tainted());
    let time_out = |run: &mut Run| {
        run.answer(Answer::Refused("slow".to_owned()), Some(Fault::WebhookTimeout("slow".to_owned())))
    };
    assert_eq!(&*time_out(&mut run).pod.name, "web-1");
    assert!(matches!(run.next(), Next::BackOff { why, .. } if why.contains("webhook timed out: slow")));
    run.wait();
    assert_eq!([run.send().pod.name, run.send().pod.name], ["worker".into(), "web-2".into()]);
    time_out(&mut run);
    assert_eq!([run.wait(), run.wait()], [2, 4]);
    assert!(matches!(run.next(), Next::Done { cut_short: Some(why) } if why.contains("webhook")));
}

#[test]
fn approved_moves_keep_their_reason_but_not_their_room_or_labels() {
    let start = || {
        let mut run = Run::approved(tainted(4, 1), &leave_tainted(), &[]);
        run.send();
        run
    };
    let mut run = start();
    run.scene.put(node("n1"));
    assert_eq!(run.send_all().len(), 3);

    let mut run = start();
    run.scene.put(filler("n2", 8));
    assert_eq!((run.skipped(), run.send_all().len()), (vec![Cause::NoFit; 2], 1));

    let mut run = start();
    run.scene.put(pod("web-2", "n1").label("keep", "me"));
    assert_eq!((run.skipped(), run.send_all().len()), (vec![Cause::Stale], 2));
}

#[test]
fn a_step_starts_when_the_one_before_has_landed_and_never_if_it_failed() {
    for (landing, goes_on) in [("n2", true), ("n1", false)] {
        let mut run = Run::approved(tainted(3, 1), &leave_tainted(), &[2, 1, 1]);
        let step = [run.send(), run.send()];
        assert_eq!(step.each_ref().map(|made| &*made.pod.name), ["web-2", "web-3"]);
        for (made, node) in step.iter().zip(["n2", landing]) {
            assert_eq!(run.next(), Next::AwaitLanding);
            run.replace(made, node);
            run.scene.history.observe(run.scene.store.cluster(), run.scene.now);
        }
        assert_eq!((run.skipped().len(), run.send_all().len()), if goes_on { (0, 1) } else { (1, 0) });
    }
    let mut run = Run::approved(tainted(3, 1), &leave_tainted(), &[1, 1, 2]);
    run.answer(Answer::Refused("no".to_owned()), None);
    run.send();
    assert_eq!((run.skipped(), run.next()), (vec![Cause::Stale], DONE));
}

#[test]
fn a_vm_of_a_later_step_takes_the_room_and_the_slot_that_an_earlier_one_has_left() {
    let scene = tainted(0, 2).and(["a", "b", "c"].into_iter().flat_map(|name| vm(name, "n1")));
    let mut moves = scene.plan(&leave_tainted()).evictions;
    let mut third = scene.plan(&leave_tainted()).evictions.remove(0);
    (third.pod, third.uid, third.workload.name, third.step) =
        ("shop/c".into(), "c-uid".into(), "c".into(), 2);
    assert_eq!(moves.len(), 2, "KubeVirt moves two from a node at a time");
    moves.push(third);
    let executor = Executor::approved(moves, scene.store.cluster());
    let mut run = Run { scene, policy: parse(&leave_tainted()), executor };
    for made in [run.send(), run.send()] {
        assert_eq!(run.next(), Next::AwaitLanding);
        let (name, target) = (&*made.workload.name, made.target.as_deref().unwrap());
        run.scene.put(launcher(name, "n1").status(json!({"phase": "Succeeded"})));
        run.scene
            .put(launcher(name, target).meta(json!({"name": format!("{name}2"), "uid": format!("{name}2")})));
        run.scene.put(vmi(name, target));
        run.scene.history.observe(run.scene.store.cluster(), run.scene.now);
    }
    assert_eq!((&*run.send().pod.name, run.next()), ("c", DONE));
}
