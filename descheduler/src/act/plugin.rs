//! Plugins that carry out evictions in a way of their own.

use descheduler_core::framework::{Problem, Roles};
use descheduler_core::plan::Move;
use descheduler_core::policy::Policy;
use futures::future::LocalBoxFuture;
use kube::Client;

/// Is offered each eviction that its profile has decided on, before the Eviction API is.
///
/// It is never offered a VM, and is not called in a dry run. One that takes more than 35 seconds
/// is dropped, and the pod counts as possibly evicted.
pub trait Evict: Send + Sync + 'static {
    /// `client` has the descheduler's own rights, and repeats no request.
    fn evict(&self, planned: &Move, client: &Client) -> impl Future<Output = Handling>;
}

/// What an [`Evict`] plugin did with a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Handling {
    /// It is left to the next plugin and, after the last, to the Eviction API.
    Pass,
    /// The plugin has set it on its way out.
    Evicted,
    /// It stays, for this reason, and uses no cap.
    Refused(String),
}

/// Lets [`Roles`] take an [`Evict`] plugin.
pub trait EvictRole {
    fn evict_with(self, plugin: impl Evict) -> Self;
}

impl EvictRole for Roles {
    fn evict_with(self, plugin: impl Evict) -> Self {
        self.evict(Box::new(plugin) as Box<dyn DynEvict>)
    }
}

/// [`Roles::evict`] takes any value. Passing over one that we cannot call would really evict its pods.
pub fn check_plugins(policy: &Policy) -> Result<(), Problem> {
    policy.check_evict_plugins::<Box<dyn DynEvict>>("build it with Roles::evict_with, not Roles::evict")
}

/// [`Evict`] as a trait object.
pub trait DynEvict: Send + Sync {
    fn evict<'a>(&'a self, planned: &'a Move, client: &'a Client) -> LocalBoxFuture<'a, Handling>;
}

impl<T: Evict> DynEvict for T {
    fn evict<'a>(&'a self, planned: &'a Move, client: &'a Client) -> LocalBoxFuture<'a, Handling> {
        Box::pin(Evict::evict(self, planned, client))
    }
}
