//! Reads a live cluster, with no rights but `get` and `list`.

mod installation;
mod monitoring;
mod shelf;

use std::path::PathBuf;

use anyhow::{Context, Result};
use descheduler_core::{
    history::History,
    model::{Cluster, Kind},
};
use descheduler_runtime::client;
use kube::{Client, Config};
use serde_json::Value;

pub use self::{
    installation::{Activity, Installation},
    monitoring::Monitoring,
};
use super::{misplaced::Misplaced, output::Console, saved::without_secrets};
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
    /// Where the descheduler is installed [default: wherever it is found]
    #[arg(long, value_name = "NAMESPACE")]
    descheduler_namespace: Option<String>,
}

pub struct Live<'a> {
    pub client: Client,
    pub config: Config,
    descheduler_namespace: Option<&'a str>,
    console: &'a Console,
}

impl<'a> Live<'a> {
    pub async fn connect(connection: &'a Connection, console: &'a Console) -> Result<Self> {
        let config = client::config(connection.kubeconfig.as_deref(), connection.context.as_deref()).await?;
        let client =
            client::for_calls(&config).map_err(api::Error::from).context("cannot use the kubeconfig")?;
        let descheduler_namespace = connection.descheduler_namespace.as_deref();
        let live = Self { client, config, descheduler_namespace, console };
        // Only now, as a login plugin may have asked a question on the terminal.
        console.working(format_args!("Connecting to {}", live.address()));
        match api::get::<Value>(&live.client, "/version").await {
            Err(error) if error.code() == Some(401) => {
                Err(error).context(format!("log in to {}", live.address()))
            }
            Err(error) if error.code().is_none() => {
                Err(error).context(format!("cannot reach {}", live.address()))
            }
            _ => Ok(live),
        }
    }

    pub fn address(&self) -> String {
        without_secrets(&self.config.cluster_url.to_string())
    }

    /// The callbacks see each object's JSON, and each VirtualMachine with a misplaced annotation.
    pub async fn read(
        &self,
        mut on_object: impl FnMut(Kind, &str),
        on_mistake: impl FnMut(Value),
    ) -> Result<(Cluster, Misplaced)> {
        let mut progress = self.console.counting("Reading the cluster");
        let on_object = |kind, json: &str| {
            progress();
            on_object(kind, json);
        };
        let cluster = watch::read_once(&self.client, Kind::ALL.iter().copied(), on_object).await?;
        let misplaced = self.misplaced(&cluster, on_mistake).await;
        Ok((cluster, misplaced))
    }

    pub async fn misplaced(&self, cluster: &Cluster, mut on_mistake: impl FnMut(Value)) -> Misplaced {
        let mut misplaced = Misplaced::default();
        if cluster.vms().next().is_some() {
            let inspect = |json: &[u8]| misplaced.inspect(json).into_iter().for_each(&mut on_mistake);
            match api::list(&self.client, "/apis/kubevirt.io/v1/virtualmachines", inspect).await {
                Err(error) if error.code() != Some(404) => {
                    self.console
                        .warn(format_args!("Misplaced annotations on VMs are not looked for: {error}"));
                }
                _ => {}
            }
        }
        misplaced
    }

    /// The moves that the installed descheduler remembers.
    pub async fn history(&self, installation: Option<&Installation>) -> History {
        let Some(name) = installation.and_then(|found| found.status.as_ref()) else {
            return History::default();
        };
        let status = tell::status::read(&self.client, name).await.unwrap_or_else(|error| {
            self.console.warn(format_args!("Earlier moves and backoffs are left out: {error}"));
            None
        });
        status.unwrap_or_default().history
    }

    async fn get(&self, api: &str, namespace: &str, resource: &str, name: &str) -> Result<Value, api::Error> {
        api::get(&self.client, &api::object_path(api, namespace, resource, name)).await
    }
}
