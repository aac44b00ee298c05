//! A cluster in a file: kubectl's output, or a snapshot.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use descheduler_core::{
    Store,
    model::{Access, Cluster, Kind},
    status::{DATA_KEY, Status},
};
use serde_json::Value;

use super::{
    MAX_DUMP_BYTES, Source,
    objects::{self, Object},
    omissions,
};
use crate::commands::{output::Terminal, saved::Snapshot, settings::Written};

#[derive(Default)]
pub struct Dump {
    pub cluster: Cluster,
    pub snapshot: Option<Snapshot>,
    /// The KubeDeschedulers and policy ConfigMaps that were saved with it.
    pub policies: Vec<Written>,
    pub status: Option<Status>,
    /// OpenShift's MachineConfigPools.
    pub pools: Vec<Value>,
    pub assumed: Vec<String>,
}

pub fn read(source: &Source, terminal: &Terminal) -> Result<Dump> {
    let read = || {
        let (mut dump, mut store) = (Dump::default(), Store::default());
        let mut progress = terminal.counting(format!("Reading {source}"));
        let mut kinds = BTreeSet::new();
        let ending = objects::read(source.open(MAX_DUMP_BYTES)?, &mut |object| {
            progress();
            let Some(kind) = Kind::of(object.api_version, object.kind) else {
                return dump.take(object, terminal);
            };
            kinds.insert(kind);
            let json = object.json;
            if kind == Kind::KubeDescheduler {
                dump.take(object, terminal)?;
            }
            match store.apply(kind, json) {
                // The planner steers clear of it, as in a live cluster.
                Err(error) if error.key.is_some() => terminal.warn(format_args!("{source}: {error}")),
                Err(error) => bail!(error.to_string()),
                Ok(_) => {}
            }
            Ok(())
        })?;
        for &kind in dump.snapshot.iter().flat_map(|snapshot| &snapshot.forbidden) {
            store.set_access(kind, Access::Forbidden);
        }
        if dump.snapshot.is_none() {
            for kind in [Kind::PersistentVolumeClaim, Kind::PersistentVolume] {
                store.set_access(kind, Access::Partial);
            }
            dump.assumed = omissions::assumptions(store.cluster(), &kinds, ending);
        }
        dump.cluster = store.cluster().clone();
        ensure!(
            dump.cluster.nodes().next().is_some(),
            "it holds no Node; save the cluster with `descheduler snapshot`"
        );
        if dump.cluster.pods().next().is_none() {
            terminal.warn(format_args!("{source} holds no Pod"));
        }
        let is_missing = |node: &&str| dump.cluster.node(node).is_none();
        if let Some(node) = dump.cluster.pods().filter_map(|pod| pod.node.as_deref()).find(is_missing) {
            terminal
                .warn(format_args!("{source} holds pods on a node that it lacks, {node}; they are left out"));
        }
        Ok(dump)
    };
    read().with_context(|| source.to_string())
}

impl Dump {
    /// Takes in an object that the planner does not read, or not all of.
    fn take(&mut self, object: Object<'_>, terminal: &Terminal) -> Result<()> {
        match object.kind {
            "List" => self.snapshot = Snapshot::of_list(object.json)?.or(self.snapshot.take()),
            "KubeDescheduler" | "DeschedulerPolicy" | "ConfigMap" => {
                let object: Value = serde_json::from_str(object.json)?;
                match object["data"][DATA_KEY].as_str().map(Status::from_json) {
                    Some(Ok(status)) => self.status = Some(status),
                    Some(Err(error))
                        if object["metadata"]["name"] == descheduler_core::status::CONFIG_MAP =>
                    {
                        terminal.warn(format_args!("Earlier moves are left out: {error}"));
                    }
                    _ => self.policies.extend(Written::within(&object)),
                }
            }
            "MachineConfigPool" => self.pools.push(serde_json::from_str(object.json)?),
            other => check_spelling(other)?,
        }
        Ok(())
    }
}

/// An object of an unknown kind is passed over, so a misspelt budget would silently protect nothing.
fn check_spelling(kind: &str) -> Result<()> {
    ensure!(kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'), "{kind:?} is not a kind");
    match Kind::ALL.iter().find(|known| known.name() != kind && known.name().eq_ignore_ascii_case(kind)) {
        Some(known) => bail!("{kind:?} is not a kind; write {known}"),
        None => Ok(()),
    }
}
