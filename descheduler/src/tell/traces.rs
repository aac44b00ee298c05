//! A trace for each cycle, exported by OTLP over gRPC. Span names are the Go descheduler's.

use std::time::SystemTime;

use anyhow::Context as _;
use opentelemetry::trace::{Span as _, Status, TraceContextExt, Tracer as _, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider};
use tracing::warn;

use crate::flags::TraceFlags;

const SCOPE: &str = "sigs.k8s.io/descheduler";

#[derive(Default)]
pub struct Traces(Option<SdkTracerProvider>);

/// The root span of a cycle, which ends when this is dropped.
pub struct CycleTrace(Option<(SdkTracer, Context)>);

impl Traces {
    pub fn start(flags: &TraceFlags) -> anyhow::Result<Self> {
        let mut exporter = SpanExporter::builder().with_tonic();
        let mut scheme = "http";
        if !flags.ca_file.is_empty() {
            let pem =
                std::fs::read(&flags.ca_file).with_context(|| format!("cannot read {}", flags.ca_file))?;
            exporter =
                exporter.with_tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)));
            scheme = "https";
        }
        let url = match &flags.endpoint {
            url if url.contains("://") => url.clone(),
            address => format!("{scheme}://{address}"),
        };
        let mut resource = Resource::builder().with_service_name(flags.service_name.clone());
        if !flags.service_namespace.is_empty() {
            resource =
                resource.with_attribute(KeyValue::new("service.namespace", flags.service_namespace.clone()));
        }
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter.with_endpoint(url).build()?)
            .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(flags.sample_rate))))
            .with_resource(resource.build());
        Ok(Self(Some(provider.build())))
    }

    pub fn cycle(&self) -> CycleTrace {
        CycleTrace(self.0.as_ref().map(|provider| {
            let tracer = provider.tracer(SCOPE);
            let context = Context::new().with_span(tracer.start("runDeschedulerLoop"));
            (tracer, context)
        }))
    }

    /// Exports what is left.
    pub async fn flush(self) {
        let Some(provider) = self.0 else { return };
        if let Ok(Err(err)) = tokio::task::spawn_blocking(move || provider.shutdown()).await {
            warn!(%err, "Some traces were not exported");
        }
    }
}

impl CycleTrace {
    /// Records a step of the cycle that began at `start` and has just ended.
    pub fn step(
        &self,
        name: &str,
        start: SystemTime,
        attributes: &[(&'static str, &str)],
        error: Option<&str>,
    ) {
        let Some((tracer, cycle)) = &self.0 else { return };
        let mut span = tracer
            .span_builder(name.to_owned())
            .with_start_time(start)
            .with_attributes(attributes.iter().map(|&(key, value)| KeyValue::new(key, value.to_owned())))
            .start_with_context(tracer, cycle);
        if let Some(error) = error {
            span.set_status(Status::error(error.to_owned()));
        }
    }
}
