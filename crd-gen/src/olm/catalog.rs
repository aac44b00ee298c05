//! A catalog that offers this version alone, and the objects that make a cluster use it.

use descheduler_core::resource::DEFAULT_NAMESPACE;
use serde_json::{Value, json};

use super::{CHANNEL, DISPLAY_NAME, PACKAGE, PROVIDER, SUMMARY, VERSION};
use crate::operator::{IMAGE, namespace};

const BUNDLE_IMAGE: &str = "descheduler-bundle:unset";
const CATALOG_IMAGE: &str = "descheduler-catalog:unset";

pub fn documents(csv: &Value) -> [Value; 3] {
    let (metadata, spec) = (&csv["metadata"], &csv["spec"]);
    let provided = |owned: &Value| {
        let group = owned["name"].as_str().and_then(|name| name.split_once('.')).map(|(_, group)| group);
        json!({"type": "olm.gvk", "value": {"group": group, "kind": owned["kind"], "version": owned["version"]}})
    };
    let owned = &spec["customresourcedefinitions"]["owned"];
    // The console shows a package from this, before any bundle is pulled.
    let shown = json!({
        "annotations": metadata["annotations"],
        "labels": metadata["labels"],
        "crdDescriptions": spec["customresourcedefinitions"],
        "description": spec["description"],
        "displayName": spec["displayName"],
        "installModes": spec["installModes"],
        "keywords": spec["keywords"],
        "maturity": spec["maturity"],
        "minKubeVersion": spec["minKubeVersion"],
        "provider": spec["provider"],
    });
    // Any earlier version upgrades straight to this one.
    let entry = json!({"name": metadata["name"], "skipRange": metadata["annotations"]["olm.skipRange"]});
    [
        json!({
            "schema": "olm.package",
            "name": PACKAGE,
            "defaultChannel": CHANNEL,
            "description": SUMMARY,
            "icon": spec["icon"][0],
        }),
        json!({"schema": "olm.channel", "package": PACKAGE, "name": CHANNEL, "entries": [entry]}),
        json!({
            "schema": "olm.bundle",
            "package": PACKAGE,
            "name": metadata["name"],
            "image": BUNDLE_IMAGE,
            "relatedImages": [{"name": "bundle", "image": BUNDLE_IMAGE}, {"name": "descheduler", "image": IMAGE}],
            "properties": [
                {"type": "olm.package", "value": {"packageName": PACKAGE, "version": VERSION}},
                provided(&owned[0]),
                provided(&owned[1]),
                {"type": "olm.csv.metadata", "value": shown},
            ],
        }),
    ]
}

pub fn source(namespace: &str) -> Value {
    let spec = json!({
        "sourceType": "grpc",
        "image": CATALOG_IMAGE,
        "displayName": DISPLAY_NAME,
        "publisher": PROVIDER,
        "grpcPodConfig": {"securityContextConfig": "restricted"},
    });
    let mut source = object("v1alpha1", "CatalogSource", namespace, spec);
    // By these scripts/subscribe.py tells a rebuild, which OLM would ignore, from an upgrade.
    source["metadata"]["annotations"] = json!({
        "descheduler.openshift.io/csv": format!("{PACKAGE}.v{VERSION}"),
        "descheduler.openshift.io/image": IMAGE,
    });
    source
}

/// The catalog lives beside the subscription, as OLM's global namespace differs between platforms.
pub fn subscription() -> [Value; 4] {
    let here = DEFAULT_NAMESPACE;
    let spec = json!({"name": PACKAGE, "channel": CHANNEL, "source": PACKAGE, "sourceNamespace": here});
    [
        namespace(),
        source(here),
        object("v1", "OperatorGroup", here, json!({"targetNamespaces": [here]})),
        object("v1alpha1", "Subscription", here, spec),
    ]
}

fn object(version: &str, kind: &str, namespace: &str, spec: Value) -> Value {
    json!({
        "apiVersion": format!("operators.coreos.com/{version}"),
        "kind": kind,
        "metadata": {"namespace": namespace, "name": PACKAGE},
        "spec": spec,
    })
}
