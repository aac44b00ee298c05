//! KubeVirt's own virt-api and virt-controller, in place of our webhooks and controllers.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cluster::{Cluster, read_list};
use crate::process::Process;
use crate::{Json, text};

/// Where the programs are, and what KubeVirt's operator would install for them.
pub struct Distribution {
    programs: PathBuf,
    objects: Vec<Value>,
}

pub struct Programs {
    api: Process,
    controller: Process,
    pub api_address: SocketAddr,
    webhook_configurations: Vec<Value>,
}

impl Distribution {
    /// The one that `make test-kubevirt` names, if any.
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(programs) = env::var_os("E2E_KUBEVIRT_BIN") else { return Ok(None) };
        let list = env::var("E2E_KUBEVIRT_INSTALL").context("E2E_KUBEVIRT_INSTALL is not set")?;
        Ok(Some(Self { programs: programs.into(), objects: read_list(&list)? }))
    }

    pub fn take_definitions(&mut self) -> Vec<Value> {
        self.objects.extract_if(.., |object| object["kind"] == "CustomResourceDefinition").collect()
    }

    /// Starts both programs under their own service accounts. The webhooks are not yet registered.
    pub async fn start(self, cluster: &Cluster) -> Result<Programs> {
        let (webhook_configurations, rights): (Vec<_>, Vec<_>) =
            self.objects.into_iter().partition(|object| object["webhooks"].is_array());
        for object in rights {
            cluster.create(object).await?;
        }

        let sandbox = cluster.sandbox();
        let identity = cluster.authority().issue(&[&sandbox.address().to_string()])?;
        // A folder of their own, as KubeVirt reloads a certificate on any change beside it.
        let certificate = sandbox.write("kubevirt/tls.crt", identity.certificate)?;
        let key = sandbox.write("kubevirt/tls.key", identity.key)?;
        let start = async |name: &str, account: &str, purposes: &[&str], flags: &[&str]| {
            let (account, address) = (cluster.account("kubevirt", account).await?, sandbox.free_port()?);
            let mut command = sandbox.command(self.programs.join(name));
            command.env("TMPDIR", sandbox.folder()).args(flags).args([
                format!("--kubeconfig={}", account.kubeconfig),
                format!("--listen={}", address.ip()),
                format!("--port={}", address.port()),
            ]);
            for purpose in purposes {
                command.arg(format!("--{purpose}-cert-file={certificate}"));
                command.arg(format!("--{purpose}-key-file={key}"));
            }
            anyhow::Ok((sandbox.start(name, &mut command, sandbox.address())?, address))
        };
        // virt-controller exits when it loses its Lease, however long the machine stalls.
        let lease = [
            "--leader-elect-lease-duration=60m",
            "--leader-elect-renew-deadline=50m",
            "--leader-elect-retry-period=5m",
        ];
        let (api, api_address) = start("virt-api", "kubevirt-apiserver", &["tls", "handler"], &[]).await?;
        let (controller, _) = start("virt-controller", "kubevirt-controller", &["prom"], &lease).await?;
        let served = cluster.register_api("subresources.kubevirt.io/v1", api_address).await;
        served.with_context(|| format!("virt-api says:\n{}", api.last_lines(20)))?;
        Ok(Programs { api, controller, api_address, webhook_configurations })
    }
}

impl Programs {
    /// virt-api's `Mutating` or `Validating` webhooks, each with its path.
    pub fn webhooks(&self, kind: &str) -> impl Iterator<Item = (&Value, &str)> {
        (self.webhook_configurations.iter())
            .filter(move |configuration| text(&configuration["kind"]).starts_with(kind))
            .flat_map(|configuration| configuration["webhooks"].items())
            .map(|webhook| (webhook, text(&webhook["clientConfig"]["service"]["path"])))
    }

    /// Waits until both act on this version of the KubeVirt resource. Only their logs tell.
    pub async fn have_read(&self, resource: &Value) -> Result<()> {
        let line = format!("resource version '{}'", text(&resource["metadata"]["resourceVersion"]));
        tokio::try_join!(self.api.logged(&line), self.controller.logged(&line)).map(drop)
    }
}
