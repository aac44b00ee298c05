//! Whether nodes report pressure stall information (PSI), and whether to turn it on.
//!
//! Turning it on takes a MachineConfig, and creating one drains and reboots whole pools. So every
//! doubt ends in a decision that creates nothing and says why.

mod holds;
mod moves;
mod pools;
#[cfg(test)]
mod tests;

use descheduler_core::{
    resource::{Mode, PsiMachineConfig, Truth},
    status::{PressureCoverage, Status as Report},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use self::pools::{Pool, State};
use crate::{
    catalog::{self, MANAGED_BY, kinds},
    facts::{Facts, Labels, MachineConfig},
    finding::{Finding, listed},
    intent::Setup,
};

pub const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";
/// How long after a reboot a node's series may take to reach a query.
const SCRAPE_DELAY: SignedDuration = SignedDuration::from_mins(2);

pub struct Inputs<'a> {
    pub setup: &'a Setup,
    pub facts: &'a Facts,
    /// From the descheduler that runs `setup`.
    pub report: Option<&'a Report>,
    /// The spec is as Red Hat's operator left it, which never rebooted anything.
    pub inherited: bool,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub struct Decision {
    pub available: Truth,
    pub finding: Finding,
    /// The roles that need a MachineConfig.
    pub publish: Vec<String>,
    /// Those for which to create it now.
    pub create: Vec<String>,
}

impl Decision {
    fn new(available: Truth, finding: Finding) -> Self {
        Self { available, finding, publish: Vec::new(), create: Vec::new() }
    }
}

pub fn decide(inputs: &Inputs) -> Decision {
    let Inputs { setup, facts, .. } = inputs;
    if !setup.reads_pressure() {
        return Decision::new(Truth::Unknown, Finding::new("NotNeeded", "no query needs pressure series"));
    }
    let hosted = facts.object(catalog::INFRASTRUCTURE).map(|it| &it["status"]["controlPlaneTopology"]);
    if hosted.is_some_and(|topology| topology == "External") {
        let remedy = format!(
            "add the MachineConfig in the ConfigMap {} to spec.config of the NodePool, on the management cluster",
            catalog::PSI_MANIFEST.name
        );
        let mut decision = by_series(inputs, "HostedControlPlane", &remedy);
        decision.publish.extend((decision.available == Truth::False).then(|| "worker".to_owned()));
        return decision;
    }
    if !facts.has_machine_configs() {
        return by_series(inputs, "KernelArgumentNeeded", "boot them with the kernel argument psi=1");
    }

    let pools = Pool::all(inputs);
    let rolling = pools.iter().find_map(Pool::rollout);
    let needy = || pools.iter().filter(|pool| pool.state == State::Needed);
    let mut roles: Vec<String> = needy().filter_map(Pool::role).collect();
    roles.sort();
    roles.dedup();

    let mut create = Vec::new();
    let mut holds = Vec::new();
    // Unless told otherwise, one reboot at a time: room for a drain was checked for no more.
    let mut busy = rolling.is_some() || roles.iter().any(|role| is_created(facts, role));
    for role in &roles {
        match holds::check(inputs, &pools, role, busy) {
            Ok(()) => {
                create.push(role.clone());
                busy = true;
            }
            Err(hold) => holds.push(hold),
        }
    }
    let roleless = needy().find(|pool| pool.role().is_none()).map(|pool| {
        let message = format!("the pool {} selects no MachineConfig by role; add one with psi=1", pool.name);
        Finding::new("KernelArgumentNeeded", message)
    });
    let creating = create.first().map(|role| holds::awaiting_render(role));
    match creating.or(rolling).or(holds.into_iter().next()).or(roleless) {
        Some(finding) => Decision { available: Truth::False, finding, publish: roles, create },
        None if pools.iter().any(|pool| pool.state == State::On && !inputs.has_seen_series_of(pool)) => {
            Decision::new(Truth::True, Finding::new("Enabled", "the nodes boot with psi=1"))
        }
        None => by_series(
            inputs,
            "SeriesMissing",
            "no MachineConfig is lacking, so check node_exporter's pressure collector",
        ),
    }
}

/// Goes by the series that the descheduler finds in Prometheus.
fn by_series(inputs: &Inputs, reason: &'static str, remedy: &str) -> Decision {
    if let Some(why) = inputs.dropped_series() {
        return Decision::new(Truth::False, Finding::new("SeriesDropped", why));
    }
    match inputs.coverage() {
        None => {
            let message = "the descheduler has yet to report which nodes have pressure series";
            Decision::new(Truth::Unknown, Finding::new("AwaitingReport", message))
        }
        Some(PressureCoverage { nodes_without: 0, .. }) => {
            Decision::new(Truth::True, Finding::new("Enabled", "every node has pressure series"))
        }
        Some(PressureCoverage { nodes_with, nodes_without, missing }) => {
            let (all, names) = (nodes_with + nodes_without, listed(missing));
            let message =
                format!("{nodes_without} of {all} nodes have no pressure series ({names}); {remedy}");
            Decision::new(Truth::False, Finding::new(reason, message))
        }
    }
}

impl Inputs<'_> {
    /// An answer about no node at all says nothing.
    fn coverage(&self) -> Option<&PressureCoverage> {
        self.report?.pressure.as_ref().filter(|it| it.nodes_with + it.nodes_without > 0)
    }

    /// Why Prometheus would keep no pressure series even with PSI on.
    fn dropped_series(&self) -> Option<&str> {
        self.report?.dropped_pressure.as_deref()
    }

    /// Whether the report is late enough to say anything about the pool's nodes as they now run.
    fn has_seen_series_of(&self, pool: &Pool) -> bool {
        let cycle = self.report.and_then(|report| report.last_cycle.as_ref());
        let since_update = cycle.zip(pool.pool.updated_at).map(|(cycle, at)| cycle.time.duration_since(at));
        self.coverage().is_some() && since_update.is_none_or(|time| time > SCRAPE_DELAY)
    }

    fn setting(&self) -> PsiMachineConfig {
        self.setup.spec.psi_machine_config.unwrap_or_default()
    }

    fn is_automatic(&self) -> bool {
        self.setup.spec.mode == Mode::Automatic
    }
}

pub fn config_name(role: &str) -> String {
    format!("99-openshift-machineconfig-{role}-psi-karg")
}

/// The MachineConfig that the operator creates, as the facts hold it.
pub fn own_config(role: &str) -> MachineConfig {
    let labels = [(ROLE_LABEL, role), (MANAGED_BY, crate::NAME)];
    MachineConfig { labels: labels.map(|(key, value)| (key.into(), value.into())).into(), psi: Some(true) }
}

/// It has no owner, since collecting it as garbage would reboot its pools again.
pub fn manifest(role: &str, labels: &Labels) -> Value {
    json!({
        "apiVersion": kinds::MACHINE_CONFIG.resource().api_version,
        "kind": kinds::MACHINE_CONFIG.name,
        "metadata": {"name": config_name(role), "labels": labels},
        "spec": spec(),
    })
}

pub fn spec() -> Value {
    json!({"kernelArguments": ["psi=1"]})
}

/// For an admin to apply, after which it is the admin's own.
pub fn manifest_text(role: &str) -> String {
    let manifest = manifest(role, &[(ROLE_LABEL.into(), role.into())].into());
    // JSON is YAML too.
    serde_saphyr::to_string(&manifest).unwrap_or_else(|_| manifest.to_string())
}

/// The names of the MachineConfigs that the operator has ever created.
pub fn own_configs(facts: &Facts) -> impl Iterator<Item = String> {
    let present = facts.machine_configs.iter().filter(|(_, config)| is_own(config)).map(|(name, _)| name);
    let recorded = facts.read::<ConfigMap>(catalog::PSI_RECORD).and_then(|record| record.data);
    present.cloned().chain(recorded.unwrap_or_default().into_keys())
}

fn is_own(config: &MachineConfig) -> bool {
    config.labels.get(MANAGED_BY).is_some_and(|manager| manager == crate::NAME)
}

fn is_created(facts: &Facts, role: &str) -> bool {
    facts.machine_configs.get(&config_name(role)).is_some_and(is_own)
}
