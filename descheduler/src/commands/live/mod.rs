//! Connects to a live cluster and reads it. Reading takes no rights but `get` and `list`.

mod installation;
mod logbook;
mod monitoring;
mod runner;
mod tenant;

use std::{cell::OnceCell, path::PathBuf};

use anyhow::{Context, Result};
use descheduler_core::{
    model::{Cluster, Kind, Name},
    record::History,
};
use descheduler_runtime::client;
use kube::{Client, Config};
use serde_json::Value;

pub use self::{
    installation::{Installation, NotInstalled},
    monitoring::{Monitoring, PrometheusEndpoint},
    runner::{Activity, Pod},
};
use super::{output::Terminal, saved::without_secrets};
use crate::{api, tell, watch};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig to use [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The user to impersonate at the API server
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
    /// Where the descheduler is installed [default: wherever it is found]
    #[arg(long, value_name = "NAMESPACE")]
    descheduler_namespace: Option<String>,
}

impl Connection {
    async fn config(&self) -> Result<Config> {
        let mut config = client::config(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        if self.user.is_some() {
            config.auth_info.impersonate.clone_from(&self.user);
        }
        if !self.groups.is_empty() {
            config.auth_info.impersonate_groups = Some(self.groups.clone());
        }
        Ok(config)
    }
}

pub struct Live<'a> {
    pub client: Client,
    pub config: Config,
    descheduler_namespace: Option<&'a str>,
    /// The kinds of our own that the installed descheduler heeds, and its namespace.
    home: OnceCell<(Vec<Kind>, Name)>,
    terminal: &'a Terminal,
}

impl<'a> Live<'a> {
    pub async fn connect(connection: &'a Connection, terminal: &'a Terminal) -> Result<Self> {
        let config = connection.config().await?;
        let client =
            client::for_calls(&config).map_err(api::Error::from).context("cannot use the kubeconfig")?;
        let descheduler_namespace = connection.descheduler_namespace.as_deref();
        let live = Self { client, config, descheduler_namespace, home: OnceCell::new(), terminal };
        // Only now, as a login plugin may have asked a question on the terminal.
        terminal.working(format_args!("Connecting to {}", live.address()));
        match api::get::<Value>(&live.client, "/version").await {
            Err(error) if error.code() == Some(401) => {
                Err(error).context(format!("log in to {}", live.address()))
            }
            Err(error) if error.code().is_none() => {
                let proxy = live.config.proxy_url.as_ref().map(|url| without_secrets(&url.to_string()));
                let way = proxy.map(|proxy| format!(" through the proxy {proxy}")).unwrap_or_default();
                Err(error).context(format!("cannot reach {}{way}", live.address()))
            }
            _ => Ok(live),
        }
    }

    pub fn address(&self) -> String {
        without_secrets(&self.config.cluster_url.to_string())
    }

    /// What to read, and the descheduler's namespace. Our own kinds are read once it has been found.
    pub fn kinds(&self) -> (Vec<Kind>, Name) {
        let (own, home) = self.home.get().cloned().unwrap_or_default();
        ([Kind::ALL, &own].concat(), home)
    }

    /// The callback sees each object's JSON.
    pub async fn read(&self, mut on_object: impl FnMut(Kind, &str)) -> Result<Cluster> {
        let mut progress = self.terminal.counting("Reading the cluster");
        let on_object = |kind, json: &str| {
            progress();
            on_object(kind, json);
        };
        let (kinds, home) = self.kinds();
        watch::read_once(&self.client, kinds, &home, on_object).await
    }

    /// The moves that the installed descheduler remembers.
    pub async fn history(&self, installation: Option<&Installation>) -> History {
        let Some(name) = installation.and_then(|found| found.status.as_ref()) else {
            return History::default();
        };
        let status = tell::status::read(&self.client, name).await.unwrap_or_else(|error| {
            self.terminal.warn(format_args!("Earlier moves and backoffs are left out: {error}"));
            None
        });
        status.unwrap_or_default().history
    }

    async fn get(&self, api: &str, namespace: &str, resource: &str, name: &str) -> Result<Value, api::Error> {
        api::get(&self.client, &api::object_path(api, namespace, resource, name)).await
    }
}

pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
