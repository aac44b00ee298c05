//! The demos, a cluster to play with, and the soak. `make` runs these.
//!
//! Ctrl-C needs no handling: the sandbox cleans up however this process ends.

use anyhow::Result;
use clap::Parser;
use e2e::cluster::{Cluster, OPERATOR_NAMESPACE};
use e2e::demo::{Narrator, pods};
use e2e::paths;

#[derive(Parser)]
#[command(about = "Runs the descheduler on a local cluster")]
enum Command {
    /// Balances ordinary pods, and narrates it
    #[command(alias = "demo")]
    DemoPods,
    /// Starts a crowded cluster with the operator, and leaves it up until Ctrl-C
    Cluster,
}

#[tokio::main]
async fn main() -> Result<()> {
    let narrator = Narrator::default();
    match Command::parse() {
        Command::DemoPods => pods::story(&narrator).await,
        Command::Cluster => stay_up(&narrator, &pods::crowded_cluster(&narrator).await?).await,
    }
}

async fn stay_up(narrator: &Narrator, cluster: &Cluster) -> Result<()> {
    let folder = |program: std::path::PathBuf| program.with_file_name("").display().to_string();
    let (tools, binaries) = (folder(paths::tool("kubectl")?), folder(paths::binary("descheduler")?));
    narrator.act("Over to you");
    narrator.say("In another terminal:\n");
    narrator.say(&format!("  export KUBECONFIG='{}'", cluster.kubeconfig()));
    narrator.say(&format!("  export PATH='{tools}':'{binaries}':\"$PATH\""));
    narrator.say(&format!("  kubectl -n {OPERATOR_NAMESPACE} get all"));
    narrator.say(&format!("\nLogs, our pods' too, are in {}/logs.", cluster.sandbox().folder().display()));
    narrator.say("Ctrl-C stops the cluster and removes its files.");
    std::future::pending().await
}
