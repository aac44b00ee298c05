//! `make subscribe`, against the objects that OLM and the console leave. No controller of OLM runs.

use e2e::prelude::*;

use crate::support::*;

const KINDS: [(&str, &str); 4] = [
    ("CatalogSource", "v1alpha1"),
    ("ClusterServiceVersion", "v1alpha1"),
    ("OperatorGroup", "v1"),
    ("Subscription", "v1alpha1"),
];

fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let version = KINDS.iter().find(|(known, _)| *known == kind).map_or("", |(_, version)| version);
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": format!("operators.coreos.com/{version}"), "kind": kind, "metadata": metadata, "spec": spec})
}

fn installed(name: &str, image: &str) -> Value {
    let owned =
        json!({"customresourcedefinitions": {"owned": [{"name": "kubedeschedulers.operator.openshift.io"}]}});
    let mut version = object("ClusterServiceVersion", "default", name, owned);
    version["metadata"]["annotations"] = json!({"containerImage": image});
    version
}

async fn subscribe(cluster: &Cluster) -> Result<String> {
    make(cluster, &["subscribe", "SUBSCRIPTION=olm-bundle/subscribe.yaml"]).await
}

/// Subscribes, and plays OLM's part: a new catalog takes a while to become ready.
async fn install(cluster: &Cluster) -> Result<()> {
    let key = format!("{OPERATOR_NAMESPACE}/descheduler-rs");
    let serve = async {
        eventually("there is a new catalog", async || {
            ensure!(cluster.get("catalogsources", &key).await?["status"].is_null());
            Ok(())
        })
        .await?;
        consistently("nothing subscribes to it yet", Duration::from_secs(1), async || {
            ensure!(keys(cluster, "Subscription").await?.is_empty());
            Ok(())
        })
        .await?;
        let ready = json!({"status": {"connectionState": {"lastObservedState": "READY"}}});
        cluster.patch("catalogsources", &key, ready).await
    };
    tokio::try_join!(subscribe(cluster), serve).map(drop)
}

async fn keys(cluster: &Cluster, kind: &str) -> Result<Vec<String>> {
    Ok(cluster.list(&plural(kind), "").await?.iter().map(Value::key).collect())
}

#[test]
fn it_refuses_what_olm_would_botch_and_makes_no_second_group() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        for (kind, version) in KINDS {
            let mut definition =
                e2e::machine_config::open_definition("operators.coreos.com", kind, "Namespaced");
            definition["spec"]["versions"][0]["name"] = json!(version);
            cluster.apply(definition).await?;
        }
        let (home, own) = (OPERATOR_NAMESPACE, |name| format!("{OPERATOR_NAMESPACE}/{name}"));
        let this_version = format!("descheduler-rs.v{}", env!("CARGO_PKG_VERSION"));
        cluster.namespace(home).await?;
        for (obstacle, expected) in [
            (installed("clusterkubedescheduleroperator.v5.1.0", "theirs"), "docs/takeover.md"),
            (installed(&this_version, "an-earlier-build"), "another build of this version"),
            (installed("descheduler-rs.v10.0.0", "a-later-build"), "never goes back"),
            (
                object("OperatorGroup", home, "single", json!({"targetNamespaces": ["shop"]})),
                "other namespaces",
            ),
        ] {
            cluster.create(&obstacle).await?;
            let refusal = subscribe(cluster).await.err().context(expected)?.to_string();
            assert!(refusal.contains(expected), "{refusal}");
            assert!(keys(cluster, "CatalogSource").await?.is_empty());
            cluster.delete(&plural(text(&obstacle["kind"])), &obstacle.key()).await?;
        }

        install(cluster).await?;
        for kind in ["CatalogSource", "OperatorGroup", "Subscription"] {
            assert_eq!(keys(cluster, kind).await?, [own("descheduler-rs")]);
        }
        // This removal leaves the catalog of the last build, which says that it is ready.
        for kind in ["OperatorGroup", "Subscription"] {
            cluster.delete(&plural(kind), &own("descheduler-rs")).await?;
        }

        // Red Hat's operator and the console each leave a group under a generated name.
        cluster
            .create(object("OperatorGroup", home, "left-x7k2p", json!({"targetNamespaces": [home]})))
            .await?;
        install(cluster).await?;
        assert_eq!(keys(cluster, "OperatorGroup").await?, [own("left-x7k2p")]);

        // A console install takes its catalog from another namespace.
        cluster
            .patch("subscriptions", &own("descheduler-rs"), json!({"spec": {"sourceNamespace": "default"}}))
            .await?;
        cluster.delete("catalogsources", &own("descheduler-rs")).await?;
        cluster.create(installed("descheduler-rs.v0.1.0", "old")).await?;
        subscribe(cluster).await?;
        assert_eq!(keys(cluster, "CatalogSource").await?, ["default/descheduler-rs"]);
        assert_eq!(keys(cluster, "OperatorGroup").await?, [own("left-x7k2p")]);
        assert_eq!(
            cluster.get("subscriptions", &own("descheduler-rs")).await?["spec"]["sourceNamespace"],
            "default"
        );
        Ok(())
    })
}
