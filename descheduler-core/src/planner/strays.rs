//! Names and selectors in a policy that match nothing in the cluster. One that was meant to protect
//! something, and is misspelt, protects nothing.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    framework::some_of,
    model::{Cluster, Labels, Name, Namespace, Operator, PLATFORM_NAMESPACES, Selector},
    plugins::DEFAULT_EVICTOR,
    policy::{Policy, Profile},
    strict::nearest,
};

/// One warning for each, however many plugins repeat it.
pub(super) fn find(policy: &Policy, cluster: &Cluster, now: jiff::Timestamp) -> BTreeSet<String> {
    let document = policy.document();
    let mut strays = Strays {
        cluster,
        excluded: BTreeSet::new(),
        included: BTreeSet::new(),
        in_windows: BTreeSet::new(),
        warnings: BTreeSet::new(),
    };
    let protected = document.protected_namespaces.iter().map(String::as_str);
    strays.excluded.extend(protected.filter(|pattern| !PLATFORM_NAMESPACES.contains(pattern)));
    strays.check_nodes(document.node_selector.as_deref());
    for args in document.profiles.iter().flat_map(arguments_in_force) {
        for lists in [&args["namespaces"], &args["evictableNamespaces"]] {
            strays.excluded.extend(names(&lists["exclude"]));
            strays.included.extend(names(&lists["include"]));
        }
        strays.check_nodes(args["nodeSelector"].as_str());
        let selector = |key: &str| Selector::deserialize(args.get(key)?).ok();
        strays.check("labelSelector", selector("labelSelector"), "pod", || {
            cluster.pods().map(|pod| &pod.labels)
        });
        let namespaces = || cluster.namespaces.values().map(|namespace| &namespace.labels);
        strays.check("namespaceLabelSelector", selector("namespaceLabelSelector"), "namespace", namespaces);
    }
    strays
        .in_windows
        .extend(document.windows.iter().flat_map(|window| &window.namespaces).map(String::as_str));
    strays.warnings.extend(policy.guardrails.timetable.warnings(cluster, now));
    strays.finish()
}

fn arguments_in_force(profile: &Profile) -> impl Iterator<Item = &Value> {
    let plugins = &profile.plugins;
    let points = [&plugins.deschedule, &plugins.balance, &plugins.filter, &plugins.preevictionfilter];
    let is_enabled = move |name: &String| {
        name == DEFAULT_EVICTOR || points.iter().any(|point| point.enabled.contains(name))
    };
    profile.plugin_config.iter().filter(move |plugin| is_enabled(&plugin.name)).map(|plugin| &plugin.args)
}

fn names(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

struct Strays<'a> {
    cluster: &'a Cluster,
    /// Namespaces by name, or by a prefix and `*`.
    excluded: BTreeSet<&'a str>,
    included: BTreeSet<&'a str>,
    in_windows: BTreeSet<&'a str>,
    warnings: BTreeSet<String>,
}

impl<'a> Strays<'a> {
    fn check_nodes(&mut self, selector: Option<&str>) {
        let cluster = self.cluster;
        let selector = selector.and_then(|text| text.parse().ok());
        self.check("nodeSelector", selector, "node", || cluster.nodes().map(|node| &node.labels));
    }

    fn check<I: Iterator<Item = &'a Labels>>(
        &mut self,
        key: &str,
        selector: Option<Selector>,
        kind: &str,
        objects: impl Fn() -> I,
    ) {
        // Without any object of the kind, the fault is not the selector's.
        let Some(selector) = selector.filter(|_| objects().next().is_some()) else { return };
        if !objects().any(|labels| selector.matches(labels)) {
            self.warnings.insert(format!("The {key} \"{selector}\" matches no {kind}"));
        }
        for exclusion in selector.0.iter().filter(|requirement| requirement.operator == Operator::NotIn) {
            if objects().all(|labels| exclusion.matches(labels)) {
                self.warnings.insert(format!("In the {key}, \"{exclusion}\" rules out no {kind}"));
            }
        }
    }

    fn finish(mut self) -> BTreeSet<String> {
        let cluster = self.cluster;
        // A dump may hold pods without their namespaces.
        let known = std::cell::LazyCell::new(|| {
            let of_pods = cluster.pods.keys().map(|key| &*key.namespace);
            BTreeSet::from_iter(cluster.namespaces.keys().map(|key| &*key.name).chain(of_pods))
        });
        let exists = |pattern: &str| {
            let name = Name::from(pattern);
            cluster.namespace_labels(&name).is_some()
                || cluster.pods.within(&name).next().is_some()
                || (pattern.ends_with('*') && known.iter().any(|name| Namespace::matches(pattern, name)))
        };
        for (verb, patterns) in
            [("excludes", self.excluded), ("includes", self.included), ("names in a window", self.in_windows)]
        {
            let missing = patterns.iter().filter(|pattern| !exists(pattern));
            let others = || known.iter().copied().filter(|name| !patterns.contains(name));
            let mut missing: Vec<_> = missing.map(|pattern| (pattern, nearest(pattern, others()))).collect();
            // A likely slip must not hide behind names that this cluster merely lacks.
            missing.sort_by_key(|(_, near)| near.is_none());
            let listed = some_of(missing.into_iter().map(|(pattern, near)| match near {
                Some(near) => format!("{pattern:?} (the nearest is {near:?})"),
                None => format!("{pattern:?}"),
            }));
            self.warnings
                .extend(listed.map(|it| format!("No namespace matches what the policy {verb}: {it}")));
        }
        self.warnings
    }
}
