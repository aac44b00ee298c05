//! Who is looking, and what the API server says that they may do.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::time::{Duration, Instant};

use descheduler_core::model::{Key, Kind, Name};
use descheduler_core::reason::for_tenant;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use parking_lot::Mutex;

use super::guard::new_secret;
use super::scene::Scene;
use crate::api;
use crate::api::review::{self, ResourceAttributes};

/// A right that is taken away stops counting within this time.
const TRUSTED_FOR: Duration = Duration::from_secs(20);
/// A tenant is refused most namespaces, of which there may be thousands.
const FOREIGN_NAMESPACE_FOR: Duration = Duration::from_secs(120);
/// While the API server is away, the last page that it allowed is better than none.
const TRUSTED_IN_AN_OUTAGE_FOR: Duration = Duration::from_secs(300);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
const REVIEWS_AT_ONCE: usize = 8;

pub struct Viewer {
    pub name: String,
    /// With their own login. There is none on a snapshot.
    pub client: Option<Client>,
    /// Every form carries it, and no other site can know it.
    pub form_secret: String,
    verdicts: Mutex<HashMap<Right, Verdict>>,
    /// What came of their last action, until they have seen it.
    message: Mutex<Option<String>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Right {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    /// Either part may be empty, for all.
    object: Key,
}

#[derive(Clone, Copy)]
struct Verdict {
    is_allowed: bool,
    given: Instant,
    ask_again: Instant,
}

/// What a viewer may be shown.
pub struct Visibility {
    /// They may list nodes, and the pods and VMs of every namespace.
    pub cluster: bool,
    /// They may read the status ConfigMap, which names the moves of every namespace.
    pub status: bool,
    /// Where they may list VMs. `None` stands for everywhere.
    namespaces: Option<BTreeSet<Name>>,
}

impl Right {
    pub fn new(verb: &'static str, kind: Kind, object: Key) -> Self {
        Self { verb, group: kind.group(), resource: kind.plural(), object }
    }

    pub fn in_namespace(verb: &'static str, kind: Kind, namespace: &str) -> Self {
        Self::new(verb, kind, Key::new(namespace, ""))
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        match &*self.object.namespace {
            "" => Ok(()),
            namespace => write!(f, " in {namespace}"),
        }
    }
}

impl Viewer {
    pub fn of_snapshot() -> Self {
        Self::new(String::new(), None)
    }

    /// Asks the API server whose login this is.
    pub async fn identify(client: Client) -> Result<Self, api::Error> {
        match api::within(REVIEW_TIMEOUT, review::user_name(&client)).await?.as_deref() {
            None | Some("" | "system:anonymous") => {
                Err(api::Error::Status { code: 401, message: "the login names nobody".to_owned() })
            }
            Some(name) => Ok(Self::new(name.to_owned(), Some(client))),
        }
    }

    fn new(name: String, client: Option<Client>) -> Self {
        Self {
            name,
            client,
            form_secret: new_secret(),
            verdicts: Mutex::default(),
            message: Mutex::default(),
        }
    }

    pub(super) fn tell(&self, message: String) {
        *self.message.lock() = Some(message);
    }

    pub(super) fn take_message(&self) -> Option<String> {
        self.message.lock().take()
    }

    pub(super) async fn visibility(&self, scene: &Scene) -> Result<Visibility, api::Error> {
        if self.client.is_none() {
            return Ok(Visibility { cluster: true, status: true, namespaces: None });
        }
        let list = |kind| self.may(Right::in_namespace("list", kind, ""));
        let all_vms = list(Kind::VirtualMachineInstance).await?;
        let cluster =
            !scene.is_one_namespace && all_vms && list(Kind::Node).await? && list(Kind::Pod).await?;
        let status = match scene.status_name() {
            Some(name) => {
                self.may(Right { verb: "get", group: "", resource: "configmaps", object: name.clone() })
                    .await?
            }
            None => cluster,
        };
        let namespaces = if all_vms { None } else { Some(self.own_namespaces(scene).await?) };
        Ok(Visibility { cluster, status, namespaces })
    }

    async fn own_namespaces(&self, scene: &Scene) -> Result<BTreeSet<Name>, api::Error> {
        let all: Vec<Name> = scene.namespaces.iter().cloned().collect();
        let reviews = stream::iter(all).map(|namespace| self.if_own(namespace));
        let own: Vec<Option<Name>> = reviews.buffer_unordered(REVIEWS_AT_ONCE).try_collect().await?;
        Ok(own.into_iter().flatten().collect())
    }

    async fn if_own(&self, namespace: Name) -> Result<Option<Name>, api::Error> {
        let right = Right::in_namespace("list", Kind::VirtualMachineInstance, &namespace);
        Ok(self.check(right, FOREIGN_NAMESPACE_FOR).await?.then_some(namespace))
    }

    pub(super) async fn may(&self, right: Right) -> Result<bool, api::Error> {
        self.check(right, TRUSTED_FOR).await
    }

    async fn check(&self, right: Right, denied_for: Duration) -> Result<bool, api::Error> {
        let Some(client) = &self.client else { return Ok(false) };
        let known = self.verdicts.lock().get(&right).copied();
        if let Some(known) = known.filter(|known| Instant::now() < known.ask_again) {
            return Ok(known.is_allowed);
        }
        let Right { verb, group, resource, ref object } = right;
        let asked = ResourceAttributes { verb, group, resource, object };
        let answer = api::within(REVIEW_TIMEOUT, review::may(client, None, asked)).await;
        let now = Instant::now();
        let verdict = match (answer, known) {
            (Ok(is_allowed), _) => {
                let lifetime = if is_allowed { TRUSTED_FOR } else { denied_for };
                Verdict { is_allowed, given: now, ask_again: now + lifetime }
            }
            (Err(error), Some(known))
                if error.code().is_none_or(|code| code >= 429)
                    && known.given.elapsed() < TRUSTED_IN_AN_OUTAGE_FOR =>
            {
                Verdict { ask_again: now + TRUSTED_FOR, ..known }
            }
            (Err(error), _) => return Err(error),
        };
        self.verdicts.lock().insert(right, verdict);
        Ok(verdict.is_allowed)
    }
}

impl Visibility {
    pub fn vms_of(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|own| own.contains(namespace))
    }

    pub fn any_vm(&self) -> bool {
        self.namespaces.as_ref().is_none_or(|own| !own.is_empty())
    }

    /// Whether no name needs to be kept from them.
    pub fn every_name(&self) -> bool {
        self.cluster || self.status
    }

    /// A tenant sees the moves of its VMs, and not those of pods that it may have no right to list.
    pub fn moves_of(&self, planned: &descheduler_core::plan::Move) -> bool {
        self.every_name() || (planned.vm().is_some() && self.vms_of(&planned.pod.namespace))
    }

    /// A reason that concerns a workload of this namespace, without the names that they may not see.
    pub fn reason(&self, text: &str, namespace: &str) -> String {
        if self.every_name() { text.to_owned() } else { for_tenant(text, namespace) }
    }
}
