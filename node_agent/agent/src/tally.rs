//! What each tenant's workers have done on this node since it started.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use telewarp_worker::local::Totals;

/// Every tenant's counts. Names come from tickets, so only the pool can add one.
#[derive(Default)]
pub(crate) struct Tallies(Mutex<BTreeMap<String, Tally>>);

/// One tenant's counts.
pub(crate) type Tally = Arc<Mutex<Counts>>;

#[derive(Clone, Default)]
pub(crate) struct Counts {
    /// As the workers tell it.
    pub traffic: Totals,
    pub translations: Lookups,
    pub translation_seconds: f64,
    pub uploads: Lookups,
    pub failures: BTreeMap<Cause, u64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Lookups {
    pub hits: u64,
    pub misses: u64,
}

/// What made a worker, or a request of one, fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// A kernel faulted or trapped.
    Kernel,
    /// The worker says that its GPU was reset.
    Reset,
    /// It died in another way.
    Crash,
    /// The agent stopped it, for taking too much or breaking the protocol.
    Limit,
    /// It did not start.
    Start,
    Translation,
}

impl Cause {
    pub const ALL: [Self; 6] = [
        Self::Kernel,
        Self::Reset,
        Self::Crash,
        Self::Limit,
        Self::Start,
        Self::Translation,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Reset => "reset",
            Self::Crash => "crash",
            Self::Limit => "limit",
            Self::Start => "start",
            Self::Translation => "translation",
        }
    }
}

impl Tallies {
    pub fn of(&self, tenant: &str) -> Tally {
        self.0.lock().entry(tenant.into()).or_default().clone()
    }

    pub fn all(&self) -> Vec<(String, Counts)> {
        let copy = |(name, tally): (&String, &Tally)| (name.clone(), tally.lock().clone());
        self.0.lock().iter().map(copy).collect()
    }
}

impl Counts {
    pub fn fail(&mut self, cause: Cause) {
        *self.failures.entry(cause).or_default() += 1;
    }

    /// Adds what a worker's totals have gained on those `counted` so far. Whatever it says, no
    /// count falls or wraps, and only its own tenant's change.
    pub fn add(&mut self, counted: &mut Totals, now: Totals) {
        let fields: [fn(&mut Totals) -> &mut u64; 3] = [
            |totals| &mut totals.round_trips,
            |totals| &mut totals.received_bytes,
            |totals| &mut totals.sent_bytes,
        ];
        for field in fields {
            let (sum, counted) = (field(&mut self.traffic), field(counted));
            let gain = field(&mut { now }).saturating_sub(*counted);
            *counted += gain;
            *sum = sum.saturating_add(gain);
        }
    }
}

impl Lookups {
    pub fn note(&mut self, is_hit: bool) {
        self.hits += u64::from(is_hit);
        self.misses += u64::from(!is_hit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lying_worker_makes_no_count_fall() {
        let (mut counts, mut workers) = (Counts::default(), [Totals::default(); 2]);
        let most = u64::MAX;
        for (worker, says, sum) in [(0, 5, 5), (1, 2, 7), (0, 1, 7), (0, 6, 8), (1, most, most)] {
            let now = Totals {
                sent_bytes: says,
                ..Totals::default()
            };
            counts.add(&mut workers[worker], now);
            assert_eq!(counts.traffic.sent_bytes, sum);
        }
    }
}
