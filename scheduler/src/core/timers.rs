//! How long things have been so, by this scheduler's own clock.
//!
//! Time in which the scheduler or its store was away does not count: nobody could have claimed,
//! or reported, then. A new scheduler starts every wait afresh, which errs towards keeping.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use telewarp_protocol::control::SessionId;

use super::replica::Replica;
use crate::records::Key;

#[derive(Default)]
pub struct Timers {
    /// When each session's `issued_ms` was first seen to have its value.
    issued: BTreeMap<SessionId, (u64, Instant)>,
    /// When each node that is down was first seen so.
    pub down: BTreeMap<String, Instant>,
    /// The last time that this scheduler or its store was found to have been away.
    pub interrupted: Option<Instant>,
}

impl Timers {
    /// Notes that the record under `key` has been put or deleted.
    pub fn observe(&mut self, key: &Key, replica: &Replica, now: Instant) {
        match key {
            Key::Session(id) => match (replica.session(id), self.issued.get(id)) {
                (None, _) => drop(self.issued.remove(id)),
                (Some(session), Some(&(issued, _))) if issued == session.issued_ms => (),
                (Some(session), _) => drop(self.issued.insert(*id, (session.issued_ms, now))),
            },
            Key::Node(name) | Key::Alive(name) => {
                if replica.node(name).is_some() && replica.alive(name).is_none() {
                    self.down.entry(name.clone()).or_insert(now);
                } else {
                    self.down.remove(name);
                }
            }
            _ => (),
        }
    }

    /// Forgets what a gap in the history may have made untrue.
    pub fn skip_to(&mut self, replica: &Replica) {
        self.issued.retain(|id, _| replica.session(id).is_some());
        self.down.clear();
    }

    /// How long ago a session's tickets were issued.
    pub fn since_issue(&self, session: &SessionId, now: Instant) -> Duration {
        let issued = self.issued.get(session);
        issued.map_or(Duration::ZERO, |(_, seen)| self.since(*seen, now))
    }

    /// The time from `start` to `now`, or from the last interruption if that is later.
    pub fn since(&self, start: Instant, now: Instant) -> Duration {
        now.saturating_duration_since(start.max(self.interrupted.unwrap_or(start)))
    }
}
