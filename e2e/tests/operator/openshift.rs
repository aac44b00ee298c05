//! What the operator does with OpenShift's settings and monitoring.

use e2e::prelude::*;

use crate::support::*;

#[test]
fn the_platforms_prometheus_is_found_trusted_and_given_its_objects() -> Result<()> {
    on_openshift(async |cluster, _| {
        // Nothing here fills in the service CA, so this descheduler never starts or leaves loopback.
        cluster.configure(json!({"profiles": ["KubeVirtRelieveAndMigrate"]})).await?;
        let url = policy(cluster).await?["metricsProviders"][0]["prometheus"]["url"].take();
        assert_eq!(url, "https://thanos-querier.openshift-monitoring.svc:9091");
        let args = descheduler_args(cluster).await?;
        for arg in
            ["--prometheus-ca-file=/prometheus-ca/service-ca.crt", "--tls-cert-file=/certs-dir/tls.crt"]
        {
            assert!(args.contains(&arg.to_owned()), "{args:?}");
        }
        let service = cluster.get("services", &own("metrics")).await?;
        let secret =
            &service["metadata"]["annotations"]["service.beta.openshift.io/serving-cert-secret-name"];
        assert_eq!(secret, "kube-descheduler-serving-cert");
        let objects = [
            ("clusterrolebindings", "cluster-monitoring-view-cr".to_owned()),
            ("configmaps", own("descheduler-service-ca")),
            ("prometheusrules", own("descheduler-psi-alert")),
            ("prometheusrules", own("descheduler-rules")),
            ("rolebindings", own("prometheus-k8s")),
            ("servicemonitors", own("kube-descheduler")),
        ];
        for (resource, key) in &objects {
            cluster.get(resource, key).await?;
        }

        // As one must for kube-prometheus-stack.
        let release = json!({"metadata": {"labels": {"release": "stack"}}});
        cluster.patch("prometheusrules", &own("descheduler-rules"), release).await?;
        let query = "query:descheduler:node:actuation_priority:p66_5m";
        edit(cluster, json!({"profileCustomizations": {"devActualUtilizationProfile": query}})).await?;
        let label =
            |value: Value| json!({"metadata": {"labels": {"openshift.io/cluster-monitoring": value}}});
        cluster.patch("namespaces", OPERATOR_NAMESPACE, label(Value::Null)).await?;
        let message = reason(cluster, "Degraded", "NamespaceNotMonitored").await;
        cluster.patch("namespaces", OPERATOR_NAMESPACE, label(json!("true"))).await?;
        assert!(message?.contains("oc label namespace"));

        cluster.configure(simple("Predictive")).await?;
        for (resource, key) in &objects[..3] {
            gone(cluster, resource, key).await?;
        }
        let rules = cluster.get("prometheusrules", &own("descheduler-rules")).await?;
        assert_eq!(rules["metadata"]["labels"]["release"], "stack");
        cluster.delete("kubedeschedulers", &own("cluster")).await?;
        for (resource, key) in &objects[3..] {
            gone(cluster, resource, key).await?;
        }
        Ok(())
    })
}

#[test]
fn the_tls_profile_reaches_the_descheduler_and_the_rest_of_the_spec_stays_as_written() -> Result<()> {
    on_openshift(async |cluster, _| {
        let mut written = cluster.configure(simple("Predictive")).await?["spec"].take();
        cluster.apply(setting("APIServer", json!({"tlsSecurityProfile": {"type": "Modern"}}))).await?;
        eventually("the descheduler is told", async || {
            ensure!(descheduler_args(cluster).await?.contains(&"--tls-min-version=VersionTLS13".to_owned()));
            Ok(())
        })
        .await?;
        let spec = running(cluster).await?["spec"].take();
        assert_eq!(spec["observedConfig"]["servingInfo"]["minTLSVersion"], "VersionTLS13");
        written["observedConfig"] = spec["observedConfig"].clone();
        assert_eq!(spec, written);
        Ok(())
    })
}

#[test]
fn a_scheduler_conflict_stops_the_descheduler_until_it_is_cured() -> Result<()> {
    on_openshift(async |cluster, _| {
        cluster.apply(setting("Scheduler", json!({}))).await?;
        let resource = cluster.configure(json!({"profiles": ["CompactAndScale"]})).await?;
        assert!(text(&resource["status"]["warnings"][0]).contains("works against"), "{resource:#}");
        let replicas = async || anyhow::Ok(descheduler_deployment(cluster).await?["spec"]["replicas"].take());
        assert_eq!(replicas().await?, 1);

        cluster.apply(setting("Scheduler", json!({"profile": "LowNodeUtilization"}))).await?;
        reason(cluster, "Degraded", "SchedulerConflict").await?;
        assert_eq!(replicas().await?, 0);
        cluster.apply(setting("Scheduler", json!({"profile": "HighNodeUtilization"}))).await?;
        cluster.reports("Degraded", "False").await?;
        assert_eq!(replicas().await?, 1);
        Ok(())
    })
}
