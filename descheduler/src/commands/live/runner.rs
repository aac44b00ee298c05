//! Reads how a descheduler is run off the flags and volumes of its pod.

use std::path::Path;

use descheduler_core::{duration::GoDuration, model::Key};
use jiff::SignedDuration;
use serde_json::Value;

use super::{items, text};
use crate::flags::{LEASE_NAME, LEASE_NAMESPACE};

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

/// What a descheduler's pod template says.
#[derive(Debug, PartialEq)]
pub(super) struct Runner {
    pub config_map: Key,
    pub key: String,
    pub status: Option<Key>,
    pub activity: Activity,
    pub interval: Option<SignedDuration>,
    pub pod: Pod,
}

impl Runner {
    pub fn of(object: &Value, pod_spec: &str, is_lasting: bool) -> Option<Self> {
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
