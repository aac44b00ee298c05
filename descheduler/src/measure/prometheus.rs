//! Queries to Prometheus, or to what speaks its API: Thanos, Mimir or VictoriaMetrics.

use std::time::Duration;

use descheduler_core::usage::Samples;
use kube::Client;

use super::reply::{self, Labels};
use super::secrecy::Sent;
use crate::api;

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// Three times what one series for each of 150,000 pods comes to.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// Lasts one cycle or fetch, so that tokens and certificates are read afresh each time.
pub struct Prometheus {
    /// Ends each query.
    comment: String,
    client: Client,
    sent: Sent,
}

impl Prometheus {
    pub(super) fn new(client: Client, sent: Sent) -> Self {
        Self { comment: String::new(), client, sent }
    }

    /// Tells whoever reads Prometheus's query log what the queries are for.
    pub fn commenting(self, purpose: &str) -> Self {
        Self { comment: format!(" # {purpose}"), ..self }
    }

    /// Hands over each finite sample as it arrives. After an error, those handed over are void.
    /// `time` is in Unix seconds; without it the server's own clock counts.
    pub async fn query(
        &self,
        query: &str,
        time: Option<i64>,
        mut on_sample: impl FnMut(Labels<'_>, f64),
    ) -> Result<(), api::Error> {
        let time = time.map(|time| time.to_string()).unwrap_or_default();
        let on_object = |object: &[u8]| {
            if let Some((labels, value)) = reply::read_sample(object) {
                on_sample(labels, value);
            }
        };
        let query = format!("{query}{}", self.comment);
        self.ask("query", &[("query", &query), ("time", &time)], "vector", on_object).await
    }

    /// Hands over each series, as `count` samples that are `step` seconds apart and begin at `first`.
    pub async fn query_range(
        &self,
        query: &str,
        first: i64,
        step: i64,
        count: usize,
        mut on_series: impl FnMut(Labels<'_>, Samples),
    ) -> Result<(), api::Error> {
        let on_object = |object: &[u8]| {
            if let Some((labels, samples)) = reply::read_series(object, first, step, count) {
                on_series(labels, samples);
            }
        };
        let [start, end, step] = [first, first + (count as i64 - 1) * step, step].map(|it| it.to_string());
        let query = format!("{query}{}", self.comment);
        let parameters = [("query", &*query), ("start", &start), ("end", &end), ("step", &step)];
        self.ask("query_range", &parameters, "matrix", on_object).await
    }

    async fn ask(
        &self,
        endpoint: &str,
        parameters: &[(&str, &str)],
        result_type: &str,
        on_object: impl FnMut(&[u8]),
    ) -> Result<(), api::Error> {
        let timeout = QUERY_TIMEOUT.as_secs().to_string();
        // Thanos would otherwise answer with whatever stores it can reach.
        let parameters = [parameters, &[("timeout", &timeout), ("partial_response", "false")]].concat();
        let path = api::with_query(&format!("/api/v1/{endpoint}"), &parameters);
        let answer = api::stream(&self.client, &path, reply::splitter(), MAX_REPLY_BYTES, on_object);
        let envelope = api::within(QUERY_TIMEOUT, answer).await;
        envelope
            .and_then(|envelope| reply::check_envelope(&envelope, result_type).map_err(api::Error::malformed))
            .map_err(|error| self.sent.reword(error))
    }
}
