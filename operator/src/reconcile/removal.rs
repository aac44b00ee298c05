//! Stops the descheduler, or takes it away.
//!
//! The resource has no finalizer, as one would hold up its deletion, and its namespace's, whenever the
//! operator went first. So what the garbage collector cannot remove is swept up after the resource has gone.

use descheduler_core::resource;
use kube::api::ListParams;

use super::{
    Context, Error, failed_to,
    objects::{Objects, is_labelled},
    taints,
};
use crate::{
    catalog::{self, Id, kinds},
    facts::{Facts, Node},
    finding::{Finding, listed},
};

/// Does what needs no resource: installs the guard, and removes what a deleted resource has left, however
/// long ago that was.
pub async fn sweep(context: &Context) -> Result<(), Error> {
    let facts = context.watches.snapshot();
    if !facts.is_complete() || !facts.resources.is_empty() {
        return Ok(());
    }
    let mut objects = Objects::new(context, facts);
    objects.install_guard().await;
    if has_leftovers(&objects.facts) && !has_resource(context, &objects.facts.namespace).await? {
        objects.remove().await;
    }
    objects.failure().map_or(Ok(()), |failure| Err(Error::Failed(failure.message)))
}

/// Asks the API server, as the watch may not have shown a new resource yet.
async fn has_resource(context: &Context, namespace: &str) -> Result<bool, Error> {
    let named = ListParams::default().fields(&format!("metadata.name={}", resource::NAME));
    match kinds::KUBE_DESCHEDULER.api(&context.client, namespace).list(&named).await {
        Ok(found) => Ok(!found.items.is_empty()),
        Err(error) if descheduler_runtime::client::status_code(&error) == Some(404) => Ok(false),
        Err(error) => Err(failed_to("look for the KubeDescheduler")(error)),
    }
}

/// The descheduler's account is made before any taint or right, and removed after them. Without it, those
/// are someone else's, such as a Helm release's.
fn has_leftovers(facts: &Facts) -> bool {
    facts.metadata(catalog::ACCOUNT).is_some_and(|it| is_labelled(&it))
}

impl Objects<'_> {
    pub async fn stop(&mut self) {
        let stopped = self.scale_to_zero().await;
        self.note(stopped);
        let grants = [catalog::WEBHOOK, catalog::MOVE_BINDING, catalog::TAINT_BINDING];
        self.prune(|id| grants.contains(&id) || catalog::RETIRED.contains(&id)).await;
        self.untaint(|_| false).await;
    }

    /// Returns what it has yet to wait for.
    pub async fn remove(&mut self) -> Option<Finding> {
        let earlier_failures = self.failure_count();
        let acts =
            |id| [catalog::WEBHOOK, catalog::DEPLOYMENT].contains(&id) || catalog::RETIRED.contains(&id);
        self.prune(acts).await;
        self.untaint(|_| false).await;
        if !self.facts.pods.is_empty() {
            // Until then a pod keeps its rights, to remove its taints and give up its Lease with.
            let pods = listed(self.facts.pods.keys());
            return Some(Finding::new(
                "Removing",
                format!("waiting for the descheduler's pods to end: {pods}"),
            ));
        }
        self.prune(|id| !acts(id) && id != catalog::ACCOUNT).await;
        if self.failure_count() == earlier_failures {
            self.prune(|id| id == catalog::ACCOUNT).await;
        }
        None
    }

    pub async fn prune(&mut self, unwanted: impl Fn(Id) -> bool) {
        let ids = catalog::RETIRED.into_iter().chain(catalog::MANAGED);
        for id in ids.filter(|&id| !catalog::is_record(id) && unwanted(id)) {
            let is_retired_guard = [kinds::ADMISSION_POLICY, kinds::ADMISSION_BINDING].contains(&id.kind);
            if is_retired_guard && !self.is_guarded() {
                continue;
            }
            let deleted = self.delete(id).await;
            self.note(deleted);
        }
    }

    pub async fn untaint(&mut self, is_maintained: impl Fn(&Node) -> bool) {
        let nodes = self.facts.nodes.clone();
        for (name, _) in nodes.iter().filter(|(_, node)| node.soft_tainted && !is_maintained(node)) {
            let removed = taints::remove(&self.context.client, name).await;
            self.note(removed);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::intent::tests::plain;

    #[test]
    fn only_our_own_account_shows_leftovers() {
        let has_account_of = |manager| {
            let account = json!({"metadata": {"labels": {catalog::MANAGED_BY: manager}}});
            has_leftovers(&plain().with(catalog::ACCOUNT, account))
        };
        assert!(has_account_of(crate::NAME));
        assert!(!has_account_of("Helm"));
        assert!(!has_leftovers(&plain()));
    }
}
