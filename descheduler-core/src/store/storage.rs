//! Volumes and device claims on the wire.

use serde::Deserialize;

use super::{
    pool::Pools,
    wire::{Object, Unread, Wire, non_empty, stored_in},
};
use crate::model::{
    Claim, CsiNode, DeviceClaim, Disk, Many, Mount, Name, NodeTerms, Sharing, Volume, read_name,
};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct PodVolume {
    #[serde(deserialize_with = "read_name")]
    name: Name,
    empty_dir: Option<Unread>,
    host_path: Option<Unread>,
    ephemeral: Option<Unread>,
    persistent_volume_claim: Option<ClaimSource>,
    gce_persistent_disk: Option<Box<DiskSource>>,
    aws_elastic_block_store: Option<Box<DiskSource>>,
    iscsi: Option<Box<DiskSource>>,
    rbd: Option<Box<DiskSource>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct DiskSource {
    #[serde(alias = "pdName", alias = "volumeID", alias = "iqn", alias = "image")]
    id: Name,
    pool: Name,
    monitors: Many<Name>,
    read_only: bool,
}

impl PodVolume {
    pub fn local(&self) -> Option<&Name> {
        (self.empty_dir.is_some() || self.host_path.is_some()).then_some(&self.name)
    }

    pub fn empty_dir(&self) -> Option<&Name> {
        self.empty_dir.as_ref().map(|_| &self.name)
    }

    pub fn mounts(&self, pod: &str) -> Vec<Mount> {
        let disk = |id: String, read_only| Mount::Disk(Disk { id: id.into(), read_only });
        if let Some(source) = &self.persistent_volume_claim {
            vec![Mount::Claim(source.claim_name.clone())]
        } else if self.ephemeral.is_some() {
            vec![Mount::Ephemeral(format!("{pod}-{}", self.name).into())]
        } else if let Some(source) = &self.gce_persistent_disk {
            vec![disk(format!("gce:{}", source.id), source.read_only)]
        } else if let Some(source) = &self.aws_elastic_block_store {
            // Not even readers can share one of these.
            vec![disk(format!("ebs:{}", source.id), false)]
        } else if let Some(source) = &self.iscsi {
            vec![disk(format!("iscsi:{}", source.id), source.read_only)]
        } else if let Some(source) = &self.rbd {
            // Two sources are the same image if they have any monitor in common.
            let image =
                |monitor| disk(format!("rbd:{monitor}/{}/{}", source.pool, source.id), source.read_only);
            source.monitors.iter().map(image).collect()
        } else {
            Vec::new()
        }
    }
}

pub(super) type WireClaim = Object<ClaimSpec>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ClaimSpec {
    storage_class_name: Option<Name>,
    volume_name: Option<Name>,
    access_modes: Many<Name>,
}

impl Wire for WireClaim {
    stored_in!(claims: Claim);

    fn reduce(self, pools: &mut Pools) -> Claim {
        let has = |wanted: &str| self.spec.access_modes.iter().any(|mode| **mode == *wanted);
        let sharing = if has("ReadWriteOncePod") {
            Sharing::OnePod
        } else if has("ReadWriteOnce") && !has("ReadWriteMany") && !has("ReadOnlyMany") {
            Sharing::OneNode
        } else {
            Sharing::ManyNodes
        };
        Claim {
            class: non_empty(self.spec.storage_class_name).map(|class| pools.names.share(class)),
            volume: non_empty(self.spec.volume_name),
            sharing,
            terminating: self.metadata.deletion_timestamp.is_some(),
        }
    }
}

pub(super) type WireVolume = Object<VolumeSpec>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VolumeSpec {
    node_affinity: Option<VolumeAffinity>,
    csi: Option<CsiSource>,
}

#[derive(Deserialize)]
struct VolumeAffinity {
    required: Option<NodeTerms>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsiSource {
    driver: Name,
    volume_handle: Name,
}

impl Wire for WireVolume {
    stored_in!(volumes: Volume);

    fn reduce(self, pools: &mut Pools) -> Volume {
        Volume {
            affinity: self.spec.node_affinity.and_then(|affinity| affinity.required),
            labels: pools.labels(&self.metadata.labels),
            csi: self.spec.csi.map(|source| (pools.names.share(source.driver), source.volume_handle)),
            name: self.metadata.name,
        }
    }
}

pub(super) type WireCsiNode = Object<CsiNodeSpec>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CsiNodeSpec {
    drivers: Many<Driver>,
}

#[derive(Deserialize)]
struct Driver {
    name: Name,
    allocatable: Option<Attachable>,
}

#[derive(Deserialize)]
struct Attachable {
    count: Option<usize>,
}

impl Wire for WireCsiNode {
    stored_in!(csi_nodes: CsiNode);

    fn reduce(self, pools: &mut Pools) -> CsiNode {
        let limit = |driver: Driver| Some((pools.names.share(driver.name), driver.allocatable?.count?));
        CsiNode { limits: self.spec.drivers.into_iter().filter_map(limit).collect() }
    }
}

pub(super) type WireDeviceClaim = Object<Unread, DeviceClaimStatus>;

#[derive(Default, Deserialize)]
pub(super) struct DeviceClaimStatus {
    allocation: Option<Allocation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Allocation {
    node_selector: Option<NodeTerms>,
}

impl Wire for WireDeviceClaim {
    stored_in!(device_claims: DeviceClaim);

    fn reduce(self, _: &mut Pools) -> DeviceClaim {
        DeviceClaim {
            is_allocated: self.status.allocation.is_some(),
            reach: self.status.allocation.and_then(|allocation| allocation.node_selector),
        }
    }
}
