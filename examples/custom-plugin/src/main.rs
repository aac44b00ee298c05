//! A complete descheduler with four plugins of its own. `policy.yaml` beside it uses them all.

use std::cmp::Ordering;
use std::process::ExitCode;

use descheduler::plugin::k8s_openapi::api::core::v1;
use descheduler::plugin::kube::api::{Api, Patch, PatchParams};
use descheduler::plugin::model::{Pod, Selector};
use descheduler::plugin::*;
use serde::Deserialize;
use serde_json::json;

fn main() -> ExitCode {
    let mut registry = Registry::default();
    registry
        .register("RemoveOldReleases", |args: ReleaseArgs, _| {
            if args.current.is_empty() {
                return Err(Problem::new("current", "name the release that is to stay"));
            }
            let scope = Scope::new(args.namespaces, Selector::default())?;
            Ok(Roles::default().deschedule(RemoveOldReleases { current: args.current, scope }))
        })
        .register("KeepMatching", |plugin: KeepMatching, _| Ok(Roles::default().filter(plugin)))
        .register("UnreadyThenSmall", |plugin: UnreadyThenSmall, _| {
            Ok(Roles::default().pre_sort(plugin).sort(plugin))
        })
        .register("AskToLeave", |plugin: AskToLeave, _| Ok(Roles::default().evict_with(plugin)));
    descheduler::main(registry)
}

#[derive(Deserialize)]
struct ReleaseArgs {
    current: String,
    #[serde(default)]
    namespaces: Namespaces,
}

/// A strategy: evicts the pods whose `release` label is not the current one.
struct RemoveOldReleases {
    current: String,
    scope: Scope,
}

impl Deschedule for RemoveOldReleases {
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        cycle.evict_each(&self.scope, |pod| {
            let release = pod.labels.get("release").filter(|release| ***release != *self.current)?;
            Some(format!("it runs release {release}"))
        })
    }
}

/// A filter: no strategy of the profile may take a pod that matches.
#[derive(Deserialize)]
struct KeepMatching {
    selector: Selector,
}

impl Filter for KeepMatching {
    fn filter(&self, pod: &Pod, _: &View<'_>) -> Result<(), Reason> {
        if self.selector.matches(&pod.labels) {
            Err(Cause::Plugin.with("KeepMatching selects it"))
        } else {
            Ok(())
        }
    }
}

/// An order: pods that serve nothing go first, and among the rest those that request least memory.
#[derive(Clone, Copy, Deserialize)]
struct UnreadyThenSmall {}

impl PreSort for UnreadyThenSmall {
    fn tier(&self, pod: &Pod, _: &View<'_>) -> i64 {
        pod.is_ready().into()
    }
}

impl Sort for UnreadyThenSmall {
    fn compare(&self, a: &Pod, b: &Pod, _: &View<'_>) -> Ordering {
        a.requests().memory.cmp(&b.requests().memory)
    }
}

/// A way to evict: annotates the pods of one namespace, whose own controller then retires them.
#[derive(Deserialize)]
struct AskToLeave {
    namespace: String,
}

impl Evict for AskToLeave {
    async fn evict(&self, planned: &Move, client: &kube::Client) -> Handling {
        if *planned.pod.namespace != *self.namespace {
            return Handling::Pass;
        }
        // With the UID, the patch fails on another pod that has taken the name.
        let patch = json!({"metadata": {"uid": planned.uid, "annotations": {"example.com/please-leave": planned.reason}}});
        let pods = Api::<v1::Pod>::namespaced(client.clone(), &self.namespace);
        match pods.patch(&planned.pod.name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Ok(_) => Handling::Evicted,
            Err(err) => Handling::Refused(err.to_string()),
        }
    }
}
