use std::borrow::Cow;

use jiff::Timestamp;
use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, de::IgnoredAny};

/// An object of any kind, of which only the fields of `Spec` and `Status` are ever built. A node's
/// images and a MachineConfig's files are skipped as they are read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Slim<Spec: Default = IgnoredAny, Status: Default = IgnoredAny> {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

/// One of `status.conditions`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    r#type: String,
    status: String,
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn holds(&self, kind: &str) -> bool {
        self.r#type == kind && self.status == "True"
    }
}

impl<Spec: Default, Status: Default> Resource for Slim<Spec, Status> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
