//! Logs in the formats of Kubernetes components, fed by the `tracing` macros.
//!
//! A field named `v` gives a line's verbosity: `info!(v = 2, node, "Processing node")`. Without
//! it, `error!`, `warn!` and `info!` always show, `debug!` from 4 and `trace!` from 6. Libraries
//! are heard from 8 only, since we report their errors ourselves and kube may quote whole objects.

mod line;

use std::io::Write;
use std::panic::Location;
use std::str::FromStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

use jiff::Timestamp;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use self::line::Line;

const LIBRARIES: [&str; 7] = ["h2", "hyper", "kube", "opentelemetry", "rustls", "tonic", "tower"];
const LIBRARY_VERBOSITY: u8 = 8;

static VERBOSITY: AtomicU8 = AtomicU8::new(0);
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
    let caller = Location::caller();
    write(&Line { level, v, file: caller.file(), line: caller.line(), message, fields });
}

fn write(line: &Line<'_>) {
    let Some(output) = OUTPUT.get().filter(|_| line.v <= verbosity()) else { return };
    let text = match output.format {
        Format::Text => line.text(Timestamp::now(), std::process::id()),
        Format::Json => line.json(Timestamp::now()),
    };
    // There is nowhere to report that logging failed.
    let _ = if output.split_streams && line.level >= Level::INFO {
        std::io::stdout().write_all(text.as_bytes())
    } else {
        std::io::stderr().write_all(text.as_bytes())
    };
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
        let metadata = event.metadata();
        let mut fields = Fields::default();
        event.record(&mut fields);
        write(&Line {
            level: *metadata.level(),
            v: fields.v.or(default_verbosity(metadata)).unwrap_or_default(),
            file: metadata.file().unwrap_or_default(),
            line: metadata.line().unwrap_or_default(),
            message: &fields.message,
            fields: &fields.pairs,
        });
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

#[derive(Default)]
struct Fields {
    message: String,
    v: Option<u8>,
    pairs: Vec<(&'static str, Value)>,
}

impl Fields {
    fn push(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("message", Value::String(message)) => self.message = message,
            ("v", Value::Number(v)) => self.v = v.as_u64().and_then(|v| v.try_into().ok()),
            (name, value) => self.pairs.push((name, value)),
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.push(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.push(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.push(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.push(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.push(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.push(field, value);
    }
}
