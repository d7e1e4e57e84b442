//! Real cores, and their unreliable way to the store.

use std::collections::BTreeSet;
use std::ops::Range;

use telewarp_scheduler::core::{CallId, Core, Done, Input, Job, JobId, Output, TICK};
use telewarp_scheduler::store::{Revision, StoreError};

use crate::network::HOP;
use crate::world::{self, SECOND, Time, World};

/// How long a call to a store that does not answer takes to fail.
const STORE_TIMEOUT: Range<Time> = 200..2 * SECOND;

#[derive(Default)]
pub struct Scheduler {
    pub core: Option<Core>,
    /// The calls that the core has not answered.
    pub calls: BTreeSet<CallId>,
    /// Until when it cannot reach the store.
    pub cut_until: Time,
    /// Until when its watch gives nothing, though its other calls work.
    pub stale_until: Time,
    /// Counts its crashes. Events of an earlier life do not reach it.
    life: u32,
    /// How far its watch has come; none while it needs a snapshot.
    watched: Option<Revision>,
    is_watch_due: bool,
    /// How far its wall clock is ahead.
    skew: Time,
}

#[derive(Debug)]
pub enum Event {
    Start,
    Tick {
        life: u32,
    },
    Watch,
    /// A job reaches the store, whether or not its scheduler still waits, or lives.
    Perform {
        life: u32,
        id: Option<JobId>,
        job: Job,
    },
    Finish {
        life: u32,
        id: JobId,
        result: Result<Done, StoreError>,
    },
}

impl World<'_> {
    pub fn add_schedulers(&mut self) {
        for index in 0..self.rng.usize(2..=3) {
            let skew = self.rng.u64(..2 * SECOND);
            self.schedulers.push(Scheduler {
                skew,
                ..Scheduler::default()
            });
            self.at_scheduler(index, 0..5, Event::Start);
        }
    }

    pub fn crash_scheduler(&mut self, index: usize) {
        let scheduler = &mut self.schedulers[index];
        if scheduler.core.take().is_some() {
            scheduler.life += 1;
            for id in std::mem::take(&mut scheduler.calls) {
                if self.network.is_queued(id) {
                    self.reach("scheduler crash with a queued client");
                }
                self.break_call(id);
            }
            self.reach("scheduler crash");
            self.at_scheduler(index, 1..6 * SECOND, Event::Start);
        }
    }

    pub fn on_scheduler(&mut self, index: usize, event: Event) {
        let scheduler = &mut self.schedulers[index];
        let present = scheduler.life;
        match event {
            Event::Start => {
                (scheduler.core, scheduler.watched) = (Some(Core::new(self.keys)), None);
                self.at_scheduler(index, HOP, Event::Tick { life: present });
            }
            Event::Tick { life } if life == present => {
                self.feed(index, Input::Tick);
                let tick = TICK.as_millis() as Time;
                self.at_scheduler(index, tick..2 * tick, Event::Tick { life });
            }
            Event::Finish { life, id, result } if life == present => {
                self.feed(index, Input::Finished(id, result));
            }
            Event::Tick { .. } | Event::Finish { .. } => (),
            Event::Watch => self.watch(index),
            Event::Perform { life, id, job } => self.perform(index, life, id, job),
        }
    }

    /// Whether the scheduler takes calls. Like the real one, it does so once it has read the store.
    pub fn is_listening(&self, index: usize) -> bool {
        self.schedulers[index].core.is_some() && self.schedulers[index].watched.is_some()
    }

    /// Gives a core an input, and carries out what follows.
    pub fn feed(&mut self, index: usize, input: Input) {
        let (mut now, scheduler) = (self.now(), &mut self.schedulers[index]);
        let (Some(core), life) = (&mut scheduler.core, scheduler.life) else {
            return;
        };
        now.unix_ms += scheduler.skew;
        for output in core.handle(input, now) {
            match output {
                Output::Answer(id, answer) => {
                    assert!(
                        self.schedulers[index].calls.remove(&id),
                        "{id:?} is not open"
                    );
                    self.answer(id, answer);
                }
                Output::Queued(id, position) => {
                    assert!(position >= 1);
                    self.network.note_queued(id);
                    self.reach("queued");
                }
                Output::Job(id, job) => self.send_job(index, life, id, job),
                Output::Reload => panic!("a reload, though the store never goes back in time"),
                Output::Ready => (),
                Output::Halted(halt) => panic!("scheduler {index} halted: {halt}"),
            }
        }
    }

    /// Has each watch that is behind move on soon.
    pub fn wake_watches(&mut self) {
        for index in 0..self.schedulers.len() {
            let scheduler = &mut self.schedulers[index];
            let is_behind = scheduler.watched != Some(self.store.revision());
            let can_watch = scheduler.core.is_some() && !self.is_store_down;
            if is_behind && can_watch && !std::mem::replace(&mut scheduler.is_watch_due, true) {
                let pause =
                    (scheduler.stale_until.max(scheduler.cut_until)).saturating_sub(self.time);
                self.at_scheduler(index, pause..pause + HOP.end, Event::Watch);
            }
        }
    }

    fn at_scheduler(&mut self, index: usize, delay: Range<Time>, event: Event) {
        self.after(delay, world::Event::Scheduler(index, event));
    }

    fn reaches_store(&self, index: usize) -> bool {
        !self.is_store_down && self.time >= self.schedulers[index].cut_until
    }

    fn watch(&mut self, index: usize) {
        self.schedulers[index].is_watch_due = false;
        if !self.reaches_store(index) || self.time < self.schedulers[index].stale_until {
            return;
        }
        let watched = self.schedulers[index].watched;
        let (revision, input) = match watched.map(|after| self.store.batch_after(after)) {
            Some(Ok(None)) => return,
            Some(Ok(Some(batch))) => (batch.revision, Input::Batch(batch.clone())),
            Some(Err(_)) | None => {
                if watched.is_some() {
                    self.reach("watch compacted");
                }
                let snapshot = self.store.snapshot(self.now().instant);
                (snapshot.revision, Input::Snapshot(snapshot))
            }
        };
        self.schedulers[index].watched = Some(revision);
        self.feed(index, input);
    }

    fn send_job(&mut self, index: usize, life: u32, id: JobId, job: Job) {
        if !self.mishap() {
            let id = Some(id);
            return self.at_scheduler(index, HOP, Event::Perform { life, id, job });
        }
        self.time_out(index, life, id);
        if self.rng.bool() {
            self.at_scheduler(
                index,
                0..3 * SECOND,
                Event::Perform {
                    life,
                    id: None,
                    job,
                },
            );
            self.network.expect_strays(self.time + 3 * SECOND);
        }
    }

    fn time_out(&mut self, index: usize, life: u32, id: JobId) {
        let result = Err(StoreError::Unavailable("no answer".into()));
        self.at_scheduler(index, STORE_TIMEOUT, Event::Finish { life, id, result });
    }

    fn perform(&mut self, index: usize, life: u32, id: Option<JobId>, job: Job) {
        if !self.reaches_store(index) {
            return id.into_iter().for_each(|id| self.time_out(index, life, id));
        }
        let (now, before) = (self.now().instant, self.store.revision());
        let result = match job {
            Job::Commit(transaction) => self.store.commit(&transaction, now).map(Done::Committed),
            Job::Grant(length) => Ok(Done::Granted(self.store.grant(length, now))),
            Job::KeepAlive(lease) => self.store.keep_alive(lease, now).map(|()| Done::KeptAlive),
        };
        assert!(!matches!(result, Err(StoreError::Invalid(_))), "{result:?}");
        if matches!(&result, Ok(Done::Committed(outcome)) if !outcome.committed) {
            let is_stale = self.time < self.schedulers[index].stale_until;
            self.reach(if is_stale {
                "conflict on a stale replica"
            } else {
                "conflict"
            });
        }
        let has_written = self.store.revision() != before;
        match id {
            None if has_written => self.reach("commit after its scheduler gave up"),
            None => (),
            Some(id) if self.mishap() => {
                if has_written {
                    self.reach("commit whose outcome was lost");
                }
                self.time_out(index, life, id);
            }
            Some(id) => self.at_scheduler(index, HOP, Event::Finish { life, id, result }),
        }
    }
}
