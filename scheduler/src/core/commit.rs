//! Running a round, and dealing with what becomes of its transaction. One is in flight at a time.

use std::collections::{BTreeMap, BTreeSet};

use telewarp_protocol::FailureKind;
use telewarp_protocol::control::SessionId;

use super::round::{Caller, Decision, Round};
use super::{Call, CallId, Core, Done, Job, NODE_LEASE, Now, Output, Purpose, unavailable};
use crate::records::{Key, Record};
use crate::store::{MAX_OPERATIONS, Revision, StoreError};

/// The most calls in a round, which bounds how long one takes.
const MAX_CALLS: usize = MAX_OPERATIONS;

/// A round whose transaction has been sent.
pub struct Flight {
    /// The head that it was decided on.
    head: Option<Revision>,
    has_writes: bool,
    decisions: Vec<(CallId, Decision)>,
    positions: BTreeMap<SessionId, u32>,
}

impl Caller {
    fn session(&self) -> Option<SessionId> {
        match &self.call {
            Call::Place(place) => Some(place.session),
            _ => None,
        }
    }
}

impl Core {
    /// Runs rounds, for as long as there is something to decide and no transaction to wait for.
    pub(super) fn run_round(&mut self, now: Now) {
        while let Some(revision) = self.revision.filter(|revision| *revision >= self.awaited)
            && self.flight.is_none()
            && !self.is_resting
            && (self.needs_round || !self.undecided.is_empty())
        {
            if self.needs_round {
                self.find_unseated();
            }
            let before = self.undecided.len();
            self.decide(revision, now);
            if self.undecided.len() == before {
                return;
            }
        }
    }

    /// Finds the callers whose entries have left the queue, or have moved to another scheduler.
    fn find_unseated(&mut self) {
        for id in self.seated.clone() {
            let caller = &self.callers[&id];
            let (Some(session), Some(seat)) = (caller.session(), caller.seat) else {
                continue;
            };
            let is_ours =
                |lease| lease == seat.lease || self.lease.id.is_some_and(|l| l.0 == lease);
            match self.replica.queued(&session) {
                Some(entry) if is_ours(entry.lease) => (),
                Some(_) => {
                    let why = "the request is now queued through another scheduler";
                    self.answer(id, Err(FailureKind::UNAVAILABLE.because(why)));
                }
                None => {
                    let is_granted = self.replica.session(&session).is_some();
                    self.seated.remove(&id);
                    if let Some(caller) = self.reconsider(id) {
                        caller.is_current = is_granted;
                    }
                }
            }
        }
    }

    fn decide(&mut self, revision: Revision, now: Now) {
        let lease = self.lease.id.filter(|_| self.lease.renewed.is_some());
        let mut round = Round::new(
            &mut self.replica,
            &self.timers,
            &self.history,
            self.admin,
            now,
        );
        if round.replica.pool().is_none() {
            round.put(Key::Pool, Record::Pool(self.pool.clone()));
        }
        let (mut decisions, mut admitted) = (Vec::new(), Vec::new());
        for &id in self.undecided.iter().take(MAX_CALLS) {
            if !round.has_room() {
                break;
            }
            match round.decide(&self.callers[&id], lease) {
                Some(decision) => decisions.push((id, decision)),
                None => admitted.push(id),
            }
        }
        let has_news = std::mem::take(&mut self.needs_round);
        if has_news {
            round.reap();
        }
        let mut positions = BTreeMap::new();
        let is_seated = |(_, decision): &(_, _)| matches!(decision, Decision::Seated(_));
        if has_news
            || round.has_written()
            || !admitted.is_empty()
            || decisions.iter().any(is_seated)
        {
            if round.replica.queue().next().is_some() {
                let wanted: BTreeSet<_> = self.callers.values().map(Caller::session).collect();
                let own = self.lease.id.map(|lease| lease.0);
                round.sweep(|id, entry| Some(entry.lease) == own && !wanted.contains(&Some(id)));
            }
            let arrivals = (revision.0 as u64).saturating_mul(MAX_CALLS as u64)..;
            let newcomers = (admitted.into_iter().zip(arrivals))
                .filter_map(|(id, arrival)| round.newcomer(id, &self.callers[&id], arrival));
            let shared = round.share_out(newcomers.collect(), lease);
            decisions.extend(shared.decisions);
            positions = shared.positions;
        }
        let has_writes = round.has_written();
        let transaction = round.finish(self.head);

        let mut flight = Flight {
            head: self.head,
            has_writes,
            decisions: Vec::new(),
            positions,
        };
        for (id, decision) in decisions {
            match decision {
                Decision::Later => continue,
                Decision::NeedsLease => self.start(Job::Grant(NODE_LEASE), Purpose::NodeLease(id)),
                _ if !has_writes && self.callers[&id].is_current => self.carry_out(id, decision),
                _ => flight.decisions.push((id, decision)),
            }
            self.undecided.remove(&id);
        }
        if has_writes || !flight.decisions.is_empty() {
            self.flight = Some(flight);
            self.start(Job::Commit(transaction), Purpose::Round);
        } else {
            self.announce(&flight.positions);
        }
    }

    /// Deals with the fate of the transaction in flight.
    pub(super) fn land(&mut self, result: Result<Done, StoreError>, now: Now) {
        let Some(flight) = self.flight.take() else {
            return;
        };
        let (mut is_current, mut failure) = (false, None);
        match &result {
            Ok(Done::Committed(outcome)) if outcome.committed => {
                if flight.has_writes {
                    self.awaited = outcome.revision;
                }
                for (id, decision) in flight.decisions {
                    self.carry_out(id, decision);
                }
                return self.announce(&flight.positions);
            }
            Ok(Done::Committed(outcome)) => match outcome.found.first().copied().flatten() {
                Some(head) if Some(head) > flight.head => (self.awaited, is_current) = (head, true),
                _ => {
                    tracing::warn!("the store has gone back in time");
                    self.revision = None;
                    self.outputs.push(Output::Reload);
                }
            },
            Err(StoreError::LeaseGone) => {
                self.lease.renewed = None;
                self.renew(now);
                // The next round may use none of the leases that this one did.
                self.is_resting = flight.decisions.is_empty();
            }
            Err(error @ StoreError::Invalid(_)) => {
                tracing::error!(%error, "a round was dropped");
                (self.is_resting, failure) = (true, Some(FailureKind::INTERNAL.because(error)));
            }
            Err(StoreError::Misconfigured(_)) => {
                (self.is_resting, failure) = (true, Some(unavailable()));
            }
            _ => self.is_resting = true,
        }
        self.needs_round = true;
        let lost_lease = matches!(result, Err(StoreError::LeaseGone));
        for (id, _) in flight.decisions {
            if let Some(failure) = &failure {
                self.answer(id, Err(failure.clone()));
            } else if let Some(caller) = self.reconsider(id) {
                caller.is_current |= is_current;
                caller.lease = caller.lease.filter(|_| !lost_lease);
            }
        }
    }

    fn carry_out(&mut self, id: CallId, decision: Decision) {
        match (decision, self.callers.get_mut(&id)) {
            (Decision::Answer(answer), _) => self.answer(id, answer),
            (Decision::Seated(seat), Some(caller)) => {
                caller.seat = Some(seat);
                self.seated.insert(id);
                self.needs_round = true;
            }
            _ => (),
        }
    }

    /// Tells the callers in the queue whose positions have changed.
    fn announce(&mut self, positions: &BTreeMap<SessionId, u32>) {
        if positions.is_empty() {
            return;
        }
        for id in &self.seated {
            if let Some(caller) = self.callers.get_mut(id)
                && let Some(&position) = caller.session().and_then(|id| positions.get(&id))
                && let Some(seat) = &mut caller.seat
                && std::mem::replace(&mut seat.position, position) != position
            {
                self.outputs.push(Output::Queued(*id, position));
            }
        }
    }
}
