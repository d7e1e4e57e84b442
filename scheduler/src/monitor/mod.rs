//! What a scheduler shows to Prometheus and to probes.
//!
//! Both read the replica and never wait for the store, since they matter most when it is away.

mod counts;
mod pool;

use std::net::SocketAddr;
use std::sync::Arc;

use telewarp_observe::http::{Observed, Refusal, is_same_token};
use telewarp_observe::metrics::Exposition;
use telewarp_protocol::credentials::Token;

pub use self::counts::Counts;
use crate::core::{Core, Principal};
use crate::driver::Driver;

const STOPPING: &str = "the scheduler is stopping";

pub struct Monitor {
    pub driver: Arc<Driver>,
    /// Reads the metrics as the admin token does, and nothing else.
    pub metrics_token: Option<String>,
}

impl Monitor {
    fn admits(&self, shown: &str) -> bool {
        let principal = |token: Token| self.driver.recognise(&token.secret);
        (self.metrics_token.as_ref()).is_some_and(|token| is_same_token(shown, token))
            || shown.parse().ok().and_then(principal) == Some(Principal::Admin)
    }
}

impl Observed for Monitor {
    fn readiness(&self) -> Result<(), String> {
        (self.driver.inspect(Core::readiness)).unwrap_or_else(|| Err(STOPPING.to_owned()))
    }

    async fn metrics(&self, _: SocketAddr, token: Option<&str>) -> Result<Exposition, Refusal> {
        if !token.is_some_and(|token| self.admits(token)) {
            let why = "the metrics name tenants; send the admin token or the metrics token in an \
                       `Authorization: Bearer` header";
            return Err(Refusal::Denied(why.to_owned()));
        }
        let census = self.driver.inspect(Core::census);
        let census = census.ok_or_else(|| Refusal::Unavailable(STOPPING.to_owned()))?;
        let mut out = Exposition::default();
        out.gauge("telewarp_scheduler_info", "Always 1.")
            .sample(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        pool::expose(&census, &mut out);
        self.driver.counts.expose(&mut out);
        Ok(out)
    }
}
