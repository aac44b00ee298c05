//! Untidy clusters of hosts with 10 cores and 100 GiB, as plain numbers and as a scene.

use descheduler_core::{model::Kind, resource::Spec, usage::Peaks};
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, json};

use crate::{build::*, load_aware::GIB};

pub const CYCLES: usize = 18;
pub const CYCLE_MINUTES: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    None,
    Apart,
    RatherApart,
    EvenHosts,
    Manual,
    Unmigratable,
}

#[derive(Clone, Debug)]
pub struct Vm {
    /// `None` if it is pending.
    pub host: Option<usize>,
    pub cores: f32,
    /// In GiB.
    pub requested: u32,
    pub used: u32,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub struct World {
    pub hosts: usize,
    pub vms: Vec<Vm>,
    /// A host that someone else is draining.
    pub closed: Option<usize>,
    /// How many of the first cycles a Deny window covers.
    pub frozen_cycles: usize,
    pub goal: &'static str,
    pub failover_hosts: u32,
    /// Whether the caps are the usual five, and two a host.
    pub is_capped: bool,
}

pub fn any_world() -> impl Strategy<Value = World> {
    use Rule::*;
    let rule = select(vec![None, None, None, None, Apart, RatherApart, EvenHosts, Manual, Unmigratable]);
    let vm = (0..7_usize, 0..7_usize, 1..40_u16, select(vec![6, 12, 20, 30, 55]), 0..4_u32, rule);
    let settings = (select(vec![0, 0, 4]), select(vec!["Contention", "Evenness", "Packing"]), 0..2_u32);
    (3..7_usize, vec(vm, 6..22), option::weighted(0.25, 0..7_usize), settings).prop_map(
        |(hosts, drawn, closed, (frozen_cycles, goal, failover_hosts))| {
            let (mut free, mut vms) = (vec![100; hosts], Vec::<Vm>::new());
            for (here, there, tenths, requested, overcommit, rule) in drawn {
                // The lower of two draws crowds the first hosts, and the first VMs that find no room are pending.
                let host = [here.min(there) % hosts, there % hosts]
                    .into_iter()
                    .find(|host| free[*host] >= requested);
                if host.is_some() || vms.iter().filter(|vm| vm.host.is_none()).count() < 2 {
                    host.into_iter().for_each(|host| free[host] -= requested);
                    let used = if overcommit == 0 { requested * 3 / 2 } else { requested };
                    vms.push(Vm { host, cores: f32::from(tenths) / 10.0, requested, used, rule });
                }
            }
            let closed = closed.map(|host| host % hosts);
            World { hosts, vms, closed, frozen_cycles, goal, failover_hosts, is_capped: true }
        },
    )
}

impl World {
    /// Every feature is on.
    pub fn policy(&self) -> Value {
        let section = json!({"goal": self.goal, "failoverHosts": self.failover_hosts, "placement": true});
        let mut spec = json!({"profiles": ["KubeVirtRelieveAndMigrate"], "virtualMachines": section});
        if self.frozen_cycles > 0 {
            let duration = format!("{}m", CYCLE_MINUTES * self.frozen_cycles as i64 - 1);
            let window = json!({"name": "w", "effect": "Deny", "schedule": "0 12 * * *", "duration": duration, "timeZone": "UTC"});
            spec["windows"] = json!([window]);
        }
        if !self.is_capped {
            spec["evictionLimits"] = json!({"total": 50, "node": 50});
        }
        json!(Spec::from_value(&spec).unwrap().configuration(None).unwrap().policy)
    }

    /// With steady load, from a week ago until `minutes` after the first cycle.
    pub fn scene(&self, minutes: i64) -> Scene {
        let host = |index: usize| {
            let host = node(&format!("n{index}"))
                .label("kubevirt.io/schedulable", "true")
                .label(ZONE, ["a", "b"][index % 2]);
            if self.closed == Some(index) { host.tainted("kubevirt.io/drain", "NoSchedule") } else { host }
        };
        let mut scene = Scene::of((0..self.hosts).map(host));
        if !self.is_capped {
            let limits = json!({"parallelMigrationsPerCluster": 50, "parallelOutboundMigrationsPerNode": 50});
            scene.put(
                object(Kind::KubeVirt, "kubevirt").spec(json!({"configuration": {"migrations": limits}})),
            );
        }
        (scene.usage.step_seconds, scene.usage.end) = (Some(300), Some(minute(minutes)));
        for (index, vm) in self.vms.iter().enumerate() {
            let (name, samples) = (format!("v{index:02}"), 24 + minutes as usize / 5);
            vm.objects(&name).into_iter().for_each(|object| scene.put(object));
            let history = scene.usage.vms.entry(format!("shop/{name}").into()).or_default();
            history.cpu = vec![Some(vm.cores); samples];
            history.memory = vec![Some(vm.used as f32 * GIB); samples];
            history.cpu_peaks = Peaks::from_iter([Some(vm.cores); Peaks::MOST]);
        }
        scene
    }
}

impl Vm {
    fn objects(&self, name: &str) -> [Value; 2] {
        let rules = match self.rule {
            Rule::Apart => pod_term("podAntiAffinity", "Apart", HOST),
            Rule::RatherApart => preferred_term("podAntiAffinity", 50, "RatherApart", HOST),
            Rule::EvenHosts => json!({"nodeSelector": {ZONE: "a"}}),
            _ => json!({}),
        };
        let host = self.host.map(|host| format!("n{host}")).unwrap_or_default();
        let [launcher, mut instance] =
            ruled_vm(name, &host, &rules).map(|it| it.label("app", &format!("{:?}", self.rule)));
        let mut launcher =
            launcher.requests(json!({"cpu": "400m", "memory": format!("{}Gi", self.requested)}));
        instance = instance
            .spec(json!({"domain": {"cpu": {"cores": 4}, "memory": {"guest": format!("{}Gi", self.used)},
            "resources": {"requests": {"memory": format!("{}Gi", self.requested)}}}}));
        if self.rule == Rule::Manual {
            instance = instance.label("descheduler.openshift.io/automation", "Manual");
        } else if self.rule == Rule::Unmigratable {
            instance =
                instance.status(json!({"conditions": [{"type": "LiveMigratable", "status": "False"}]}));
        }
        if self.host.is_none() {
            let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": minute(-5)});
            launcher = launcher.status(json!({"phase": "Pending", "conditions": [refusal]}));
            instance = instance.status(json!({"phase": "Scheduling"}));
        }
        [launcher, instance]
    }
}
