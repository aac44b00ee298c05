//! What is left of the caps, the disruption budgets and the quotas.

use foldhash::HashMap;

use crate::{
    model::{Budget, Cluster, Kind, KubeVirt, Name, Pod},
    policy::Document,
    reason::{Cause, Reason},
};

pub(crate) struct Ledger<'a> {
    cluster: &'a Cluster,
    /// For the cycle, a node and a namespace.
    caps: [Option<u32>; 3],
    kubevirt: KubeVirt,
    moves: Tally,
    migrations: Tally,
    by_namespace: HashMap<Name, usize>,
    /// By namespace and name.
    disruptions: HashMap<(Name, Name), usize>,
    /// By namespace, the launchers whose target pods no quota has counted yet.
    doubling: HashMap<&'a Name, Vec<&'a Pod>>,
}

#[derive(Default)]
struct Tally {
    total: usize,
    by_node: HashMap<Name, usize>,
}

impl Tally {
    fn count(&mut self, node: &Name) {
        self.total += 1;
        *self.by_node.entry(node.clone()).or_default() += 1;
    }

    fn on(&self, node: &Name) -> usize {
        self.by_node.get(node).copied().unwrap_or(0)
    }
}

impl<'a> Ledger<'a> {
    pub fn new(cluster: &'a Cluster, policy: &Document) -> Self {
        let mut ledger = Self {
            cluster,
            caps: [
                policy.max_no_of_pods_to_evict_total,
                policy.max_no_of_pods_to_evict_per_node,
                policy.max_no_of_pods_to_evict_per_namespace,
            ],
            kubevirt: cluster.kubevirt(),
            moves: Tally::default(),
            migrations: Tally::default(),
            by_namespace: HashMap::default(),
            disruptions: HashMap::default(),
            doubling: HashMap::default(),
        };
        ledger.count_unreadable();
        ledger
    }

    /// A VM or a migration that cannot be read may be under way, so it takes a slot.
    fn count_unreadable(&mut self) {
        let cluster = self.cluster;
        for vm in cluster.unreadable_of(Kind::VirtualMachineInstance) {
            let mut pods = cluster.pods.within(&vm.namespace);
            let launcher = pods.find(|pod| pod.runs_vm() && pod.vm().as_ref() == Some(vm));
            if let Some(node) = launcher.and_then(|pod| pod.node.as_ref()) {
                self.count_move(&vm.namespace, node, true);
            }
        }
        for migration in cluster.unreadable_of(Kind::VirtualMachineInstanceMigration) {
            let unknown_node = Name::default();
            self.count_move(&migration.namespace, &unknown_node, true);
        }
    }

    pub fn check_caps(&self, pod: &Pod, node: &Name) -> Result<(), Reason> {
        let in_namespace = self.by_namespace.get(&pod.key.namespace).copied().unwrap_or(0);
        let counts = [
            (Cause::TotalLimit, self.moves.total),
            (Cause::NodeLimit, self.moves.on(node)),
            (Cause::NamespaceLimit, in_namespace),
        ];
        for ((cause, used), cap) in counts.into_iter().zip(self.caps) {
            if let Some(cap) = cap.filter(|cap| used >= *cap as usize) {
                return Err(cause.with(cap));
            }
        }
        if pod.runs_vm() && self.cluster.unreadable_of(Kind::KubeVirt).next().is_some() {
            return Err(Cause::MigrationLimit.with("the KubeVirt resource, which sets it, cannot be read"));
        }
        let limits = [
            ("parallelMigrationsPerCluster", self.kubevirt.migrations_per_cluster, self.migrations.total),
            (
                "parallelOutboundMigrationsPerNode",
                self.kubevirt.migrations_per_node,
                self.migrations.on(node),
            ),
        ];
        let reached = limits.into_iter().find(|(_, limit, used)| pod.runs_vm() && used >= limit);
        reached.map_or(Ok(()), |(name, limit, _)| {
            Err(Cause::MigrationLimit.with(format_args!("{name} is {limit}")))
        })
    }

    /// Answers as the Eviction API would, after the moves so far.
    pub fn check_budgets(&self, pod: &Pod) -> Result<(), Reason> {
        let namespace = &pod.key.namespace;
        let mut unreadable = self.cluster.unreadable_of(Kind::PodDisruptionBudget);
        if let Some(key) = unreadable.find(|key| key.namespace == *namespace && Budget::can_bind(pod)) {
            return Err(Cause::Budget.with(format_args!("PodDisruptionBudget {key} cannot be read")));
        }
        match self.budgets(pod).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            [budget] => {
                let spent =
                    self.disruptions.get(&(namespace.clone(), budget.name.clone())).copied().unwrap_or(0);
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
        let before = self.doubling.get(&pod.key.namespace).map_or(&[][..], Vec::as_slice);
        let mut quotas = self.cluster.quotas.within(&pod.key.namespace);
        match quotas.find_map(|quota| Some((quota, quota.shortage(pod, before)?))) {
            Some((quota, resource)) => {
                Err(Cause::Quota.with(format_args!("{resource} in ResourceQuota {}", quota.name)))
            }
            None => Ok(()),
        }
    }

    pub fn count_target_pod(&mut self, source: &'a Pod) {
        if source.runs_vm() {
            self.doubling.entry(&source.key.namespace).or_default().push(source);
        }
    }

    pub fn count_move(&mut self, namespace: &Name, node: &Name, is_vm: bool) {
        self.moves.count(node);
        *self.by_namespace.entry(namespace.clone()).or_default() += 1;
        if is_vm {
            self.migrations.count(node);
        }
    }

    pub fn count_disruption(&mut self, pod: &Pod) {
        for budget in self.budgets(pod).filter(|budget| !is_spared(budget, pod)).collect::<Vec<_>>() {
            *self.disruptions.entry((pod.key.namespace.clone(), budget.name.clone())).or_default() += 1;
        }
    }

    fn budgets(&self, pod: &Pod) -> impl Iterator<Item = &'a Budget> {
        self.cluster.budgets_of(pod).filter(|budget| !budget.owned_by_vm && Budget::can_bind(pod))
    }
}

/// A VM serves on whether or not its pod counts as ready, so it always spends the budget.
fn is_spared(budget: &Budget, pod: &Pod) -> bool {
    budget.spares_unready && !pod.is_ready() && !pod.runs_vm()
}
