//! The operator without OLM.

use e2e::prelude::*;

use crate::support::*;

#[test]
fn make_deploy_installs_the_named_image_and_undeploy_leaves_nothing() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        let refusal = make(cluster, &["deploy"]).await.unwrap_err().to_string();
        assert!(refusal.contains("no image is published"), "{refusal}");

        crowd_a_node(cluster).await?;
        make(cluster, &["deploy", &format!("IMAGE={IMAGE}")]).await?;
        is_restricted(cluster, OPERATOR_NAMESPACE).await?;
        cluster.configure(json!({"mode": "Automatic", "profiles": ["TopologyAndDuplicates"]})).await?;
        evicts(cluster, &format!("{OPERATOR_NAMESPACE}:openshift-descheduler-operand")).await?;
        // Another test may have left the guard of an operator in another namespace.
        cluster.reports("Degraded", "False").await?;
        let pods = cluster.running_pods(OPERATOR_NAMESPACE).await?;
        let images: Vec<_> = pods.iter().map(|pod| &pod["spec"]["containers"][0]["image"]).collect();
        assert_eq!(images, [IMAGE, IMAGE]);

        make(cluster, &["undeploy"]).await?;
        let is_ours = |name: &&str| {
            name.starts_with("openshift-") && name.contains("descheduler")
                || name.starts_with("kubedeschedulers")
        };
        for resource in ["namespaces", "customresourcedefinitions", "clusterrolebindings", "clusterroles"] {
            eventually(&format!("none of our {resource} is left"), async || {
                let left = cluster.list(resource, "").await?;
                left.iter().map(Value::name).find(is_ours).map_or(Ok(()), |name| bail!("{name} is"))
            })
            .await?;
        }
        make(cluster, &["undeploy"]).await.map(drop)
    })
}
