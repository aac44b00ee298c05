//! One control plane for all the tests of a binary.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::runtime::Runtime;
use tokio::sync::{OnceCell, RwLock};

use crate::cluster::Cluster;

/// Stand-ins outlive the test that started them, so they cannot run on that test's runtime.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("cannot start an async runtime"));

/// A cluster, or a fixture around one, for a `static`. It starts with the first test that asks for it
/// and goes with the process. A test that fails prints [`Cluster::diagnosis`].
pub struct Shared<T = Cluster> {
    start: fn() -> LocalBoxFuture<'static, Result<T>>,
    fixture: OnceCell<Result<T>>,
    turn: RwLock<()>,
}

impl<T: AsRef<Cluster>> Shared<T> {
    pub const fn new(start: fn() -> LocalBoxFuture<'static, Result<T>>) -> Self {
        Self { start, fixture: OnceCell::const_new(), turn: RwLock::const_new(()) }
    }

    /// Runs a test while no other uses the cluster. Most begin with [`Cluster::reset`].
    pub fn run(&self, test: impl AsyncFnOnce(&T) -> Result<()>) -> Result<()> {
        let _alone = self.turn.blocking_write();
        self.run_now(test)
    }

    /// Runs a test beside others that are run this way. Each keeps to its own namespace.
    pub fn run_beside(&self, test: impl AsyncFnOnce(&T) -> Result<()>) -> Result<()> {
        let _together = self.turn.blocking_read();
        self.run_now(test)
    }

    fn run_now(&self, test: impl AsyncFnOnce(&T) -> Result<()>) -> Result<()> {
        RUNTIME.block_on(async {
            let fixture = self.fixture.get_or_init(self.start).await;
            let fixture =
                fixture.as_ref().map_err(|error| anyhow!("the cluster did not start: {error:#}"))?;
            let outcome = AssertUnwindSafe(test(fixture)).catch_unwind().await;
            if !matches!(outcome, Ok(Ok(()))) {
                eprintln!("{}", fixture.as_ref().diagnosis().await);
            }
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}
