//! The volume filters, and the reach of claimed devices.
//!
//! A claim or volume that is not in view, because RBAC or a saved file left it out, rules nothing out.

use foldhash::HashSet;

use super::Misfit;
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Cluster, Disk, Mount, Name, Node, NodeTerms, Pod, Sharing, Volume},
};

/// The zone labels, each with the newer one that a node may carry instead.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// KubeVirt keeps a VM's TPM and EFI state on such a claim. Unless that is shared, a migration makes a new one.
const VM_STATE_CLAIM: &str = "persistent-state-for-";

#[derive(Default)]
pub(super) struct Storage<'a> {
    /// Set if a claim keeps the replacement off every node.
    stranded: Option<Misfit<'a>>,
    volumes: Vec<&'a Volume>,
    disks: Vec<&'a Disk>,
    /// Driver and handle.
    attachments: Vec<&'a (Name, Name)>,
    devices: Vec<(&'a Name, &'a NodeTerms)>,
}

impl<'a> Storage<'a> {
    /// `home` is the node that the pod leaves, unless it is pending.
    pub fn of(layout: &Layout<'a>, pod: &'a Pod, home: Option<NodeId>) -> Self {
        let cluster = layout.cluster();
        let reach = |name| Some((name, cluster.device_claims.get(&pod.key.sibling(name))?.reach.as_ref()?));
        let mut storage =
            Self { devices: pod.spec.device_claims.iter().filter_map(reach).collect(), ..Self::default() };
        if pod.node.is_none() {
            storage.stranded = lack_of_pending(cluster, pod);
        }
        let follows = |other: &&Pod| other.attaches_disks_to(pod);
        let neighbours = home.filter(|_| pod.runs_vm()).into_iter().flat_map(|home| layout.running_on(home));
        for user in neighbours.map(|other| layout.pod(other)).filter(follows).chain([pod]) {
            storage.attachments.extend(attachments(cluster, user));
            for mount in user.spec.mounts.iter() {
                match mount {
                    Mount::Claim(name) => storage.add_claim(layout, (pod, home), user, name),
                    Mount::Disk(disk) => storage.disks.push(disk),
                    Mount::Ephemeral(_) => {}
                }
            }
        }
        storage
    }

    /// `user` is the pod that mounts it: `pod` itself, or one that follows it.
    fn add_claim(
        &mut self,
        layout: &Layout<'a>,
        (pod, home): (&Pod, Option<NodeId>),
        user: &Pod,
        name: &'a Name,
    ) {
        let migrates = pod.runs_vm() && home.is_some();
        let (key, mount) = (pod.key.sibling(name), Mount::Claim(name.clone()));
        let Some(claim) = layout.cluster().claims.get(&key) else { return };
        if migrates && name.starts_with(VM_STATE_CLAIM) && claim.sharing != Sharing::ManyNodes {
            return;
        }
        self.volumes.extend(layout.cluster().volume_of(&key));
        let shares_it = |other: PodId| {
            let other = layout.pod(other);
            other.key != user.key
                && other.key.namespace == key.namespace
                && other.spec.mounts.contains(&mount)
        };
        let is_held = match claim.sharing {
            Sharing::OnePod => migrates || layout.mounting(&key).any(shares_it),
            // The scheduler would place the replacement, and its volume would then never attach.
            Sharing::OneNode => home
                .into_iter()
                .flat_map(|home| layout.running_on(home))
                .any(|other| shares_it(other) && !layout.pod(other).terminating),
            Sharing::ManyNodes => false,
        };
        if claim.terminating {
            self.stranded = Some(Misfit::ClaimDeleted(name));
        } else if is_held {
            self.stranded = Some(Misfit::VolumeInUse(name));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stranded.is_none()
            && self.volumes.is_empty()
            && self.disks.is_empty()
            && self.attachments.is_empty()
            && self.devices.is_empty()
    }

    pub fn check(&self, layout: &Layout<'a>, id: NodeId) -> Result<(), Misfit<'a>> {
        let node = layout.node(id);
        if let Some(misfit) = self.stranded {
            return Err(misfit);
        }
        if let Some(volume) = self.volumes.iter().find(|volume| !reaches(node, volume)) {
            return Err(Misfit::VolumeReach(&volume.name));
        }
        if let Some((claim, _)) = self.devices.iter().find(|(_, reach)| !reach.matches(node)) {
            return Err(Misfit::DeviceReach(claim));
        }
        let residents = || layout.running_on(id).map(|other| layout.pod(other));
        for disk in &self.disks {
            let clashes = |mount: &Mount| matches!(mount, Mount::Disk(other) if other.id == disk.id && !(other.read_only && disk.read_only));
            if residents().any(|other| other.spec.mounts.iter().any(clashes)) {
                return Err(Misfit::VolumeInUse(&disk.id));
            }
        }
        self.check_attach_limits(layout.cluster(), node, residents())
    }

    fn check_attach_limits(
        &self,
        cluster: &'a Cluster,
        node: &Node,
        residents: impl Iterator<Item = &'a Pod>,
    ) -> Result<(), Misfit<'a>> {
        if self.attachments.is_empty() {
            return Ok(());
        }
        let Some(csi_node) = cluster.csi_nodes.named(&node.name) else { return Ok(()) };
        let attached: HashSet<_> = residents.flat_map(|other| attachments(cluster, other)).collect();
        let added: HashSet<_> =
            self.attachments.iter().copied().filter(|volume| !attached.contains(volume)).collect();
        for (driver, limit) in csi_node.limits.iter() {
            let count =
                |volumes: &HashSet<&(Name, Name)>| volumes.iter().filter(|(of, _)| of == driver).count();
            if count(&added) > 0 && count(&added) + count(&attached) > *limit {
                return Err(Misfit::AttachLimit { driver });
            }
        }
        Ok(())
    }
}

/// What a pending pod waits for that no move would bring, or of which we cannot tell.
fn lack_of_pending<'a>(cluster: &Cluster, pod: &'a Pod) -> Option<Misfit<'a>> {
    let is_allocated =
        |name| cluster.device_claims.get(&pod.key.sibling(name)).is_some_and(|it| it.is_allocated);
    if let Some(claim) = pod.spec.device_claims.iter().find(|name| !is_allocated(name)) {
        return Some(Misfit::DeviceUnallocated(claim));
    }
    // The scheduler looks at room only once each claim is bound, or can be bound on the node that it chooses.
    if pod.state.is_crowded_out == Some(true) {
        return None;
    }
    pod.spec.mounts.iter().find_map(|mount| {
        let (Mount::Claim(name) | Mount::Ephemeral(name)) = mount else { return None };
        let claim = cluster.claims.get(&pod.key.sibling(name))?;
        claim.volume.is_none().then_some(Misfit::ClaimUnbound(name))
    })
}

/// The driver and the handle of each CSI volume that a pod mounts.
pub(crate) fn attachments<'a>(cluster: &'a Cluster, pod: &'a Pod) -> impl Iterator<Item = &'a (Name, Name)> {
    pod.spec.mounts.iter().filter_map(|mount| match mount {
        Mount::Claim(name) | Mount::Ephemeral(name) => {
            cluster.volume_of(&pod.key.sibling(name))?.csi.as_ref()
        }
        Mount::Disk(_) => None,
    })
}

fn reaches(node: &Node, volume: &Volume) -> bool {
    let in_zone = |(label, newer): &(&str, &str)| {
        let ours = node.labels.get(label).or(node.labels.get(newer));
        volume
            .labels
            .get(label)
            .is_none_or(|zones| ours.is_some_and(|ours| zones.split("__").any(|zone| *zone == **ours)))
    };
    // A node with no zone label at all is taken to be in a cluster without zones.
    let zoneless = || ZONE_LABELS.iter().all(|(label, _)| node.labels.get(label).is_none());
    volume.affinity.as_ref().is_none_or(|terms| terms.matches(node))
        && (ZONE_LABELS.iter().all(in_zone) || zoneless())
}
