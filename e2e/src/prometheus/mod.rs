//! A real Prometheus. The exporter stand-ins push to it once a second, which lets them write history too.

mod remote_write;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use http::Request;
use jiff::Timestamp;
use kube::Client;
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};

pub use self::remote_write::Batch;
use crate::builders::NodeBuilder;
use crate::exporters::{Exporters, Load};
use crate::kubelet::Stores;
use crate::process::{Daemon, Sandbox};
use crate::{Json, text, web};

const LIVE_STEP: Duration = Duration::from_secs(1);
/// `rate` extrapolates over a gap of 1.1 steps, and no further.
const WIDEST_STEP_MILLIS: i64 = 1100;
const HISTORY_STEP: Duration = Duration::from_secs(5);
/// The end of a history that is as dense as live samples. `rate` reads low over uneven ones.
const RECENT: Duration = Duration::from_secs(65);
/// Before this, the load changes only each half hour and is scraped each minute, so that a week is quick to write.
const DISTANT: Duration = Duration::from_secs(90 * 60);
const DISTANT_STEP: Duration = Duration::from_secs(30 * 60);
const DISTANT_SCRAPE_MILLIS: usize = 60_000;
/// A scrape that is this late leaves no gap to fill.
const LATE_MILLIS: i64 = 10_000;

/// Beside the configuration.
const QUERY_LOG: &str = "queries.jsonl";

/// How to treat the range windows in rules.
#[derive(Clone, Copy, PartialEq)]
pub enum Windows {
    AsWritten,
    /// `[1m]` becomes `[4s]` and `[5m]` becomes `[20s]`, so that rules follow a move within seconds.
    Short,
}

#[derive(Clone)]
pub struct Prometheus(Arc<Inner>);

struct Inner {
    url: String,
    client: Client,
    server: Daemon,
    sandbox: Arc<Sandbox>,
    load: Load,
    feed: tokio::sync::Mutex<Feed>,
    scrapes: Mutex<BTreeMap<String, Value>>,
}

#[derive(Default)]
struct Feed {
    exporters: Exporters,
    /// The time of the last sample, in milliseconds.
    last: Option<i64>,
}

impl Feed {
    /// Samples `now`, and the seconds that a backfill or a busy machine made it miss. A real exporter is
    /// scraped evenly, and `rate` reads low over a range that ends in a gap.
    fn catch_up(&mut self, load: &Load, now: i64, batch: &mut Batch) {
        let last = self.last.unwrap_or(now);
        let steps = (now - last) / WIDEST_STEP_MILLIS + 1;
        for step in 1..=steps {
            self.sample(load, last + (now - last) * step / steps, batch);
        }
    }

    fn sample(&mut self, load: &Load, time: i64, batch: &mut Batch) {
        let elapsed = time - self.last.replace(time).unwrap_or(time);
        for (labels, value) in self.exporters.sample(&load.nodes(), load.stack(), elapsed as f64 / 1000.0) {
            batch.entry(labels).or_default().push((time, value));
        }
    }
}

impl Prometheus {
    /// A Prometheus with no cluster, whose exporters report these nodes. It gets samples from
    /// [`Self::backfill`], and from [`Self::feed`] if that is run.
    pub async fn alone(nodes: impl IntoIterator<Item = NodeBuilder>) -> Result<Self> {
        let mut store = Writer::default();
        for node in nodes {
            store.apply_watcher_event(&Event::Apply(serde_json::from_value(json!(node))?));
        }
        let stores = Stores { nodes: store.as_reader(), pods: Writer::default().as_reader() };
        Self::start(&Arc::new(Sandbox::new()?), Load::new(stores)).await
    }

    pub(crate) async fn start(sandbox: &Arc<Sandbox>, load: Load) -> Result<Self> {
        let address = sandbox.free_port()?;
        write_config(sandbox, &BTreeMap::new())?;
        sandbox.write("prometheus/rules.yaml", "groups: []")?;
        let args = [
            &format!("--web.listen-address={address}"),
            "--config.file=prometheus/config.yaml",
            "--storage.tsdb.path=prometheus/data",
            // Samples may be half a block older than the newest.
            "--storage.tsdb.min-block-duration=24h",
            "--web.enable-lifecycle",
            "--web.enable-remote-write-receiver",
        ];
        let server = Daemon::launch(sandbox, "prometheus", args.map(str::to_owned).into())?;
        let url = format!("http://{address}");
        let (client, sandbox) = (web::client(&url)?, sandbox.clone());
        server.ready(&client, "/-/ready").await?;
        let (feed, scrapes) = Default::default();
        Ok(Self(Arc::new(Inner { url, client, server, sandbox, load, feed, scrapes })))
    }

    /// Its URL: plain HTTP, with no authentication.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    pub fn load(&self) -> &Load {
        &self.0.load
    }

    /// Begins an outage.
    pub fn stop(&self) {
        self.0.server.stop();
    }

    /// Ends an outage.
    pub async fn resume(&self) -> Result<()> {
        self.0.server.start()?;
        self.0.server.ready(&self.0.client, "/-/ready").await
    }

    /// Writes a sample of the load every second, for ever.
    pub async fn feed(self) {
        loop {
            tokio::time::sleep(LIVE_STEP).await;
            let (mut feed, mut batch) = (self.0.feed.lock().await, Batch::new());
            feed.catch_up(&self.0.load, Timestamp::now().as_millisecond(), &mut batch);
            // Samples taken during an outage are lost, as they would be.
            let _ = self.write(&batch).await;
        }
    }

    /// Replaces all stored samples with `span` of history, for pods where they are now. Before each sample
    /// `set_load` is told how long ago it is, and may change the load; its last settings stay. Recording
    /// rules get no history, and none may be loaded for a span of over twelve hours.
    pub async fn backfill(&self, span: Duration, mut set_load: impl FnMut(Duration, &Load)) -> Result<()> {
        let mut feed = self.0.feed.lock().await;
        self.stop();
        std::fs::remove_dir_all(self.0.sandbox.folder().join("prometheus/data"))?;
        self.resume().await?;

        *feed = Feed::default();
        let (now, mut ago, mut batch) = (Timestamp::now(), span, Batch::new());
        loop {
            set_load(ago, &self.0.load);
            if let Some(last) = feed.last.filter(|_| ago >= DISTANT) {
                // Series begin and end with the half hour.
                feed.sample(&self.0.load, last + 1, &mut batch);
            }
            feed.sample(&self.0.load, (now - ago).as_millisecond(), &mut batch);
            if ago.is_zero() {
                batch.values_mut().for_each(|samples| *samples = interpolated(samples));
                return self.write(&batch).await;
            }
            ago = match ago {
                _ if ago > DISTANT => (ago - DISTANT_STEP).max(DISTANT),
                _ if ago > RECENT => ago - HISTORY_STEP,
                _ => ago.saturating_sub(LIVE_STEP),
            };
        }
    }

    /// Stores samples of any one series, oldest first, each with how long ago it was taken.
    pub async fn insert(
        &self,
        name: &str,
        labels: &[(&'static str, &str)],
        samples: &[(Duration, f64)],
    ) -> Result<()> {
        let pairs = labels.iter().copied().chain([("__name__", name)]);
        let labels = pairs.map(|(key, value)| (key, value.to_owned())).collect();
        let now = Timestamp::now();
        let samples = samples.iter().map(|&(ago, value)| ((now - ago).as_millisecond(), Some(value)));
        self.write(&Batch::from([(labels, samples.collect())])).await
    }

    /// Replaces the rules with those of these PrometheusRule objects, all evaluated every second.
    pub async fn load_rules(&self, objects: &[Value], windows: Windows) -> Result<()> {
        let mut groups = Vec::new();
        for object in objects {
            for group in object["spec"]["groups"].items() {
                let name = format!("{}/{}", object.name(), text(&group["name"]));
                groups.push(json!({"name": name, "rules": group["rules"]}));
            }
        }
        ensure!(objects.is_empty() || !groups.is_empty(), "these objects hold no rule group");
        let mut rules = json!({"groups": groups}).to_string();
        if windows == Windows::Short {
            rules = rules.replace("[1m]", "[4s]").replace("[5m]", "[20s]");
        }
        self.0.sandbox.write("prometheus/rules.yaml", rules)?;
        self.reload().await
    }

    /// Scrapes HTTPS `/metrics` at `target` as `job`, in place of that job's last target. Prometheus takes
    /// up to ten seconds to begin.
    pub async fn scrape(&self, job: &str, target: SocketAddr) -> Result<()> {
        self.scrape_with(job, target, json!({})).await
    }

    /// [`Self::scrape`] with more `scrape_config` settings, such as relabelling.
    pub async fn scrape_with(&self, job: &str, target: SocketAddr, settings: Value) -> Result<()> {
        let mut config = json!({
            "job_name": job, "scheme": "https", "tls_config": {"insecure_skip_verify": true},
            "static_configs": [{"targets": [target]}],
        });
        crate::builders::merge(&mut config, settings);
        {
            let mut scrapes = self.0.scrapes.lock().unwrap();
            scrapes.insert(job.to_owned(), config);
            write_config(&self.0.sandbox, &scrapes)?;
        }
        self.reload().await
    }

    /// The samples of an instant query, each `{"metric": {..}, "value": [time, "1.5"]}`.
    pub async fn query(&self, query: &str) -> Result<Vec<Value>> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let reply = self.post(
            "/api/v1/query",
            "application/x-www-form-urlencoded",
            format!("query={encoded}").into(),
        );
        let reply: Value = serde_json::from_str(&reply.await?)?;
        Ok(reply["data"]["result"].items().to_vec())
    }

    /// The values of an instant query, by one of their labels.
    pub async fn query_by(&self, label: &str, query: &str) -> Result<BTreeMap<String, f64>> {
        let entry =
            |sample: &Value| Ok((text(&sample["metric"][label]).into(), text(&sample["value"][1]).parse()?));
        self.query(query).await?.iter().map(entry).collect()
    }

    /// Begins to log each query with what it cost, until the next call that changes the scrapes.
    pub async fn log_queries(&self) -> Result<()> {
        self.0
            .sandbox
            .write("prometheus/config.yaml", json!({"global": {"query_log_file": QUERY_LOG}}).to_string())?;
        self.reload().await
    }

    pub fn logged_queries(&self) -> Result<Vec<Value>> {
        let log = std::fs::read_to_string(self.0.sandbox.folder().join("prometheus").join(QUERY_LOG))?;
        Ok(log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    async fn reload(&self) -> Result<()> {
        self.post("/-/reload", "text/plain", Vec::new()).await.map(drop)
    }

    /// Stores these samples as they are.
    pub async fn write(&self, batch: &Batch) -> Result<()> {
        self.post("/api/v1/write", "application/x-protobuf", remote_write::encode(batch)).await.map(drop)
    }

    async fn post(&self, path: &str, content_type: &str, body: Vec<u8>) -> Result<String> {
        let request = Request::post(path).header("content-type", content_type).body(body)?;
        let (status, reply) = web::send(&self.0.client, request).await?;
        ensure!(status.is_success(), "Prometheus answered {path} with {status}: {reply}");
        Ok(reply)
    }
}

/// With a sample for each minute between two that are further apart.
fn interpolated(samples: &[(i64, Option<f64>)]) -> Vec<(i64, Option<f64>)> {
    let mut all = Vec::new();
    for (index, &(time, value)) in samples.iter().enumerate() {
        all.push((time, value));
        if let (Some(value), Some(&(next_time, Some(next)))) = (value, samples.get(index + 1)) {
            let slope = (next - value) / (next_time - time) as f64;
            let minutes = (time..next_time - LATE_MILLIS).step_by(DISTANT_SCRAPE_MILLIS).skip(1);
            all.extend(minutes.map(|minute| (minute, Some(value + slope * (minute - time) as f64))));
        }
    }
    all
}

fn write_config(sandbox: &Sandbox, scrapes: &BTreeMap<String, Value>) -> Result<()> {
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": scrapes.values().collect::<Vec<_>>(),
    });
    sandbox.write("prometheus/config.yaml", config.to_string()).map(drop)
}
