//! VirtualMachines, the KubeDescheduler and approvals on the wire.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{
    kubevirt::{VmSpec, WireVm},
    pool::Pools,
    wire::{Annotations, Metadata, Object, Wire, level, non_empty, stored_in},
};
use crate::model::{
    Approval, ApprovalStatus, Approved, Key, Labels, Machine, Name, OptOuts, Suspension, Switches, Template,
};

/// How long an approval lasts that does not say.
const APPROVAL_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

pub(super) type WireMachine = Object<MachineSpec, MachineStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MachineSpec {
    template: WireTemplate,
    instancetype: Option<InstanceType>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MachineStatus {
    /// Whether it has an instance.
    created: bool,
}

#[derive(Deserialize)]
struct InstanceType {
    name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireTemplate {
    metadata: Option<TemplateMetadata>,
    spec: VmSpec,
}

#[derive(Deserialize)]
struct TemplateMetadata {
    #[serde(default)]
    labels: Labels,
    annotations: Option<Box<Annotations>>,
}

impl Wire for WireMachine {
    stored_in!(machines: Machine);

    fn reduce(self, pools: &mut Pools) -> Machine {
        let Self { metadata, spec, status } = self;
        let template = spec.template.metadata.as_ref();
        let of_template = template.and_then(|it| level(&it.labels, it.annotations.as_deref()));
        let mut opt_outs = OptOuts::default();
        for annotations in metadata.annotations.iter().chain(template.and_then(|it| it.annotations.as_ref()))
        {
            opt_outs = opt_outs.or(annotations.opt_outs());
        }
        let template = spec.template.reduce(&metadata, pools);
        let controller = metadata.owner_references.iter().find(|owner| owner.controller);
        Machine {
            level: metadata.level().or(of_template),
            opt_outs,
            labels: pools.labels(&metadata.labels),
            rules: template.vm.rules.clone(),
            controller: controller.map(|owner| (owner.kind.clone(), owner.name.clone())),
            instance_type: spec.instancetype.and_then(|it| it.name).map(|name| pools.names.share(name)),
            template: (!status.created).then(|| template.into()),
        }
    }
}

impl WireTemplate {
    fn reduce(self, machine: &Metadata, pools: &mut Pools) -> Template {
        let metadata = Metadata {
            name: machine.name.clone(),
            namespace: machine.namespace.clone(),
            labels: self.metadata.map(|it| it.labels).unwrap_or_default(),
            ..Metadata::default()
        };
        let (claims, devices, page_size) = (self.spec.claims(), self.spec.devices(), self.spec.page_size());
        Template {
            vm: WireVm { metadata, spec: self.spec, status: Default::default() }.reduce(pools),
            claims,
            devices,
            page_size,
        }
    }
}

pub(super) type WireResource = Object<ResourceSpec>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ResourceSpec {
    mode: Option<Name>,
    management_state: Option<Name>,
    paused_until: Option<Timestamp>,
    pause_reason: Option<Name>,
}

impl Wire for WireResource {
    stored_in!(switches: Switches);

    fn reduce(self, _: &mut Pools) -> Switches {
        let Self { metadata, spec, .. } = self;
        let objections = [
            (metadata.deletion_timestamp.is_some(), "is being deleted"),
            (spec.management_state.as_deref() == Some("Removed"), "has the managementState Removed"),
            (spec.mode.as_deref() != Some("Automatic"), "is not in Automatic mode"),
        ];
        Switches {
            off: objections.into_iter().find_map(|(applies, why)| applies.then_some(why)),
            pause: Suspension::new(spec.paused_until, &spec.pause_reason),
        }
    }
}

pub(super) type WireApproval = Object<ApprovalSpec, ApprovalStatus>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ApprovalSpec {
    vm: Option<Key>,
    approved_by: Option<Name>,
    id: Name,
    pod: Key,
    target: Option<Name>,
    expires: Option<Timestamp>,
}

impl Wire for WireApproval {
    stored_in!(approvals: Approval);

    fn reduce(self, _: &mut Pools) -> Approval {
        let Self { metadata, spec, status } = self;
        let created = metadata.creation_timestamp.unwrap_or(Timestamp::UNIX_EPOCH);
        let expires = spec.expires.unwrap_or(created.checked_add(APPROVAL_LIFETIME).unwrap_or(created));
        Approval {
            key: metadata.key(),
            uid: metadata.uid,
            subject: spec.vm.map_or(Approved::Move { id: spec.id, pod: spec.pod }, Approved::Vm),
            claimed_by: non_empty(spec.approved_by),
            status,
            target: non_empty(spec.target),
            created,
            // Deleting it withdraws it, whatever finalizer keeps the object.
            expires: if metadata.deletion_timestamp.is_some() { created } else { expires },
        }
    }
}
