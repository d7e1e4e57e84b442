//! What this scheduler has done since it started. Those of a pool's schedulers add up.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use telewarp_observe::metrics::{Exposition, Histogram};
use telewarp_protocol::{Failure, FailureKind};

/// From a grant at once to a wait of a day.
const QUEUE_SECONDS: &[f64] = &[
    0.01, 0.1, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14400.0, 86400.0,
];
const STORE_SECONDS: &[f64] = &[
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
];

/// The calls that peers make.
const CALLS: [&str; 4] = ["administer", "heartbeat", "join", "place"];

const FAILURES: [(FailureKind, &str); 5] = [
    (FailureKind::DENIED, "denied"),
    (FailureKind::INVALID, "invalid"),
    (FailureKind::NO_ROOM, "no_room"),
    (FailureKind::NO_DEVICE, "never_fits"),
    (FailureKind::UNAVAILABLE, "unavailable"),
];
const OTHER_FAILURE: &str = "other";
const OK: &str = "ok";
const GRANTED: &str = "granted";
const ABANDONED: &str = "abandoned";

pub struct Counts(Mutex<Tallies>);

struct Tallies {
    calls: BTreeMap<(&'static str, &'static str), u64>,
    placements: BTreeMap<&'static str, u64>,
    queue_time: Histogram,
    store_time: Histogram,
    store_failures: u64,
}

fn name_of(failure: &Failure) -> &'static str {
    let known = FAILURES.iter().find(|(kind, _)| *kind == failure.kind);
    known.map_or(OTHER_FAILURE, |(_, name)| name)
}

impl Default for Counts {
    /// Every series starts at 0, or Prometheus would not see its first rise.
    fn default() -> Self {
        let failures = || FAILURES.iter().map(|it| it.1).chain([OTHER_FAILURE]);
        let outcomes = |call| failures().chain([OK]).map(move |it| ((call, it), 0));
        let placements = failures().chain([GRANTED, ABANDONED]);
        Self(Mutex::new(Tallies {
            calls: CALLS.into_iter().flat_map(outcomes).collect(),
            placements: placements.map(|outcome| (outcome, 0)).collect(),
            queue_time: Histogram::new(QUEUE_SECONDS),
            store_time: Histogram::new(STORE_SECONDS),
            store_failures: 0,
        }))
    }
}

impl Counts {
    /// Counts a call that has had its first answer.
    pub fn call(&self, kind: &'static str, failure: Option<&Failure>) {
        let key = (kind, failure.map_or(OK, name_of));
        *self.0.lock().calls.entry(key).or_default() += 1;
    }

    /// Counts a request for GPUs that has been granted or refused.
    pub fn placement(&self, waited: Duration, failure: Option<&Failure>) {
        let (mut tallies, outcome) = (self.0.lock(), failure.map_or(GRANTED, name_of));
        *tallies.placements.entry(outcome).or_default() += 1;
        if failure.is_none() {
            tallies.queue_time.observe(waited.as_secs_f64());
        }
    }

    /// Counts one whose caller went away first.
    pub fn abandoned(&self) {
        *self.0.lock().placements.entry(ABANDONED).or_default() += 1;
    }

    /// Counts a call to the store.
    pub fn store_call(&self, took: Duration, has_failed: bool) {
        let mut tallies = self.0.lock();
        tallies.store_time.observe(took.as_secs_f64());
        tallies.store_failures += u64::from(has_failed);
    }

    pub fn expose(&self, out: &mut Exposition) {
        let tallies = self.0.lock();
        let help = "Calls, by their first answer.";
        let mut family = out.counter("telewarp_scheduler_calls_total", help);
        for (&(call, outcome), &count) in &tallies.calls {
            family.sample(&[("call", call), ("outcome", outcome)], count as f64);
        }
        let help = "Requests for GPUs with a valid token, by how they ended.";
        let mut family = out.counter("telewarp_scheduler_placements_total", help);
        for (&outcome, &count) in &tallies.placements {
            family.sample(&[("outcome", outcome)], count as f64);
        }
        let help = "From a request's arrival at this scheduler to its grant.";
        out.histogram("telewarp_scheduler_queue_time_seconds", help)
            .distribution(&[], &tallies.queue_time);
        let help = "How long calls to the store took.";
        out.histogram("telewarp_scheduler_store_time_seconds", help)
            .distribution(&[], &tallies.store_time);
        let help = "Calls to the store that failed.";
        out.counter("telewarp_scheduler_store_failures_total", help)
            .sample(&[], tallies.store_failures as f64);
    }
}
