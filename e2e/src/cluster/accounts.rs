//! Service accounts and their kubeconfigs.

use anyhow::{Context, Result};
use http::Request;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::Cluster;
use crate::process::Sandbox;

/// The credentials of a service account.
#[derive(Clone, Debug)]
pub struct Account {
    /// Its name in the audit log.
    pub user: String,
    /// The path of a kubeconfig whose context names the account's namespace.
    pub kubeconfig: String,
    pub token: String,
}

impl Account {
    pub async fn client(&self) -> Result<Client> {
        client_from(&self.kubeconfig).await
    }
}

impl Cluster {
    /// Creates a service account that holds these RBAC `rules` cluster-wide, or replaces its rules.
    pub async fn service_account(&self, namespace: &str, name: &str, rules: Value) -> Result<Account> {
        let (rbac, role) = ("rbac.authorization.k8s.io", format!("e2e:{namespace}:{name}"));
        let metadata = json!({"namespace": namespace, "name": name});
        self.namespace(namespace).await?;
        self.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        self.apply(json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": role}, "rules": rules,
        }))
        .await?;
        self.apply(json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": role},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
        }))
        .await?;
        self.account(namespace, name).await
    }

    /// Credentials for a service account that exists. They follow [`crate::kubelet::Kubelet::api_url`].
    pub async fn account(&self, namespace: &str, name: &str) -> Result<Account> {
        let token = request_token(&self.client(), namespace, name, json!({})).await?;
        let (folder, url) = (format!("accounts/{namespace}/{name}"), self.kubelet().api_url());
        let kubeconfig = write_kubeconfig(self.sandbox(), &folder, &url, namespace, &token)?;
        Ok(Account { user: format!("system:serviceaccount:{namespace}:{name}"), kubeconfig, token })
    }
}

/// Asks for a token that lasts a day. `spec` may bind it to an object.
pub(crate) async fn request_token(
    client: &Client,
    namespace: &str,
    name: &str,
    mut spec: Value,
) -> Result<String> {
    spec["expirationSeconds"] = json!(24 * 3600);
    let request = Request::post(format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"))
        .header("content-type", "application/json")
        .body(serde_json::to_vec(&json!({"spec": spec}))?)?;
    let reply: Value = client.request(request).await?;
    Ok(reply["status"]["token"].as_str().context("the reply holds no token")?.to_owned())
}

/// Writes `<folder>/kubeconfig` and the `<folder>/token` that it names, and returns the former's path.
pub(crate) fn write_kubeconfig(
    sandbox: &Sandbox,
    folder: &str,
    url: &str,
    namespace: &str,
    token: &str,
) -> Result<String> {
    let authority = sandbox.folder().join("ca.crt");
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "local",
        "clusters": [{"name": "local", "cluster": {"server": url, "certificate-authority": authority}}],
        "users": [{"name": "local", "user": {"tokenFile": sandbox.write(format!("{folder}/token"), token)?}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": namespace}}],
    });
    sandbox.write(format!("{folder}/kubeconfig"), config.to_string())
}

pub(super) async fn client_from(kubeconfig: &str) -> Result<Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.default_retry = false;
    config.disable_compression = true;
    config.proxy_url = None;
    Ok(config.try_into()?)
}
