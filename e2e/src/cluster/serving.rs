//! Servers that stand-ins offer to the API server.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::Cluster;
use crate::wait::eventually;
use crate::web;

impl Cluster {
    /// Serves HTTPS on a free port for as long as the cluster lasts.
    pub async fn serve_tls(&self, router: Router) -> Result<SocketAddr> {
        let listener = TcpListener::bind((self.sandbox().address(), 0)).await?;
        let address = listener.local_addr()?;
        self.spawn(web::serve_tls(listener, self.control_plane().identity.server_config()?.into(), router));
        Ok(address)
    }

    /// Serves `routes` under `/apis/<api_version>` behind the real aggregation layer, which checks RBAC
    /// before it calls them. `resources` are the entries of the API's discovery document.
    pub async fn serve_api(&self, api_version: &str, resources: Value, routes: Router) -> Result<()> {
        let discovery = json!({
            "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources,
        });
        let root = format!("/apis/{api_version}");
        let routes = routes.route("/", get(async move || Json(discovery)));
        let address = self.serve_tls(Router::new().nest(&root, routes)).await?;
        self.register_api(api_version, address).await
    }

    /// Has the aggregation layer send requests for `api_version` to this address, and waits until it does.
    pub async fn register_api(&self, api_version: &str, address: SocketAddr) -> Result<()> {
        let (group, version) = api_version.split_once('/').context("an aggregated API needs a group")?;
        let (namespace, name) = ("kube-system", group.replace('.', "-"));
        self.apply(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": name},
            "spec": {"type": "ExternalName", "externalName": address.ip()},
        }))
        .await?;
        self.apply(json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": format!("{version}.{group}")},
            "spec": {
                "group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100,
                "service": {"namespace": namespace, "name": name, "port": address.port()},
                "insecureSkipTLSVerify": true,
            },
        }))
        .await?;
        eventually(&format!("{api_version} is served"), async || {
            web::get(&self.client(), &format!("/apis/{api_version}")).await.map(drop)
        })
        .await
    }
}
