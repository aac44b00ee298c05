//! What is left of the caps, the disruption budgets and the quotas.

use std::hash::Hash;

use foldhash::HashMap;

use crate::{
    layout::{Budgets, PodId},
    model::{Budget, Cluster, Kind, KubeVirt, Name, Pod, PodSpec, Quota},
    plan::Workload,
    reason::{Cause, Reason},
};

/// Without a cap, a paused policy could find fault with every pod of the cluster.
const MOST_SUPPOSED: usize = 100;

/// A policy's limits on the moves of one cycle.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Caps {
    pub total: Option<u32>,
    pub node: Option<u32>,
    pub namespace: Option<u32>,
    pub owner: Option<u32>,
}

/// What one move takes while it is under way.
pub(super) struct Charge<'a> {
    pub pod: Option<PodId>,
    pub namespace: Name,
    pub node: Name,
    /// Whose replicas are one fewer meanwhile.
    pub owner: Option<Workload>,
    pub is_migration: bool,
    /// Whether it counts against the caps that all namespaces share.
    pub takes_slot: bool,
    /// The pods that their budgets must do without, although their status does not say so yet.
    pub disrupted: [Option<&'a Pod>; 2],
    /// A VM's target pod, if no quota has counted it yet.
    pub target_pod: Option<&'a PodSpec>,
}

impl Charge<'_> {
    /// A move that takes only its place under the caps.
    pub fn slot(namespace: &Name, node: &Name, is_migration: bool) -> Self {
        let (namespace, node) = (namespace.clone(), node.clone());
        Self {
            pod: None,
            namespace,
            node,
            owner: None,
            is_migration,
            takes_slot: true,
            disrupted: [None; 2],
            target_pod: None,
        }
    }
}

pub(crate) struct Ledger<'a> {
    cluster: &'a Cluster,
    budgets: Budgets<'a>,
    kubevirt: KubeVirt,
    by_node: Counter<Name>,
    by_namespace: Counter<Name>,
    by_owner: Counter<Workload>,
    migrations_by_node: Counter<Name>,
    /// By the budget's namespace and name.
    disruptions: Counter<(Name, Name)>,
    /// By namespace.
    target_pods: HashMap<Name, Vec<&'a PodSpec>>,
}

struct Counter<K> {
    total: usize,
    each: HashMap<K, usize>,
}

impl<K> Default for Counter<K> {
    fn default() -> Self {
        Self { total: 0, each: HashMap::default() }
    }
}

impl<K: Eq + Hash> Counter<K> {
    fn add(&mut self, key: K, change: isize) {
        self.total = self.total.saturating_add_signed(change);
        let count = self.each.entry(key).or_default();
        *count = count.saturating_add_signed(change);
    }

    fn of(&self, key: &K) -> usize {
        self.each.get(key).copied().unwrap_or(0)
    }
}

impl<'a> Ledger<'a> {
    pub(super) fn new(cluster: &'a Cluster) -> Self {
        let mut ledger = Self {
            cluster,
            budgets: Budgets::new(cluster),
            kubevirt: cluster.kubevirt(),
            by_node: Counter::default(),
            by_namespace: Counter::default(),
            by_owner: Counter::default(),
            migrations_by_node: Counter::default(),
            disruptions: Counter::default(),
            target_pods: HashMap::default(),
        };
        // A VM or a migration that cannot be read may be under way, so it takes a slot.
        for vm in cluster.unreadable_of(Kind::VirtualMachineInstance) {
            let mut pods = cluster.pods.within(&vm.namespace);
            let launcher = pods.find(|pod| pod.runs_vm() && pod.vm().as_ref() == Some(vm));
            if let Some(node) = launcher.and_then(|pod| pod.node.as_ref()) {
                ledger.take(&Charge::slot(&vm.namespace, node, true));
            }
        }
        for migration in cluster.unreadable_of(Kind::VirtualMachineInstanceMigration) {
            let unknown_node = Name::default();
            ledger.take(&Charge::slot(&migration.namespace, &unknown_node, true));
        }
        ledger
    }

    pub(super) fn take(&mut self, charge: &Charge<'a>) {
        self.count(charge, 1);
        if let Some(spec) = charge.target_pod {
            self.target_pods.entry(charge.namespace.clone()).or_default().push(spec);
        }
    }

    pub(super) fn release(&mut self, charge: &Charge<'a>) {
        self.count(charge, -1);
        if let Some((spec, specs)) = charge.target_pod.zip(self.target_pods.get_mut(&charge.namespace))
            && let Some(index) = specs.iter().rposition(|other| std::ptr::eq(*other, spec))
        {
            specs.swap_remove(index);
        }
    }

    fn count(&mut self, charge: &Charge<'a>, change: isize) {
        if charge.takes_slot {
            self.by_node.add(charge.node.clone(), change);
        }
        self.by_namespace.add(charge.namespace.clone(), change);
        charge.owner.iter().for_each(|owner| self.by_owner.add(owner.clone(), change));
        if charge.is_migration {
            self.migrations_by_node.add(charge.node.clone(), change);
        }
        for pod in charge.disrupted.into_iter().flatten() {
            for budget in self.binding(pod).into_iter().filter(|budget| !is_spared(budget, pod)) {
                self.disruptions.add((pod.key.namespace.clone(), budget.name.clone()), change);
            }
        }
    }

    /// How many moves away from a node are under way.
    pub fn moves_from(&self, node: &Name) -> usize {
        self.by_node.of(node)
    }

    /// Whether the caps leave room for no further move or, if `of_vms`, for no further migration.
    pub fn is_full(&self, caps: Caps, of_vms: bool) -> bool {
        caps.total.is_some_and(|cap| self.by_node.total >= cap as usize)
            || (of_vms && self.migrations_by_node.total >= self.kubevirt.migrations_per_cluster)
    }

    pub fn check_caps(&self, caps: Caps, pod: &Pod, node: &Name) -> Result<(), Reason> {
        let counts = [
            (Cause::TotalLimit, caps.total, self.by_node.total),
            (Cause::NodeLimit, caps.node, self.by_node.of(node)),
            (Cause::NamespaceLimit, caps.namespace, self.by_namespace.of(&pod.key.namespace)),
        ];
        for (cause, cap, used) in counts {
            if let Some(cap) = cap.filter(|cap| used >= *cap as usize) {
                return Err(cause.with(format_args!("the limit is {cap}")));
            }
        }
        let replicas_gone = || self.by_owner.of(&self.cluster.owner_of(pod));
        if let Some(cap) = caps.owner.filter(|cap| !pod.is_finished() && replicas_gone() >= *cap as usize) {
            return Err(Cause::OwnerLimit.with(format_args!("the limit is {cap}")));
        }
        if pod.runs_vm() && self.cluster.unreadable_of(Kind::KubeVirt).next().is_some() {
            return Err(Cause::MigrationLimit.with("the KubeVirt resource, which sets it, cannot be read"));
        }
        let limits = [
            (
                "parallelMigrationsPerCluster",
                self.kubevirt.migrations_per_cluster,
                self.migrations_by_node.total,
            ),
            (
                "parallelOutboundMigrationsPerNode",
                self.kubevirt.migrations_per_node,
                self.migrations_by_node.of(node),
            ),
        ];
        let reached = limits.into_iter().find(|(_, limit, used)| pod.runs_vm() && used >= limit);
        reached.map_or(Ok(()), |(name, limit, _)| {
            Err(Cause::MigrationLimit.with(format_args!("{name} is {limit}")))
        })
    }

    /// For moves that are only recommended, and so use no cap. A cap of 0 still allows no move.
    pub fn check_uncapped(&self, caps: Caps, made: usize) -> Result<(), Reason> {
        let caps = [
            (Cause::TotalLimit, caps.total.filter(|cap| *cap == 0).or((made >= MOST_SUPPOSED).then_some(0))),
            (Cause::NodeLimit, caps.node),
            (Cause::NamespaceLimit, caps.namespace),
            (Cause::OwnerLimit, caps.owner),
        ];
        caps.into_iter().find(|(_, cap)| *cap == Some(0)).map_or(Ok(()), |(cause, _)| Err(cause.into()))
    }

    /// Answers as the Eviction API would, after the moves so far.
    pub fn check_budgets(&self, pod: &Pod) -> Result<(), Reason> {
        let namespace = &pod.key.namespace;
        let mut unreadable = self.cluster.unreadable_of(Kind::PodDisruptionBudget);
        if let Some(key) = unreadable.find(|key| key.namespace == *namespace && Budget::can_bind(pod)) {
            return Err(Cause::Budget.with(format_args!("PodDisruptionBudget {key} cannot be read")));
        }
        match self.binding(pod)[..] {
            [] => Ok(()),
            [budget] => {
                let spent = self.disruptions.of(&(namespace.clone(), budget.name.clone()));
                let allowed = is_spared(budget, pod) || spent < budget.allowed;
                if allowed {
                    Ok(())
                } else {
                    Err(Cause::Budget.with(format_args!("PodDisruptionBudget {namespace}/{}", budget.name)))
                }
            }
            [first, second, ..] => {
                Err(Cause::SeveralBudgets.with(format_args!("{} and {}", first.name, second.name)))
            }
        }
    }

    /// Whether the namespace's quotas have room for a replacement, or for the second pod of a migration.
    pub fn check_quotas(&self, pod: &Pod) -> Result<(), Reason> {
        if pod.is_finished() {
            return Ok(());
        }
        let namespace = &pod.key.namespace;
        for quota in self.cluster.quotas.within(namespace) {
            self.check_quota(quota, pod, self.target_pods.get(namespace).into_iter().flatten())?;
        }
        for shared in self.cluster.cluster_quotas.values().filter(|it| it.covers(self.cluster, namespace)) {
            let members = self.target_pods.iter().filter(|(other, _)| shared.covers(self.cluster, other));
            self.check_quota(&shared.quota, pod, members.flat_map(|(_, specs)| specs))?;
        }
        Ok(())
    }

    /// `target_pods` are those that the quota will count, and does not yet.
    fn check_quota<'s>(
        &'s self,
        quota: &Quota,
        pod: &Pod,
        target_pods: impl Iterator<Item = &'s &'a PodSpec>,
    ) -> Result<(), Reason> {
        let new = self.cluster.replacement(pod);
        // A VM's launcher stays until it has landed, but any other pod first gives back what it has.
        let shortage = if pod.runs_vm() {
            quota.shortage(new, None, &Vec::from_iter(target_pods.copied()))
        } else {
            quota.shortage(new, Some(&pod.spec), &[])
        };
        match shortage {
            Some(resource) => {
                Err(Cause::Quota.with(format_args!("{resource} in {} {}", quota.kind, quota.name)))
            }
            None => Ok(()),
        }
    }

    fn binding(&self, pod: &Pod) -> Vec<&'a Budget> {
        let mut budgets = self.budgets.of(pod);
        budgets.retain(|budget| !budget.owned_by_vm && Budget::can_bind(pod));
        budgets
    }
}

/// A VM serves on whether or not its pod counts as ready, so it always spends the budget.
fn is_spared(budget: &Budget, pod: &Pod) -> bool {
    budget.spares_unready && !pod.is_ready() && !pod.runs_vm()
}
