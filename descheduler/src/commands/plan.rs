use std::{io::Write, path::PathBuf};

use anyhow::Result;
use descheduler_core::{Input, Store, framework::Registry, history::History, usage::Usage};
use jiff::Timestamp;

use super::input;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long)]
    policy: PathBuf,
    #[arg(long)]
    cluster: PathBuf,
    #[arg(long)]
    usage: Option<PathBuf>,
    #[arg(long)]
    now: Option<Timestamp>,
    #[arg(short, long, default_value = "table", value_parser = ["table", "json"])]
    output: String,
}

pub fn run(args: Args, registry: &Registry) -> Result<()> {
    let policy = descheduler_core::policy::Policy::parse(&std::fs::read_to_string(args.policy)?, registry)?;
    let mut store = Store::default();
    input::objects::read(std::fs::File::open(args.cluster)?, &mut |object| {
        if let Some(kind) = descheduler_core::model::Kind::of(object.api_version, object.kind) {
            store.apply(kind, object.json)?;
        }
        Ok(())
    })?;
    let usage: Usage = match args.usage {
        Some(path) => serde_json::from_slice(&std::fs::read(path)?)?,
        None => Usage::default(),
    };
    let now = args.now.unwrap_or_else(Timestamp::now);
    let plan =
        descheduler_core::plan(&Input::new(&policy, store.cluster(), &usage, &History::default(), now));
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    if args.output == "json" {
        serde_json::to_writer_pretty(&mut out, &plan)?;
    } else {
        for made in &plan.evictions {
            let target = made.target.as_deref().unwrap_or("?");
            writeln!(out, "{}  {} -> {target}  {}", made.pod, made.node, made.reason)?;
        }
    }
    Ok(out.flush()?)
}
