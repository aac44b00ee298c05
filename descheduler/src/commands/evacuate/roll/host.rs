//! One host of a round, from its first mark until it is back in service.

use std::{
    cell::Cell,
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use descheduler_core::model::{Name, ROLL, RollMark, Stage};
use descheduler_runtime::shutdown::CancellationToken;
use jiff::Timestamp;
use kube::Client;
use serde_json::Value;
use tokio::{
    sync::mpsc::Receiver,
    time::{Instant, sleep},
};

use super::{
    comeback::Comeback,
    patch::{CommandOutcome, PatchCommand},
};
use crate::{
    act::nodes,
    api,
    commands::{evacuate::job::PERIOD, output::Terminal},
};

/// What all hosts of a run share.
pub struct RollContext<'a> {
    pub client: Client,
    pub stop: CancellationToken,
    /// How long each thing is waited for.
    pub patience: Duration,
    pub terminal: &'a Terminal,
}

impl RollContext<'_> {
    /// Rests before the next look. `awaited` follows "waiting for".
    pub async fn rest(&self, since: Instant, awaited: &str) -> Result<()> {
        ensure!(since.elapsed() < self.patience, "--wait has passed in waiting for {awaited}");
        self.stop.run_until_cancelled(sleep(PERIOD)).await.context("it was interrupted")
    }

    /// The API server may be on the very host that reboots.
    async fn persist<T>(&self, call: impl AsyncFn() -> Result<T, api::Error>) -> Result<T> {
        let since = Instant::now();
        loop {
            match call().await {
                Err(error) if error.code().is_none_or(|code| code == 429 || code >= 500) => {
                    self.terminal.working(format_args!("Waiting for the API server: {error}"));
                    self.rest(since, &format!("the API server ({error})")).await?;
                }
                answer => return Ok(answer?),
            }
        }
    }

    pub async fn unmark(&self, node: &str) -> Result<()> {
        let removed = self.persist(async || nodes::remove_roll_mark(&self.client, node).await).await;
        removed.with_context(|| format!("the annotation {ROLL} cannot be removed from {node}"))
    }
}

pub struct RollHost<'a> {
    pub name: Name,
    /// As we last read or wrote it.
    mark: Cell<Option<RollMark>>,
    session: &'a RollContext<'a>,
}

impl<'a> RollHost<'a> {
    pub fn new(name: Name, mark: Option<RollMark>, session: &'a RollContext<'a>) -> Self {
        Self { name, mark: Cell::new(mark), session }
    }

    pub fn stage(&self) -> Stage {
        self.mark.get().map_or(Stage::Pending, |mark| mark.stage)
    }

    pub async fn enlist(&self) -> Result<()> {
        if self.mark.get().is_none() { self.advance(Stage::Pending, Timestamp::now()).await } else { Ok(()) }
    }

    pub async fn begin(&self) -> Result<()> {
        if self.stage() <= Stage::Emptying {
            self.advance(Stage::Emptying, Timestamp::now()).await
        } else {
            Ok(())
        }
    }

    /// Runs the command unless it has run, and brings the host back.
    pub async fn patch(&self, command: &str, settle: Duration) -> Result<()> {
        let comeback = Comeback::new(&self.read().await?, settle);
        while self.stage() < Stage::Patched {
            if self.stage() == Stage::Emptying {
                self.start(command).await?;
            }
            self.follow_command().await?;
        }
        self.wait_until_back(comeback).await
    }

    /// Waits until the admin says yes, uncordons the host or marks it, and brings the host back.
    pub async fn leave_to_admin(&self, yeses: &mut Receiver<()>) -> Result<()> {
        if self.stage() == Stage::Emptying {
            self.advance(Stage::Patching, Timestamp::now()).await?;
        }
        if self.stage() == Stage::Patching {
            let (name, terminal) = (&self.name, self.session.terminal);
            // A yes that was typed before the question was not meant for this host.
            while io::stdin().is_terminal() && yeses.try_recv().is_ok() {}
            terminal.note(format!("{name} is empty. Patch it, and then answer y here or uncordon it."));
            terminal.rest();
            loop {
                let node = self.read().await?;
                let written = mark_of(&node).filter(|mark| mark.stage == Stage::Patched);
                if written.is_some() {
                    self.mark.set(written);
                    break;
                }
                if !is_cordoned(&node) || yeses.try_recv().is_ok() {
                    self.advance(Stage::Patched, Timestamp::now()).await?;
                    break;
                }
                // An admin may take any time.
                self.session.rest(Instant::now(), "you").await?;
            }
        }
        self.wait_until_back(Comeback::new(&Value::Null, Duration::ZERO)).await
    }

    async fn start(&self, command: &str) -> Result<()> {
        let (name, now) = (&self.name, Timestamp::now());
        ensure!(!self.session.stop.is_cancelled(), "it was interrupted");
        ensure!(is_cordoned(&self.read().await?), "{name} has been uncordoned");
        let patch = PatchCommand::of(name, now);
        let prepared = patch.prepare().context("no temporary file can be made for the command's outcome")?;
        self.advance(Stage::Patching, now).await?;
        self.session.terminal.note(format!("Running the command for {name}"));
        patch.start(command, prepared).context("the command cannot be started")
    }

    /// Waits for a command that this run or an earlier one has started, and marks how it ended.
    async fn follow_command(&self) -> Result<()> {
        let (name, since) = (&self.name, Instant::now());
        let patch = self.mark.get().and_then(|mark| mark.since).map(|since| PatchCommand::of(name, since));
        let was_cordoned = self.mark.get().is_some_and(|mark| mark.was_cordoned);
        let patched = RollMark { stage: Stage::Patched, since: None, was_cordoned };
        self.session.terminal.rest();
        let status = loop {
            let outcome = patch.as_ref().map_or(Ok(CommandOutcome::Unknown), PatchCommand::outcome);
            match outcome.context("the command's outcome cannot be read")? {
                CommandOutcome::Running => {
                    self.session.rest(since, &format!("the command for {name}")).await?
                }
                CommandOutcome::NotBegun => break None,
                CommandOutcome::Exited(status) => break Some(status),
                CommandOutcome::Unknown => bail!(
                    "it is not known how the patch of {name} ended; look at the host, and run \
                     `kubectl annotate node {name} --overwrite {ROLL}={patched}`, or write emptying there to patch it again"
                ),
            }
        };
        self.advance(if status == Some(0) { Stage::Patched } else { Stage::Emptying }, Timestamp::now())
            .await?;
        patch.into_iter().for_each(PatchCommand::forget);
        match status {
            Some(0) => Ok(()),
            Some(status) => bail!("the command for {name} exited with {status}"),
            None => bail!("the command for {name} never began"),
        }
    }

    async fn wait_until_back(&self, mut comeback: Comeback) -> Result<()> {
        let (name, since) = (&self.name, Instant::now());
        while let Some(lack) = comeback.lacks(&self.read().await?, Instant::now()) {
            self.session.terminal.working(format_args!("Waiting for {name} to {lack}"));
            self.session.rest(since, &format!("{name} to {lack}")).await?;
        }
        self.advance(Stage::Done, Timestamp::now()).await?;
        let stays = self.mark.get().is_some_and(|mark| mark.was_cordoned);
        let state = if stays { "stays cordoned, as it was before" } else { "in service" };
        self.session.terminal.note(format!("{name} is back, and {state}"));
        Ok(())
    }

    async fn read(&self) -> Result<Value> {
        let node = self.session.persist(async || nodes::read(&self.session.client, &self.name).await).await;
        node.with_context(|| format!("{} cannot be read", self.name))
    }

    /// Writes the next mark, unless someone else has changed the last. So of two runs only one patches a host.
    async fn advance(&self, stage: Stage, now: Timestamp) -> Result<()> {
        let (name, session, since) = (&self.name, self.session, Instant::now());
        loop {
            let node = self.read().await?;
            let found = mark_of(&node);
            // Our own write, whose answer was lost.
            if found.is_some_and(|mark| mark.stage == stage && mark.since == Some(now)) {
                self.mark.set(found);
                return Ok(());
            }
            let expected = self.mark.replace(found);
            ensure!(found == expected, "someone else has changed the annotation {ROLL} of {name}");
            let was_cordoned = match found {
                Some(mark) if mark.stage > Stage::Pending => mark.was_cordoned,
                _ => is_cordoned(&node),
            };
            let mark = RollMark { stage, since: Some(now), was_cordoned };
            let version = node["metadata"]["resourceVersion"].as_str().unwrap_or_default();
            match session
                .persist(async || nodes::set_roll_mark(&session.client, name, mark, version).await)
                .await
            {
                Ok(()) => {
                    self.mark.set(Some(mark));
                    return Ok(());
                }
                Err(error) if error.downcast_ref().and_then(api::Error::code) == Some(409) => {
                    session.rest(since, &format!("a chance to annotate {name}")).await?;
                }
                Err(error) => return Err(error.context(format!("{name} cannot be annotated"))),
            }
        }
    }
}

fn mark_of(node: &Value) -> Option<RollMark> {
    node["metadata"]["annotations"][ROLL].as_str().map(RollMark::read)
}

fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}
