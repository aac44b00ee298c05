//! One round of work on the logbook: add the news, then the load that is due.

use descheduler_core::model::{Cluster, Key};
use descheduler_core::record::{History, Logbook, News, Unreadable};
use jiff::Timestamp;
use kube::Client;
use tokio::task::block_in_place;
use tracing::{debug, warn};

use super::StoredMoves;
use crate::measure::{Gauge, Readings};

/// Each loss of a race means that another writer has got through.
const ATTEMPTS: usize = 10;
/// The rest waits for the next round.
const MAX_READINGS: usize = 20;

pub struct Update {
    pub client: Client,
    pub config_map: Key,
    pub news: Vec<News>,
    pub cluster: Option<Cluster>,
    pub gauge: Option<Gauge>,
}

impl Update {
    pub async fn run(self) -> anyhow::Result<()> {
        let add_news = |logbook: &mut Logbook, history: &History| {
            self.news.iter().for_each(|news| logbook.add(news));
            logbook.adopt(history);
            self.cluster.iter().for_each(|cluster| logbook.observe(history, cluster, Timestamp::now()));
            self.cluster.iter().for_each(|cluster| logbook.adopt_migrations(cluster));
        };
        let logbook = self.update(add_news).await?;

        let Some((cluster, gauge)) = self.cluster.as_ref().zip(self.gauge.as_ref()) else { return Ok(()) };
        let (load_source, now, mut readings) = (gauge.load_source(), Timestamp::now(), Readings::new());
        let times = logbook.unmeasured(load_source, now).into_iter().rev().take(MAX_READINGS).collect();
        drop(logbook);
        if let Err(err) = gauge.read(times, cluster, &mut readings).await {
            debug!(err = format!("{err:#}"), "Cannot measure the hosts of a move yet");
        }
        if !readings.is_empty() {
            self.update(|logbook, _| logbook.measured(load_source, &readings, cluster, now)).await?;
        }
        Ok(())
    }

    /// Edits what is stored, and starts again if somebody else has written meanwhile.
    async fn update(&self, edit: impl Fn(&mut Logbook, &History)) -> anyhow::Result<Logbook> {
        let mut attempt = 1;
        loop {
            let stored = StoredMoves::read(&self.client, &self.config_map).await?;
            // The watches and the Lease share this thread.
            let (logbook, packed) = block_in_place(|| revise(&stored, &edit))?;
            let Some(packed) = packed else { return Ok(logbook) };
            match stored.replace_logbook(&self.client, &self.config_map, packed).await {
                Err(err) if err.code() == Some(409) && attempt < ATTEMPTS => attempt += 1,
                written => return Ok(written.map(|()| logbook)?),
            }
        }
    }
}

/// The edited logbook, and what to store if that is not what is stored.
fn revise(
    stored: &StoredMoves,
    edit: impl Fn(&mut Logbook, &History),
) -> anyhow::Result<(Logbook, Option<Vec<u8>>)> {
    let before = match stored.logbook() {
        Err(err @ Unreadable::Damaged(_)) => {
            warn!(%err, "Keeping the moves that can still be read");
            None
        }
        // A logbook that a later release wrote must not be overwritten.
        unpacked => unpacked?,
    };
    let mut logbook =
        before.clone().or_else(|| stored.salvaged()).unwrap_or_else(|| Logbook::new(Timestamp::now()));
    edit(&mut logbook, &stored.history());
    let packed = (before.as_ref() != Some(&logbook)).then(|| logbook.pack()).transpose()?;
    Ok((logbook, packed))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_damaged_logbook_is_stored_again_with_its_moves() {
        let whole: StoredMoves =
            serde_json::from_str(include_str!("../../tests/commands/fixtures/history-v1.json")).unwrap();
        let ByteString(bytes) = whole.packed().unwrap();
        let cut = ByteString(bytes[..bytes.len() - 4].to_vec());
        let damaged = json!({"binaryData": {descheduler_core::record::KEY: cut}});
        let (_, packed) = revise(&serde_json::from_value(damaged).unwrap(), |_, _| {}).unwrap();
        let mended = Logbook::unpack(&packed.unwrap()).unwrap();
        assert_eq!(mended.entries(), whole.logbook().unwrap().unwrap().entries());
    }
}
