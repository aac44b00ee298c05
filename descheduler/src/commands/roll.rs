//! `descheduler plan --roll`, and the flags that it shares with `evacuate --roll`.

use anyhow::{Context, Result, anyhow};
use descheduler_core::{
    model::Selector,
    planner::{Hosts, MaxUnavailable, Pool, RollRequest, roll},
};
use serde_json::Value;

use super::{
    Exit,
    live::Live,
    output::{Presentation, Terminal, even_unread},
    sources::Sources,
    words::node_name,
};
use crate::{
    api,
    report::{self, Situation},
};

#[derive(Debug, clap::Args)]
pub struct Breadth {
    /// With --roll, take the nodes that have these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "roll")]
    pub selector: Option<Selector>,
    /// With --roll, take this many hosts in each turn [default: 1]
    #[arg(long, value_name = "N", requires = "roll", value_parser = clap::value_parser!(u16).range(1..))]
    at_once: Option<u16>,
}

impl Breadth {
    pub fn request(&self, nodes: &[String], delete_emptydir_data: bool) -> Result<RollRequest> {
        let hosts = match (&self.selector, nodes) {
            (None, []) => Hosts::All,
            (None, nodes) => Hosts::Named(nodes.iter().map(|node| node_name(node).into()).collect()),
            (Some(selector), []) => Hosts::Selected(selector.clone()),
            (Some(_), _) => return Err(anyhow!("name the nodes or pass --selector, but not both")),
        };
        Ok(RollRequest { hosts, at_once: self.at_once.map_or(1, usize::from), delete_emptydir_data })
    }
}

#[derive(Debug, clap::Args)]
pub struct Rehearsal {
    /// Rehearse emptying each of these nodes in turn [default: every host of VMs]
    #[arg(long, value_name = "NODE,...", value_delimiter = ',', num_args = 0.., group = "emptying")]
    #[arg(conflicts_with_all = ["cycles", "drain", "namespace", "Goal"])]
    roll: Option<Vec<String>>,
    #[command(flatten)]
    breadth: Breadth,
    /// With --roll, rehearse the update of this MachineConfigPool; --at-once stands in for its maxUnavailable
    #[arg(long, value_name = "NAME", requires = "roll", conflicts_with = "selector")]
    pool: Option<String>,
}

impl Rehearsal {
    pub fn is_given(&self) -> bool {
        self.roll.is_some()
    }

    /// `sources` are those from which the situation was loaded.
    pub async fn request(
        &self,
        delete_emptydir_data: bool,
        situation: &Situation,
        sources: &Sources,
        terminal: &Terminal,
    ) -> Result<RollRequest> {
        let mut request =
            self.breadth.request(self.roll.as_deref().unwrap_or_default(), delete_emptydir_data)?;
        let Some(name) = &self.pool else { return Ok(request) };
        anyhow::ensure!(request.hosts == Hosts::All, "name the nodes or pass --pool, but not both");
        let object = if sources.cluster.is_some() {
            situation.pools.iter().find(|pool| pool["metadata"]["name"] == **name).cloned()
        } else {
            let live = Live::connect(&sources.connection, terminal).await?;
            let path = api::object_path(
                "/apis/machineconfiguration.openshift.io/v1",
                "",
                "machineconfigpools",
                name,
            );
            Some(
                api::get(&live.client, &path)
                    .await
                    .with_context(|| format!("cannot read MachineConfigPool {name}"))?,
            )
        };
        let max_unavailable = match (self.breadth.at_once, &object) {
            (Some(count), _) => MaxUnavailable::Nodes(count.into()),
            (None, Some(pool)) => max_unavailable(&pool["spec"]["maxUnavailable"]).with_context(|| {
                format!("the maxUnavailable of {name} is neither a number nor a percentage")
            })?,
            (None, None) => {
                anyhow::bail!(
                    "the file holds no MachineConfigPool {name}; pass its maxUnavailable as --at-once"
                )
            }
        };
        let is_paused = object.is_some_and(|pool| pool["spec"]["paused"] == true);
        request.hosts = Hosts::Pool(Pool { name: name.as_str().into(), max_unavailable, is_paused });
        Ok(request)
    }
}

pub fn rehearse(
    request: &RollRequest,
    situation: &Situation,
    presentation: &Presentation,
    terminal: &Terminal,
) -> Result<Exit> {
    let roll = roll(&situation.input(), request).map_err(|why| anyhow!(why))?;
    let shown = terminal.present(presentation, &roll, || report::roll::rehearsed(situation, &roll));
    even_unread(shown, if roll.blockers.is_empty() { Exit::Done } else { Exit::No })
}

fn max_unavailable(written: &Value) -> Option<MaxUnavailable> {
    match written {
        Value::Null => Some(MaxUnavailable::Nodes(1)),
        Value::String(text) => text.strip_suffix('%')?.parse().ok().map(MaxUnavailable::Percent),
        number => number.as_u64()?.try_into().ok().map(MaxUnavailable::Nodes),
    }
}
