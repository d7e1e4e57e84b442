//! Sends finished spans to a collector, in batches, from threads of its own.
//!
//! The queue is bounded and drops what does not fit, so no collector can hold up those who trace.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io, thread};

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{ExporterBuildError, RetryPolicy, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use tokio::runtime::{self, Runtime};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

/// How long an ending process waits for the collector to take its last spans.
const LAST_EXPORT_TIME: Duration = Duration::from_secs(1);

static EXPORT: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// Whether the latest export failed.
static IS_FAILING: AtomicBool = AtomicBool::new(false);

/// Why traces cannot be exported.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("OTEL_TRACES_EXPORTER is {0:?}; set it to otlp or none")]
    Exporter(String),
    #[error("the OTLP protocol is {0:?}; set it to http/protobuf or grpc")]
    Protocol(String),
    #[error("the OTLP endpoint must start with http://; for TLS, send through a local collector")]
    Endpoint,
    #[error("the OTEL_EXPORTER_OTLP_* variables are wrong: {0}")]
    Settings(#[from] ExporterBuildError),
    #[error("cannot start the exporter's threads: {0}")]
    Threads(#[from] io::Error),
}

/// Starts exporting, if the environment asks for it, and returns the layer that takes the spans.
/// `service` names this process, unless the environment does.
pub fn start<S>(service: &'static str) -> Result<Option<impl Layer<S>>, Error>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    if !is_asked_for(variable)? {
        return Ok(None);
    }
    // Threads inherit the mask, and signals are for the thread that waits for them.
    let starter = thread::Builder::new().spawn(move || {
        block_signals();
        provider(service)
    })?;
    let panicked = |_| io::Error::other("the first of them panicked");
    let provider = starter.join().map_err(panicked)??;
    let tracer = provider.tracer("telewarp");
    EXPORT.get_or_init(|| (provider, tracer.clone()));
    let layer = tracing_opentelemetry::layer()
        .with_tracer(tracer)
        .with_location(false)
        .with_target(false)
        .with_threads(false)
        .with_tracked_inactivity(false);
    let exported = Targets::new().with_target(super::TARGET, Level::INFO);
    Ok(Some(layer.with_filter(exported)))
}

/// Exports the spans that have ended, waiting a moment at most, and none that end later.
pub fn finish() {
    if let Some((provider, _)) = EXPORT.get() {
        let _ = provider.shutdown_with_timeout(LAST_EXPORT_TIME);
    }
}

pub(super) fn tracer() -> Option<&'static SdkTracer> {
    EXPORT.get().map(|(_, tracer)| tracer)
}

/// A variable's value, in lower case. The standard takes an empty one as unset.
fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_lowercase();
    (!value.is_empty()).then_some(value)
}

/// One of the exporter's settings: that for traces, or else that for every signal.
fn otlp_setting(variable: impl Fn(&str) -> Option<String>, name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// Whether these variables ask for traces, in a way that can be served.
fn is_asked_for(variable: impl Fn(&str) -> Option<String>) -> Result<bool, Error> {
    let otlp = |name| otlp_setting(&variable, name);
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true") {
        return Ok(false);
    }
    match variable("OTEL_TRACES_EXPORTER") {
        None if otlp("ENDPOINT").is_none() => return Ok(false),
        Some(name) if name == "none" => return Ok(false),
        Some(names) if !names.split(',').any(|name| name.trim() == "otlp") => {
            return Err(Error::Exporter(names));
        }
        _ => (),
    }
    match (otlp("PROTOCOL"), otlp("ENDPOINT")) {
        (Some(name), _) if name != "http/protobuf" && name != "grpc" => Err(Error::Protocol(name)),
        (_, Some(url)) if !url.starts_with("http://") => Err(Error::Endpoint),
        _ => Ok(true),
    }
}

fn provider(service: &'static str) -> Result<SdkTracerProvider, Error> {
    let mut runtime = runtime::Builder::new_multi_thread();
    runtime.worker_threads(1).thread_name("telewarp-otlp");
    // Dropping it would wait for any name that is still being resolved.
    let runtime = &*Box::leak(Box::new(runtime.enable_all().build()?));
    let _inside = runtime.enter();
    // Retries would only make a process that ends wait for a collector that has refused.
    let (builder, once) = (
        opentelemetry_otlp::SpanExporter::builder(),
        RetryPolicy::disabled(),
    );
    let otlp = match otlp_setting(variable, "PROTOCOL").as_deref() {
        Some("grpc") => builder.with_tonic().with_retry_policy(once).build(),
        _ => builder.with_http().with_retry_policy(once).build(),
    }?;

    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let mut resource = Resource::builder().with_attribute(version);
    let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let mut keys = attributes
        .split(',')
        .filter_map(|pair| pair.split('=').next());
    if variable("OTEL_SERVICE_NAME").is_none() && !keys.any(|key| key.trim() == "service.name") {
        resource = resource.with_service_name(service);
    }
    Ok(SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(Exporter { otlp, runtime })
        .build())
}

/// Gives the OTLP client the runtime that the SDK's thread lacks, and logs when it starts to fail.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: &'static Runtime,
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.runtime.block_on(self.otlp.export(batch));
        match (
            &outcome,
            IS_FAILING.swap(outcome.is_err(), Ordering::Relaxed),
        ) {
            (Err(error), false) => tracing::warn!(%error, "the collector takes no spans"),
            (Ok(()), true) => tracing::info!("the collector takes spans again"),
            _ => (),
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

fn block_signals() {
    // SAFETY: `sigfillset` initialises the set, and only this thread's mask changes.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}

#[test]
fn traces_are_off_unless_asked_for() {
    let asks = |settings: &str| {
        let value = |name: &str| {
            let mut pairs = settings.split(' ').filter_map(|pair| pair.split_once('='));
            let pair = pairs.find(|(key, _)| name.ends_with(key))?;
            Some(pair.1.to_owned())
        };
        is_asked_for(value).ok()
    };
    for (settings, expected) in [
        ("", Some(false)),
        ("OTLP_PROTOCOL=http/json", Some(false)),
        ("OTLP_ENDPOINT=http://a", Some(true)),
        ("TRACES_ENDPOINT=http://a OTLP_ENDPOINT=b", Some(true)),
        ("TRACES_EXPORTER=console,otlp", Some(true)),
        ("OTLP_ENDPOINT=http://a SDK_DISABLED=true", Some(false)),
        ("OTLP_ENDPOINT=http://a TRACES_EXPORTER=none", Some(false)),
        ("TRACES_EXPORTER=zipkin", None),
        ("OTLP_ENDPOINT=https://a", None),
        ("OTLP_ENDPOINT=http://a OTLP_PROTOCOL=http/json", None),
    ] {
        assert_eq!(asks(settings), expected, "{settings}");
    }
}
