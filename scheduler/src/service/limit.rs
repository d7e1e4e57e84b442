//! The layer that limits how often each caller may call.
//!
//! Every kind of caller has a budget of its own, so none can use up another's: a flood of wrong
//! tokens does not touch the right ones from the same address, and nothing touches heartbeats.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use telewarp_observe::http::network;
use telewarp_protocol::{Failure, FailureKind};
use tower::Service;

use super::{Reply, Request, Response};
use crate::core::{Call, Principal};

/// A caller may spend this much of its budget at once.
const BURST: Duration = Duration::from_secs(5);

/// The fewest callers that are remembered before the idle ones are dropped.
const SWEEP_AT: usize = 4096;

/// Whose budget a call is charged to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Account {
    /// The calls from one network whose tokens are not known.
    Strangers(IpAddr),
    Token(Principal),
    /// The heartbeats from one address.
    Heartbeats(IpAddr),
}

impl Account {
    fn of(request: &Request) -> Self {
        let address = request.peer.ip().to_canonical();
        match (&request.principal, &request.call) {
            (None, _) => Self::Strangers(network(address)),
            (Some(Principal::Admin | Principal::Node), Call::Heartbeat(_)) => {
                Self::Heartbeats(address)
            }
            (Some(principal), _) => Self::Token(principal.clone()),
        }
    }

    fn calls_per_second(&self) -> u32 {
        match self {
            Self::Strangers(_) => 50,
            Self::Token(Principal::Tenant(_)) => 5_000,
            // A whole pool may be behind one address, and may join at once.
            Self::Token(Principal::Admin | Principal::Node) | Self::Heartbeats(_) => 100_000,
        }
    }
}

/// The generic cell rate algorithm: each account has a time by which it will have paid for its
/// calls, which may be at most [`BURST`] ahead.
#[derive(Default)]
pub struct Limiter(Mutex<Debts>);

#[derive(Default)]
struct Debts {
    paid_by: HashMap<Account, Instant>,
    left_by_sweep: usize,
}

impl Limiter {
    fn admit(&self, account: Account, now: Instant) -> Result<(), Failure> {
        let (mut debts, rate) = (self.0.lock(), account.calls_per_second());
        if debts.paid_by.len() >= SWEEP_AT.max(2 * debts.left_by_sweep) {
            debts.paid_by.retain(|_, paid_by| *paid_by > now);
            debts.left_by_sweep = debts.paid_by.len();
        }
        let paid_by = debts.paid_by.entry(account).or_insert(now);
        let with_this = now.max(*paid_by) + Duration::from_secs(1) / rate;
        if with_this > now + BURST {
            return Err(FailureKind::UNAVAILABLE.because(format_args!(
                "too many calls: the limit is {rate} a second; try again in a moment"
            )));
        }
        *paid_by = with_this;
        Ok(())
    }
}

#[derive(Clone)]
pub struct RateLimit<S> {
    inner: S,
    limiter: Arc<Limiter>,
}

impl<S> RateLimit<S> {
    pub fn new(inner: S, limiter: Arc<Limiter>) -> Self {
        Self { inner, limiter }
    }
}

impl<S> Service<Request> for RateLimit<S>
where
    S: Service<Request, Response = Response, Error = Failure, Future = Reply>,
{
    type Response = Response;
    type Error = Failure;
    type Future = Reply;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Reply {
        match self.limiter.admit(Account::of(&request), Instant::now()) {
            Ok(()) => self.inner.call(request),
            Err(failure) => Box::pin(std::future::ready(Err(failure))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_spends_only_its_own_budget_and_that_comes_back() {
        let (limiter, now) = (Limiter::default(), Instant::now());
        let address = IpAddr::from([192, 0, 2, 1]);
        let admitted = |now| {
            let admit = |_: &u32| limiter.admit(Account::Strangers(address), now).is_ok();
            (0..1000).filter(admit).count()
        };
        assert_eq!(admitted(now), 250);
        assert_eq!(limiter.admit(Account::Heartbeats(address), now), Ok(()));
        assert_eq!(admitted(now + Duration::from_secs(1)), 50);
    }

    #[test]
    fn idle_callers_are_forgotten() {
        let (limiter, start) = (Limiter::default(), Instant::now());
        for n in 0..10 * SWEEP_AT as u32 {
            let account = Account::Strangers(n.to_be_bytes().into());
            let now = start + Duration::from_millis(n.into());
            limiter.admit(account, now).unwrap();
        }
        assert!(limiter.0.lock().paid_by.len() <= SWEEP_AT);
    }
}
