//! Keeps a connection alive, and keeps trying while the network is cut.
//!
//! QUIC doubles its wait after each unanswered probe, so after a cut it would stay silent for as
//! long again. Only acknowledgements count as answers here, since a cut may be in one direction.

use std::time::{Duration, Instant};

const KEEP_ALIVE: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// After this the route may be another, with smaller datagrams and less room.
const FORGET_PATH_AFTER: Duration = Duration::from_secs(2);

/// Longer than it takes to find that the peer is dead.
const CUT_AFTER: Duration = Duration::from_secs(5);

/// What to send now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ping {
    KeepAlive,
    /// One that does not wait for the congestion window.
    Probe,
    /// A probe, after forgetting what was measured of the path.
    FreshProbe,
}

pub struct Liveness {
    pub next_check: Instant,
    acks: u64,
    /// The last check that found new acknowledgements.
    answered: Instant,
    silence: Duration,
}

impl Liveness {
    pub fn new(now: Instant) -> Self {
        Self {
            next_check: now + KEEP_ALIVE,
            acks: 0,
            answered: now,
            silence: Duration::ZERO,
        }
    }

    /// Is due at `next_check`. `acks` is how many packets have ever been acknowledged.
    pub fn check(&mut self, now: Instant, acks: u64) -> Ping {
        if std::mem::replace(&mut self.acks, acks) != acks {
            self.answered = now;
            self.next_check = now + KEEP_ALIVE;
            // The first acknowledgement may be of a packet from before the cut, which makes the
            // whole cut look like a round trip, and the path as slow as that.
            return match std::mem::take(&mut self.silence) {
                Duration::ZERO => Ping::KeepAlive,
                _ => Ping::FreshProbe,
            };
        }
        let before = std::mem::replace(&mut self.silence, now - self.answered);
        self.next_check = now + PROBE_INTERVAL;
        if before < FORGET_PATH_AFTER && self.silence >= FORGET_PATH_AFTER {
            Ping::FreshProbe
        } else {
            Ping::Probe
        }
    }

    /// How long the peer had been silent at the last check.
    pub fn silence(&self) -> Duration {
        self.silence
    }

    pub fn is_cut(&self) -> bool {
        self.silence >= CUT_AFTER
    }
}
