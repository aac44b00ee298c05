//! Checks a [`Document`] and builds its plugins.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{API_VERSION, Automation, Document, KIND, MetricsSource, Policy, Profile};
use crate::{
    framework::{Balancer, Guardrails, Needs, Pipeline, Point, Registry, Roles, Setup},
    model::{Kind, Level, Namespace, Selector, Suspension},
    placement::Scoring,
    plugins::DEFAULT_EVICTOR,
    simulation::Caps,
    strict::{Path, Problem},
    timetable::Timetable,
};

/// What every policy reads, if only to know what it must not touch.
const ALWAYS_READ: [Kind; 13] = [
    Kind::Node,
    Kind::Pod,
    Kind::Namespace,
    Kind::PodDisruptionBudget,
    Kind::VirtualMachineInstance,
    Kind::VirtualMachineInstanceMigration,
    Kind::VirtualMachine,
    Kind::KubeVirt,
    Kind::MigrationPolicy,
    Kind::ResourceQuota,
    Kind::ClusterResourceQuota,
    Kind::Scheduler,
    Kind::HarvesterUpgrade,
];

pub(super) fn compile(
    document: Document,
    registry: &Registry,
    warnings: &mut Vec<Problem>,
) -> Result<Policy, Problem> {
    for (key, found, wanted) in
        [("kind", &document.kind, KIND), ("apiVersion", &document.api_version, API_VERSION)]
    {
        if found != wanted {
            return Err(Problem::new(key, format!("expected {wanted}, found {found:?}")));
        }
    }
    let node_selector = document.node_selector.as_deref().unwrap_or_default().parse::<Selector>();
    let node_selector = node_selector.map_err(|error| Problem::new("nodeSelector", error.to_string()))?;
    check_protected_namespaces(&document.protected_namespaces)?;

    let setup = Setup { providers: providers(&document)? };
    let mut needs = Needs { kinds: ALWAYS_READ.into(), ..Needs::default() };
    let places_vms = document.placement == Some(true);
    let mut guardrails = Guardrails {
        node_selector,
        failover_hosts: document.failover_hosts,
        helps_drains: document.help_drains,
        protected_namespaces: document.protected_namespaces.clone(),
        caps: Caps {
            total: document.max_no_of_pods_to_evict_total,
            node: document.max_no_of_pods_to_evict_per_node,
            namespace: document.max_no_of_pods_to_evict_per_namespace,
            owner: document.max_no_of_pods_to_evict_per_owner,
        },
        default_level: match document.default_automation {
            Some(Automation::Manual) => Level::Manual,
            Some(Automation::Automatic) | None => Level::Automatic,
        },
        timetable: Timetable::new(
            &document.windows,
            Suspension::new(document.paused_until, &document.pause_reason),
        )?,
        soft_taints: document.soft_tainter && !places_vms,
        places_vms,
        ..Guardrails::default()
    };
    if document.failover_hosts > 0 || document.help_drains || places_vms {
        needs.kinds.extend(Needs::FIT);
    }
    let mut pipelines = Vec::new();
    for (index, profile) in document.profiles.iter().enumerate() {
        let path = Path::default().key("profiles").index(index);
        let mut ignored = Vec::new();
        let built =
            build_plugins(profile, registry, &setup, &mut ignored).map_err(|problem| problem.under(&path))?;
        pipelines.push(
            assemble(profile, registry, &built, &mut needs, &mut guardrails, &mut ignored)
                .map_err(|problem| problem.under(&path))?,
        );
        warnings.extend(ignored.into_iter().map(|problem| problem.under(&path)));
    }
    if pipelines.iter().all(|pipeline| pipeline.deschedule.is_empty() && pipeline.balance.is_empty()) {
        warnings.push(Problem::new("profiles", "no strategy is enabled, so nothing will be evicted"));
    }
    Ok(Policy { document, warnings: Vec::new(), needs, guardrails, pipelines })
}

fn check_protected_namespaces(patterns: &[String]) -> Result<(), Problem> {
    patterns.iter().position(|pattern| !Namespace::is_pattern(pattern)).map_or(Ok(()), |index| {
        let message = format!("{:?} is neither a namespace's name nor a prefix ending in *", patterns[index]);
        Err(Problem::at(Path::default().key("protectedNamespaces").index(index), message))
    })
}

fn providers(document: &Document) -> Result<Vec<MetricsSource>, Problem> {
    let mut sources =
        Vec::from_iter(document.metrics_collector.enabled.then_some(MetricsSource::KubernetesMetrics));
    for (index, provider) in document.metrics_providers.iter().enumerate() {
        let refuse = |keys, message: &str| {
            Err(Problem::at(Path::default().key("metricsProviders").index(index).keys(keys), message))
        };
        if sources.contains(&provider.source) {
            return refuse(
                "source",
                "this source is given twice; metricsCollector.enabled counts as KubernetesMetrics",
            );
        }
        sources.push(provider.source);
        if provider.source != MetricsSource::Prometheus {
            continue;
        }
        let Some(prometheus) = &provider.prometheus else { return refuse("", "prometheus.url is required") };
        if super::web_url(&prometheus.url).is_none() {
            return refuse("prometheus.url", "expected a URL that starts with https:// or http://");
        }
        let secret = prometheus.auth_token.as_ref().map(|token| &token.secret_reference);
        if secret.is_some_and(|secret| secret.name.is_empty() || secret.namespace.is_empty()) {
            return refuse("prometheus.authToken.secretReference", "both name and namespace are required");
        }
        if secret.is_some() && document.prometheus_client.basic_auth.is_some() {
            return refuse("prometheus.authToken", "set it or prometheusClient.basicAuth, not both");
        }
    }
    document.prometheus_client.check().map_err(|it| it.under(&Path::default().key("prometheusClient")))?;
    Ok(sources)
}

/// Builds every configured plugin, enabled or not, so that bad arguments never lie in wait.
fn build_plugins<'p>(
    profile: &'p Profile,
    registry: &Registry,
    setup: &Setup,
    warnings: &mut Vec<Problem>,
) -> Result<BTreeMap<&'p str, Roles>, Problem> {
    let mut built = BTreeMap::new();
    for (index, config) in profile.plugin_config.iter().enumerate() {
        let path = Path::default().key("pluginConfig").index(index);
        let build =
            registry.builder(&config.name).map_err(|message| Problem::at(path.key("name"), message))?;
        let roles = build(&config.args, setup).map_err(|problem| problem.under(&path.key("args")))?;
        if built.contains_key(config.name.as_str()) {
            warnings.push(Problem::at(
                path,
                format!("{} is configured twice; this entry is ignored", config.name),
            ));
        }
        built.entry(config.name.as_str()).or_insert(roles);
    }
    if !built.contains_key(DEFAULT_EVICTOR) {
        let build = registry.builder(DEFAULT_EVICTOR).map_err(|message| Problem::new("", message))?;
        built.insert(DEFAULT_EVICTOR, build(&Value::Null, setup)?);
    }
    Ok(built)
}

fn assemble(
    profile: &Profile,
    registry: &Registry,
    built: &BTreeMap<&str, Roles>,
    needs: &mut Needs,
    guardrails: &mut Guardrails,
    warnings: &mut Vec<Problem>,
) -> Result<Pipeline, Problem> {
    let plugins = &profile.plugins;
    let points = [
        (Point::PreSort, &plugins.presort),
        (Point::Sort, &plugins.sort),
        (Point::Deschedule, &plugins.deschedule),
        (Point::Balance, &plugins.balance),
        (Point::Filter, &plugins.filter),
        (Point::PreEvictionFilter, &plugins.preevictionfilter),
        (Point::Evict, &plugins.evict),
    ];
    let mut pipeline = Pipeline { name: profile.name.as_str().into(), ..Pipeline::default() };
    let mut judges_load = None;
    for (point, set) in points {
        let path = Path::default().key("plugins").key(&point.to_string());
        if !set.disabled.is_empty() {
            warnings.push(Problem::at(
                path.key("disabled"),
                "this list has no effect; leave a plugin out of enabled instead",
            ));
        }
        let implied = matches!(point, Point::Filter | Point::PreEvictionFilter)
            && !set.enabled.iter().any(|name| name == DEFAULT_EVICTOR);
        let listed = set
            .enabled
            .iter()
            .enumerate()
            .map(|(index, name)| (path.key("enabled").index(index), name.as_str()));
        for (path, name) in implied.then(|| (path.clone(), DEFAULT_EVICTOR)).into_iter().chain(listed) {
            let refuse = |message| Problem::at(path.clone(), message);
            registry.builder(name).map_err(refuse)?;
            let roles =
                built.get(name).ok_or_else(|| refuse(format!("{name} needs an entry in pluginConfig")))?;
            // The Go descheduler accepts it there, and policies in the field have it.
            let is_idle =
                name == DEFAULT_EVICTOR && matches!(point, Point::PreSort | Point::Sort | Point::Evict);
            if is_idle && !roles.points().any(|served| served == point) {
                warnings.push(refuse(format!("{name} does nothing under {point}; remove it from this list")));
                continue;
            }
            pipeline.enable(name, roles, point).ok_or_else(|| {
                let points: Vec<String> = roles.points().map(|point| point.to_string()).collect();
                refuse(format!("{name} is not a {point} plugin; enable it under {}", points.join(" or ")))
            })?;
            needs.merge(&roles.needs);
            guardrails.adopt(roles, point);
            judges_load = judges_load.or(roles.limits.zip(roles.scope.clone()));
        }
    }
    if let Some((limits, scope)) = judges_load.filter(|_| guardrails.balancer.is_none()) {
        guardrails.limits = limits;
        guardrails.balancer = Some(Balancer { pipeline: pipeline.clone(), scope });
    }
    let is_enabled =
        |name: &String| name == DEFAULT_EVICTOR || points.iter().any(|(_, set)| set.enabled.contains(name));
    for (index, config) in
        profile.plugin_config.iter().enumerate().filter(|(_, config)| !is_enabled(&config.name))
    {
        let message = format!("{} is configured but not enabled, so it does nothing", config.name);
        warnings.push(Problem::at(Path::default().key("pluginConfig").index(index), message));
    }
    Ok(pipeline)
}

impl Guardrails {
    /// Takes from an enabled plugin what binds every profile.
    fn adopt(&mut self, roles: &Roles, point: Point) {
        self.upheld.extend(roles.upheld.clone());
        if roles.packs {
            self.scoring = Scoring::MostAllocated;
        }
        if roles.is_rest && point == Point::PreEvictionFilter {
            self.rests.extend(roles.pre_eviction_filter.clone());
        }
    }
}

impl Pipeline {
    /// `None` if the plugin has no role at this point.
    fn enable(&mut self, name: &str, roles: &Roles, point: Point) -> Option<()> {
        let roles = roles.clone();
        self.scopes.extend(roles.scope.map(|scope| (point, scope)));
        match point {
            Point::PreSort => self.pre_sort.push(roles.pre_sort?),
            Point::Sort => self.sort.push(roles.sort?),
            Point::Deschedule => self.deschedule.push((name.into(), roles.deschedule?)),
            Point::Balance => {
                self.judge_of_load = self.judge_of_load.take().or(roles.limits.map(|_| name.into()));
                self.deschedule.extend(roles.before_balancing.map(|plugin| (name.into(), plugin)));
                self.balance.push((name.into(), roles.balance?));
            }
            Point::Filter => {
                self.balances_one_shot_pods = self.balances_one_shot_pods.or(roles.balances_one_shot_pods);
                self.filter.push(roles.filter?);
            }
            Point::Evict => self.evict.push(roles.evict?),
            Point::PreEvictionFilter if roles.is_rest => {}
            Point::PreEvictionFilter => {
                self.pre_eviction_filter.push(roles.pre_eviction_filter?);
                if let Some(destinations) = roles.node_fit {
                    self.node_fit.get_or_insert_default().0.extend(destinations.0);
                }
            }
        }
        Some(())
    }
}
