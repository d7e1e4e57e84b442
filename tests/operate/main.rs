//! What an operator meets: packages, deployment files, traces, metrics, health and the status page.

mod deploy;
mod health;
mod http;
mod metrics;
mod packages;
mod page;
mod traces;
