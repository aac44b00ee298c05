//! The placement webhook against the real API server and scheduler. With `E2E_KUBEVIRT_BIN` set, the
//! launchers are KubeVirt's own.

mod installs;
mod patches;
mod rights;

use e2e::demo::Narrator;
use e2e::faults;
use e2e::kubevirt::monday::{self, NAMESPACE, PLACED_ON};
use e2e::kubevirt::{KubeVirt, Vm};
use e2e::prelude::*;

const KINDS: &str = "mutatingwebhookconfigurations,services,secrets,roles,rolebindings,clusterroles,\
                     clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings";

async fn nothing_is_left(cluster: &Cluster) -> Result<()> {
    eventually("nothing of the webhook is left", async || {
        let all = cluster.kubectl(&["get", KINDS, "--all-namespaces", "-o", "name"]).await?;
        let left: Vec<_> = all.lines().filter(|name| name.ends_with("-placement")).collect();
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_lands_where_chosen_and_turning_it_off_leaves_nothing() -> Result<()> {
    let kubevirt = monday::story(&Narrator::default()).await?;
    let cluster = kubevirt.cluster();
    let descheduler = cluster.descheduler_process().await?;
    eventually("the metric has every landing", async || {
        let agreed =
            descheduler.metric("descheduler_placement_landings_total", &[("host", "Chosen")]).await?;
        ensure!(agreed >= 95.0, "it has {agreed}");
        Ok(())
    })
    .await?;
    steers_only_migrations_that_name_no_host(&kubevirt).await?;
    starts_a_vm_though_a_policy_refuses_our_patch(&kubevirt).await?;
    rights::of_the_operator(cluster).await?;
    let account = format!("{OPERATOR_NAMESPACE}:openshift-descheduler-operand");
    rights::of_the_descheduler(cluster, &account).await?;

    let mut spec = monday::spec(cluster, "Automatic");
    spec["virtualMachines"]["placement"] = false.into();
    cluster.configure(spec).await?;
    nothing_is_left(cluster).await?;
    rights::to_make_the_secret(cluster).await
}

async fn steers_only_migrations_that_name_no_host(kubevirt: &KubeVirt) -> Result<()> {
    let chosen_and_host = async |vm: &str, to: Option<&str>| {
        let before = kubevirt.launcher(vm).await?;
        kubevirt.migrate(NAMESPACE, vm, to).await?;
        kubevirt.settled().await?;
        let pod = kubevirt.launcher(vm).await?;
        ensure!(pod.uid() != before.uid(), "{vm} has not moved");
        Ok((pod["metadata"]["annotations"][PLACED_ON].clone(), pod["spec"]["nodeName"].clone()))
    };
    let (chosen, host) = chosen_and_host("desktop-0", None).await?;
    ensure!(chosen == host && host != "n1", "{chosen} was chosen, and it is on {host}");
    let aimed = chosen_and_host("desktop-0", Some("n1")).await?;
    ensure!(aimed == (Value::Null, json!("n1")), "{aimed:?}");
    Ok(())
}

async fn starts_a_vm_though_a_policy_refuses_our_patch(kubevirt: &KubeVirt) -> Result<()> {
    let cluster = kubevirt.cluster();
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": format!("!('{PLACED_ON}' in object.metadata.?annotations.orValue({{}}))")}],
    });
    let binding = json!({"policyName": "strict", "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        let version = "admissionregistration.k8s.io/v1";
        cluster
            .apply(json!({"apiVersion": version, "kind": kind, "metadata": {"name": "strict"}, "spec": spec}))
            .await?;
    }
    let marked = format!("--annotations={PLACED_ON}=n1");
    eventually("the policy is in force", async || {
        let answer = cluster.kubectl(&["run", "probe", "--image=probe", &marked, "--dry-run=server"]).await;
        ensure!(answer.is_err_and(|error| error.to_string().contains("'strict'")));
        Ok(())
    })
    .await?;
    kubevirt.start([Vm::new(NAMESPACE, "refused-once")]).await?;
    let retries = [("outcome", "Retry")];
    ensure!(
        cluster.descheduler_process().await?.metric("descheduler_placement_answers_total", &retries).await?
            >= 1.0
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn vms_start_in_time_while_the_descheduler_is_killed_frozen_or_not_trusted() -> Result<()> {
    println!("{}", faults::placement::soak(1, Duration::ZERO).await?);
    Ok(())
}
