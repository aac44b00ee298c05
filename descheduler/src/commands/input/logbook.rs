//! The stored moves in a file: the status ConfigMap, alone or among other objects, or a snapshot.

use anyhow::{Context, Result, ensure};

use super::{MAX_DUMP_BYTES, Source, objects};
use crate::{commands::saved::Snapshot, recorder::StoredMoves};

pub fn read(source: &Source) -> Result<(StoredMoves, Option<Snapshot>)> {
    let read = || {
        let (mut found, mut snapshot) = (Vec::new(), None);
        objects::read(source.open(MAX_DUMP_BYTES)?, &mut |object| {
            match object.kind {
                "List" => snapshot = Snapshot::of_list(object.json)?.or(snapshot.take()),
                "ConfigMap" => {
                    let stored = serde_json::from_str(object.json).context("a ConfigMap is damaged")?;
                    found.extend(Some(stored).filter(StoredMoves::holds_moves));
                }
                _ => {}
            }
            Ok(())
        })?;
        ensure!(found.len() < 2, "it holds the status ConfigMaps of {} deschedulers; keep one", found.len());
        ensure!(
            !found.is_empty() || snapshot.is_some(),
            "it holds no history; save that with `descheduler snapshot`, or with `kubectl get configmap \
             descheduler-status -o yaml`"
        );
        Ok((found.pop().unwrap_or_default(), snapshot))
    };
    read().with_context(|| source.to_string())
}
