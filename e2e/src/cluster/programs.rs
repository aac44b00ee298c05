//! Running kubectl, helm and our binaries against the cluster.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::{Account, Cluster};
use crate::process::{Process, Signal};
use crate::wait::{PATIENCE, eventually};
use crate::{Json, paths};

impl Cluster {
    /// A command whose environment holds only `HOME` and the admin's `KUBECONFIG`.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::from(self.sandbox().command(program));
        command.env("KUBECONFIG", self.kubeconfig()).kill_on_drop(true);
        command
    }

    /// Runs kubectl as the admin, and returns its output.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.run(&paths::tool("kubectl")?, args).await
    }

    /// Runs helm as the admin, and returns its output.
    pub async fn helm(&self, args: &[&str]) -> Result<String> {
        self.run(&paths::tool("helm")?, args).await
    }

    /// Runs a command of our CLI as the admin, and returns its output.
    pub async fn descheduler(&self, args: &[&str]) -> Result<String> {
        self.run(&paths::binary("descheduler")?, args).await
    }

    async fn run(&self, program: &Path, args: &[&str]) -> Result<String> {
        let line = format!("{} {}", program.display(), args.join(" "));
        let output = tokio::time::timeout(PATIENCE, self.command(program).args(args).output()).await;
        let output = output.with_context(|| format!("`{line}` hung"))??;
        ensure!(
            output.status.success(),
            "`{line}`: {}\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Starts one of our binaries outside any pod, with `account`'s rights and a `--bind-address` of its
    /// own. It runs until it is stopped or the cluster is reset.
    pub fn start_as(&self, account: &Account, binary: &str, args: &[&str]) -> Result<Process> {
        let address = self.sandbox().next_address();
        let mut command = self.sandbox().command(paths::binary(binary)?);
        command.arg(format!("--bind-address={address}")).args(args).env("KUBECONFIG", &account.kubeconfig);
        let mut programs = self.0.programs.lock().unwrap();
        let name = format!("{binary}-{}", self.sandbox().next_number());
        let process = self.sandbox().start(&name, &mut command, address)?;
        programs.push(process.clone());
        Ok(process)
    }

    pub(super) async fn end_programs(&self) -> Result<()> {
        let programs = std::mem::take(&mut *self.0.programs.lock().unwrap());
        for program in programs {
            program.stop(Signal::KILL).await?;
        }
        Ok(())
    }

    /// The process in a pod of the Deployment `key`, once that has rolled out.
    pub async fn process_of(&self, key: &str) -> Result<Process> {
        eventually(&format!("Deployment {key} runs a process"), async || {
            self.processes_of(key).await?.pop().context("it has none")
        })
        .await
    }

    /// The processes in all pods of the Deployment `key`, once that has rolled out.
    pub async fn processes_of(&self, key: &str) -> Result<Vec<Process>> {
        let deployment = self.rolled_out(key).await?;
        let selector = deployment["spec"]["selector"]["matchLabels"].as_object().context("no matchLabels")?;
        let mut pods = self.running_pods(deployment.namespace()).await?;
        pods.retain(|pod| selector.iter().all(|(label, value)| pod["metadata"]["labels"][label] == *value));
        Ok(pods.iter().filter_map(|pod| self.kubelet().process(&pod.key())).collect())
    }
}
