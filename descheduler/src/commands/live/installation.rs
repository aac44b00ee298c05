//! Finds the descheduler that a cluster runs: ours or the Go one, with or without an operator.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use descheduler_core::{
    duration::GoDuration,
    framework::Registry,
    model::{Key, Kind},
    record::History,
    resource::{DEFAULT_NAMESPACE, NAME},
    status,
};
use jiff::SignedDuration;
use serde_json::Value;

use super::Live;
use crate::{
    api,
    commands::{
        output::Console,
        settings::{Form, Written},
    },
    engine::PolicySource,
    flags::{LEASE_NAME, LEASE_NAMESPACE},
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

/// Who the descheduler's process is to the API server.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub account: Key,
    /// The Lease that it must hold to act.
    pub lease: Option<Key>,
    /// The name of its placement webhook.
    pub webhook: Option<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It only reports, or is stopped.
    Idle,
    /// It evicts when its Job runs.
    Occasional,
    Evicting,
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

    /// The namespace of its KubeDescheduler, if it has one.
    pub fn resource_namespace(&self) -> Option<&str> {
        Some(&self.status.as_ref().filter(|_| self.written.is_resource())?.namespace)
    }

    pub fn settings(
        &self,
        prometheus: Option<&str>,
        registry: &Registry,
        console: &Console,
    ) -> Result<Settings> {
        let settings = self.written.check(prometheus, registry, console)?;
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
        self.console.working("Looking for the descheduler");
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
            self.console.warn(format_args!("Going on as if no descheduler were installed: {error:#}"));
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
                (given.check(prometheus, registry, self.console), self.installation_if_any().await)
            }
            None => match self.installation().await {
                Ok(found) => (found.settings(prometheus, registry, self.console), Some(found)),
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

/// What a descheduler's pod template says.
#[derive(Debug, PartialEq)]
struct Runner {
    config_map: Key,
    key: String,
    status: Option<Key>,
    activity: Activity,
    interval: Option<SignedDuration>,
    pod: Pod,
}

impl Runner {
    fn of(object: &Value, pod_spec: &str, is_lasting: bool) -> Option<Self> {
        let pod = object.pointer(pod_spec)?;
        let (container, words) = items(&pod["containers"]).find_map(|container| {
            let words: Vec<&str> =
                items(&container["command"]).chain(items(&container["args"])).map(text).collect();
            // Old schedulers have a flag of the same name.
            let program = [text(&container["image"]), words.first()?];
            let is_ours = program.iter().any(|name| name.contains("descheduler"));
            (is_ours && flag(&words, "--policy-config-file").is_some()).then_some((container, words))
        })?;
        let file = Path::new(flag(&words, "--policy-config-file")?);
        let mounts = items(&container["volumeMounts"]);
        let (mount, inside) = mounts
            .filter_map(|mount| Some((mount, file.strip_prefix(text(&mount["mountPath"])).ok()?.to_str()?)))
            .min_by_key(|(_, inside)| inside.len())?;
        let path = [text(&mount["subPath"]), inside].join("/");
        let path = path.trim_matches('/');
        let source = &items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"])?["configMap"];
        let renamed = items(&source["items"]).find(|item| item["path"] == path);

        let namespace = text(&object["metadata"]["namespace"]);
        let is_dry = switch(&words, "--dry-run");
        let expanded = |name| flag(&words, name).map(|value| value.replace("$(POD_NAMESPACE)", namespace));
        let lease = (switch(&words, "--leader-elect") && !is_dry).then(|| {
            Key::new(
                expanded("--leader-elect-resource-namespace").unwrap_or_else(|| LEASE_NAMESPACE.into()),
                expanded("--leader-elect-resource-name").unwrap_or_else(|| LEASE_NAME.into()),
            )
        });
        let is_stopped = object["spec"]["replicas"] == 0 || object["spec"]["suspend"] == true;
        Some(Self {
            config_map: Key::new(namespace, source["name"].as_str()?),
            key: renamed.map_or(path, |item| text(&item["key"])).to_owned(),
            status: expanded("--status-configmap").map(Key::from),
            pod: Pod {
                account: Key::new(namespace, pod["serviceAccountName"].as_str().unwrap_or("default")),
                lease,
                webhook: expanded("--placement-webhook").map(Key::from),
            },
            activity: match (is_dry || is_stopped, is_lasting) {
                (true, _) => Activity::Idle,
                (false, true) => Activity::Evicting,
                (false, false) => Activity::Occasional,
            },
            interval: flag(&words, "--descheduling-interval")
                .and_then(|text| text.parse().ok())
                .map(|GoDuration(interval)| interval)
                .filter(SignedDuration::is_positive),
        })
    }
}

/// The last value given as `name=value` or `name value`.
fn flag<'w>(words: &[&'w str], name: &str) -> Option<&'w str> {
    words.iter().enumerate().rev().find_map(|(index, word)| match word.strip_prefix(name)? {
        "" => words.get(index + 1).copied(),
        rest => rest.strip_prefix('='),
    })
}

/// Whether a switch is on, by its last mention.
fn switch(words: &[&str], name: &str) -> bool {
    let value = |word: &&str| match word.strip_prefix(name)? {
        "" => Some(true),
        rest => crate::flags::switch_value(rest.strip_prefix('=')?),
    };
    words.iter().rev().find_map(value) == Some(true)
}

pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn runner(command: &[&str], mount: Value, config_map: Value) -> Option<Runner> {
        let pod = json!({
            "containers": [{"command": command, "volumeMounts": [{"name": "tmp", "mountPath": "/"}, mount]}],
            "volumes": [{"name": "tmp"}, {"name": "v", "configMap": config_map}],
        });
        Runner::of(&json!({"metadata": {"namespace": "ns"}, "pod": pod}), "/pod", true)
    }

    #[test]
    fn the_flag_leads_through_the_mount_to_the_key() {
        let command = ["/bin/descheduler", "--policy-config-file", "/etc/p/policy.yaml"];
        let key = |mount, config_map| runner(&command, mount, config_map).unwrap().key;
        let (folder, plain) = (json!({"name": "v", "mountPath": "/etc/p/"}), json!({"name": "c"}));
        assert_eq!(key(folder.clone(), plain.clone()), "policy.yaml");
        assert_eq!(key(folder, json!({"name": "c", "items": [{"key": "k", "path": "policy.yaml"}]})), "k");
        assert_eq!(key(json!({"name": "v", "mountPath": "/etc/p/policy.yaml", "subPath": "s"}), plain), "s");
    }

    #[test]
    fn only_a_descheduler_that_is_not_dry_evicts() {
        let activity = |program, dry_run| {
            let command = [program, "--policy-config-file=/p/f", dry_run];
            runner(&command, json!({"name": "v", "mountPath": "/p"}), json!({"name": "c"}))
                .map(|it| it.activity)
        };
        assert_eq!(activity("descheduler", "--dry-run"), Some(Activity::Idle));
        assert_eq!(activity("descheduler", "--dry-run=true"), Some(Activity::Idle));
        assert_eq!(activity("descheduler", "--dry-run=false"), Some(Activity::Evicting));
        assert_eq!(activity("descheduler", "--dry-run=1"), Some(Activity::Idle));
        assert_eq!(activity("kube-scheduler", "-v=1"), None);
    }

    #[test]
    fn flags_are_read_as_the_running_process_reads_them() {
        let status = "--status-configmap=$(POD_NAMESPACE)/status";
        let command = ["descheduler", "--policy-config-file=/p/f", "--dry-run", "--dry-run=false", status];
        let found = runner(&command, json!({"name": "v", "mountPath": "/p"}), json!({"name": "c"})).unwrap();
        assert_eq!((found.activity, found.status), (Activity::Evicting, Some("ns/status".into())));
    }
}
