//! The bundle. OLM cannot run here, so these tests carry out the ClusterServiceVersion as it would.

use e2e::prelude::*;

use crate::support::*;

const CSV: &str = "olm-bundle/manifests/descheduler-rs.clusterserviceversion.yaml";
const DEFINITION: &str = "olm-bundle/manifests/kubedeschedulers.crd.yaml";

fn csv() -> Result<Value> {
    documents(CSV)?.pop().context("the file is empty")
}

/// `permissions` become a role of this kind: a Role in OwnNamespace mode, a ClusterRole in AllNamespaces.
async fn install(cluster: &Cluster, namespace: &str, kind_of_permissions: &str) -> Result<()> {
    restrict(cluster, namespace).await?;
    cluster.apply(&documents(DEFINITION)?[0]).await?;
    let strategy = &csv()?["spec"]["install"]["spec"];
    let apply = async |api_version: &str, kind: &str, name: &str, mut object: Value| {
        let namespace = (!kind.starts_with("Cluster")).then_some(namespace);
        let header = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        e2e::builders::merge(&mut object, header);
        cluster.apply(object).await
    };
    for (list, kind) in [("permissions", kind_of_permissions), ("clusterPermissions", "ClusterRole")] {
        let [grant] = strategy[list].items() else { bail!("{list} must name one account") };
        let (account, name) = (text(&grant["serviceAccountName"]), format!("descheduler-rs-{list}"));
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": account}],
        });
        apply("v1", "ServiceAccount", account, json!({"metadata": {}})).await?;
        apply("rbac.authorization.k8s.io/v1", kind, &name, json!({"metadata": {}, "rules": grant["rules"]}))
            .await?;
        apply("rbac.authorization.k8s.io/v1", &format!("{kind}Binding"), &name, binding).await?;
    }
    for deployment in strategy["deployments"].items() {
        apply("apps/v1", "Deployment", text(&deployment["name"]), json!({"spec": deployment["spec"]}))
            .await?;
    }
    Ok(())
}

fn resource(namespace: &str) -> Value {
    json!({
        "apiVersion": "operator.openshift.io/v1", "kind": "KubeDescheduler",
        "metadata": {"namespace": namespace, "name": "cluster"},
        "spec": {"mode": "Automatic", "profiles": ["TopologyAndDuplicates"]},
    })
}

async fn condition(cluster: &Cluster, namespace: &str, kind: &str) -> Result<Value> {
    eventually(&format!("the resource in {namespace} is {kind}"), async || {
        let resource = cluster.get("kubedeschedulers", &format!("{namespace}/cluster")).await?;
        ensure!(resource.condition(kind)["status"] == "True", "{:#}", resource["status"]);
        Ok(resource.condition(kind).clone())
    })
    .await
}

async fn works_in(cluster: &Cluster, namespace: &str) -> Result<()> {
    cluster.create(resource(namespace)).await?;
    evicts(cluster, &format!("{namespace}:openshift-descheduler-operand")).await?;
    condition(cluster, namespace, "Available").await?;
    finishes_a_cycle(cluster, &format!("{namespace}/descheduler-status")).await
}

#[test]
fn in_its_own_namespace_the_operator_evicts() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        crowd_a_node(cluster).await?;
        install(cluster, OPERATOR_NAMESPACE, "Role").await?;
        works_in(cluster, OPERATOR_NAMESPACE).await
    })
}

#[test]
fn for_all_namespaces_it_evicts_tells_a_stray_resource_and_reaches_no_secret() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        let home = "openshift-operators";
        crowd_a_node(cluster).await?;
        install(cluster, home, "ClusterRole").await?;
        works_in(cluster, home).await?;

        cluster.create(resource("shop")).await?;
        let told = condition(cluster, "shop", "Degraded").await?;
        assert!(text(&told["message"]).contains(home), "{told}");
        assert_eq!(cluster.find("deployments", "shop/descheduler").await?, None);

        let user = format!("--as=system:serviceaccount:{home}:openshift-descheduler");
        let may = async |verb, object| {
            cluster.kubectl(&["auth", "can-i", verb, object, "-n", "shop", &user]).await.is_ok()
        };
        assert!(may("patch", "deployments/descheduler").await, "the rights were not lifted");
        for (verb, object) in
            [("get", "secrets"), ("create", "secrets"), ("patch", "deployments/web"), ("create", "pods")]
        {
            assert!(!may(verb, object).await, "it may {verb} {object}");
        }
        Ok(())
    })
}

/// The rules that OLM and opm apply to a bundle and a catalog, beyond their schemas.
#[test]
fn bundle_catalog_and_subscription_agree() -> Result<()> {
    let (csv, definition) = (csv()?, &documents(DEFINITION)?[0]);
    let (spec, annotations) = (&csv["spec"], &csv["metadata"]["annotations"]);
    assert_eq!(
        std::fs::read_dir(path("olm-bundle/manifests"))?.count(),
        3,
        "a stale file would be installed"
    );
    assert_eq!((csv.namespace(), definition.namespace()), ("", ""));
    assert_eq!(spec["version"], env!("CARGO_PKG_VERSION"));
    assert!(text(&spec["displayName"]).starts_with("Kube Descheduler Operator ("));

    let [owned, approval] = spec["customresourcedefinitions"]["owned"].items() else {
        bail!("it must own two kinds")
    };
    assert_eq!(approval["name"], documents("olm-bundle/manifests/moveapprovals.crd.yaml")?[0].name());
    assert_eq!(owned["name"], definition.name());
    let examples: Vec<Value> = serde_json::from_str(text(&annotations["alm-examples"]))?;
    let [resources @ .., last] = &examples[..] else { bail!("there are no examples") };
    assert!(!resources.is_empty());
    for example in resources {
        assert_eq!((&example["kind"], example.key()), (&owned["kind"], "cluster".to_owned()));
    }
    assert_eq!(last["kind"], approval["kind"]);

    let container = &spec["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]["containers"][0];
    let operands =
        container["env"].items().iter().filter(|it| text(&it["name"]).starts_with("RELATED_IMAGE_"));
    for image in operands.map(|variable| &variable["value"]).chain([&container["image"]]) {
        assert!(spec["relatedImages"].items().iter().any(|related| related["image"] == *image), "{image}");
    }

    let labels = &documents("olm-bundle/metadata/annotations.yaml")?[0]["annotations"];
    let label = |name| &labels[format!("operators.operatorframework.io.bundle.{name}.v1")];
    let [package, channel, bundle] = &documents("olm-bundle/catalog/catalog.yaml")?[..] else {
        bail!("no catalog")
    };
    let subscription = &documents("olm-bundle/subscribe.yaml")?[3]["spec"];
    assert_eq!(label("mediatype"), "registry+v1");
    assert_eq!(csv.name(), format!("{}.v{}", text(label("package")), text(&spec["version"])));
    assert_eq!(
        [&package["name"], &channel["package"], &bundle["package"], &subscription["name"]],
        [label("package"); 4]
    );
    assert_eq!(
        [&package["defaultChannel"], &channel["name"], &subscription["channel"]],
        [label("channels"); 3]
    );
    assert_eq!([&channel["entries"][0]["name"], &bundle["name"]], [csv.name(); 2]);
    // Without this OLM finds no way from an installed version to this one.
    assert_eq!(channel["entries"][0]["skipRange"], format!("<{}", text(&spec["version"])));
    let provided = bundle["properties"].items().iter().filter(|property| property["type"] == "olm.gvk");
    assert!(provided.map(|property| &property["value"]["kind"]).eq([&owned["kind"], &approval["kind"]]));
    Ok(())
}

#[test]
#[ignore = "needs REAL_SCHEMAS"]
fn real_schemas_accept_the_bundle_the_subscription_and_the_service_monitor() -> Result<()> {
    static CLUSTER: Shared = Shared::new(|| Box::pin(Cluster::bare().start()));
    CLUSTER.run(async |cluster| {
        cluster.install_real_schemas("olm").await?;
        cluster.install_real_schemas("monitoring").await?;
        cluster.namespace("openshift-marketplace").await?;
        let apply = async |file: &str, namespace| cluster.kubectl(&["apply", "--validate=strict", "-n", namespace, "-f", file]).await;
        apply(&path("olm-bundle/subscribe.yaml"), OPERATOR_NAMESPACE).await?;
        apply(&path("olm-bundle/operatorhub.yaml"), "openshift-marketplace").await?;
        apply(&path("olm-bundle/manifests"), OPERATOR_NAMESPACE).await?;

        let mut misspelt = csv()?;
        misspelt["spec"]["install"]["spec"]["deployments"][0]["spec"]["replica"] = json!(1);
        assert!(apply(&cluster.write_file("csv.json", misspelt.to_string())?, "default").await.is_err());

        let monitored = "--set=kind=Deployment,service.enabled=true,serviceMonitor.enabled=true,serviceMonitor.interval=30s";
        helm_install(cluster, "default", &[monitored]).await?;
        cluster.get("servicemonitors", "default/descheduler-servicemonitor").await.map(drop)
    })
}
