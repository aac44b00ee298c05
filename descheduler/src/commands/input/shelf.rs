//! The stored moves in a file: the status ConfigMap, alone or among other objects, or a snapshot.

use anyhow::{Context, Result, ensure};

use super::{MAX_DUMP_BYTES, Source, objects};
use crate::{commands::saved::Snapshot, scribe::Shelf};

pub fn read(source: &Source) -> Result<(Shelf, Option<Snapshot>)> {
    let read = || {
        let (mut shelves, mut snapshot) = (Vec::new(), None);
        objects::read(source.open(MAX_DUMP_BYTES)?, &mut |object| {
            match object.kind {
                "List" => snapshot = Snapshot::of_list(object.json)?.or(snapshot.take()),
                "ConfigMap" => {
                    let shelf = serde_json::from_str(object.json).context("a ConfigMap is damaged")?;
                    shelves.extend(Some(shelf).filter(Shelf::holds_moves));
                }
                _ => {}
            }
            Ok(())
        })?;
        ensure!(
            shelves.len() < 2,
            "it holds the status ConfigMaps of {} deschedulers; keep one",
            shelves.len()
        );
        ensure!(
            !shelves.is_empty() || snapshot.is_some(),
            "it holds no history; save that with `descheduler snapshot`, or with `kubectl get configmap \
             descheduler-status -o yaml`"
        );
        Ok((shelves.pop().unwrap_or_default(), snapshot))
    };
    read().with_context(|| source.to_string())
}
