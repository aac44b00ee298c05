//! Puts the admission policy in place, and shows that it is in force.

use std::time::Duration;

use descheduler_runtime::client;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Error, objects::Objects};
use crate::{
    catalog::{GUARD, kinds},
    render::{self, guard},
};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const PROBES: u32 = 50;

impl Objects<'_> {
    /// The operator holds its rights from its first start, so this waits for no resource.
    pub async fn install_guard(&mut self) {
        if self.facts.home().is_none_or(|home| home.terminating) {
            return;
        }
        for object in render::guards(&self.facts) {
            let installed = match self.facts.object(object.id) {
                None => self.create(&object).await,
                Some(live) if object.has_spec_of(live) => Ok(()),
                Some(_) => Err(Error::Failed(format!(
                    "{} was edited, and the operator may not change it; \
                     delete it, and it is created anew",
                    object.id
                ))),
            };
            self.note(installed);
        }
    }

    pub fn is_guarded(&self) -> bool {
        let guards = render::guards(&self.facts);
        guards.iter().all(|object| self.facts.object(object.id).is_some_and(|live| object.has_spec_of(live)))
    }

    /// The API server takes a moment to load a new admission policy. A dry run on a node shows when it has.
    pub async fn await_guard(&self) -> Result<(), Error> {
        let nodes = kinds::NODE.api(&self.context.client, "");
        let node = self.facts.nodes.keys().next().map_or("", String::as_str);
        let probe = Patch::Merge(json!({"metadata": {"annotations": {guard::PROBE: ""}}}));
        let refuse = |why: &str| {
            Err(Error::Failed(format!(
                "the descheduler may not taint nodes or register its webhook until {GUARD} is in force: {why}"
            )))
        };
        if !self.is_guarded() {
            return refuse("it is missing, or differs");
        }
        let mut answer = String::new();
        for _ in 0..PROBES {
            answer = match nodes.patch(node, &PatchParams::default().dry_run(), &probe).await {
                Ok(_) => "a dry run that it should refuse was allowed".to_owned(),
                Err(error) => client::describe(&error),
            };
            if answer.contains(guard::REFUSAL) {
                return Ok(());
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
        refuse(&answer)
    }
}
