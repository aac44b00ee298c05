//! Finds plugins by name, and builds them from their arguments.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Balance, Deschedule, Filter, PreEvictionFilter, PreSort, Problem, Scope, Sort, Upheld};
use crate::{
    load::Limits,
    model::{Kind, Selector},
    strict,
};

type Builder = dyn Fn(&Value, &Setup) -> Result<Roles, Problem> + Send + Sync;

/// The plugins that a policy may name. The default has the built-in ones.
#[derive(Clone)]
pub struct Registry {
    builders: BTreeMap<String, Arc<Builder>>,
}

impl Registry {
    pub(crate) fn empty() -> Self {
        Self { builders: BTreeMap::new() }
    }

    /// Adds a plugin, or replaces the one of that name. Its `args` are read into `Args`, and a key
    /// that `Args` lacks is an error that names the nearest valid one.
    pub fn register<Args: DeserializeOwned>(
        &mut self,
        name: &str,
        build: impl Fn(Args, &Setup) -> Result<Roles, Problem> + Send + Sync + 'static,
    ) -> &mut Self {
        self.builders
            .insert(name.to_owned(), Arc::new(move |args, setup| build(strict::from_value(args)?, setup)));
        self
    }

    pub(crate) fn builder(&self, name: &str) -> Result<&Builder, String> {
        let unknown = || strict::unknown("plugin", name, self.builders.keys().map(String::as_str));
        self.builders.get(name).map(Arc::as_ref).ok_or_else(unknown)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MetricsSource {
    KubernetesMetrics,
    Prometheus,
}

/// What a plugin may know about the rest of the policy while it is built.
pub struct Setup {
    pub(crate) providers: Vec<MetricsSource>,
}

impl Setup {
    pub fn has_provider(&self, source: MetricsSource) -> bool {
        self.providers.contains(&source)
    }
}

/// What a policy needs to have watched and measured.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub kinds: BTreeSet<Kind>,
    /// Prometheus queries, each giving a score for each node.
    pub queries: BTreeSet<String>,
    /// Present node and pod use, from `metrics.k8s.io`.
    pub metrics: bool,
    /// About an hour of each workload's use.
    pub history: bool,
    /// A week of the CPU peaks of each VM and node.
    pub peaks: bool,
}

impl Needs {
    /// The kinds that only a fit check reads.
    pub(crate) const FIT: [Kind; 4] =
        [Kind::PersistentVolumeClaim, Kind::PersistentVolume, Kind::CsiNode, Kind::ResourceClaim];

    pub(crate) fn merge(&mut self, more: &Self) {
        self.kinds.extend(&more.kinds);
        self.queries.extend(more.queries.iter().cloned());
        self.metrics |= more.metrics;
        self.history |= more.history;
        self.peaks |= more.peaks;
    }
}

/// A place in the cycle at which a profile enables plugins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    PreSort,
    Sort,
    Deschedule,
    Balance,
    Filter,
    PreEvictionFilter,
    Evict,
}

/// As the policy file spells it.
impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A built plugin: the points at which it can be enabled, and what it needs.
#[derive(Clone, Default)]
pub struct Roles {
    pub(crate) pre_sort: Option<Arc<dyn PreSort>>,
    pub(crate) sort: Option<Arc<dyn Sort>>,
    pub(crate) deschedule: Option<Arc<dyn Deschedule>>,
    pub(crate) balance: Option<Arc<dyn Balance>>,
    pub(crate) filter: Option<Arc<dyn Filter>>,
    pub(crate) pre_eviction_filter: Option<Arc<dyn PreEvictionFilter>>,
    pub(crate) evict: Option<Arc<dyn Any + Send + Sync>>,
    pub(crate) node_fit: Option<Selector>,
    pub(crate) needs: Needs,
    pub(crate) upheld: Option<Arc<dyn Upheld>>,
    /// It presumes a scheduler that fills the fullest node first.
    pub(crate) packs: bool,
    /// It judges measured load by these limits, which other strategies then keep to.
    pub(crate) limits: Option<Limits>,
    pub(crate) scope: Option<Scope>,
    /// The part of a balancing strategy that runs before every other does.
    pub(crate) before_balancing: Option<Arc<dyn Deschedule>>,
    /// As a pre-eviction filter, it is a rest that binds every profile.
    pub(crate) is_rest: bool,
    pub(crate) balances_one_shot_pods: Option<bool>,
}

impl Roles {
    pub fn pre_sort(self, plugin: impl PreSort + 'static) -> Self {
        Self { pre_sort: Some(Arc::new(plugin)), ..self }
    }

    pub fn sort(self, plugin: impl Sort + 'static) -> Self {
        Self { sort: Some(Arc::new(plugin)), ..self }
    }

    pub fn deschedule(self, plugin: impl Deschedule + 'static) -> Self {
        Self { deschedule: Some(Arc::new(plugin)), ..self }
    }

    pub fn balance(self, plugin: impl Balance + 'static) -> Self {
        Self { balance: Some(Arc::new(plugin)), ..self }
    }

    pub fn filter(self, plugin: impl Filter + 'static) -> Self {
        Self { filter: Some(Arc::new(plugin)), ..self }
    }

    pub fn pre_eviction_filter(self, plugin: impl PreEvictionFilter + 'static) -> Self {
        Self { pre_eviction_filter: Some(Arc::new(plugin)), ..self }
    }

    /// Acting is not this crate's business: whoever acts gets the value back from
    /// [`Policy::evict_plugins`](crate::policy::Policy::evict_plugins).
    pub fn evict(self, plugin: impl Any + Send + Sync) -> Self {
        Self { evict: Some(Arc::new(plugin)), ..self }
    }

    /// As a pre-eviction filter, demands of every move in its profile a node among these that fits.
    pub fn node_fit(self, destinations: Selector) -> Self {
        Self { node_fit: Some(destinations), ..self }.checks_fit()
    }

    /// Says whom a balancing strategy may move. Those may then also be moved to make room for others.
    pub fn moving(self, scope: &Scope) -> Self {
        Self { scope: Some(scope.clone()), ..self }
    }

    /// Says that the plugin checks fit by itself, and so needs volumes and claims watched.
    pub fn checks_fit(self) -> Self {
        self.reads(Needs::FIT)
    }

    pub fn reads(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.needs.kinds.extend(kinds);
        self
    }

    pub fn queries(mut self, query: &str) -> Self {
        self.needs.queries.insert(query.to_owned());
        self
    }

    pub fn reads_metrics(mut self) -> Self {
        self.needs.metrics = true;
        self
    }

    pub fn reads_history(mut self) -> Self {
        self.needs.history = true;
        self
    }

    /// Keeps the moves of lower aims from giving this strategy work.
    pub(crate) fn upholds(self, aim: impl Upheld + 'static) -> Self {
        Self { upheld: Some(Arc::new(aim)), ..self }
    }

    pub(crate) fn reads_peaks(mut self) -> Self {
        self.needs.peaks = true;
        self.reads_history()
    }

    pub(crate) fn points(&self) -> impl Iterator<Item = Point> {
        [
            (Point::PreSort, self.pre_sort.is_some()),
            (Point::Sort, self.sort.is_some()),
            (Point::Deschedule, self.deschedule.is_some()),
            (Point::Balance, self.balance.is_some()),
            (Point::Filter, self.filter.is_some()),
            (Point::PreEvictionFilter, self.pre_eviction_filter.is_some()),
            (Point::Evict, self.evict.is_some()),
        ]
        .into_iter()
        .filter_map(|(point, serves)| serves.then_some(point))
    }
}
