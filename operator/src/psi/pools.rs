//! Where each pool stands, worked out as the machine config operator would.

use std::collections::BTreeMap;

use super::{Inputs, ROLE_LABEL, is_own, own_config};
use crate::{
    facts::{self, Facts, MachineConfig, Node},
    finding::Finding,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// None of its nodes is balanced, or nothing says that they lack PSI.
    Unconcerned,
    Needed,
    RollingOut,
    On,
}

pub struct Pool<'a> {
    pub name: &'a str,
    pub pool: &'a facts::Pool,
    pub nodes: BTreeMap<&'a str, &'a Node>,
    pub state: State,
    facts: &'a Facts,
}

impl<'a> Pool<'a> {
    /// Those that have nodes.
    pub fn all(inputs: &Inputs<'a>) -> Vec<Self> {
        let facts = inputs.facts;
        let mut members: BTreeMap<&str, BTreeMap<&str, &Node>> = BTreeMap::new();
        for (node_name, node) in facts.nodes.iter() {
            // A node has one pool: master beats a custom one, which beats worker.
            let pools = facts.pools.iter().filter(|(_, pool)| pool.selects_node(&node.labels));
            if let Some((name, _)) = pools.min_by_key(|(name, _)| (*name != "master", *name == "worker")) {
                members.entry(name).or_default().insert(node_name, node);
            }
        }
        let pools = facts.pools.iter().filter_map(|(name, pool)| {
            let nodes = members.remove(name.as_str())?;
            let pool = Self { name, pool, nodes, state: State::Unconcerned, facts };
            Some(Self { state: pool.judge(inputs), ..pool })
        });
        pools.collect()
    }

    fn judge(&self, inputs: &Inputs) -> State {
        let balanced = self.nodes.values().any(|node| inputs.setup.covers(node));
        let rendered = |name| self.facts.machine_configs.get(name).map(|config| config.psi);
        let arriving = self.pool.is_behind() && rendered(&self.pool.current) != Some(Some(true));
        match rendered(&self.pool.target) {
            Some(Some(true)) if arriving && (balanced || self.configs().any(|(_, it)| is_own(it))) => {
                State::RollingOut
            }
            _ if !balanced => State::Unconcerned,
            Some(Some(true)) => State::On,
            Some(Some(false)) => State::Needed,
            // Without an argument the kernel's own default decides, which only the series show.
            Some(None) if self.lacks_series(inputs) => State::Needed,
            Some(None) | None => State::Unconcerned,
        }
    }

    fn lacks_series(&self, inputs: &Inputs) -> bool {
        inputs.coverage().is_some_and(|coverage| {
            coverage.nodes_with == 0 || coverage.missing.iter().any(|node| self.nodes.contains_key(&**node))
        })
    }

    /// The role of a MachineConfig that reaches this pool.
    pub fn role(&self) -> Option<String> {
        ["worker", self.name].into_iter().find(|role| self.takes(role)).map(str::to_owned)
    }

    pub fn takes(&self, role: &str) -> bool {
        self.pool.selects_config(&own_config(role).labels)
    }

    pub fn configs(&self) -> impl Iterator<Item = (&'a str, &'a MachineConfig)> + use<'a> {
        let pool = self.pool;
        let selected = self.facts.machine_configs.iter().filter(|(_, it)| pool.selects_config(&it.labels));
        selected.map(|(name, config)| (name.as_str(), config))
    }

    /// What the target config says now.
    pub fn rendered_psi(&self) -> Option<bool> {
        self.facts.machine_configs.get(&self.pool.target)?.psi
    }

    /// The config whose `psi=` would come last in the next rendering, were `added` created.
    pub fn last_word<'s>(&'s self, added: Option<(&'s str, &'s MachineConfig)>) -> Option<(&'s str, bool)> {
        let is_worker =
            |config: &MachineConfig| config.labels.get(ROLE_LABEL).is_some_and(|it| it == "worker");
        let configs = self.configs().chain(added);
        let speaking = configs.filter_map(|(name, config)| Some((!is_worker(config), name, config.psi?)));
        // Worker configs are merged by name, and then all the others by name.
        speaking.max().map(|(_, name, psi)| (name, psi))
    }

    pub fn rollout(&self) -> Option<Finding> {
        let facts::Pool { paused, degraded, updated, machines, .. } = self.pool;
        let progress = format!("psi=1 has reached {updated} of {machines} nodes of the pool {}", self.name);
        (self.state == State::RollingOut).then(|| match (paused, degraded) {
            (true, _) => Finding::new("RolloutPaused", format!("{progress}, which is paused; unpause it")),
            (_, true) => Finding::new("RolloutDegraded", format!("{progress}, which is degraded; repair it")),
            _ => Finding::new("RollingOut", format!("{progress}; nothing is moved while nodes are updated")),
        })
    }
}
