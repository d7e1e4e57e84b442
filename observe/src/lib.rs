//! What operators see of a server: traces, metrics, and the HTTP routes for its health.

pub mod http;
pub mod metrics;
pub mod traces;
