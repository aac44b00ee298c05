//! What someone can read whose rights reach only one namespace.

use anyhow::{Context, Result};
use descheduler_core::{
    Store,
    model::{Cluster, Key, Kind},
};
use serde_json::Value;

use super::{Live, items, text};
use crate::{api, report::own_vm::Told, tell::CONTROLLER};

impl Live<'_> {
    pub async fn is_tenant(&self) -> bool {
        self.is_forbidden(Kind::Pod).await
    }

    /// Whether listing the whole cluster's objects of this kind is refused.
    pub async fn is_forbidden(&self, kind: Kind) -> bool {
        let first = api::with_query(&api::kind_path(kind, ""), &[("limit", "1")]);
        api::get::<serde::de::IgnoredAny>(&self.client, &first)
            .await
            .is_err_and(|error| error.code() == Some(403))
    }

    /// Its VMs and their migrations.
    pub async fn read_namespace(&self, namespace: &str) -> Result<Cluster> {
        let mut store = Store::default();
        for kind in
            [Kind::VirtualMachineInstance, Kind::VirtualMachineInstanceMigration, Kind::VirtualMachine]
        {
            let path = api::kind_path(kind, namespace);
            let listed = api::list(&self.client, &path, |json| {
                drop(store.apply(kind, &String::from_utf8_lossy(json)))
            })
            .await;
            match listed {
                Err(error) if kind == Kind::VirtualMachine => {
                    self.terminal
                        .warn(format_args!("The VirtualMachines' own settings are left out: {error}"));
                }
                listed => drop(listed.with_context(|| {
                    format!(
                        "cannot list {} in the namespace {namespace}; name one of yours with -n",
                        kind.resource()
                    )
                })?),
            }
        }
        Ok(store.cluster().clone())
    }

    /// The descheduler's events on a VM, oldest first.
    pub async fn events_about(&self, vm: &Key) -> Vec<Told> {
        let path = api::collection_path("/api/v1", &vm.namespace, "events");
        let fields = format!("involvedObject.kind=VirtualMachineInstance,involvedObject.name={}", vm.name);
        let listed =
            api::get::<Value>(&self.client, &api::with_query(&path, &[("fieldSelector", &fields)])).await;
        let listed = listed.unwrap_or_else(|error| {
            self.terminal.warn(format_args!("Its events are left out: {error}"));
            Value::Null
        });
        let told = |event: &Value| {
            let time = text(&event["eventTime"])
                .parse()
                .ok()
                .filter(|_| event["reportingComponent"] == CONTROLLER)?;
            Some(Told {
                time,
                reason: text(&event["reason"]).to_owned(),
                message: text(&event["message"]).to_owned(),
            })
        };
        let mut events: Vec<Told> = items(&listed["items"]).filter_map(told).collect();
        events.sort_by_key(|event| event.time);
        events
    }
}
