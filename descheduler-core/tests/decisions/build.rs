//! Small builders for objects, policies and whole scenes.

use descheduler_core::{
    Input, Store, framework::Registry, model::Kind, plan::Plan, policy::Policy, reason::Cause,
    record::History, usage::Usage,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const EVICT: &str = "descheduler.alpha.kubernetes.io/evict";
pub const PREFER_NO_EVICTION: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// This many minutes after the moment at which scenes are planned.
pub fn minute(minutes: i64) -> Timestamp {
    "2026-06-01T12:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes)
}

pub trait Patch: Sized {
    /// A JSON merge patch.
    fn with(self, patch: Value) -> Value;

    fn spec(self, patch: Value) -> Value {
        self.with(json!({"spec": patch}))
    }

    fn status(self, patch: Value) -> Value {
        self.with(json!({"status": patch}))
    }

    fn meta(self, patch: Value) -> Value {
        self.with(json!({"metadata": patch}))
    }

    fn label(self, key: &str, value: &str) -> Value {
        self.meta(json!({"labels": {key: value}}))
    }

    fn annotate(self, key: &str, value: &str) -> Value {
        self.meta(json!({"annotations": {key: value}}))
    }

    fn requests(self, requests: Value) -> Value {
        self.spec(json!({"containers": [{"image": "app", "resources": {"requests": requests}}]}))
    }

    fn owned_by(self, kind: &str, name: &str) -> Value {
        self.meta(json!({"ownerReferences": [{"kind": kind, "name": name, "uid": format!("{name}-uid"), "controller": true}]}))
    }

    fn claiming(self, claim: &str) -> Value {
        self.spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
    }

    fn tainted(self, key: &str, effect: &str) -> Value {
        self.spec(json!({"taints": [{"key": key, "effect": effect}]}))
    }
}

impl Patch for Value {
    fn with(self, patch: Value) -> Value {
        let Value::Object(changes) = patch else { return patch };
        let mut fields = if let Value::Object(fields) = self { fields } else { Default::default() };
        for (key, change) in changes {
            let old = fields.remove(&key).unwrap_or_default();
            if !change.is_null() {
                fields.insert(key, old.with(change));
            }
        }
        Value::Object(fields)
    }
}

pub fn global(kind: Kind, name: &str) -> Value {
    let metadata = json!({"name": name, "uid": format!("{name}-uid"), "creationTimestamp": minute(-600)});
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata})
}

/// An object in the namespace `shop`.
pub fn object(kind: Kind, name: &str) -> Value {
    global(kind, name).meta(json!({"namespace": "shop"}))
}

/// 10 cores and 100 GiB.
pub fn node(name: &str) -> Value {
    global(Kind::Node, name)
        .label(HOST, name)
        .status(json!({"allocatable": {"cpu": "10", "memory": "100Gi", "pods": "110"}}))
}

/// `n1`, `n2` and so on.
pub fn nodes(count: usize) -> Vec<Value> {
    (1..=count).map(|index| node(&format!("n{index}"))).collect()
}

/// A ready pod of one core, in the ReplicaSet named by what comes before the first `-`.
pub fn pod(name: &str, node: &str) -> Value {
    let app = name.split('-').next().unwrap();
    object(Kind::Pod, name)
        .owned_by("ReplicaSet", app)
        .label("app", app)
        .spec(json!({"nodeName": node, "priority": 0}))
        .requests(json!({"cpu": "1"}))
        .status(json!({"phase": "Running", "startTime": minute(-600), "conditions": [{"type": "Ready", "status": "True"}]}))
}

pub fn launcher(vm: &str, node: &str) -> Value {
    pod(vm, node)
        .owned_by("VirtualMachineInstance", vm)
        .label("kubevirt.io", "virt-launcher")
        .annotate("kubevirt.io/domain", vm)
}

pub fn vmi(name: &str, node: &str) -> Value {
    object(Kind::VirtualMachineInstance, name)
        .spec(json!({"evictionStrategy": "LiveMigrate", "domain": {"cpu": {"cores": 2}}}))
        .status(json!({"phase": "Running", "nodeName": node, "conditions": [{"type": "LiveMigratable", "status": "True"}]}))
}

/// A migratable VM, whose launcher has its name.
pub fn vm(name: &str, node: &str) -> [Value; 2] {
    [launcher(name, node), vmi(name, node)]
}

pub fn migration(name: &str, vm: &str, phase: &str) -> Value {
    object(Kind::VirtualMachineInstanceMigration, name)
        .meta(json!({"creationTimestamp": minute(0)}))
        .spec(json!({"vmiName": vm}))
        .status(json!({"phase": phase}))
}

pub fn budget(app: &str, allowed: usize) -> Value {
    object(Kind::PodDisruptionBudget, app)
        .spec(json!({"selector": app_selector(app)}))
        .status(json!({"disruptionsAllowed": allowed}))
}

pub fn app_selector(app: &str) -> Value {
    json!({"matchLabels": {"app": app}})
}

pub fn label_in(key: &str, value: &str) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]})
}

pub fn pod_term(side: &str, app: &str, topology: &str) -> Value {
    json!({"affinity": {side: {REQUIRED: [{"labelSelector": app_selector(app), "topologyKey": topology}]}}})
}

pub fn preferred_term(side: &str, weight: u32, app: &str, topology: &str) -> Value {
    let term = json!({"labelSelector": app_selector(app), "topologyKey": topology});
    json!({"affinity": {side: {PREFERRED: [{"weight": weight, "podAffinityTerm": term}]}}})
}

pub fn preferring(weight: u32, key: &str, value: &str) -> Value {
    json!({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": weight, "preference": label_in(key, value)}]}}})
}

pub fn spreading(app: &str, topology: &str, when: &str) -> Value {
    json!({"topologySpreadConstraints": [spread(app, topology, when)]})
}

/// A VM of an app, with these placement rules.
pub fn ruled_vm(name: &str, node: &str, rules: &Value) -> [Value; 2] {
    vm(name, node).map(|object| object.spec(rules.clone()))
}

/// The profiles of several policies, in one.
pub fn joined(policies: impl IntoIterator<Item = Value>) -> Value {
    let profiles: Vec<Value> = policies.into_iter().map(|mut policy| policy["profiles"][0].take()).collect();
    evict_all(json!({})).with(json!({"profiles": profiles}))
}

pub fn spread(app: &str, topology: &str, when: &str) -> Value {
    json!({"maxSkew": 1, "topologyKey": topology, "whenUnsatisfiable": when, "labelSelector": app_selector(app)})
}

/// A policy with one strategy, and these arguments for it and for the evictor.
pub fn policy(strategy: &str, args: Value, evictor: Value) -> Value {
    let balances = ["Utilization", "Duplicates", "Spread", "Rebalance", "Mend"]
        .iter()
        .any(|word| strategy.contains(word));
    json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [{
        "name": "main",
        "pluginConfig": [{"name": "DefaultEvictor", "args": evictor}, {"name": strategy, "args": args}],
        "plugins": {if balances { "balance" } else { "deschedule" }: {"enabled": [strategy]}},
    }]})
}

/// A policy that wants every pod gone, so that only the evictor and the guards decide.
pub fn evict_all(evictor: Value) -> Value {
    policy("PodLifeTime", json!({"maxPodLifeTimeSeconds": 0}), evictor)
}

pub fn parse(policy: &Value) -> Policy {
    Policy::parse(&policy.to_string(), &Registry::default()).unwrap()
}

pub struct Scene {
    pub store: Store,
    pub usage: Usage,
    pub history: History,
    pub now: Timestamp,
}

impl Scene {
    pub fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        Self { store: Store::default(), usage: Usage::default(), history: History::default(), now: minute(0) }
            .and(objects)
    }

    pub fn and(mut self, objects: impl IntoIterator<Item = Value>) -> Self {
        objects.into_iter().for_each(|object| self.put(object));
        self
    }

    pub fn put(&mut self, object: Value) {
        self.store.apply(kind_of(&object), &object.to_string()).unwrap();
    }

    pub fn delete(&mut self, object: Value) {
        self.store.remove(kind_of(&object), &object.to_string()).unwrap();
    }

    pub fn input<'s>(&'s self, policy: &'s Policy) -> Input<'s> {
        Input::new(policy, self.store.cluster(), &self.usage, &self.history, self.now)
    }

    pub fn plan(&self, policy: &Value) -> Plan {
        descheduler_core::plan(&self.input(&parse(policy)))
    }
}

pub fn kind_of(object: &Value) -> Kind {
    Kind::of(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()).unwrap()
}

/// Each move as `pod` or, with a target, `pod>target`.
pub fn moves(plan: &Plan) -> Vec<String> {
    let target = |target: &Option<_>| target.as_ref().map(|target| format!(">{target}")).unwrap_or_default();
    plan.evictions.iter().map(|made| format!("{}{}", made.pod.name, target(&made.target))).collect()
}

/// Why a pod stays; `None` if it moves.
#[track_caller]
pub fn kept(plan: &Plan, pod: &str) -> Option<Cause> {
    let cause = plan.kept.iter().find(|kept| &*kept.pod.name == pod).map(|kept| kept.reason.cause);
    let moved = plan.evictions.iter().any(|made| &*made.pod.name == pod);
    assert_ne!(cause.is_some(), moved, "{pod} should either move or have a reason: {plan:#?}");
    cause
}

pub fn notes(plan: &Plan) -> String {
    plan.notes.iter().map(|note| note.message.as_str()).collect::<Vec<_>>().join("\n")
}

pub const NOTHING: [&str; 0] = [];
