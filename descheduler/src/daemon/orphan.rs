//! Notices that the operator has gone, and says so in the resource's status, which would otherwise go on
//! saying that all is well.

use std::time::Duration;

use descheduler_core::resource::{self, Condition, KubeDescheduler, Truth};
use descheduler_runtime::{client, lease::OPERATOR_LEASE};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tracing::warn;

const POLL: Duration = Duration::from_secs(5);
/// Together they last longer than the operator's Lease, so a standby has had its chance.
const SILENT_POLLS: u32 = 4;

const MESSAGE: &str = "no operator is running, so this status is not kept up and edits are not applied; \
    the descheduler keeps its last policy, but moves nothing once spec.mode is Predictive or this resource \
    is deleted";

/// Never returns. An operator that comes back writes its own status again.
pub async fn watch_over_operator(client: Client, namespace: String) {
    let leases = Api::<Lease>::namespaced(client.clone(), &namespace);
    let mut silence = Silence::default();
    loop {
        let version = leases.get(OPERATOR_LEASE).await.ok().and_then(|lease| lease.metadata.resource_version);
        if silence.is_news(version) {
            warn!("The operator has stopped renewing its Lease");
            match report(&client, &namespace).await {
                Ok(()) => silence.is_told = true,
                Err(err) => {
                    warn!(err = client::describe(&err), "Cannot say in the status that no operator runs")
                }
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

/// For how many polls the Lease has looked the same.
#[derive(Default)]
struct Silence {
    version: Option<String>,
    polls: u32,
    /// Once is enough, so an operator that runs without a Lease is not fought over the status.
    is_told: bool,
}

impl Silence {
    /// `None` is a Lease that cannot be read, which the operator may be unable to renew as well.
    fn is_news(&mut self, version: Option<String>) -> bool {
        if version.is_some() && version == self.version {
            self.polls = self.polls.saturating_add(1);
        } else {
            *self = Self { version, ..Self::default() };
        }
        self.polls >= SILENT_POLLS && !self.is_told
    }
}

/// Replaces all the conditions, as nothing vouches for the others any more.
async fn report(client: &Client, namespace: &str) -> kube::Result<()> {
    let conditions =
        [("Available", Truth::Unknown), ("Degraded", Truth::True)].map(|(kind, status)| Condition {
            kind: kind.to_owned(),
            status,
            reason: "NoOperator".to_owned(),
            message: MESSAGE.to_owned(),
            last_transition_time: Time(Timestamp::now()),
        });
    let kind = ApiResource::erase::<KubeDescheduler>(&());
    let resources = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind);
    let patch = Patch::Merge(json!({"status": {"conditions": conditions}}));
    resources.patch_status(resource::NAME, &PatchParams::default(), &patch).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The polls at which the status is written. Each character is a version, and `?` a failed read.
    fn told_at(versions: &str) -> Vec<usize> {
        let mut silence = Silence::default();
        let is_told = |&(_, version): &(usize, char)| {
            let is_news = silence.is_news((version != '?').then(|| version.to_string()));
            silence.is_told |= is_news;
            is_news
        };
        versions.char_indices().filter(is_told).map(|(poll, _)| poll).collect()
    }

    #[test]
    fn each_long_silence_is_told_once_and_an_outage_is_none() {
        assert_eq!(told_at("abbbbbbbcccccc"), [5, 12]);
        assert!(told_at("aaaabbbbcccc").is_empty());
        assert!(told_at("aaa??????aaab").is_empty());
    }
}
