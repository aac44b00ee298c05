//! What the caller and the installed descheduler may do.

use std::fmt::{self, Display};

use descheduler_core::{
    model::{Access, Key, Kind},
    policy::Policy,
    resource::{
        NAME, PLATFORM_PROMETHEUS,
        rights::{self as shipped, Purpose},
    },
};
use descheduler_runtime::lease::OPERATOR_LEASE;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;

use super::{Finding, Level, Setup, VisibleCluster};
use crate::api::review::{self, ResourceAttributes};
use crate::{
    api,
    commands::live::{Activity, Installation, Live, Pod},
    measure::reads_metrics_api,
};

const REVIEWS_AT_ONCE: usize = 8;
const READ: &[&str] = &["list", "watch"];
const UNPLACED: &str = "it chooses no host for a VM that starts";
const BLIND: &str = "it cannot measure load";

/// Some verbs on one resource, and what is lost without them.
#[derive(Clone, Debug)]
struct NeededRight {
    verbs: Vec<&'static str>,
    group: &'static str,
    /// With its subresource, if it has one.
    resource: &'static str,
    /// Either part may be empty, to mean all.
    object: Key,
    level: Level,
    loss: &'static str,
}

impl NeededRight {
    fn new(verbs: &[&'static str], group: &'static str, resource: &'static str) -> Self {
        Self { verbs: verbs.to_vec(), group, resource, object: Key::global(""), level: Level::Note, loss: "" }
    }

    fn on(self, object: &Key) -> Self {
        Self { object: object.clone(), ..self }
    }

    fn or_else(self, level: Level, loss: &'static str) -> Self {
        Self { level, loss, ..self }
    }

    fn to_read(kind: Kind, verbs: &[&'static str], view: &VisibleCluster) -> Self {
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

impl From<shipped::Right> for NeededRight {
    fn from(right: shipped::Right) -> Self {
        Self::new(right.verbs, right.group, right.resource)
    }
}

impl Display for NeededRight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verbs, group, resource, object, .. } = self;
        write!(f, "{} {resource}", verbs.join(" or "))?;
        [(" named ", &*object.name), (" of the API group ", group), (" in ", &object.namespace)]
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .try_for_each(|(label, value)| write!(f, "{label}{value}"))
    }
}

pub async fn check(live: &Live<'_>, setup: &Setup, view: &VisibleCluster) -> Vec<Finding> {
    let mut findings = of_caller(&live.client, view).await;
    if let Some(installation) = &setup.installation {
        findings.extend(of_descheduler(live, installation, &setup.settings.policy, view).await);
    }
    findings
}

async fn of_caller(client: &Client, view: &VisibleCluster) -> Vec<Finding> {
    let hidden = Kind::ALL.iter().filter(|kind| view.access(**kind) == Access::Forbidden);
    let mut findings: Vec<Finding> = hidden
        .map(|kind| {
            let right = NeededRight::to_read(*kind, &["list"], view);
            let message = format!("You may not {right}, so in your commands {}", right.loss);
            right.level.finding(message, "Ask for a ClusterRole with that right.")
        })
        .collect();
    if findings.is_empty() {
        findings.push(Finding::ok("You may read all that a plan needs"));
    }
    let mut to_act = Vec::new();
    for right in [shipped::to_move(), shipped::to_observe()].concat() {
        if is_for_a_move(right.purpose, view) {
            to_act.push(NeededRight::from(right));
        }
    }
    to_act.extend([
        NeededRight::new(&["watch"], "", "pods"),
        NeededRight::new(&["watch", "patch"], "", "nodes"),
    ]);
    findings.push(match lacking(client, None, to_act).await {
        Ok(lacking) if lacking.is_empty() => {
            Finding::ok("You may move workloads, with `apply` and `evacuate`")
        }
        Ok(lacking) => {
            let lacking: Vec<String> = lacking.iter().map(NeededRight::to_string).collect();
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

async fn of_descheduler(
    live: &Live<'_>,
    installation: &Installation,
    policy: &Policy,
    view: &VisibleCluster,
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
    let needed = Needs { policy, installation, pod: &pod, view }.rights();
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
            let finding = |right: NeededRight| {
                let message =
                    format!("The descheduler's account {account} may not {right}, so {}", right.loss);
                right.level.finding(message, remedy)
            };
            lacking.into_iter().map(finding).collect()
        }
    }
}

fn is_for_a_move(purpose: Purpose, view: &VisibleCluster) -> bool {
    match purpose {
        Purpose::Evict | Purpose::WriteEvents => true,
        Purpose::Migrate | Purpose::CancelEvacuation => view.has_kubevirt(),
        _ => false,
    }
}

/// What decides which rights a descheduler needs.
struct Needs<'a> {
    policy: &'a Policy,
    installation: &'a Installation,
    pod: &'a Pod,
    view: &'a VisibleCluster,
}

impl Needs<'_> {
    fn rights(&self) -> Vec<NeededRight> {
        let mut offered = [shipped::to_observe(), shipped::at_home()].concat();
        offered.extend(shipped::to_register_webhook());
        offered.extend(shipped::to_keep_certificate());
        if self.is_meant_to_move() {
            offered.extend(shipped::to_move());
            offered.extend(shipped::to_taint());
        }
        if self.installation.resource().is_some() {
            offered.extend(shipped::under_operator());
        }
        let mut rights: Vec<NeededRight> =
            offered.into_iter().filter_map(|right| self.weigh(right)).collect();
        rights.extend(to_query(self.policy));
        rights
    }

    /// One that only previews is given no right to move, from the moment that its resource says so.
    fn is_meant_to_move(&self) -> bool {
        let resource = self.installation.resource();
        self.installation.activity != Activity::Idle
            && resource.is_none_or(|resource| resource["spec"]["mode"] == "Automatic")
    }

    /// The right with its object and what is lost without it, or `None` if it would not be used.
    fn weigh(&self, shipped: shipped::Right) -> Option<NeededRight> {
        use Level::{Note, Problem, Warning};

        let (right, purpose) = (NeededRight::from(shipped), shipped.purpose);
        let (status, lease) = (self.installation.status.as_ref(), self.pod.lease.as_ref());
        let at_home = |name: &str| Some(Key::new(&*status?.namespace, name));
        match purpose {
            Purpose::Watch(Kind::KubeDescheduler) => {
                let level = if self.is_meant_to_move() { Problem } else { Warning };
                Some(right.on(&at_home("")?).or_else(level, "it cannot tell that it may move things"))
            }
            Purpose::Watch(kind) if self.view.access(kind) == Access::Absent => None,
            Purpose::Watch(Kind::MoveApproval) => {
                Some(right.on(&at_home("")?).or_else(Warning, "it sees no approval"))
            }
            Purpose::Watch(kind) => (kind.is_essential() || self.policy.needs().kinds.contains(&kind))
                .then(|| NeededRight::to_read(kind, READ, self.view)),
            Purpose::Measure => reads_metrics_api(self.policy).then(|| right.or_else(Problem, BLIND)),
            Purpose::WriteEvents => {
                self.is_meant_to_move().then(|| right.or_else(Warning, "its moves leave no events"))
            }
            Purpose::CheckScrapers => Some(right.or_else(Note, "its metrics name no workload")),
            Purpose::Evict => Some(right.or_else(Problem, "it cannot evict")),
            Purpose::Migrate | Purpose::CancelEvacuation if !self.view.has_kubevirt() => None,
            Purpose::Migrate => {
                Some(right.or_else(Warning, "it cannot aim a migration at a host, or cancel one"))
            }
            Purpose::CancelEvacuation => {
                Some(right.or_else(Warning, "it cannot cancel an evacuation that keeps failing"))
            }
            Purpose::Taint => {
                self.policy.document().soft_tainter.then(|| right.or_else(Warning, "it sets no soft taints"))
            }
            Purpose::RegisterWebhook => {
                Some(right.on(&Key::global(&*self.pod.webhook.as_ref()?.name)).or_else(Warning, UNPLACED))
            }
            Purpose::KeepCertificate => Some(right.on(self.pod.webhook.as_ref()?).or_else(Warning, UNPLACED)),
            Purpose::CreateLease => {
                let namespace = Key::new(&*lease?.namespace, "");
                Some(right.on(&namespace).or_else(Problem, "it cannot lead unless its Lease exists"))
            }
            Purpose::HoldLease => Some(right.on(lease?).or_else(Problem, "it never becomes the leader")),
            Purpose::KeepStatus => {
                Some(right.on(status?).or_else(Problem, "it cannot keep its status and history"))
            }
            Purpose::DeleteApprovals | Purpose::AnswerApprovals
                if self.view.access(Kind::MoveApproval) == Access::Absent =>
            {
                None
            }
            Purpose::AnswerApprovals => {
                Some(right.on(&at_home("")?).or_else(Note, "approvals get no status"))
            }
            Purpose::DeleteApprovals => Some(right.on(&at_home("")?).or_else(Note, "expired approvals stay")),
            Purpose::WatchOverOperator => {
                Some(right.on(&at_home(OPERATOR_LEASE)?).or_else(Warning, "it cannot see the operator stop"))
            }
            Purpose::ReportNoOperator => {
                Some(right.on(&at_home(NAME)?).or_else(Warning, "it cannot say that no operator runs"))
            }
        }
    }
}

/// The rights that a policy's own Prometheus calls for.
fn to_query(policy: &Policy) -> Vec<NeededRight> {
    let mut rights = Vec::new();
    let token = policy.prometheus().and_then(|it| Some(&it.auth_token.as_ref()?.secret_reference));
    let login = policy.prometheus().and(policy.document().prometheus_client.basic_auth.as_ref());
    for secret in token.into_iter().chain(login.and_then(|it| it.secret_reference.as_ref())) {
        let secret = Key::new(&*secret.namespace, &*secret.name);
        rights.push(NeededRight::new(&["get"], "", "secrets").on(&secret));
    }
    if policy.prometheus().is_some_and(|it| it.url == PLATFORM_PROMETHEUS) {
        let api = Key::new("openshift-monitoring", "k8s");
        rights.push(NeededRight::new(&["get"], "monitoring.coreos.com", "prometheuses/api").on(&api));
    }
    rights.into_iter().map(|right| right.or_else(Level::Problem, BLIND)).collect()
}

/// Those of the rights that a service account or else the caller lacks, each with only the verbs that it lacks.
async fn lacking(
    client: &Client,
    account: Option<&Key>,
    rights: Vec<NeededRight>,
) -> Result<Vec<NeededRight>, api::Error> {
    let narrow = async |right: NeededRight| {
        let mut verbs = Vec::new();
        for verb in &right.verbs {
            let NeededRight { group, resource, ref object, .. } = right;
            if !review::may(client, account, ResourceAttributes { verb, group, resource, object }).await? {
                verbs.push(*verb);
            }
        }
        Ok::<_, api::Error>((!verbs.is_empty()).then_some(NeededRight { verbs, ..right }))
    };
    let answers: Vec<_> = stream::iter(rights).map(narrow).buffered(REVIEWS_AT_ONCE).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}
