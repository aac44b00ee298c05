//! Waiting for conditions. A check is an async closure that fails, saying what it saw, until it holds.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};

/// Long enough for a busy machine. It costs nothing when the condition comes early.
pub const PATIENCE: Duration = Duration::from_secs(120);

const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// Repeats `check` until it succeeds. After [`PATIENCE`] it fails with the check's last error.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(what, PATIENCE, check).await
}

/// [`eventually`] with a deadline of one's own.
pub async fn eventually_within<T>(
    what: &str,
    limit: Duration,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let mut pause = SHORTEST_PAUSE;
    loop {
        match timeout(limit, check()).await.unwrap_or_else(|_| Err(anyhow!("the check hung"))) {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() >= limit => {
                return Err(error.context(format!("waited {limit:?} in vain until {what}")));
            }
            Err(_) => sleep(pause).await,
        }
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// Repeats `check` for `span`, and fails as soon as it does.
pub async fn consistently(
    what: &str,
    span: Duration,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let start = Instant::now();
    loop {
        check().await.with_context(|| format!("after {:.1?} it is not so that {what}", start.elapsed()))?;
        if start.elapsed() >= span {
            return Ok(());
        }
        sleep(LONGEST_PAUSE).await;
    }
}
