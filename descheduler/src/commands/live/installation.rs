//! Finds the descheduler that a cluster runs: ours or the Go one, with or without an operator.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use descheduler_core::{
    framework::Registry,
    model::{Key, Kind},
    record::History,
    resource::{DEFAULT_NAMESPACE, NAME},
    status,
};
use jiff::SignedDuration;
use serde_json::Value;

use super::{Activity, Live, Pod, items, runner::Runner, text};
use crate::{
    api,
    commands::{
        output::Terminal,
        settings::{Form, Written},
    },
    engine::PolicySource,
    report::Settings,
};

const OPERATOR_API: &str = "/apis/operator.openshift.io/v1";
const RESOURCES: &str = "kubedeschedulers";
/// What may run a descheduler, and where each keeps its pod's spec.
const RUNNERS: [(&str, &str, &str); 3] = [
    ("/apis/apps/v1", "deployments", "/spec/template/spec"),
    ("/apis/batch/v1", "cronjobs", "/spec/jobTemplate/spec/template/spec"),
    ("/apis/batch/v1", "jobs", "/spec/template/spec"),
];

pub struct Installation {
    written: Written,
    pub source: PolicySource,
    /// Its status ConfigMap.
    pub status: Option<Key>,
    pub activity: Activity,
    interval: Option<SignedDuration>,
    /// `None` under an operator, where it is looked up only when needed.
    pod: Option<Pod>,
}

impl Installation {
    pub fn origin(&self) -> &str {
        &self.written.origin
    }

    pub fn resource(&self) -> Option<&Value> {
        match &self.written.form {
            Form::Resource { manifest, .. } => Some(manifest),
            _ => None,
        }
    }

    /// `lack` says what the descheduler does not do without a status ConfigMap.
    pub fn require_status(&self, lack: &str) -> Result<&Key> {
        let origin = self.origin();
        self.status
            .as_ref()
            .with_context(|| format!("the descheduler of {origin} {lack}; run it with --status-configmap"))
    }

    /// The namespace of its KubeDescheduler, if it has one.
    pub fn resource_namespace(&self) -> Option<&str> {
        Some(&self.status.as_ref().filter(|_| self.written.is_resource())?.namespace)
    }

    pub fn settings(
        &self,
        prometheus: Option<&str>,
        registry: &Registry,
        terminal: &Terminal,
    ) -> Result<Settings> {
        let settings = self.written.check(prometheus, registry, terminal)?;
        Ok(Settings { installed: true, interval: settings.interval.or(self.interval), ..settings })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NotInstalled {
    #[error("found no KubeDescheduler and no descheduler's policy")]
    Anywhere,
    #[error("found no descheduler in the namespace {0}")]
    In(String),
}

impl Live<'_> {
    pub async fn installation(&self) -> Result<Installation> {
        let mut denied = Vec::new();
        match self.find(&mut denied).await? {
            Some(installation) => Ok(installation),
            None if denied.is_empty() => {
                let named = self.descheduler_namespace.map(str::to_owned);
                Err(named.map_or(NotInstalled::Anywhere, NotInstalled::In).into())
            }
            None => bail!("cannot look for the descheduler without the right to list {}", denied.join(", ")),
        }
    }

    /// For a command that moves workloads, which must know of any pause or freeze. `None` means that no
    /// descheduler is installed. A dry run makes do with what it can see.
    pub async fn installation_to_obey(&self, is_dry_run: bool) -> Result<Option<Installation>> {
        const UNSURE: &str = "cannot tell whether moves are paused or frozen";
        if is_dry_run {
            return Ok(self.installation_if_any().await);
        }
        let mut denied = Vec::new();
        let found = self.find(&mut denied).await.context(UNSURE)?;
        // The Deployment of an operator can be found, but its pause is in the resource alone.
        if denied.contains(&RESOURCES) || (found.is_none() && !denied.is_empty()) {
            bail!("{UNSURE} without the right to list {}", denied.join(", "));
        }
        if let (None, Some(namespace)) = (&found, self.descheduler_namespace) {
            bail!("{UNSURE}, as there is no descheduler in the namespace {namespace}");
        }
        Ok(found)
    }

    /// Adds to `denied` each resource that may hold a descheduler and may not be listed.
    async fn find(&self, denied: &mut Vec<&str>) -> Result<Option<Installation>> {
        self.terminal.working("Looking for the descheduler");
        let found = match self.resource(denied).await? {
            None => self.standalone(denied).await?,
            found => found,
        };
        if let Some(installation) = &found
            && let Some(status) = &installation.status
        {
            let resource = installation.resource_namespace().map(|_| Kind::KubeDescheduler);
            let kinds = resource.into_iter().chain([Kind::MoveApproval]).collect();
            self.home.get_or_init(|| (kinds, status.namespace.clone()));
        }
        Ok(found)
    }

    /// Rights are checked first, so a 403 does not show that there is such a kind. Every user may ask this.
    async fn may_have_resources(&self) -> bool {
        match api::get::<Value>(&self.client, OPERATOR_API).await {
            Ok(served) => items(&served["resources"]).any(|resource| resource["name"] == RESOURCES),
            Err(error) => error.code() != Some(404),
        }
    }

    /// For a command that was given its policy, and can do without the rest.
    pub async fn installation_if_any(&self) -> Option<Installation> {
        let found = self.installation().await;
        if let Err(error) = &found
            && !matches!(error.downcast_ref(), Some(NotInstalled::Anywhere))
        {
            self.terminal.warn(format_args!("Going on as if no descheduler were installed: {error:#}"));
        }
        found.ok()
    }

    /// The given settings or else the installed ones, and the moves that the installation remembers.
    pub async fn settings(
        &self,
        given: Option<&Written>,
        prometheus: Option<&str>,
        registry: &Registry,
    ) -> (Result<Settings>, History) {
        let (settings, installation) = match given {
            Some(given) => {
                (given.check(prometheus, registry, self.terminal), self.installation_if_any().await)
            }
            None => match self.installation().await {
                Ok(found) => (found.settings(prometheus, registry, self.terminal), Some(found)),
                Err(error) if error.is::<NotInstalled>() => (Err(anyhow!("{error}; pass --policy")), None),
                Err(error) => (Err(error), None),
            },
        };
        (settings, self.history(installation.as_ref()).await)
    }

    /// `None` if it has a KubeDescheduler for which our operator has deployed nothing.
    pub async fn pod_of(&self, installation: &Installation) -> Result<Option<Pod>, api::Error> {
        let Some(namespace) = installation.resource_namespace() else { return Ok(installation.pod.clone()) };
        let (api, resource, pod_spec) = RUNNERS[0];
        let deployment = match self.get(api, namespace, resource, "descheduler").await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            found => found?,
        };
        // Red Hat's operator gives its Deployment the same name, but no status ConfigMap.
        Ok(Runner::of(&deployment, pod_spec, true)
            .filter(|runner| runner.status.is_some())
            .map(|runner| runner.pod))
    }

    async fn resource(&self, denied: &mut Vec<&str>) -> Result<Option<Installation>> {
        let usual = self.descheduler_namespace.unwrap_or(DEFAULT_NAMESPACE);
        let mut found = BTreeMap::new();
        let mut keep = |resource: Value| {
            if resource["metadata"]["name"] == NAME {
                found.insert(text(&resource["metadata"]["namespace"]).to_owned(), resource);
            }
        };
        match self.get(OPERATOR_API, usual, RESOURCES, NAME).await {
            Ok(resource) => keep(resource),
            Err(_) if !self.may_have_resources().await => {}
            Err(_) => self.each(OPERATOR_API, RESOURCES, denied, keep).await?,
        }
        let Some((namespace, resource)) = only(found)? else { return Ok(None) };
        let evicts = resource["spec"]["mode"] == "Automatic" || resource["status"]["mode"] == "Automatic";
        let evicts = evicts && resource["spec"]["managementState"] != "Removed";
        let path = api::object_path(OPERATOR_API, &namespace, RESOURCES, NAME);
        Ok(Written::within(&resource).pop().map(|written| Installation {
            source: PolicySource::found(&written.origin, path, &resource),
            written,
            status: Some(Key::new(namespace, status::CONFIG_MAP)),
            activity: if evicts { Activity::Evicting } else { Activity::Idle },
            interval: None,
            pod: None,
        }))
    }

    /// Follows `--policy-config-file` of a Deployment, CronJob or Job, or else of a pod, to the ConfigMap behind it.
    async fn standalone(&self, denied: &mut Vec<&str>) -> Result<Option<Installation>> {
        let mut found = BTreeMap::new();
        let mut keep = |object: &Value, pod_spec: &str, is_lasting: bool| {
            if let Some(runner) = Runner::of(object, pod_spec, is_lasting) {
                found.entry(runner.config_map.to_string()).or_insert(runner);
            }
        };
        let mut hidden = Vec::new();
        for (api, resource, pod_spec) in RUNNERS {
            self.each(api, resource, &mut hidden, |it| keep(&it, pod_spec, resource == "deployments"))
                .await?;
        }
        // Whoever may move pods may list them, and a descheduler that runs has one.
        if !hidden.is_empty() {
            let is_lasting = |pod: &Value| pod["metadata"]["ownerReferences"][0]["kind"] != "Job";
            let mut pods = Vec::new();
            self.each("/api/v1", "pods", &mut pods, |pod| keep(&pod, "/spec", is_lasting(&pod))).await?;
            if !pods.is_empty() {
                denied.extend(hidden);
            }
        }
        let Some((name, Runner { config_map, key, status, activity, interval, pod })) = only(found)? else {
            return Ok(None);
        };
        let object = self.get("/api/v1", &config_map.namespace, "configmaps", &config_map.name).await;
        let object = object.with_context(|| format!("cannot read the policy in ConfigMap {name}"))?;
        let policy =
            object["data"][&key].as_str().with_context(|| format!("ConfigMap {name} has no key {key}"))?;
        let written = Written { origin: format!("ConfigMap {name}"), form: Form::Policy(policy.to_owned()) };
        let path = api::object_path("/api/v1", &config_map.namespace, "configmaps", &config_map.name);
        let source = PolicySource::found(&written.origin, path, &object);
        Ok(Some(Installation { written, source, status, activity, interval, pod: Some(pod) }))
    }

    async fn each<'r>(
        &self,
        api: &str,
        resource: &'r str,
        denied: &mut Vec<&'r str>,
        mut on_object: impl FnMut(Value),
    ) -> Result<()> {
        let path = api::collection_path(api, self.descheduler_namespace.unwrap_or_default(), resource);
        let parse = |json: &[u8]| serde_json::from_slice(json).into_iter().for_each(&mut on_object);
        match api::list(&self.client, &path, parse).await {
            Err(error) if error.code() == Some(403) => denied.push(resource),
            Err(error) if error.code() != Some(404) => bail!("cannot list {resource}: {error}"),
            _ => {}
        }
        Ok(())
    }
}

fn only<T>(mut found: BTreeMap<String, T>) -> Result<Option<(String, T)>> {
    if found.len() > 1 {
        let places = found.into_keys().collect::<Vec<_>>().join(", ");
        bail!("found several deschedulers ({places}); choose with --descheduler-namespace");
    }
    Ok(found.pop_first())
}
