//! `descheduler explain`, for someone whose rights reach only one namespace.

use anyhow::{Context, Result, ensure};
use descheduler_core::{model::Key, policy::Policy, preview, record::Logbook};
use jiff::Timestamp;

use super::{Args, Type, vm_score};
use crate::{
    commands::{Exit, live::Live, output::Terminal},
    report::{self, history::PastMove, own_vm::OwnAnswer},
};

pub async fn run(args: &Args, live: &Live<'_>, terminal: &Terminal) -> Result<Exit> {
    let (key, now) = (own_key(args, live)?, Timestamp::now());
    let cluster = live.read_namespace(&key.namespace).await?;
    let vm = preview::own_vm(&cluster, &key)
        .with_context(|| format!("found no VM called {} in the namespace {}", key.name, key.namespace))?;
    let logbook = Logbook::of_migrations(&cluster, now);
    let own = logbook.entries().iter().rev().filter(|entry| entry.record.made.vm().as_ref() == Some(&key));
    let answer = OwnAnswer {
        vm,
        score: vm_score(args, live, &Policy::default(), &key).await,
        events: live.events_about(&key).await,
        moves: own.map(|entry| PastMove::of(entry, now)).collect(),
    };
    terminal.present(&args.presentation, &answer, || report::own_vm(&live.address(), &answer))?;
    Ok(Exit::Done)
}

pub fn own_key(args: &Args, live: &Live<'_>) -> Result<Key> {
    let (kind, key) = Type::readings(&args.subject.join("/")).swap_remove(0);
    ensure!(
        kind.is_none_or(|kind| kind == Type::Vm),
        "without the right to list pods in all namespaces, you can ask only about a VM of your own"
    );
    let usual = args.namespace.as_deref().unwrap_or(&live.config.default_namespace);
    Ok(if key.namespace.is_empty() { Key::new(usual, key.name) } else { key })
}
