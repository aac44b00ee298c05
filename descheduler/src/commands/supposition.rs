//! `--without` and `--add-node`: a question asked of a changed cluster.

use anyhow::{Context, Result, anyhow, ensure};
use descheduler_core::preview::{add_node, remove_nodes};

use super::{output::Terminal, words::node_name};
use crate::report::{self, Situation, text::count};

const MOST_ADDED: usize = 1000;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "What if")]
pub struct Supposition {
    /// Suppose that these nodes are gone, and that their workloads have started again on the others
    #[arg(long, value_name = "NODE,...", value_delimiter = ',')]
    without: Vec<String>,
    /// Suppose one more node, like this one but without workloads; repeat it for more
    #[arg(long, value_name = "like=NODE", value_parser = model)]
    add_node: Vec<String>,
}

fn model(text: &str) -> Result<String, &'static str> {
    let model = text.strip_prefix("like=").map(node_name).filter(|node| !node.is_empty());
    model.map(str::to_owned).ok_or("write like=NODE")
}

impl Supposition {
    /// Changes the cluster, and returns how, unless nothing was asked.
    pub fn impose(&self, situation: &mut Situation, terminal: &Terminal) -> Result<Option<String>> {
        ensure!(self.add_node.len() <= MOST_ADDED, "--add-node: at most {MOST_ADDED} nodes can be added");
        let mut changes = Vec::new();
        // New nodes come first, so that one can stand in for the node that it is like.
        for model in &self.add_node {
            let name = add_node(&mut situation.cluster, model)
                .with_context(|| format!("there is no node {model}"))?;
            changes.push(format!("with {name} like {model}"));
        }
        if !self.without.is_empty() {
            let names: Vec<&str> = self.without.iter().map(|node| node_name(node)).collect();
            let pending = remove_nodes(&mut situation.cluster, &names, situation.now)
                .map_err(|node| anyhow!("there is no node {node}"))?;
            let without = names.join(", ");
            if let Some(first) = pending.first() {
                let (all, first) =
                    (count(pending.len(), "workload"), report::name(&situation.cluster, first));
                terminal.warn(format_args!("Without {without}, {all} would be pending, such as {first}"));
            }
            changes.push(format!("without {without}"));
        }
        let changes = Some(changes.join(", ")).filter(|changes| !changes.is_empty());
        changes.iter().for_each(|changes| situation.origin = format!("{}, {changes}", situation.origin));
        Ok(changes)
    }
}
