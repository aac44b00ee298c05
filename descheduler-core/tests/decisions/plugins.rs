//! Plugins from outside the crate.

use std::cmp::Ordering;

use descheduler_core::{
    framework::{Balance, Cycle, Filter, PreSort, Registry, Roles, Sort, Stop, View},
    model::Pod,
    policy::Policy,
    reason::{Cause, Reason},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::build::*;

#[derive(Clone, Deserialize)]
struct Fussy {
    first: String,
    never: String,
}

impl PreSort for Fussy {
    fn tier(&self, pod: &Pod, _: &View<'_>) -> i64 {
        i64::from(*pod.key.name != self.first)
    }
}

impl Sort for Fussy {
    fn compare(&self, a: &Pod, b: &Pod, _: &View<'_>) -> Ordering {
        b.key.cmp(&a.key)
    }
}

impl Filter for Fussy {
    fn filter(&self, pod: &Pod, _: &View<'_>) -> Result<(), Reason> {
        if *pod.key.name == self.never { Err(Cause::Plugin.with("Fussy")) } else { Ok(()) }
    }
}

impl Balance for Fussy {
    fn balance(&self, _: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        Err(Stop::Failed("out of sorts".to_owned()))
    }
}

fn fussy_policy(args: Value) -> Result<Policy, String> {
    let mut registry = Registry::default();
    registry.register("Fussy", |plugin: Fussy, _| {
        Ok(Roles::default()
            .pre_sort(plugin.clone())
            .sort(plugin.clone())
            .filter(plugin.clone())
            .balance(plugin.clone())
            .evict(plugin))
    });
    let mut policy = evict_all(json!({}));
    let profile = &mut policy["profiles"][0];
    profile["pluginConfig"].as_array_mut().unwrap().push(json!({"name": "Fussy", "args": args}));
    for point in ["presort", "sort", "filter", "balance", "evict"] {
        profile["plugins"][point] = json!({"enabled": ["Fussy"]});
    }
    Policy::parse(&policy.to_string(), &registry).map_err(|error| error.problem.message)
}

#[test]
fn an_outside_plugin_serves_at_every_point() {
    let policy = fussy_policy(json!({"first": "b", "never": "c"})).unwrap();
    let scene = Scene::of(nodes(2)).and(["a", "b", "c", "d"].map(|name| pod(name, "n1")));
    let plan = descheduler_core::plan(&scene.input(&policy));
    assert_eq!(moves(&plan), ["b", "d", "a"]);
    assert_eq!((kept(&plan, "c"), notes(&plan)), (Some(Cause::Plugin), "out of sorts".to_owned()));
    assert_eq!(policy.evict_plugins::<Fussy>("main").count(), 1);
}

#[test]
fn its_arguments_are_checked_like_any_others() {
    let refusal = fussy_policy(json!({"frist": "b", "never": "c"})).err().unwrap();
    assert_eq!(refusal, r#"unknown key "frist"; the nearest valid one is "first""#);
}
