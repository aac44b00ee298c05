//! The demos, a cluster to play with, and the soak. `make` runs these.
//!
//! Ctrl-C needs no handling: the sandbox cleans up however this process ends.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use e2e::demo::{Narrator, bad_day, pods};
use e2e::faults::{Soak, placement};
use e2e::kubevirt::{KubeVirt, monday, story};
use e2e::{paths, playground};

#[derive(Parser)]
#[command(about = "Runs the descheduler on a local cluster")]
enum Command {
    /// Balances virtual machines, sees them through a drain, a failure and an update, and narrates it
    Demo,
    /// Balances ordinary pods, and narrates it
    DemoPods,
    /// Starts the demo's cluster, with its VMs and the operator, and leaves it up until Ctrl-C
    Cluster,
    /// Injects faults into a churning cluster, and judges what the descheduler did
    Soak {
        #[arg(long)]
        seconds: u64,
        #[arg(long)]
        seed: u64,
        /// Empty, drain and lose hosts, and start pending VMs, meanwhile
        #[arg(long)]
        rearranging: bool,
    },
    /// Starts VMs while the descheduler that places them is killed, frozen or not trusted
    SoakPlacement {
        #[arg(long)]
        seconds: u64,
        #[arg(long)]
        seed: u64,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let narrator = Narrator::default();
    match Command::parse() {
        Command::Demo => {
            story::story(&narrator).await?;
            monday::story(&narrator).await?;
            bad_day::story(&narrator).await
        }
        Command::DemoPods => pods::story(&narrator).await,
        Command::Cluster => stay_up(&narrator, &story::busy_cluster(&narrator).await?).await,
        Command::SoakPlacement { seconds, seed } => {
            println!("{}", placement::soak(seed, Duration::from_secs(seconds)).await?);
            Ok(())
        }
        Command::Soak { seconds, seed, rearranging } => {
            println!("Soaking for {seconds} s with seed {seed}");
            let soak = Soak { rearranges: rearranging, ..Soak::new(seed, Duration::from_secs(seconds)) };
            let report = soak.run().await?;
            println!("{report}");
            ensure!(report.violations.is_empty(), "the soak failed");
            Ok(())
        }
    }
}

async fn stay_up(narrator: &Narrator, kubevirt: &KubeVirt) -> Result<()> {
    let cluster = kubevirt.cluster();
    let folder = |program: std::path::PathBuf| program.with_file_name("").display().to_string();
    let (tools, binaries) = (folder(paths::tool("kubectl")?), folder(paths::binary("descheduler")?));
    narrator.act("Give Prometheus a week of load");
    playground::record_a_busy_week(kubevirt).await?;
    narrator.cpu_chart(cluster, "All week, it has been like this:");
    let oc = folder(playground::furnish(kubevirt).await?);
    let console = playground::serve_console(cluster, cluster.kubeconfig()).await?;
    narrator.act("Over to you");
    narrator.say(&format!("The console is at {}\n", console.address));
    narrator.say("In another terminal:\n");
    narrator.say(&format!("  export KUBECONFIG='{}'", cluster.kubeconfig()));
    narrator.say(&format!("  export PATH='{tools}':'{binaries}':'{oc}':\"$PATH\""));
    narrator.say("  kubectl apply -f manifests/examples/operator/balance-virtual-machines.yaml");
    narrator.say("  descheduler plan");
    narrator.say("  descheduler status");
    narrator.say(&format!("\nPrometheus is at {}.", cluster.prometheus().url()));
    narrator.say("A KubeDescheduler that needs one and names none is given that URL.");
    narrator.say(&format!("The control plane's logs are in {}/logs.", cluster.sandbox().folder().display()));
    narrator.say("Ctrl-C stops the cluster and removes its files.");
    std::future::pending().await
}
