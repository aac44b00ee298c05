//! What the caller and the installed descheduler may do.
//!
//! An access review is a question that is sent by POST. The API server answers it, and stores nothing.

use std::fmt::{self, Display};

use descheduler_core::{
    model::{Access, Key, Kind},
    policy::Policy,
    resource::PLATFORM_PROMETHEUS,
};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use serde_json::{Value, json};

use super::{Finding, Level, Setup, View};
use crate::{
    api,
    commands::live::{Activity, Installation, Live, Pod},
    measure::reads_metrics_api,
};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1";
const REVIEWS_AT_ONCE: usize = 8;
const READ: &[&str] = &["list", "watch"];

/// Some verbs on one resource, and what is lost without them.
#[derive(Clone, Debug)]
struct Right {
    verbs: Vec<&'static str>,
    group: &'static str,
    /// With its subresource, if it has one.
    resource: &'static str,
    /// Either part may be empty, to mean all.
    object: Key,
    level: Level,
    loss: &'static str,
}

impl Right {
    fn new(verbs: &[&'static str], group: &'static str, resource: &'static str) -> Self {
        Self { verbs: verbs.to_vec(), group, resource, object: Key::global(""), level: Level::Note, loss: "" }
    }

    fn on(self, object: &Key) -> Self {
        Self { object: object.clone(), ..self }
    }

    fn or_else(self, level: Level, loss: &'static str) -> Self {
        Self { level, loss, ..self }
    }

    fn to_read(kind: Kind, verbs: &[&'static str], view: &View) -> Self {
        let right = Self::new(verbs, kind.group(), kind.plural());
        match kind {
            _ if kind.is_essential() => right.or_else(Level::Problem, "nothing can be planned"),
            Kind::VirtualMachineInstance | Kind::PodDisruptionBudget if view.has_kubevirt() => {
                right.or_else(Level::Problem, "no VM is moved")
            }
            Kind::VirtualMachine => {
                right.or_else(Level::Warning, "their levels are not seen, and VMs may not move")
            }
            _ => right.or_else(Level::Warning, "plans are made without them"),
        }
    }
}

impl Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verbs, group, resource, object, .. } = self;
        write!(f, "{} {resource}", verbs.join(" or "))?;
        [(" named ", &*object.name), (" of the API group ", group), (" in ", &object.namespace)]
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .try_for_each(|(label, value)| write!(f, "{label}{value}"))
    }
}

pub async fn check(live: &Live<'_>, setup: &Setup, view: &View) -> Vec<Finding> {
    let mut findings = of_caller(&live.client, view).await;
    if let Some(installation) = &setup.installation {
        findings.extend(of_workload(live, installation, &setup.settings.policy, view).await);
    }
    findings
}

async fn of_caller(client: &Client, view: &View) -> Vec<Finding> {
    let hidden = Kind::ALL.iter().filter(|kind| view.access(**kind) == Access::Forbidden);
    let mut findings: Vec<Finding> = hidden
        .map(|kind| {
            let right = Right::to_read(*kind, &["list"], view);
            let message = format!("You may not {right}, so in your commands {}", right.loss);
            right.level.finding(message, "Ask for a ClusterRole with that right.")
        })
        .collect();
    if findings.is_empty() {
        findings.push(Finding::ok("You may read all that a plan needs"));
    }
    let mut to_act = to_move(view);
    to_act.extend([Right::new(&["watch"], "", "pods"), Right::new(&["watch", "patch"], "", "nodes")]);
    findings.push(match lacking(client, None, to_act).await {
        Ok(lacking) if lacking.is_empty() => {
            Finding::ok("You may move workloads, with `apply` and `evacuate`")
        }
        Ok(lacking) => {
            let lacking: Vec<String> = lacking.iter().map(Right::to_string).collect();
            let remedy = "Ask for these rights only if you mean to run `apply` or `evacuate`.";
            Level::Note.finding(format_args!("You may not {}", lacking.join("; ")), remedy)
        }
        Err(error) => Level::Unknown.finding(
            format_args!("Cannot ask what you may change: {error}"),
            "Ask for create on selfsubjectaccessreviews, which every user has by default.",
        ),
    });
    findings
}

async fn of_workload(
    live: &Live<'_>,
    installation: &Installation,
    policy: &Policy,
    view: &View,
) -> Vec<Finding> {
    let unknown = |why: &dyn Display, remedy| {
        vec![
            Level::Unknown
                .finding(format_args!("The descheduler's own rights were not checked: {why}"), remedy),
        ]
    };
    let pod = match live.pod_of(installation).await {
        Ok(Some(pod)) => pod,
        Ok(None) => {
            let message = "This operator has deployed no descheduler, whose rights could be checked";
            return vec![Level::Note.finding(message, "Run this again once it has.")];
        }
        Err(error) => return unknown(&error, "Run this as someone who may get its Deployment."),
    };
    let account = &pod.account;
    let needed = of_policy(policy, installation, &pod, view);
    match lacking(&live.client, Some(account), needed).await {
        Err(error) => unknown(&error, "Run this as someone who may create subjectaccessreviews."),
        Ok(lacking) if lacking.is_empty() => {
            vec![Finding::ok(format_args!(
                "The descheduler's account {account} has every right that it needs"
            ))]
        }
        Ok(lacking) => {
            let remedy = match installation.resource() {
                Some(_) => "The operator grants that once it runs this policy, so see that it is well.",
                None => "Add that right to its roles, or install this release's chart or manifests again.",
            };
            let finding = |right: Right| {
                let message =
                    format!("The descheduler's account {account} may not {right}, so {}", right.loss);
                right.level.finding(message, remedy)
            };
            lacking.into_iter().map(finding).collect()
        }
    }
}

fn to_move(view: &View) -> Vec<Right> {
    let mut rights = vec![
        Right::new(&["create"], "", "pods/eviction").or_else(Level::Problem, "it cannot evict"),
        Right::new(&["create", "patch"], "events.k8s.io", "events")
            .or_else(Level::Warning, "its moves leave no events"),
    ];
    if view.has_kubevirt() {
        rights.extend([
            Right::new(&["create", "delete"], "kubevirt.io", Kind::VirtualMachineInstanceMigration.plural())
                .or_else(Level::Warning, "it cannot aim a migration at a host, or cancel one"),
            Right::new(&["update"], "subresources.kubevirt.io", "virtualmachineinstances/evacuate")
                .or_else(Level::Warning, "it cannot cancel an evacuation that keeps failing"),
        ]);
    }
    rights
}

fn of_policy(policy: &Policy, installation: &Installation, pod: &Pod, view: &View) -> Vec<Right> {
    let needs = policy.needs();
    let read = Kind::ALL.iter().filter(|kind| kind.is_essential() || needs.kinds.contains(kind));
    let served = read.filter(|kind| view.access(**kind) != Access::Absent);
    let mut rights: Vec<Right> = served.map(|kind| Right::to_read(*kind, READ, view)).collect();
    let is_idle = installation.activity == Activity::Idle;
    // One that only reports does not miss them yet.
    let cap = if is_idle { Level::Warning } else { Level::Problem };
    rights.extend(to_move(view).into_iter().map(|right| Right { level: right.level.min(cap), ..right }));
    if policy.document().soft_tainter && !is_idle {
        rights.push(Right::new(&["patch"], "", "nodes").or_else(Level::Warning, "it sets no soft taints"));
    }
    let blind = |right: Right| right.or_else(Level::Problem, "it cannot measure load");
    if reads_metrics_api(policy) {
        rights.extend(["nodes", "pods"].map(|it| blind(Right::new(&["list"], "metrics.k8s.io", it))));
    }
    let token = policy.prometheus().and_then(|it| Some(&it.auth_token.as_ref()?.secret_reference));
    let login = policy.prometheus().and(policy.document().prometheus_client.basic_auth.as_ref());
    for secret in token.into_iter().chain(login.and_then(|it| it.secret_reference.as_ref())) {
        let secret = Key::new(&*secret.namespace, &*secret.name);
        rights.push(blind(Right::new(&["get"], "", "secrets").on(&secret)));
    }
    if policy.prometheus().is_some_and(|it| it.url == PLATFORM_PROMETHEUS) {
        let api = Key::new("openshift-monitoring", "k8s");
        rights.push(blind(Right::new(&["get"], "monitoring.coreos.com", "prometheuses/api").on(&api)));
    }
    if let Some(status) = &installation.status {
        let right = Right::new(&["get", "patch"], "", "configmaps").on(status);
        rights.push(right.or_else(Level::Problem, "it cannot keep its status and history"));
    }
    if let Some(home) = installation.status.as_ref().map(|status| Key::new(status.namespace.clone(), "")) {
        let own = |kind: Kind| Right::new(READ, kind.group(), kind.plural()).on(&home);
        if installation.resource().is_some() {
            rights.push(own(Kind::KubeDescheduler).or_else(cap, "it cannot tell that it may move things"));
        }
        if view.access(Kind::MoveApproval) != Access::Absent {
            rights.push(own(Kind::MoveApproval).or_else(Level::Warning, "it sees no approval"));
        }
    }
    if let Some(lease) = &pod.lease {
        let right = Right::new(&["get", "patch"], "coordination.k8s.io", "leases").on(lease);
        rights.push(right.or_else(Level::Problem, "it never becomes the leader"));
    }
    rights
}

/// Those of the rights that a service account or else the caller lacks, each with only the verbs that it lacks.
async fn lacking(
    client: &Client,
    account: Option<&Key>,
    rights: Vec<Right>,
) -> Result<Vec<Right>, api::Error> {
    let narrow = async |right: Right| {
        let mut verbs = Vec::new();
        for verb in &right.verbs {
            if !may(client, account, verb, &right).await? {
                verbs.push(*verb);
            }
        }
        Ok::<_, api::Error>((!verbs.is_empty()).then_some(Right { verbs, ..right }))
    };
    let answers: Vec<_> = stream::iter(rights).map(narrow).buffered(REVIEWS_AT_ONCE).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

async fn may(client: &Client, account: Option<&Key>, verb: &str, right: &Right) -> Result<bool, api::Error> {
    let (resource, subresource) = right.resource.split_once('/').unwrap_or((right.resource, ""));
    let mut spec = json!({"resourceAttributes": {
        "verb": verb, "group": right.group, "resource": resource, "subresource": subresource,
        "namespace": right.object.namespace, "name": right.object.name,
    }});
    if let Some(Key { namespace, name }) = account {
        spec["user"] = json!(format!("system:serviceaccount:{namespace}:{name}"));
        spec["groups"] = json!([
            "system:authenticated",
            "system:serviceaccounts",
            format!("system:serviceaccounts:{namespace}")
        ]);
    }
    let path = format!("{REVIEWS}/{}subjectaccessreviews", if account.is_some() { "" } else { "self" });
    let answer = api::write(client, http::Method::POST, &path, &json!({"spec": spec})).await?;
    let answer: Value = serde_json::from_slice(&answer).map_err(api::Error::malformed)?;
    Ok(answer["status"]["allowed"] == true)
}
