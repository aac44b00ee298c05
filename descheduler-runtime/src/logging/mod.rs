//! Logs in the formats of Kubernetes components, fed by the `tracing` macros.
//!
//! A field named `v` gives a line's verbosity: `info!(v = 2, node, "Processing node")`. Without
//! it, `error!`, `warn!` and `info!` always show, `debug!` from 4 and `trace!` from 6. Libraries
//! are heard from 8 only, since we report their errors ourselves and kube may quote whole objects.

mod line;
mod sink;

pub use sink::batched;

use std::panic::Location;
use std::str::FromStr;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{LazyLock, OnceLock};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use self::line::{Body, Head};
use self::sink::Stream;

const LIBRARIES: [&str; 7] = ["h2", "hyper", "kube", "opentelemetry", "rustls", "tonic", "tower"];
const LIBRARY_VERBOSITY: u8 = 8;

static VERBOSITY: AtomicU8 = AtomicU8::new(0);
static PID: LazyLock<u32> = LazyLock::new(std::process::id);
static OUTPUT: OnceLock<Output> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("expected text or json"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Output {
    pub format: Format,
    /// Sends informational lines to stdout. Otherwise everything goes to stderr.
    pub split_streams: bool,
}

/// Starts logging. Only the first call chooses the output, and nothing is logged before it.
pub fn init(output: Output, verbosity: u8) {
    set_verbosity(verbosity);
    if OUTPUT.set(output).is_ok() {
        // A program that embeds us and has a subscriber of its own keeps it.
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Klog));
    }
}

/// Takes effect at once, in every thread.
pub fn set_verbosity(verbosity: u8) {
    VERBOSITY.store(verbosity, Ordering::Relaxed);
}

pub fn verbosity() -> u8 {
    VERBOSITY.load(Ordering::Relaxed)
}

/// Logs a line whose keys are known only at run time, which the `tracing` macros cannot do.
#[track_caller]
pub fn emit(level: Level, v: u8, message: &str, fields: &[(&str, Value)]) {
    let Some(output) = OUTPUT.get().filter(|_| v <= verbosity()) else { return };
    let (caller, mut body) = (Location::caller(), Body::new(output.format));
    body.set_message(message);
    fields.iter().for_each(|(key, value)| body.add(key, value));
    write(output, &Head { level, v, file: caller.file(), line: caller.line() }, body);
}

fn write(output: &Output, head: &Head<'_>, body: Body) {
    let stream =
        if output.split_streams && head.level >= Level::INFO { Stream::Stdout } else { Stream::Stderr };
    sink::send(stream, &body.into_line(head, Timestamp::now(), *PID));
}

struct Klog;

impl<S: Subscriber> Layer<S> for Klog {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if metadata.is_event() { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        default_verbosity(metadata).is_some_and(|v| v <= verbosity())
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (metadata, Some(output)) = (event.metadata(), OUTPUT.get()) else { return };
        let mut fields = Fields { body: Body::new(output.format), v: None };
        event.record(&mut fields);
        let v = fields.v.or_else(|| default_verbosity(metadata)).unwrap_or_default();
        if v <= verbosity() {
            let (file, line) = (metadata.file().unwrap_or_default(), metadata.line().unwrap_or_default());
            write(output, &Head { level: *metadata.level(), v, file, line }, fields.body);
        }
    }
}

fn default_verbosity(metadata: &Metadata<'_>) -> Option<u8> {
    let first_word = metadata.target().split([':', '_', '-']).next().unwrap_or_default();
    match (*metadata.level(), LIBRARIES.contains(&first_word)) {
        (Level::TRACE, true) => None,
        (_, true) => Some(LIBRARY_VERBOSITY),
        (Level::TRACE, false) => Some(6),
        (Level::DEBUG, false) => Some(4),
        (_, false) => Some(0),
    }
}

struct Fields {
    body: Body,
    v: Option<u8>,
}

impl Fields {
    fn push(&mut self, field: &Field, value: impl Serialize) {
        match field.name() {
            "message" => self.body.set_message(value),
            name => self.body.add(name, value),
        }
    }

    fn push_integer(&mut self, field: &Field, value: impl Serialize + TryInto<u8>) {
        match field.name() {
            "v" => self.v = value.try_into().ok(),
            _ => self.push(field, value),
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.push(field, format_args!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.push(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.push(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.push_integer(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.push_integer(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.push(field, value);
    }
}
