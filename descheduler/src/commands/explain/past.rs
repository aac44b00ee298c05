//! `descheduler explain --at` and `--since`

use anyhow::{Context, Result, bail, ensure};
use descheduler_core::{
    framework::Registry,
    model::{Cluster, Key, Kind},
    policy::Policy,
    preview::past::{Question, Subject, When},
    record::Logbook,
};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Args, Type, find, tenant};
use crate::{
    commands::{Exit, input, live::Live, output::Terminal},
    measure, report, watch,
};

const KINDS: [Kind; 3] = [Kind::Node, Kind::VirtualMachineInstance, Kind::VirtualMachineInstanceMigration];

pub async fn run(
    args: &Args,
    when: When,
    live: &Live<'_>,
    registry: &Registry,
    terminal: &Terminal,
) -> Result<Exit> {
    let (now, endpoint) = (Timestamp::now(), args.sources.monitoring.find(live).await);
    let (mut policy, only_namespace, subject, cluster, logbook);
    if live.is_tenant().await {
        let vm = tenant::own_key(args, live)?;
        cluster = live.read_namespace(&vm.namespace).await?;
        (policy, logbook) = (Policy::default(), Logbook::of_migrations(&cluster, now));
        (only_namespace, subject) = (Some(vm.namespace.clone()), Subject::Vm(vm));
    } else {
        cluster = watch::read_once(&live.client, KINDS, "", |_, _| {}).await?;
        (only_namespace, subject) = (None, subject_of(args, &cluster, &live.config.default_namespace)?);
        let installation = live.installation_if_any().await;
        let installed = installation.as_ref().filter(|_| args.sources.policy.is_none());
        policy = installed
            .map(|it| it.settings(endpoint.url(), registry, terminal))
            .transpose()?
            .unwrap_or_default()
            .policy;
        logbook = live
            .logbook(installation.as_ref())
            .await
            .map(|stored| stored.with_present(&cluster))
            .unwrap_or_else(|| Logbook::of_migrations(&cluster, now));
    }
    if let Some(source) = &args.sources.policy {
        policy = input::policy::read(source)?.check(endpoint.url(), registry, terminal)?.policy;
    }
    let question = Question { subject, when, now, only_namespace };
    question.periods()?;
    let named = endpoint
        .choose(&policy)
        .context("the past is read from Prometheus, and none was found; pass --prometheus-url")?;
    terminal.working("Reading the past");
    let source = endpoint.source(live, &policy, Some(&named));
    let past = measure::recall(&source, &question, &cluster, policy.cpu_limit(), &logbook).await;
    let past = past.map_err(|error| endpoint.advising(error, &named))?;
    terminal
        .present(&args.presentation, &past, || report::past(&live.address(), &past, &TimeZone::system()))?;
    Ok(Exit::Done)
}

/// What it names may be gone by now.
fn subject_of(args: &Args, cluster: &Cluster, usual_namespace: &str) -> Result<Subject> {
    let (subject, namespace) = (args.subject.join("/"), args.namespace.as_deref());
    let (kind, key) = Type::readings(&subject).swap_remove(0);
    let is_running = cluster.vms().any(|vm| vm.key.name == key.name);
    let (kind, key) = match find(cluster, &subject, namespace, usual_namespace) {
        Ok(found) => found,
        // It fits several.
        Err(error)
            if is_running && key.namespace.is_empty() && namespace.is_none() && kind != Some(Type::Pod) =>
        {
            return Err(error);
        }
        Err(_) => (kind.unwrap_or(Type::Vm), key),
    };
    ensure!(!key.name.is_empty(), "name a VM or a node");
    match kind {
        Type::Pod => bail!("the past can be asked of a VM or a node; name the pod's node"),
        Type::Node => Ok(Subject::Node(key.name)),
        Type::Vm if key.namespace.is_empty() => {
            Ok(Subject::Vm(Key::new(namespace.unwrap_or(usual_namespace), key.name)))
        }
        Type::Vm => Ok(Subject::Vm(key)),
    }
}
