//! From a spec to a running descheduler, and back to status.

use e2e::exporters::Pressure;
use e2e::kubelet::LINGER_ANNOTATION;
use e2e::prelude::*;

use crate::support::*;

#[test]
fn get_and_describe_say_whether_it_works_and_what_it_did() -> Result<()> {
    on_plain(async |cluster| {
        misplace_a_pod(cluster).await?;
        let mut spec = simple("Predictive");
        spec["profileCustomizations"] = json!({"podLifetime": "1d"});
        cluster.configure(spec).await?;
        running(cluster).await?;
        let status = status_has(cluster, "/recommendations/0/node", json!("n1")).await?;
        assert!(text(&status["recommendations"][0]["pod"]).starts_with("shop/web-"), "{status:#}");
        assert!(text(&status["warnings"][0]).contains("podLifetime has no effect"), "{status:#}");
        let table =
            cluster.kubectl(&["get", "kubedescheduler", "-n", OPERATOR_NAMESPACE, "--no-headers"]).await?;
        let row: Vec<&str> = table.split_whitespace().take(6).collect();
        assert_eq!(row, ["cluster", "Predictive", "True", "False", "1", "0"]);
        assert!(cluster.evictions()?.is_empty());

        edit(cluster, json!({"mode": "Automatic"})).await?;
        eventually("describe tells the whole story", async || {
            let page = cluster.kubectl(&["describe", "kubedescheduler", "-n", OPERATOR_NAMESPACE]).await?;
            for news in ["CheckSetting", "MovesRecommended", "running in Automatic mode", "landed on n"] {
                ensure!(page.contains(news), "no {news:?} in {page}");
            }
            Ok(())
        })
        .await?;
        let forbidden: Vec<_> = cluster.audit()?.into_iter().filter(|entry| entry.code == 403).collect();
        assert!(forbidden.is_empty(), "{forbidden:#?}");
        Ok(())
    })
}

#[test]
fn a_bad_spec_stops_evictions_and_is_named_in_status() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(simple("Automatic")).await?;
        running(cluster).await?;
        let included = |names: Value| json!({"profileCustomizations": {"namespaces": {"included": names}}});
        let resource = edit(cluster, included(json!(["shop", "kube-system"]))).await?;
        for condition in ["Degraded", "TargetConfigControllerDegraded"].map(|kind| resource.condition(kind)) {
            assert_eq!((text(&condition["status"]), text(&condition["reason"])), ("True", "InvalidSpec"));
            assert!(text(&condition["message"]).contains(r#""kube-system" is a protected"#), "{condition}");
        }
        assert_eq!(descheduler_deployment(cluster).await?["spec"]["replicas"], 0);
        status_has(cluster, "/mode", Value::Null).await?;
        misplace_a_pod(cluster).await?;
        assert!(cluster.evictions()?.is_empty());

        edit(cluster, included(json!(["shop"]))).await?;
        eventually("the cure resumes evictions", async || {
            ensure!(!cluster.evictions()?.is_empty());
            Ok(())
        })
        .await?;
        cluster.reports("Degraded", "False").await.map(drop)
    })
}

#[test]
fn an_openshift_namespace_made_later_is_protected() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(simple("Automatic")).await?;
        running(cluster).await?;
        cluster.deploy_on(&["n1"], deployment("openshift-x", "web")).await?;
        misplace_a_pod(cluster).await?;
        eventually("the other pod is evicted", async || {
            ensure!(!cluster.evictions()?.is_empty());
            Ok(())
        })
        .await?;
        cluster.descheduler_process().await?.cycles(1).await?;
        assert!(cluster.evictions()?.iter().all(|eviction| eviction.namespace == "shop"));
        Ok(())
    })
}

#[test]
fn status_says_predictive_only_while_no_pod_can_evict() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(simple("Predictive")).await?;
        status_has(cluster, "/mode", json!("Predictive")).await?;
        cluster.forget_audit();
        edit(cluster, json!({"mode": "Automatic"})).await?;
        status_has(cluster, "/mode", json!("Automatic")).await?;
        let writes = operator_writes(cluster)?;
        let before_rollout = writes.iter().take_while(|write| write.resource != "deployments");
        let status = before_rollout.filter(|write| write.resource == "kubedeschedulers/status").last();
        assert_eq!(status.context("the promise was not withdrawn")?.request["status"]["mode"], Value::Null);

        let pods = cluster.running_pods(OPERATOR_NAMESPACE).await?;
        let old =
            pods.iter().find(|pod| pod["metadata"]["labels"]["app"] == "descheduler").context("no pod")?;
        let linger = |on: Value| json!({"metadata": {"annotations": {LINGER_ANNOTATION: on}}});
        cluster.patch("pods", &old.key(), linger(json!(""))).await?;
        edit(cluster, json!({"mode": "Predictive"})).await?;
        cluster.rolled_out(&own("descheduler")).await?;
        consistently("the mode is still Automatic", Duration::from_secs(1), async || {
            ensure!(cluster.kube_descheduler().await?["status"]["mode"] == "Automatic");
            Ok(())
        })
        .await?;
        cluster.patch("pods", &old.key(), linger(Value::Null)).await?;
        status_has(cluster, "/mode", json!("Predictive")).await?;
        misplace_a_pod(cluster).await?;
        status_has(cluster, "/lastCycle/moves", json!(1)).await?;
        assert!(cluster.evictions()?.is_empty());
        Ok(())
    })
}

#[test]
fn the_one_evictor_rolls_on_content_and_on_nothing_else() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(simple("Automatic")).await?;
        running(cluster).await?;
        let first = descheduler_deployment(cluster).await?;
        assert_eq!(first["spec"]["strategy"]["rollingUpdate"]["maxSurge"], 0);
        let holder = async || {
            let lease = cluster.get("leases", &own("descheduler")).await?;
            Ok::<_, anyhow::Error>(text(&lease["spec"]["holderIdentity"]).to_owned())
        };
        let first_holder = holder().await?;
        assert_ne!(first_holder, "");

        cluster.patch("configmaps", &own("cluster"), json!({"metadata": {"labels": {"team": "a"}}})).await?;
        edit(cluster, json!({"operatorLogLevel": "Debug", "managementState": "Force"})).await?;
        cluster.operator().await?.logged("Finished a pass").await?;
        assert_eq!(descheduler_deployment(cluster).await?["spec"], first["spec"]);

        edit(cluster, json!({"evictionLimits": {"total": 3}})).await?;
        running(cluster).await?;
        assert_eq!(policy(cluster).await?["maxNoOfPodsToEvictTotal"], 3);
        assert_ne!(holder().await?, first_holder);
        Ok(())
    })
}

#[test]
fn changed_and_deleted_objects_are_repaired() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(simple("Predictive")).await?;
        let (policy_before, args_before) = (policy(cluster).await?, descheduler_args(cluster).await?);
        cluster.patch("configmaps", &own("cluster"), json!({"data": {"policy.yaml": "{}"}})).await?;
        cluster.patch("clusterroles", DESCHEDULER_ACCOUNT, json!({"rules": []})).await?;
        cluster.delete("services", &own("metrics")).await?;
        let no_args = r#"[{"op": "remove", "path": "/spec/template/spec/containers/0/args"}]"#;
        cluster
            .kubectl(&["patch", "deploy/descheduler", "-n", OPERATOR_NAMESPACE, "--type=json", "-p", no_args])
            .await?;
        eventually("all is as it was", async || {
            ensure!(
                policy(cluster).await? == policy_before && descheduler_args(cluster).await? == args_before
            );
            ensure!(!cluster.get("clusterroles", DESCHEDULER_ACCOUNT).await?["rules"].items().is_empty());
            cluster.get("services", &own("metrics")).await.map(drop)
        })
        .await
    })
}

#[test]
fn the_resource_places_and_sizes_the_pod() -> Result<()> {
    on_plain(async |cluster| {
        let gpu = json!({"key": "gpu", "operator": "Exists", "value": ""});
        set_taints(cluster, "n3", json!([{"key": "gpu", "effect": "NoSchedule"}])).await?;
        let mut spec = simple("Predictive");
        spec["pod"] = json!({
            "nodeSelector": {"kubernetes.io/hostname": "n3"},
            "tolerations": [gpu],
            "resources": {"requests": {"cpu": "0.5"}, "limits": {"cpu": 1, "memory": "1024Mi"}},
            "imagePullSecrets": [{"name": "registry"}],
        });
        cluster.configure(spec).await?;
        running(cluster).await?;
        let pods = cluster.running_pods(OPERATOR_NAMESPACE).await?;
        let pod = &pods
            .iter()
            .find(|pod| pod["metadata"]["labels"]["app"] == "descheduler")
            .context("no pod")?["spec"];
        assert_eq!((text(&pod["nodeName"]), &pod["priorityClassName"]), ("n3", &Value::Null));
        assert_eq!(pod["containers"][0]["resources"]["limits"], json!({"cpu": "1", "memory": "1Gi"}));
        assert_eq!(pod["imagePullSecrets"], json!([{"name": "registry"}]));

        // The API server has rewritten three of those values, which is no reason to apply them again.
        cluster.forget_audit();
        edit(cluster, json!({"operatorLogLevel": "Debug"})).await?;
        let writes = operator_writes(cluster)?;
        assert!(writes.iter().all(|write| write.resource != "deployments"), "{writes:#?}");

        edit(cluster, json!({"pod": {"resources": {"limits": {"memory": "lots"}}}})).await?;
        assert!(
            reason(cluster, "Degraded", "InvalidSpec").await?.contains("spec.pod.resources.limits.memory")
        );
        edit(cluster, json!({"pod": {"resources": null, "priorityClassName": "absent"}})).await?;
        assert!(reason(cluster, "Degraded", "PodRefused").await?.contains("absent"));
        Ok(())
    })
}

#[test]
fn the_schema_refuses_what_can_never_run() -> Result<()> {
    on_plain(async |cluster| {
        let mut misnamed = resource(simple("Predictive"));
        misnamed["metadata"]["name"] = json!("other");
        for (object, expected) in [
            (misnamed, "its name must be 'cluster'"),
            (resource(json!({"profiles": ["LongLifecycle", "LongLifecycle"]})), "duplicate profiles"),
            (resource(json!({"profiles": ["CompactAndScale", "LongLifecycle"]})), "cannot declare"),
            (resource(json!({"profileCustomizations": {"podLifetime": "soon"}})), "duration"),
        ] {
            let refusal = format!("{:#}", cluster.create(object).await.unwrap_err());
            assert!(refusal.contains(expected), "{refusal}");
        }

        let custom = json!({"devLowNodeUtilizationThresholds": "high", "podLifetime": "1d"});
        cluster
            .configure(json!({"profiles": ["LifecycleAndUtilization"], "profileCustomizations": custom}))
            .await?;
        let plugins = policy(cluster).await?["profiles"][0]["pluginConfig"].take();
        assert_eq!(plugins[0]["args"]["maxPodLifeTimeSeconds"], 86_400);
        assert_eq!(plugins[2]["args"]["targetThresholds"]["cpu"], 70);
        Ok(())
    })
}

#[test]
fn a_refused_rollout_stops_the_old_descheduler_and_is_retried() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(simple("Automatic")).await?;
        let freeze = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "freeze"}, "spec": spec});
        let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]});
        let frozen = json!({"expression": "object.spec.template == oldObject.spec.template", "message": "change freeze"});
        let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [frozen]});
        cluster.apply(freeze("ValidatingAdmissionPolicy", policy)).await?;
        let binding = json!({"policyName": "freeze", "validationActions": ["Deny"]});
        cluster.apply(freeze("ValidatingAdmissionPolicyBinding", binding)).await?;
        let refused = async {
            let probe =
                ["set", "env", "deploy/descheduler", "A=b", "--dry-run=server", "-n", OPERATOR_NAMESPACE];
            eventually("the freeze is in force", async || {
                ensure!(cluster.kubectl(&probe).await.is_err());
                Ok(())
            })
            .await?;
            cluster.apply(resource(simple("Predictive"))).await?;
            ensure!(reason(cluster, "Degraded", "RequestFailed").await?.contains("change freeze"));
            ensure!(descheduler_deployment(cluster).await?["spec"]["replicas"] == 0);
            ensure!(cluster.kube_descheduler().await?["status"]["observedGeneration"] == 1);
            Ok(())
        };
        refused.await.and(cluster.delete("validatingadmissionpolicybindings", "freeze").await)?;
        status_has(cluster, "/mode", json!("Predictive")).await.map(drop)
    })
}

#[test]
fn cpu_queries_give_shares_of_a_node_however_many_cores_are_busy() -> Result<()> {
    on_plain(async |cluster| {
        for (node, cores) in [("n1", 6.0), ("n2", 2.0)] {
            cluster.load().set_background(node, Usage::new(cores, 1.0));
            cluster.load().set_pressure(node, Pressure { cpu: 0.4, memory: 0.0, io: 0.0 });
        }
        for (name, expected) in
            [("PrometheusCPUUsage", [0.75, 0.25]), ("PrometheusCPUPSIPressureByUtilization", [0.4, 0.0])]
        {
            cluster.configure(for_vms(cluster, "Predictive", name)).await?;
            let args = policy(cluster).await?["profiles"][0]["pluginConfig"][0]["args"].take();
            // A short window, so that the test need not wait a minute for it to fill.
            let query = text(&args["metricsUtilization"]["prometheus"]["query"]).replace("[1m]", "[4s]");
            eventually(&format!("{name} gives {expected:?}"), async || {
                let loads = cluster.prometheus().query_by("instance", &query).await?;
                let near =
                    |node, expected: f64| loads.get(node).is_some_and(|load| (load - expected).abs() < 0.01);
                ensure!(near("n1", expected[0]) && near("n2", expected[1]), "{loads:?}");
                Ok(())
            })
            .await?;
        }
        Ok(())
    })
}
