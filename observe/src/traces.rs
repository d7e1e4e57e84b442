//! Traces, exported over OTLP.
