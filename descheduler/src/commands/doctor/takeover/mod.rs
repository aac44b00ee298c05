//! What installing this operator would meet: Red Hat's operator, its stored resources, and OLM's objects.

mod olm;
mod schema;
mod stored;

use descheduler_core::framework::Registry;
use serde_json::Value;

use self::olm::Olm;
use super::{Finding, Level, view::is_served};
use crate::{api, commands::live::Live};

const DEFINITION: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/kubedeschedulers.operator.openshift.io";

/// Whose CustomResourceDefinition the cluster has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Definition {
    Absent,
    Ours,
    Theirs,
}

impl Definition {
    fn of(definition: &Value) -> Self {
        // Every release of ours has this field, and none of Red Hat's.
        let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/psiMachineConfig";
        match definition.pointer(field) {
            _ if definition.is_null() => Self::Absent,
            Some(_) => Self::Ours,
            None => Self::Theirs,
        }
    }
}

/// The CustomResourceDefinition: null if there is none.
pub struct Takeover(Result<Value, api::Error>);

impl Takeover {
    pub async fn begin(live: &Live<'_>) -> Self {
        Self(match api::get(&live.client, DEFINITION).await {
            Err(error) if error.code() == Some(404) || !is_served(live, "operator.openshift.io/v1").await => {
                Ok(Value::Null)
            }
            found => found,
        })
    }

    /// Whether a KubeDescheduler is still Red Hat's to run.
    pub fn is_ahead(&self) -> bool {
        self.0.as_ref().is_ok_and(|definition| Definition::of(definition) == Definition::Theirs)
    }

    pub async fn check(self, live: &Live<'_>, prometheus: Option<&str>, registry: &Registry) -> Vec<Finding> {
        let found = async { survey(live, &self.0?, prometheus, registry).await };
        found.await.unwrap_or_else(|error| vec![unknown("what a takeover would meet", &error)])
    }
}

fn unknown(what: &str, error: &api::Error) -> Finding {
    let remedy = "Run this as a cluster admin before you take over.";
    Level::Unknown.finding(format_args!("Cannot tell {what}: {error}"), remedy)
}

async fn survey(
    live: &Live<'_>,
    definition: &Value,
    prometheus: Option<&str>,
    registry: &Registry,
) -> Result<Vec<Finding>, api::Error> {
    let resources = list(live, "operator.openshift.io/v1", "", "kubedeschedulers").await?;
    let (owner, mut findings) = (Definition::of(definition), Vec::new());
    if owner == Definition::Theirs {
        findings.extend(stored::check_versions(definition));
        findings.extend(resources.iter().flat_map(|resource| stored::check(resource, prometheus, registry)));
    }
    match Olm::read(live, &resources).await {
        Ok(olm) => findings.extend(olm.check(owner)),
        Err(error) => findings.push(unknown("what OLM has installed", &error)),
    }
    if findings.is_empty() {
        findings.push(Finding::ok(match owner {
            Definition::Absent => "Red Hat's operator is not installed, so there is nothing to take over",
            Definition::Ours => "The KubeDescheduler's definition is this operator's",
            Definition::Theirs => "Only Red Hat's definition is left, and ours can replace it",
        }));
    }
    Ok(findings)
}

/// Nothing, where the cluster has no such API.
async fn list(
    live: &Live<'_>,
    api_version: &str,
    namespace: &str,
    resource: &str,
) -> Result<Vec<Value>, api::Error> {
    let (path, mut found) =
        (api::collection_path(&format!("/apis/{api_version}"), namespace, resource), Vec::new());
    match api::list(&live.client, &path, |json| found.extend(serde_json::from_slice::<Value>(json))).await {
        Err(error) if error.code() != Some(404) && is_served(live, api_version).await => Err(error),
        _ => Ok(found),
    }
}
