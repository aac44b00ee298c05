//! The descheduler's flags: all of the Go descheduler's, and a few of our own.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::{Arg, ArgAction, Args};
use descheduler_core::duration::GoDuration;
use descheduler_core::model::Key;
use descheduler_runtime::lease::{InvalidTiming, Timing};
use descheduler_runtime::logging::{Format, Output};
use descheduler_runtime::tls::{KeyPair, MinVersion, SniCertificate, Tls};

pub const LEASE_NAME: &str = "descheduler";
pub const LEASE_NAMESPACE: &str = "kube-system";

#[derive(Debug, Args)]
#[command(next_help_heading = "Cycles")]
pub struct Flags {
    /// The DeschedulerPolicy to run; it is reread before each cycle
    #[arg(long, value_name = "FILE")]
    pub policy_config_file: Option<PathBuf>,
    /// Time from the start of one cycle to the start of the next; 0 runs one cycle and exits
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    pub descheduling_interval: Duration,
    /// Plan, log and count, but change nothing
    #[arg(long, switch = ())]
    pub dry_run: bool,
    /// Run only a policy file with this SHA-256, and pause on any other
    #[arg(long, value_name = "HEX")]
    pub policy_hash: Option<String>,
    /// Keep the last cycle and the history of moves in this ConfigMap
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = namespaced_name)]
    pub status_configmap: Option<Key>,
    /// Act only while this KubeDescheduler exists and says Automatic, and follow its pause
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = namespaced_name)]
    pub resource: Option<Key>,
    /// Serve the policy's placement through the Service, Secret and MutatingWebhookConfiguration of this name
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = namespaced_name)]
    pub placement_webhook: Option<Key>,
    /// List in the status the VMs that a node drain would stop or wait on
    #[arg(long, switch = ())]
    pub report_drain_blockers: bool,
    /// Start a cycle early when a node joins, is uncordoned, tainted or relabelled
    #[arg(long, switch = ())]
    pub react_to_node_events: bool,
    /// How long nodes must be quiet before an early cycle
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    pub node_event_debounce: Duration,
    /// The least time from the start of any cycle to the start of an early one
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pub node_event_min_gap: Duration,
    /// Move nothing when the view of the cluster may be older than this
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration_from::<3>)]
    pub max_view_age: Duration,
    /// Cancel a migration of ours that has not begun to copy in this time
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration_from::<1>)]
    pub migration_timeout: Duration,

    #[command(flatten)]
    pub usage: UsageFlags,
    #[command(flatten)]
    pub client: ClientFlags,
    #[command(flatten)]
    pub election: ElectionFlags,
    #[command(flatten)]
    pub serving: ServingFlags,
    #[command(flatten)]
    pub logs: LogFlags,
    #[command(flatten)]
    pub traces: TraceFlags,
    #[command(flatten)]
    _inert: InertFlags,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Usage data")]
pub struct UsageFlags {
    /// Certificates to trust for Prometheus, beside the cluster's and the system's
    #[arg(long, value_name = "FILE")]
    pub prometheus_ca_file: Option<PathBuf>,
    /// A bearer token for Prometheus, in place of the service account's; reread each cycle
    #[arg(long, value_name = "FILE")]
    pub prometheus_token_file: Option<PathBuf>,
    /// The password of the policy's prometheusClient.basicAuth, in place of a Secret's; reread each cycle
    #[arg(long, value_name = "FILE", conflicts_with = "prometheus_token_file")]
    pub prometheus_password_file: Option<PathBuf>,
    /// Time between the twelve samples of usage history; at least four scrape intervals
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration_from::<1>)]
    pub usage_step: Duration,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "API client")]
pub struct ClientFlags {
    /// The cluster to use [default: KUBECONFIG, else the pod's service account]
    #[arg(long = "client-connection-kubeconfig", visible_alias = "kubeconfig", value_name = "FILE")]
    kubeconfig: Option<String>,
    /// Writes a second; 0 means 5, and a negative number no limit
    #[arg(long = "client-connection-qps", default_value_t = 0.0, allow_negative_numbers = true)]
    pub qps: f32,
    /// Writes that may be made at once; 0 means 10
    #[arg(long = "client-connection-burst", default_value_t = 0)]
    pub burst: u32,
}

impl ClientFlags {
    pub fn kubeconfig(&self) -> Option<PathBuf> {
        path(self.kubeconfig.as_deref())
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionFlags {
    /// Run cycles only while holding a Lease; skipped in a dry run
    #[arg(long = "leader-elect", switch = ())]
    pub enabled: bool,
    /// How long a standby waits on a silent leader
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "137s", value_parser = duration)]
    lease_duration: Duration,
    /// How long the leader goes on without a renewal
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "107s", value_parser = duration)]
    renew_deadline: Duration,
    /// Time between renewals
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "26s", value_parser = duration)]
    retry_period: Duration,
    /// The kind of lock
    #[arg(long = "leader-elect-resource-lock", value_name = "KIND", default_value = "leases", value_parser = ["leases"])]
    _resource_lock: String,
    /// The Lease's name
    #[arg(long = "leader-elect-resource-name", default_value = LEASE_NAME)]
    pub name: String,
    /// The Lease's namespace
    #[arg(long = "leader-elect-resource-namespace", default_value = LEASE_NAMESPACE)]
    pub namespace: String,
}

impl ElectionFlags {
    pub fn timing(&self) -> Result<Timing, InvalidTiming> {
        Timing::new(self.lease_duration, self.renew_deadline, self.retry_period)
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Serving")]
pub struct ServingFlags {
    /// The address for /healthz, /readyz and /metrics
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    bind_address: IpAddr,
    /// The HTTPS port; 0 serves nothing
    #[arg(long, value_name = "PORT", default_value_t = 10258)]
    secure_port: u16,
    /// The HTTPS port of the placement webhook
    #[arg(long, value_name = "PORT", default_value_t = 9443)]
    placement_port: u16,
    /// Serve the console on this HTTPS port; 0 serves none
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    console_port: u16,
    /// A folder with the console's tls.crt and tls.key [default: the certificate of --secure-port]
    #[arg(long, value_name = "DIR")]
    console_cert_dir: Option<PathBuf>,
    /// Log the console's users in with OpenShift, through this OAuthClient
    #[arg(long, value_name = "NAME")]
    pub console_oauth_client: Option<String>,
    /// Do not serve /metrics
    #[arg(long, switch = ())]
    pub disable_metrics: bool,
    /// The serving certificate; reread when it changes [default: self-signed]
    #[arg(long, value_name = "FILE")]
    tls_cert_file: Option<String>,
    /// The serving certificate's key
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: Option<String>,
    /// Where to look for apiserver.crt and apiserver.key if no certificate is named
    #[arg(long, value_name = "DIR", default_value = "apiserver.local.config/certificates")]
    cert_dir: String,
    /// A certificate for certain host names; may be repeated
    #[arg(long, value_name = "CRT,KEY[:NAME,...]")]
    tls_sni_cert_key: Vec<SniCertificate>,
    /// The TLS 1.2 cipher suites to offer, by IANA name
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    tls_cipher_suites: Vec<String>,
    /// The key exchange groups to offer, by IANA number
    #[arg(long, value_name = "NUMBER,...", value_delimiter = ',')]
    tls_curve_preferences: Vec<u16>,
    /// VersionTLS12 or VersionTLS13; older versions are accepted and mean 1.2
    #[arg(long, value_name = "VERSION", default_value = "VersionTLS12")]
    tls_min_version: MinVersion,
}

impl ServingFlags {
    pub fn address(&self) -> Option<SocketAddr> {
        (self.secure_port != 0).then(|| SocketAddr::new(self.bind_address, self.secure_port))
    }

    pub fn placement_address(&self) -> SocketAddr {
        SocketAddr::new(self.bind_address, self.placement_port)
    }

    pub fn console_address(&self) -> Option<SocketAddr> {
        (self.console_port != 0).then(|| SocketAddr::new(self.bind_address, self.console_port))
    }

    pub fn console_tls(&self) -> anyhow::Result<Tls> {
        let mut tls = self.tls()?;
        if let Some(folder) = &self.console_cert_dir {
            tls.certificate =
                Some(KeyPair { certificate: folder.join("tls.crt"), key: folder.join("tls.key") });
        }
        Ok(tls)
    }

    pub fn tls(&self) -> anyhow::Result<Tls> {
        let certificate =
            match (path(self.tls_cert_file.as_deref()), path(self.tls_private_key_file.as_deref())) {
                (Some(certificate), Some(key)) => Some(KeyPair { certificate, key }),
                (None, None) => path(Some(&self.cert_dir))
                    .map(|dir| KeyPair {
                        certificate: dir.join("apiserver.crt"),
                        key: dir.join("apiserver.key"),
                    })
                    .filter(|files| files.certificate.exists()),
                _ => bail!("--tls-cert-file and --tls-private-key-file go together"),
            };
        Ok(Tls {
            certificate,
            sni_certificates: self.tls_sni_cert_key.clone(),
            min_version: self.tls_min_version,
            cipher_suites: self.tls_cipher_suites.iter().filter(|name| !name.is_empty()).cloned().collect(),
            curves: self.tls_curve_preferences.clone(),
        })
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Logs")]
pub struct LogFlags {
    /// Verbosity: 1 shows moves, 2 nodes, 4 why each pod stays
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u32,
    /// text or json
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    logging_format: Format,
    /// In text format, send informational lines to stdout
    #[arg(long, switch = ())]
    log_text_split_stream: bool,
    /// In JSON format, send informational lines to stdout
    #[arg(long, switch = ())]
    log_json_split_stream: bool,
}

impl LogFlags {
    pub fn verbosity(&self) -> u8 {
        self.verbosity.try_into().unwrap_or(u8::MAX)
    }

    pub fn output(&self) -> Output {
        let split_streams = match self.logging_format {
            Format::Text => self.log_text_split_stream,
            Format::Json => self.log_json_split_stream,
        };
        Output { format: self.logging_format, split_streams }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Traces")]
pub struct TraceFlags {
    /// Export traces to this OTLP/gRPC collector
    #[arg(
        long = "otel-collector-endpoint",
        value_name = "HOST:PORT",
        default_value = "",
        hide_default_value = true
    )]
    pub endpoint: String,
    /// Reach the collector over TLS, trusting these certificates
    #[arg(
        long = "otel-transport-ca-cert",
        value_name = "FILE",
        default_value = "",
        hide_default_value = true
    )]
    pub ca_file: String,
    /// The traces' service.name
    #[arg(long = "otel-service-name", value_name = "NAME", default_value = "descheduler")]
    pub service_name: String,
    /// The traces' service.namespace
    #[arg(long = "otel-trace-namespace", value_name = "NAME", default_value = "", hide_default_value = true)]
    pub service_namespace: String,
    /// The share of cycles to trace, from 0 to 1
    #[arg(long = "otel-sample-rate", value_name = "SHARE", default_value_t = 1.0)]
    pub sample_rate: f64,
    /// Run without traces if their export cannot be set up
    #[arg(long = "otel-fallback-no-op-on-error", switch = ())]
    pub optional: bool,
}

/// Accepted so that the Go descheduler's arguments keep working.
#[derive(Debug, Args)]
#[command(next_help_heading = "Accepted, with no effect")]
struct InertFlags {
    /// Background evictions are always followed
    #[arg(long = "feature-gates", value_name = "GATE=BOOL,...", value_parser = feature_gates)]
    _feature_gates: Option<String>,
    /// The server speaks HTTP/1.1
    #[arg(long = "enable-http2", switch = ())]
    _enable_http2: bool,
    /// The server speaks HTTP/1.1
    #[arg(long = "disable-http2-serving", switch = ())]
    _disable_http2_serving: bool,
    /// The server speaks HTTP/1.1
    #[arg(long = "http2-max-streams-per-connection", value_name = "COUNT")]
    _http2_max_streams: Option<u32>,
    /// SO_REUSEADDR is always set
    #[arg(long = "permit-address-sharing", switch = ())]
    _permit_address_sharing: bool,
    /// SO_REUSEPORT is never set
    #[arg(long = "permit-port-sharing", switch = ())]
    _permit_port_sharing: bool,
    /// Verbosity is the same everywhere
    #[arg(long = "vmodule", value_name = "PATTERN=LEVEL,...")]
    _vmodule: Option<String>,
    /// Logs are not buffered
    #[arg(long = "log-flush-frequency", value_name = "DURATION", value_parser = duration)]
    _log_flush_frequency: Option<Duration>,
    /// Logs are not buffered
    #[arg(long = "log-text-info-buffer-size", value_name = "SIZE")]
    _log_text_info_buffer_size: Option<String>,
    /// Logs are not buffered
    #[arg(long = "log-json-info-buffer-size", value_name = "SIZE")]
    _log_json_info_buffer_size: Option<String>,
}

/// What `descheduler flags` prints.
pub fn help() -> String {
    let command = Flags::augment_args(clap::Command::new("descheduler"))
        .about("With no command, the descheduler runs a policy and evicts")
        .after_help("Example:\n  descheduler --policy-config-file=policy.yaml --dry-run -v=1");
    command.disable_help_flag(true).render_help().to_string()
}

/// Go's boolean flags: `--name` or `--name=false`.
trait Switch {
    fn switch(self, _: ()) -> Self;
}

impl Switch for Arg {
    fn switch(self, (): ()) -> Self {
        self.action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .required(false)
            .default_value("false")
            .default_missing_value("true")
            .hide_default_value(true)
            .hide_possible_values(true)
    }
}

/// What a [`Switch`] makes of the text after its `=`.
pub fn switch_value(text: &str) -> Option<bool> {
    BoolishValueParser::new().parse_ref(&clap::Command::default(), None, text.as_ref()).ok()
}

/// Go has no absent string, so charts pass an empty one.
fn path(text: Option<&str>) -> Option<PathBuf> {
    text.filter(|text| !text.is_empty()).map(PathBuf::from)
}

fn duration(text: &str) -> Result<Duration, String> {
    let GoDuration(signed) = text.parse::<GoDuration>().map_err(|err| err.to_string())?;
    signed.try_into().map_err(|_| "it must not be negative".to_owned())
}

pub fn duration_from<const SECONDS: u64>(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| duration.as_secs() >= SECONDS)
        .ok_or_else(|| format!("it must be at least {SECONDS}s"))
}

fn namespaced_name(text: &str) -> Result<Key, &'static str> {
    let is_name = |part: &str| {
        !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
    };
    Some(Key::from(text))
        .filter(|key| is_name(&key.namespace) && is_name(&key.name))
        .ok_or("expected NAMESPACE/NAME")
}

fn feature_gates(text: &str) -> Result<String, String> {
    const GATES: [&str; 3] = ["EvictionsInBackground", "AllAlpha", "AllBeta"];
    const BOOLEANS: [&str; 6] = ["true", "false", "t", "f", "1", "0"];
    for setting in text.split(',').filter(|setting| !setting.trim().is_empty()) {
        let (gate, value) = setting.split_once('=').unwrap_or((setting, ""));
        if !GATES.contains(&gate.trim()) {
            return Err(format!("unknown gate {gate:?}; the gates are {}", GATES.join(", ")));
        }
        if !BOOLEANS.contains(&value.trim().to_ascii_lowercase().as_str()) {
            return Err(format!("{gate} needs =true or =false"));
        }
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::Cli;

    fn parse(line: &str) -> Result<Flags, clap::Error> {
        let words = std::iter::once("descheduler").chain(line.split_whitespace());
        Cli::try_parse_from(words).map(|cli| cli.flags)
    }

    #[test]
    fn flags_are_written_as_in_go_and_the_last_one_wins() {
        for verbosity in ["--v 3", "--v=3", "-v 3", "-v=3", "-v=8 --v 3"] {
            assert_eq!(parse(verbosity).unwrap().logs.verbosity(), 3, "{verbosity}");
        }
        for (line, dry) in
            [("-v=1", false), ("--dry-run", true), ("--dry-run=True", true), ("--dry-run --dry-run=0", false)]
        {
            assert_eq!(parse(line).unwrap().dry_run, dry, "{line}");
        }
        let flags = parse("--descheduling-interval 1h30m --kubeconfig= --client-connection-qps -1").unwrap();
        assert_eq!(flags.descheduling_interval, Duration::from_secs(5400));
        assert_eq!((flags.client.kubeconfig(), flags.client.qps), (None, -1.0));
        assert_eq!(flags.election.timing().unwrap(), Timing::default());
    }

    #[test]
    fn values_that_cannot_be_meant_are_refused() {
        for line in [
            "--dry-run=maybe",
            "--dry-run false",
            "--descheduling-interval=5",
            "--descheduling-interval=-1s",
            "--max-view-age=1s",
            "--feature-gates=EvictionInBackground=true",
            "--feature-gates=AllAlpha",
            "--status-configmap=name",
            "--status-configmap=a/../b",
            "--leader-elect-resource-lock=endpoints",
        ] {
            assert!(parse(line).is_err(), "{line}");
        }
        assert!(parse("--tls-cert-file=a").unwrap().serving.tls().is_err());
    }

    #[test]
    fn every_flag_has_help() {
        for flag in Cli::command().get_arguments() {
            assert!(flag.get_help().is_some(), "{} has no help", flag.get_id());
        }
    }
}
