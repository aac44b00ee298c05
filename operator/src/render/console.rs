//! The way to the console: a Service and, on OpenShift, a Route, a login and a link.

use serde_json::{Value, json};

use crate::{
    builders::descheduler_service,
    catalog::{self, Id},
    facts::Facts,
};

pub const PORT: u16 = 8443;
pub const SERVING_SECRET: &str = "descheduler-console-serving-cert";

pub fn parts(facts: &Facts) -> Vec<(Id, Value)> {
    let mut service = json!({"spec": descheduler_service("console", PORT.into())});
    if facts.is_openshift() {
        service["metadata"]["annotations"]["service.beta.openshift.io/serving-cert-secret-name"] =
            SERVING_SECRET.into();
    }
    // The router trusts the service CA.
    let route = json!({"spec": {
        "to": {"kind": "Service", "name": catalog::CONSOLE_SERVICE.name},
        "port": {"targetPort": "console"},
        "tls": {"termination": "reencrypt", "insecureEdgeTerminationPolicy": "Redirect"},
    }});
    let mut parts = vec![(catalog::CONSOLE_SERVICE, service), (catalog::CONSOLE_ROUTE, route)];

    // OpenShift chooses the host, unless an admin does.
    let host = facts.object(catalog::CONSOLE_ROUTE).and_then(|route| route["spec"]["host"].as_str());
    if let Some(host) = host {
        let client =
            json!({"grantMethod": "prompt", "redirectURIs": [format!("https://{host}/oauth/callback")]});
        let link = json!({"spec": {
            "text": "Descheduler",
            "href": format!("https://{host}/"),
            "location": "ApplicationMenu",
            "applicationMenu": {"section": "Virtualization"},
        }});
        parts.extend([(catalog::OAUTH_CLIENT, client), (catalog::CONSOLE_LINK, link)]);
    }
    parts
}

pub fn flags(facts: &Facts) -> Vec<String> {
    let mut flags = vec![format!("--console-port={PORT}")];
    if facts.serves(catalog::OAUTH_CLIENT) {
        flags.push(format!("--console-oauth-client={}", catalog::OAUTH_CLIENT.name));
    }
    flags
}
