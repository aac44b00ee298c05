//! What the chart makes of its values. No cluster is needed.

use std::process::Command;

use e2e::paths;
use e2e::prelude::*;

use crate::examples::means_a_policy;
use crate::support::*;

pub struct Release(Vec<Value>);

impl Release {
    fn only(&self, kind: &str) -> &Value {
        let found: Vec<_> = self.0.iter().filter(|object| object["kind"] == kind).collect();
        assert_eq!(found.len(), 1, "objects of kind {kind}");
        found[0]
    }

    fn pod(&self) -> &Value {
        let paths = ["/spec/template", "/spec/jobTemplate/spec/template"];
        self.0.iter().find_map(|object| paths.iter().find_map(|path| object.pointer(path))).expect("no pod")
    }

    fn container(&self) -> &Value {
        &self.pod()["spec"]["containers"][0]
    }

    fn policy(&self) -> Option<&str> {
        self.0.iter().find_map(|object| object["data"]["policy.yaml"].as_str())
    }
}

/// Renders the release `one` in the namespace `tools`.
pub fn render(values: &str) -> Result<Release> {
    render_with(&[&format!("--set=image.repository={REPOSITORY}")], values)
}

fn render_with(flags: &[&str], values: &str) -> Result<Release> {
    Ok(Release(serde_saphyr::from_multiple(&template(flags, values)?)?))
}

fn template(flags: &[&str], values: &str) -> Result<String> {
    let home = tempfile::tempdir()?;
    std::fs::write(home.path().join("values.yaml"), values)?;
    let mut helm = Command::new(paths::tool("helm")?);
    helm.env_clear().env("HOME", home.path()).current_dir(home.path());
    helm.args(["template", "one", &path("manifests/chart"), "-n", "tools", "-f", "values.yaml"]).args(flags);
    stdout(helm.output()?)
}

#[test]
fn names_selectors_and_tag_follow_the_go_chart() -> Result<()> {
    let release = render("kind: Deployment\npodLabels: {team: a, app.kubernetes.io/name: other}")?;
    let deployment = release.only("Deployment");
    let selector = json!({"app.kubernetes.io/name": "descheduler", "app.kubernetes.io/instance": "one"});
    assert_eq!(deployment.key(), "tools/one-descheduler");
    assert_eq!(deployment["spec"]["selector"]["matchLabels"], selector);
    assert_eq!(release.pod()["metadata"]["labels"]["app.kubernetes.io/name"], "descheduler");
    assert_eq!(release.container()["image"], format!("{REPOSITORY}:v{}", env!("CARGO_PKG_VERSION")));

    assert_eq!(render("nameOverride: 'on'")?.only("CronJob").name(), "one");
    assert_eq!(render("fullnameOverride: x\nnamespaceOverride: z")?.only("CronJob").key(), "z/x");
    assert_eq!(render("serviceAccount: {create: false}")?.pod()["spec"]["serviceAccountName"], "default");
    Ok(())
}

#[test]
fn options_become_flags_as_they_are_written() -> Result<()> {
    let release = render(
        "kind: Deployment
statusConfigMap: {enabled: false}
cmdOptions: {dry-run: null, client-connection-burst: 2000000, otel-sample-rate: 0.5, vmodule: 'a: #b', disable-metrics: false}
leaderElection: {enabled: true, leaseDuration: 15s, resourceNamescape: locks}",
    )?;
    let expected = json!([
        "--policy-config-file=/policy-dir/policy.yaml",
        "--descheduling-interval=5m",
        "--client-connection-burst=2000000",
        "--disable-metrics=false",
        "--dry-run",
        "--otel-sample-rate=0.5",
        "--v=3",
        "--vmodule=a: #b",
        "--leader-elect=true",
        "--leader-elect-resource-namespace=locks",
        "--leader-elect-resource-name=descheduler",
        "--leader-elect-lease-duration=15s",
    ]);
    assert_eq!(release.container()["args"], expected);
    assert_eq!(release.only("Role").namespace(), "locks");
    Ok(())
}

#[test]
fn values_are_passed_through_with_their_zeros() -> Result<()> {
    let release = render(
        "successfulJobsHistoryLimit: 0
ttlSecondsAfterFinished: 2592000
startingDeadlineSeconds: 0
timeZone: Etc/UTC
jobLabels: {job: b}
imagePullSecrets:
automountServiceAccountToken: false
extraServiceAccountVolumes: [{name: token, emptyDir: {}}]
extraServiceAccountVolumeMounts: [{name: token, mountPath: /token}]
tolerations: [{operator: Exists}]
securityContext: {runAsUser: 1000}",
    )?;
    let (spec, pod) = (&release.only("CronJob")["spec"], &release.pod()["spec"]);
    assert_eq!((&spec["successfulJobsHistoryLimit"], &spec["timeZone"]), (&json!(0), &json!("Etc/UTC")));
    assert_eq!((spec.get("failedJobsHistoryLimit"), spec.get("startingDeadlineSeconds")), (None, None));
    assert_eq!(spec["jobTemplate"]["spec"]["ttlSecondsAfterFinished"], 2592000);
    assert_eq!(spec["jobTemplate"]["metadata"]["labels"]["job"], "b");
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
    assert_eq!([&pod["volumes"][1]["name"], &release.container()["volumeMounts"][1]["name"]], ["token"; 2]);
    assert_eq!(release.container()["securityContext"]["runAsUser"], 1000);

    let release =
        render("kind: Deployment\nreplicas: 0\npodDisruptionBudget: {enabled: true, maxUnavailable: 50%}")?;
    let budget = &release.only("PodDisruptionBudget")["spec"];
    assert_eq!(release.only("Deployment")["spec"]["replicas"], 0);
    assert_eq!((budget.get("minAvailable"), text(&budget["maxUnavailable"])), (None, "50%"));
    Ok(())
}

#[test]
fn the_policy_is_templated_rolls_the_pods_and_may_be_left_to_the_user() -> Result<()> {
    let default = render("")?;
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, default.policy().context("no policy")?)?;
    means_a_policy(&file.path().to_string_lossy())?;

    let own = render("deschedulerPolicy: {nodeSelector: 'pool={{ .Release.Name }}'}")?;
    assert!(own.policy().is_some_and(|policy| policy.contains("pool=one")), "{:?}", own.policy());
    assert_ne!(own.pod()["metadata"]["annotations"], default.pod()["metadata"]["annotations"]);
    assert_eq!(render("deschedulerPolicy: null")?.policy(), None);
    Ok(())
}

/// The pods that a policy evicts from a full node beside an empty one.
fn evicted_by(policy: &str) -> Result<Vec<String>> {
    let mut objects = Vec::new();
    for name in ["n1", "n2"] {
        let mut host = json!(node(name).size("4", "16Gi").label("host", name));
        host["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        objects.push(host);
    }
    for (name, mut spec) in [
        ("job", json!({"restartPolicy": "Never"})),
        ("pinned", json!({"nodeSelector": {"host": "n1"}})),
        ("scratch", json!({"volumes": [{"name": "data", "emptyDir": {}}]})),
        ("web", json!({})),
    ] {
        spec["nodeName"] = json!("n1");
        spec["containers"] = json!([{"name": "app", "resources": {"requests": {"cpu": "1"}}}]);
        let owner = json!({"kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
        let metadata = json!({"namespace": "shop", "name": name, "uid": name, "ownerReferences": [owner]});
        let status = json!({"phase": "Running"});
        objects.push(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}),
        );
    }
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("policy.yaml"), policy)?;
    std::fs::write(
        folder.path().join("cluster.json"),
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
    )?;
    let mut command = Command::new(paths::binary("descheduler")?);
    command.env_clear().current_dir(folder.path());
    command.args(["plan", "--cluster=cluster.json", "--policy=policy.yaml", "-o=json"]);
    let plan: Value = serde_json::from_str(&stdout(command.output()?)?)?;
    Ok(plan["evictions"].items().iter().map(|it| text(&it["workload"]["name"]).to_owned()).collect())
}

#[test]
fn no_default_policy_restarts_a_job_or_a_pinned_pod_or_loses_data() -> Result<()> {
    assert_eq!(evicted_by(render("")?.policy().context("no policy")?)?, ["web"]);
    let base = &documents("manifests/descheduler/base/policy.yaml")?[0];
    assert_eq!(evicted_by(text(&base["data"]["policy.yaml"]))?, ["web"]);
    Ok(())
}

#[test]
fn values_that_cannot_be_meant_are_refused_by_name() {
    let refusal =
        |rendered: Result<Release>| rendered.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(refusal(render_with(&[], "")).contains("set image.repository"));
    for (values, named) in [
        ("cmdOption: {dry-run: true}", "cmdOption"),
        ("dryRun: true", "dryRun"),
        ("shcedule: '0 3 * * *'", "shcedule"),
        ("Kind: Deployment", "Kind"),
        ("replicaCount: 0", "replicaCount"),
        ("maxNoOfPodsToEvictPerNode: 0", "maxNoOfPodsToEvictPerNode"),
        ("extraArgs: [--dry-run]", "extraArgs"),
        ("balancer: {cmdOptions: {dry-run: true}}", "balancer"),
        ("kind: DaemonSet", "/kind"),
        ("suspend: 'true'", "/suspend"),
        ("deschedulingInterval: 5 minutes", "/deschedulingInterval"),
        ("leaderElection: {enable: true}", "enable"),
        ("{kind: Deployment, replicas: 2}", "leaderElection.enabled"),
    ] {
        let refusal = refusal(render(values));
        assert!(refusal.contains(named), "{values}: {refusal:?}");
    }
}

#[test]
fn other_unknown_values_are_named_in_a_warning_and_change_nothing() -> Result<()> {
    let values = "podSecurityPolicy: {create: true}
annotations: {descheduler.alpha.kubernetes.io/evict: 'true'}
replicaCount: 1
dryRun: false
extraArgs: []
dnsPolicy: ClusterFirst
schedulerName: other
metrics: {serviceMonitor: {interval: 30s}}
image: {registry: elsewhere}";
    let image = format!("--set=image.repository={REPOSITORY}");
    let warning = r#"ignored them: "annotations", "dnsPolicy", "dryRun", "extraArgs", "image.registry", "metrics", "podSecurityPolicy", "replicaCount", "schedulerName""#;
    let rendered = template(&[&image], values)?;
    assert!(rendered.contains(warning), "{rendered}");
    assert_eq!(render(values)?.0, render("")?.0);
    assert!(!template(&[&image], "")?.contains("WARNING"));
    Ok(())
}

#[test]
fn the_pod_is_critical_only_where_that_is_sure_to_start_and_otherwise_opts_out() -> Result<()> {
    let (image, critical) = (format!("--set=image.repository={REPOSITORY}"), Some("system-cluster-critical"));
    for (flag, expected) in [
        ("--namespace=tools", None),
        ("--namespace=kube-system", critical),
        ("--api-versions=config.openshift.io/v1", critical),
        ("--set=priorityClassName=system-cluster-critical", critical),
        ("--set=namespaceOverride=kube-system,priorityClassName=null", None),
        ("--set=priorityClassName=high", Some("high")),
    ] {
        let release = render_with(&[&image, flag], "")?;
        assert_eq!(release.pod()["spec"]["priorityClassName"].as_str(), expected, "{flag}");
        let evict = &release.pod()["metadata"]["annotations"]["descheduler.alpha.kubernetes.io/evict"];
        assert_eq!(evict == "false", expected != critical, "{flag}");
    }
    Ok(())
}

#[test]
fn values_yaml_shows_every_key_that_the_schema_admits() -> Result<()> {
    let schema: Value =
        serde_json::from_str(&std::fs::read_to_string(path("manifests/chart/values.schema.json"))?)?;
    let values = &documents("manifests/chart/values.yaml")?[0];
    let undocumented: Vec<_> = schema["properties"]
        .as_object()
        .context("no properties")?
        .keys()
        .filter(|key| values.get(key).is_none())
        .collect();
    assert_eq!(undocumented, ["enabled", "global"]);
    Ok(())
}
