//! Pods on the wire.

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    placement::{Affinity, Constraint, Placement},
    pool::Pools,
    storage::PodVolume,
    wire::{Annotations, Metadata, Object, Wire, non_empty, stored_in},
};
use crate::model::{
    Compute, Condition, ContainerClass, ContainerState, HostPort, Labels, Many, Marks, Name, Phase, Pod,
    PodSpec, PodState, Qos, Resources, Role, Toleration, Transitions, VM_KIND, read_name,
};

/// What the scheduler's scores take a container to use if it requests nothing: millicores, and bytes.
const PRESUMED: [i64; 2] = [100, 200 << 20];
/// The scheduler's words for the obstacles that moving other pods can remove.
const CROWDING: [&str; 6] =
    ["Insufficient ", "Too many pods", "anti-affinity", "free ports", "max volume count", "topology spread"];

pub(super) type WirePod = Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    node_name: Option<Name>,
    priority: Option<i32>,
    priority_class_name: Name,
    restart_policy: RestartPolicy,
    containers: Many<Container>,
    init_containers: Many<Container>,
    resources: Requirements,
    overhead: Resources,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Many<Toleration>,
    topology_spread_constraints: Many<Constraint>,
    volumes: Many<PodVolume>,
    resource_claims: Many<DeviceClaimName>,
}

#[derive(Default, PartialEq, Deserialize)]
enum RestartPolicy {
    Never,
    OnFailure,
    #[default]
    #[serde(other)]
    Always,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Container {
    #[serde(deserialize_with = "read_name")]
    name: Name,
    image: Name,
    resources: Requirements,
    ports: Many<HostPort>,
    restart_policy: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Resources,
    limits: Resources,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeviceClaimName {
    resource_claim_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Status {
    phase: Phase,
    reason: Option<Name>,
    qos_class: Option<Qos>,
    nominated_node_name: Option<Name>,
    start_time: Option<Timestamp>,
    conditions: Many<PodCondition>,
    container_statuses: Many<ContainerStatus>,
    init_container_statuses: Many<ContainerStatus>,
    ephemeral_container_statuses: Many<ContainerStatus>,
    resource_claim_statuses: Many<DeviceClaimName>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodCondition {
    #[serde(rename = "type", deserialize_with = "read_name")]
    kind: Name,
    #[serde(deserialize_with = "read_name")]
    status: Name,
    reason: Name,
    message: Option<Box<str>>,
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    #[serde(deserialize_with = "read_name")]
    name: Name,
    resources: Option<Requirements>,
    allocated_resources: Resources,
    restart_count: u32,
    state: States,
}

#[derive(Default, Deserialize)]
struct States {
    waiting: Option<State>,
    terminated: Option<State>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    reason: Option<Name>,
    exit_code: Option<i32>,
}

impl Wire for WirePod {
    stored_in!(pods: Pod);

    fn reduce(self, pools: &mut Pools) -> Pod {
        let Self { mut metadata, mut spec, status } = self;
        let (level, annotations) = (metadata.level(), metadata.take_annotations());
        let node = non_empty(spec.node_name.take()).map(|name| pools.names.share(name));
        spec.hold_resized(&status);
        let role = role(&metadata, &annotations);
        let placed_on = annotations.placed_on.clone().filter(|_| matches!(role, Role::Launcher { .. }));
        if placed_on.is_some() {
            spec.affinity.forget_our_choice();
        }
        let compute = matches!(role, Role::Launcher { .. }).then(|| spec.compute(&annotations)).flatten();
        let spec = PodSpec { compute, ..spec.reduce(&metadata, &status, pools) };
        Pod {
            key: metadata.key(),
            node,
            labels: pools.labels(&metadata.labels),
            created: metadata.creation_timestamp,
            started: status.start_time,
            terminating: metadata.deletion_timestamp.is_some(),
            role: pools.roles.share(role),
            marks: Marks {
                level,
                evict: annotations.evict() == Some(true),
                opted_out: annotations.evict() == Some(false),
                prefer_no_eviction: annotations.prefer_no_eviction.is_some(),
                evicting_in_background: annotations
                    .request_evict_only
                    .and(annotations.eviction_in_progress)
                    .is_some(),
            },
            spec: pools.specs.share(spec),
            transitions: Transitions::new(status.conditions.iter().map(|found| found.last_transition_time)),
            state: pools.states.share(PodState { placed_on, ..status.reduce(metadata.deletion_timestamp) }),
            owners: pools.owners(&metadata.owner_references),
            uid: metadata.uid,
        }
    }
}

/// Any one sign of a launcher is enough: mistaking one for an ordinary pod would stop a VM.
fn role(metadata: &Metadata, annotations: &Annotations) -> Role {
    let owner = |kind: &str| metadata.owner_references.iter().find(|owner| *owner.kind == *kind);
    let labelled = |value| metadata.labels.has("kubevirt.io", value);
    if annotations.mirror.is_some() || annotations.source.as_deref().is_some_and(|source| source != "api") {
        Role::Static
    } else if labelled("hotplug-disk") || (metadata.name.starts_with("hp-volume-") && owner("Pod").is_some())
    {
        Role::Hotplug
    } else if let Some(vm) = owner(VM_KIND).map(|owner| &owner.name).or(annotations.domain.as_ref()) {
        Role::Launcher { vm: vm.clone() }
    } else if labelled("virt-launcher") {
        Role::Launcher { vm: Name::default() }
    } else {
        Role::Ordinary
    }
}

impl Container {
    fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl Spec {
    /// While a container is resized in place, the scheduler counts the most of what it asks for, was granted
    /// and has. What the kubelet refused for good does not count.
    fn hold_resized(&mut self, status: &Status) {
        let is_refused =
            status.conditions.iter().any(|it| (&*it.kind, &*it.reason) == ("PodResizePending", "Infeasible"));
        let groups = [
            (&mut self.containers, &status.container_statuses),
            (&mut self.init_containers, &status.init_container_statuses),
        ];
        for (containers, statuses) in groups {
            for found in statuses.iter() {
                let Some(actual) = &found.resources else { continue };
                let Some(container) = containers.iter_mut().find(|it| it.name == found.name) else {
                    continue;
                };
                let held = &mut container.resources;
                if is_refused {
                    *held = Requirements::default();
                }
                held.requests.combine(&actual.requests, i64::max);
                held.requests.combine(&found.allocated_resources, i64::max);
                held.limits.combine(&actual.limits, i64::max);
            }
        }
    }

    fn reduce(self, metadata: &Metadata, status: &Status, pools: &mut Pools) -> PodSpec {
        let mut images: Vec<_> = self.containers.iter().map(|container| container.image.clone()).collect();
        images.sort();
        let lasting =
            self.containers.iter().chain(self.init_containers.iter().filter(|init| init.is_sidecar()));
        let claims = self.resource_claims.iter().chain(status.resource_claim_statuses.iter());
        PodSpec {
            requests: self.total(|requirements| &requirements.requests),
            limits: self.total(|requirements| &requirements.limits),
            presumed: self.presumed(lasting.clone()),
            one_shot: self.restart_policy != RestartPolicy::Always,
            qos: status.qos_class.unwrap_or_else(|| self.qos()),
            images: images.into_iter().map(|image| pools.names.share(image)).collect(),
            host_ports: lasting
                .flat_map(|container| container.ports.iter())
                .filter(|port| port.port != 0)
                .cloned()
                .collect(),
            local_volume: self
                .volumes
                .iter()
                .find_map(PodVolume::local)
                .map(|name| pools.names.share(name.clone())),
            empty_dir: self
                .volumes
                .iter()
                .find_map(PodVolume::empty_dir)
                .map(|name| pools.names.share(name.clone())),
            mounts: self.volumes.iter().flat_map(|volume| volume.mounts(&metadata.name)).collect(),
            uses_device_claims: !self.resource_claims.is_empty(),
            device_claims: claims.filter_map(|claim| claim.resource_claim_name.clone()).collect(),
            compute: None,
            priority: self.priority,
            priority_class: self.priority_class_name,
            rules: Placement {
                node_selector: self.node_selector,
                affinity: self.affinity,
                tolerations: self.tolerations,
                constraints: self.topology_spread_constraints,
            }
            .reduce(metadata, pools),
        }
    }

    /// A launcher's largest container is the one with the VM, wherever an injected sidecar was put.
    fn compute(&self, annotations: &Annotations) -> Option<Box<Compute>> {
        let sizes = self.containers.iter().map(|container| &container.resources);
        let size = sizes.rev().max_by_key(|size| size.requests.all_memory())?;
        let overhead = annotations.memory_overhead.as_ref().and_then(|bytes| bytes.parse::<i64>().ok());
        let overhead = overhead.unwrap_or(0).max(0);
        Some(Box::new(Compute { requests: size.requests.clone(), limits: size.limits.clone(), overhead }))
    }

    /// The pod's whole requests or limits, as the scheduler adds them up.
    fn total(&self, side: impl Fn(&Requirements) -> &Resources) -> Resources {
        let (mut total, mut init_peak) = (Resources::default(), Resources::default());
        for init in self.init_containers.iter() {
            let mut with_sidecars = total.clone();
            with_sidecars.add(side(&init.resources));
            init_peak.combine(&with_sidecars, i64::max);
            if init.is_sidecar() {
                total = with_sidecars;
            }
        }
        for container in self.containers.iter() {
            total.add(side(&container.resources));
        }
        total.combine(&init_peak, i64::max);
        total.combine(
            side(&self.resources),
            |summed, pod_level| if pod_level > 0 { pod_level } else { summed },
        );
        total.add(&self.overhead);
        total.pods = 1;
        total
    }

    fn presumed<'c>(&self, containers: impl Iterator<Item = &'c Container> + Clone) -> [i64; 2] {
        [0, 1].map(|index| {
            let lacks = |of: &Requirements| [of.requests.cpu, of.requests.memory][index] == 0;
            let silent = containers.clone().filter(|it| lacks(&it.resources) && lacks(&self.resources));
            PRESUMED[index] * silent.count() as i64
        })
    }

    /// For a pod in a file that has no status yet.
    fn qos(&self) -> Qos {
        let pair = |resources: &Resources| [resources.cpu, resources.memory];
        let all = self.containers.iter().chain(self.init_containers.iter());
        let mut sides =
            all.map(|container| (pair(&container.resources.requests), pair(&container.resources.limits)));
        if sides.clone().all(|sides| sides == ([0, 0], [0, 0])) {
            Qos::BestEffort
        } else if sides.all(|(requests, limits)| requests == limits && !limits.contains(&0)) {
            Qos::Guaranteed
        } else {
            Qos::Burstable
        }
    }
}

impl Status {
    fn reduce(self, ends_by: Option<Timestamp>) -> PodState {
        let classes = [
            (ContainerClass::Regular, self.container_statuses),
            (ContainerClass::Init, self.init_container_statuses),
            (ContainerClass::Ephemeral, self.ephemeral_container_statuses),
        ];
        let containers = classes
            .into_iter()
            .flat_map(|(class, statuses)| statuses.into_iter().map(move |status| status.reduce(class)))
            .filter(|state| state.restarts > 0 || state.reason.is_some() || state.exit_code.is_some());
        let condition =
            |found: PodCondition| Condition { kind: found.kind, status: found.status, reason: found.reason };
        let refusal = self.conditions.iter().find(|it| &*it.reason == "Unschedulable");
        let refusal = refusal.and_then(|it| it.message.as_deref()).filter(|message| !message.is_empty());
        PodState {
            is_crowded_out: refusal.map(|message| CROWDING.iter().any(|words| message.contains(words))),
            phase: self.phase,
            placed_on: None,
            ends_by,
            reason: non_empty(self.reason),
            nominated_to: non_empty(self.nominated_node_name),
            conditions: self.conditions.into_iter().map(condition).collect(),
            containers: containers.collect(),
        }
    }
}

impl ContainerStatus {
    fn reduce(self, class: ContainerClass) -> ContainerState {
        let States { waiting, terminated } = self.state;
        ContainerState {
            class,
            restarts: self.restart_count,
            exit_code: terminated.as_ref().map(|state| state.exit_code.unwrap_or_default()),
            reason: waiting.or(terminated).and_then(|state| state.reason),
        }
    }
}
