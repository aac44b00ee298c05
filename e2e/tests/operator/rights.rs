//! What the operator's account and the descheduler's can do, and what they cannot.

use e2e::machine_config::config;
use e2e::prelude::*;

use crate::support::*;

fn as_user(account: &str) -> String {
    format!("--as=system:serviceaccount:{OPERATOR_NAMESPACE}:{account}")
}

/// Waits until RBAC gives this answer to a question for `kubectl auth can-i`.
async fn may(cluster: &Cluster, account: &str, question: &str, expected: bool) -> Result<()> {
    let user = as_user(account);
    let mut args = vec!["auth", "can-i", &user];
    args.extend(question.split(' '));
    eventually(&format!("whether {account} may {question} is {expected}"), async || {
        let answer = cluster.kubectl(&args).await;
        ensure!(answer.is_ok() == expected, "{answer:?}");
        Ok(())
    })
    .await
}

/// Waits until the guard refuses a dry run by the operator with this message.
async fn is_refused(cluster: &Cluster, args: &[&str], message: &str) -> Result<()> {
    let user = as_user(OPERATOR_ACCOUNT);
    let args = [args, &["--dry-run=server", "-n", OPERATOR_NAMESPACE, &user]].concat();
    eventually(&format!("{args:?} is refused"), async || {
        let answer = cluster.kubectl(&args).await;
        ensure!(answer.as_ref().is_err_and(|error| error.to_string().contains(message)), "{answer:?}");
        Ok(())
    })
    .await
}

#[test]
fn only_in_automatic_mode_may_the_descheduler_move_anything() -> Result<()> {
    on_openshift(async |cluster, _| {
        let may_move = async |expected| {
            may(cluster, DESCHEDULER_ACCOUNT, "create pods --subresource=eviction", expected).await?;
            may(
                cluster,
                DESCHEDULER_ACCOUNT,
                "create virtualmachineinstancemigrations.kubevirt.io",
                expected,
            )
            .await?;
            may(cluster, DESCHEDULER_ACCOUNT, "patch nodes", expected).await
        };
        cluster.configure(for_vms(cluster, "Predictive", "query:vector(0)")).await?;
        may(cluster, DESCHEDULER_ACCOUNT, "list pods", true).await?;
        may_move(false).await?;
        for stop in [json!({"mode": "Predictive"}), json!({"evictionLimits": {"total": -1}})] {
            edit(cluster, json!({"mode": "Automatic"})).await?;
            may_move(true).await?;
            edit(cluster, stop).await?;
            may_move(false).await?;
        }
        Ok(())
    })
}

#[test]
fn the_operator_can_create_no_other_machine_config_even_without_a_resource() -> Result<()> {
    on_openshift(async |cluster, _| {
        let mut ours = config("99-openshift-machineconfig-worker-psi-karg", "worker", "psi=1");
        ours["metadata"]["labels"]["app.kubernetes.io/managed-by"] = json!("descheduler-operator");
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "a", "uid": "a"});
        for change in [
            json!({"spec": {"kernelArguments": ["psi=1", "quiet"]}}),
            json!({"spec": {"config": {"ignition": {"version": "3.2.0"}}}}),
            json!({"metadata": {"name": "99-again"}}),
            json!({"metadata": {"labels": {"pool": "other"}}}),
            json!({"metadata": {"ownerReferences": [owner]}}),
        ] {
            let mut other = ours.clone();
            e2e::builders::merge(&mut other, change);
            let file = cluster.write_file("config.json", other.to_string())?;
            is_refused(cluster, &["create", "-f", &file], "only the MachineConfig that adds psi=1").await?;
        }
        let file = cluster.write_file("config.json", ours.to_string())?;
        cluster
            .kubectl(&["create", "-f", &file, "--dry-run=server", &as_user(OPERATOR_ACCOUNT)])
            .await
            .map(drop)
    })
}

#[test]
fn the_operator_can_neither_lift_its_guard_nor_pass_a_right_around_it() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(for_vms(cluster, "Automatic", "query:vector(0)")).await?;
        for kind in ["validatingadmissionpolicies", "validatingadmissionpolicybindings"] {
            may(cluster, OPERATOR_ACCOUNT, &format!("watch {kind}/{GUARD}"), true).await?;
            for verb in ["patch", "update", "delete"] {
                may(cluster, OPERATOR_ACCOUNT, &format!("{verb} {kind}/{GUARD}"), false).await?;
            }
        }
        let subjects =
            json!({"subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "default"}]});
        let account = json!({"spec": {"template": {"spec": {"serviceAccountName": "default"}}}});
        for (object, patch) in [
            ("clusterrolebindings/openshift-descheduler-operand-taints", &subjects),
            ("rolebindings/openshift-descheduler-operand", &subjects),
            ("deployments/descheduler", &account),
        ] {
            let args = ["patch", object, "--type=merge", "-p", &patch.to_string()];
            is_refused(cluster, &args, "may give rights and pods only to").await?;
        }

        let weakened = json!({"spec": {"validationActions": ["Audit"]}});
        cluster.patch("validatingadmissionpolicybindings", GUARD, weakened).await?;
        let named = reason(cluster, "Degraded", "RequestFailed").await;
        cluster.delete("validatingadmissionpolicybindings", GUARD).await?;
        assert!(named?.contains("delete it"));
        let restored = exists(cluster, "validatingadmissionpolicybindings", GUARD).await?;
        assert_eq!(restored["spec"]["validationActions"], json!(["Deny"]));
        Ok(())
    })
}
