//! The descheduler's Deployment.

use descheduler_core::resource::{KeyReference, PodSettings, PsiMachineConfig};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{KeyToPath, PodSpec, ResourceRequirements, SecretVolumeSource, Volume},
    },
    apimachinery::pkg::util::intstr::IntOrString::Int,
};
use kube::api::ObjectMeta;

use super::{Inputs, console, uses_service_ca};
use crate::{
    builders::{self, CRITICAL, DESCHEDULER_PORT, REQUIRED_SCC, config_map_volume, descheduler_labels},
    catalog,
    rights::DESCHEDULER_LEASE,
};

pub const SERVING_SECRET: &str = "kube-descheduler-serving-cert";
const CONTAINER: &str = "openshift-descheduler";
const OPT_OUT: (&str, &str) = ("descheduler.alpha.kubernetes.io/evict", "false");

/// A volume, mounted at `/<name>`, and the flags that name files in it.
struct Mount<'a> {
    volume: Volume,
    files: Vec<(&'static str, &'a str)>,
}

pub fn body(inputs: &Inputs) -> Deployment {
    let (mounts, port) = (mounts(inputs), || Int(DESCHEDULER_PORT.into()));
    let mut container =
        builders::descheduler_container(CONTAINER, inputs.image, args(inputs, &mounts), port());
    let volumes: Vec<Volume> = mounts.into_iter().map(|mount| mount.volume).collect();
    container.volume_mounts =
        volumes.iter().map(|it| Some(builders::read_only(it, format!("/{}", it.name)))).collect();
    container.readiness_probe = builders::probe("/healthz", port(), 5, None);
    container.ports.iter_mut().flatten().for_each(|port| port.protocol = Some("TCP".into()));

    let pod = customized(builders::descheduler_pod(catalog::ACCOUNT.name, container, volumes), inputs);
    // Without that priority the descheduler could evict itself.
    let opt_out = (pod.priority_class_name.as_deref() != Some(CRITICAL)).then_some(OPT_OUT);
    let annotations = inputs.setup.revision.annotations().into_iter().chain([REQUIRED_SCC]).chain(opt_out);
    let annotations = builders::map(annotations);
    // The old pod is told to stop first. Recreate would wait for ever for one on a dead node;
    // the Lease keeps the two apart instead.
    let rolling_update =
        Some(RollingUpdateDeployment { max_surge: Some(Int(0)), max_unavailable: Some(Int(1)) });
    let spec = DeploymentSpec {
        revision_history_limit: Some(2),
        strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update }),
        ..builders::deployment(builders::template(descheduler_labels(), annotations, pod))
    };
    Deployment {
        metadata: ObjectMeta { labels: descheduler_labels(), ..Default::default() },
        spec,
        status: None,
    }
}

/// The pod with what `spec.pod` asks for.
fn customized(mut pod: PodSpec, Inputs { setup, facts, .. }: &Inputs) -> PodSpec {
    let PodSettings {
        priority_class_name, node_selector, tolerations, resources, image_pull_secrets, ..
    } = setup.spec.pod.clone().unwrap_or_default();
    let may_be_critical = facts.is_openshift() || facts.namespace == "kube-system";
    let default = pod.priority_class_name.filter(|_| may_be_critical);
    pod.priority_class_name = priority_class_name.or(default).and_then(unless_empty);
    pod.node_selector = unless_empty(node_selector);
    pod.tolerations = unless_empty(tolerations);
    pod.image_pull_secrets = unless_empty(image_pull_secrets);
    if let (Some(wanted), Some(container)) = (resources, pod.containers.first_mut()) {
        let (requests, limits) = (unless_empty(wanted.requests), unless_empty(wanted.limits));
        container.resources = Some(ResourceRequirements { requests, limits, claims: None });
    }
    pod
}

fn unless_empty<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn mounts<'a>(Inputs { setup, facts, .. }: &Inputs<'a>) -> Vec<Mount<'a>> {
    let secret = |name: &str, secret: &str| {
        let source = SecretVolumeSource { secret_name: Some(secret.into()), ..Default::default() };
        Volume { name: name.into(), secret: Some(source), ..Default::default() }
    };
    let key = |reference: &'a KeyReference, default| reference.key.as_deref().unwrap_or(default);
    let mut mounts = Vec::new();
    let mut mount = |volume, files| mounts.push(Mount { volume, files });

    let policy = config_map_volume("policy-dir", catalog::POLICY.name, None);
    mount(policy, vec![("policy-config-file", "policy.yaml")]);
    // Elsewhere the descheduler signs its own certificate.
    if facts.is_openshift() {
        let files = vec![("tls-cert-file", "tls.crt"), ("tls-private-key-file", "tls.key")];
        mount(secret("certs-dir", SERVING_SECRET), files);
        if setup.has_console() {
            mount(secret("console-certs", console::SERVING_SECRET), vec![("console-cert-dir", "")]);
        }
    }
    let prometheus = setup.spec.prometheus.as_ref().filter(|_| setup.reads_prometheus());
    if let Some(token) = prometheus.and_then(|it| it.token_secret.as_ref()) {
        mount(secret("prometheus-token", &token.name), vec![("prometheus-token-file", key(token, "token"))]);
    }
    if let Some(password) = prometheus.and_then(|it| Some(&it.basic_auth.as_ref()?.password_secret)) {
        let files = vec![("prometheus-password-file", key(password, "password"))];
        mount(secret("prometheus-password", &password.name), files);
    }
    let mut trust = |config_map, items, file| {
        mount(config_map_volume("prometheus-ca", config_map, items), vec![("prometheus-ca-file", file)]);
    };
    if let Some(ca) = prometheus.and_then(|it| it.ca_config_map.as_ref()) {
        trust(&ca.name, None, key(ca, "ca.crt"));
    }
    if uses_service_ca(setup, facts) {
        // Naming the key holds the pod back until OpenShift has filled it in.
        let file = "service-ca.crt";
        let item = KeyToPath { key: file.into(), path: file.into(), ..Default::default() };
        trust(catalog::SERVICE_CA.name, Some(vec![item]), file);
    }
    mounts
}

fn args(Inputs { setup, facts, .. }: &Inputs, mounts: &[Mount]) -> Vec<String> {
    let namespace = &facts.namespace;
    let files = mounts.iter().flat_map(|Mount { volume, files }| {
        files.iter().map(|(flag, file)| format!("--{flag}=/{}/{file}", volume.name))
    });
    let fixed = [
        format!("--policy-hash={}", setup.revision.policy_hash),
        format!("--status-configmap={namespace}/{}", catalog::REPORT.name),
        format!("--resource={namespace}/{}", descheduler_core::resource::NAME),
        "--leader-elect=true".to_owned(),
        format!("--leader-elect-resource-namespace={namespace}"),
        format!("--leader-elect-resource-name={DESCHEDULER_LEASE}"),
        "--leader-elect-lease-duration=30s".to_owned(),
        "--leader-elect-renew-deadline=20s".to_owned(),
        "--leader-elect-retry-period=2s".to_owned(),
        "--logging-format=text".to_owned(),
    ];
    let may_reboot = setup.reads_pressure()
        && facts.has_machine_configs()
        && setup.spec.psi_machine_config.unwrap_or_default() == PsiMachineConfig::Auto;
    let console = if setup.has_console() { console::flags(facts) } else { Vec::new() };
    let blockers = may_reboot.then(|| "--report-drain-blockers".to_owned());
    let webhook =
        setup.places_vms().then(|| format!("--placement-webhook={namespace}/{}", catalog::WEBHOOK.name));
    files
        .chain(fixed)
        .chain(blockers)
        .chain(webhook)
        .chain(console)
        .chain(setup.configuration.flags.iter().cloned())
        .collect()
}
