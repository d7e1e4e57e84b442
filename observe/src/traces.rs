//! Traces, exported over OTLP as the standard `OTEL_*` variables say.
//!
//! Only what [`span!`](crate::span) makes is exported, and no log event is, so a trace holds nothing
//! that was not chosen for it. With no exporter, such a span is disabled and costs one test.

mod export;

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::time::SystemTime;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, Status, Tracer};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub use opentelemetry::KeyValue;

pub use self::export::{Error, finish, start};

/// The target of the spans that are exported. Logs leave it out.
pub const TARGET: &str = "exported";

const PARENT_HEADER: &str = "traceparent";

/// Makes a span for export, with a name and fields as `tracing::info_span!` takes them.
///
/// It is a child of the current span. After `of: parent`, it is a child of that optional W3C
/// `traceparent`, or else starts a trace.
#[macro_export]
macro_rules! span {
    (of: $parent:expr, $($span:tt)+) => {
        $crate::traces::adopted(
            ::tracing::info_span!(target: $crate::traces::TARGET, parent: None, $($span)+),
            $parent,
        )
    };
    ($($span:tt)+) => {
        ::tracing::info_span!(target: $crate::traces::TARGET, $($span)+)
    };
}

/// Makes a span that has not been entered yet the child of a W3C `traceparent`.
pub fn adopted(span: Span, parent: Option<impl Display>) -> Span {
    if !span.is_disabled() {
        let header = parent.map(|parent| (PARENT_HEADER.to_owned(), parent.to_string()));
        let headers: HashMap<_, _> = header.into_iter().collect();
        let nothing = opentelemetry::Context::new();
        let context = TraceContextPropagator::new().extract_with_context(&nothing, &headers);
        // It fails only where nothing is exported.
        let _ = span.set_parent(context);
    }
    span
}

/// The W3C `traceparent` of a span's children, unless traces are off.
pub fn as_parent(span: &Span) -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(PARENT_HEADER)
}

/// Marks a span as having failed.
pub fn fail(span: &Span, why: impl Display) {
    if !span.is_disabled() {
        span.set_status(Status::error(why.to_string()));
    }
}

/// Exports a child of `parent` that was timed elsewhere.
pub fn add_child(
    parent: &Span,
    name: &'static str,
    time: Range<SystemTime>,
    fields: Vec<KeyValue>,
) {
    if let Some(tracer) = export::tracer() {
        let child = tracer.span_builder(name).with_start_time(time.start);
        let child = child.with_attributes(fields);
        (child.start_with_context(tracer, &parent.context())).end_with_timestamp(time.end);
    }
}
