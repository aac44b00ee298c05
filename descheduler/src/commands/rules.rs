//! `descheduler rules`

use anyhow::{Result, ensure};
use descheduler_core::{
    framework::Registry,
    model::{Access, Kind},
    preview,
};

use super::{
    Exit,
    output::{Presentation, Terminal, even_unread},
    sources::{Need, Sources},
};
use crate::report;

const EXAMPLES: &str = "\
Examples:
  descheduler rules                     Does every rule hold? It exits with 3 if a required one may not
  descheduler rules -n prod             Only the rules on one namespace's VMs
  descheduler rules -o html > rules.html";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only the VMs in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    sources: Sources,
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    let situation = args.sources.load(Need::Any, registry, terminal).await?;
    let (cluster, vms) = (&situation.cluster, Kind::VirtualMachineInstance);
    ensure!(
        cluster.access(vms) != Access::Forbidden,
        "cannot check the rules without the right to list {}",
        vms.resource()
    );
    ensure!(
        cluster.vms().next().is_some() || !cluster.pods().any(|pod| pod.runs_vm()),
        "{} has launchers but no VirtualMachineInstance, which is what holds a VM's rules",
        situation.origin
    );
    let input = situation.input();
    let mut book = preview::rules(&input, &descheduler_core::plan(&input));
    if let Some(namespace) = &args.namespace {
        book.narrow(namespace);
    }
    let holds = book.broken_required().next().is_none() && book.unchecked().is_empty();
    let exit = if holds { Exit::Done } else { Exit::No };
    even_unread(terminal.present(&args.presentation, &book, || report::rules(&situation, &book)), exit)
}
