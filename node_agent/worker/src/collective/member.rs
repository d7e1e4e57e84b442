//! The state of one communicator: whose turn it is, what is unfinished, and whether it has failed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use telewarp_collective::{Answer, Broken, CommunicatorId, Fault, Place, Status};
use telewarp_protocol::{Failure, FailureKind};

use super::Communicator;

/// How long a program has to give up a failed communicator that has unfinished operations.
pub(super) const GRACE: Duration = Duration::from_secs(3);

/// How long an abort waits for another thread to leave the library.
const EVICTION_TIME: Duration = Duration::from_secs(10);

/// The first and the longest pause between two looks at something that cannot be waited for.
const PAUSES: [Duration; 2] = [Duration::from_micros(20), Duration::from_millis(5)];

/// How far the device has got with a group of operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Queued,
    Running,
    Finished,
}

/// Finds out a group's phase.
pub(super) type Probe = Arc<dyn Fn() -> Result<Phase, Failure> + Send + Sync>;

/// Tells the client of a failure.
pub(super) type Announce = Arc<dyn Fn(Broken) + Send + Sync>;

/// One rank's communicator, from the request to make it until it is freed.
pub(crate) struct Member<C> {
    pub id: CommunicatorId,
    pub device: u32,
    /// How long it waits for other ranks.
    pub timeout: Duration,
    announce: Announce,
    /// Whoever calls the library reads this, and whoever makes or frees the communicator writes.
    native: RwLock<Option<C>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    place: Option<Place>,
    fault: Option<Fault>,
    /// How many turns have been handed out, and how many of those are over.
    turns: u64,
    turns_over: u64,
    /// How many groups the client has sent that have not reached the device.
    unsubmitted: usize,
    /// Those that have reached it, oldest first, and when the oldest was first seen running.
    unfinished: VecDeque<Probe>,
    running_since: Option<Instant>,
    /// Since when it has had both a fault and operations to do.
    stuck_since: Option<Instant>,
    /// The library's communicator is being freed, or has been.
    is_closing: bool,
    is_closed: bool,
    /// The program has given it up, and expects nothing more of its operations.
    is_given_up: bool,
}

/// A place in the order of a communicator's calls, which is the program's.
pub(crate) struct Turn<C> {
    pub member: Arc<Member<C>>,
    number: u64,
}

impl<C: Communicator> Member<C> {
    pub(super) fn new(
        id: CommunicatorId,
        device: u32,
        timeout: Duration,
        announce: Announce,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            device,
            timeout,
            announce,
            native: RwLock::new(None),
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    /// Its rank, once all ranks have arrived.
    pub fn place(&self) -> Option<Place> {
        self.state.lock().place
    }

    /// The next turn. Later ones wait until it is dropped.
    pub fn take_turn(self: &Arc<Self>) -> Turn<C> {
        let (member, mut state) = (self.clone(), self.state.lock());
        let number = state.turns;
        state.turns += 1;
        Turn { member, number }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    fn wait_until(&self, is_over: impl Fn(&State) -> bool) {
        (self.changed).wait_while(&mut self.state.lock(), |state| !is_over(state));
    }

    /// Fails if the communicator has.
    pub(super) fn health(&self) -> Answer<()> {
        self.state.lock().fault.clone().map_or(Ok(()), Err)
    }

    /// Marks it as failed, and tells a client that has it. Only the first fault counts.
    pub(super) fn fail(&self, fault: &Fault) {
        self.change(|state| {
            if state.fault.is_none() && state.place.is_some() {
                let (communicator, fault) = (self.id, fault.clone());
                (self.announce)(Broken {
                    communicator,
                    fault,
                });
            }
            state.fault.get_or_insert_with(|| fault.clone());
        });
    }

    /// Ends every wait on it, at the program's own wish.
    pub fn cancel(&self) {
        let fault = Status::INVALID_USAGE.because("the communicator was aborted or destroyed");
        self.change(|state| {
            state.fault.get_or_insert(fault);
            state.is_given_up = true;
        });
    }

    /// Gives it the library's communicator, which [`close`](Self::close) will free.
    pub(super) fn install(&self, make: impl FnOnce() -> Answer<C>) -> Answer<()> {
        let mut native = self.native.write();
        *native = Some(make()?);
        Ok(())
    }

    /// The library's communicator, which stays until the result is dropped.
    pub(super) fn native(&self) -> Answer<MappedRwLockReadGuard<'_, C>> {
        self.health()?;
        RwLockReadGuard::try_map(self.native.read(), Option::as_ref).map_err(|_| {
            let unmade = Status::INVALID_USAGE.because("the communicator is not ready");
            self.health().err().unwrap_or(unmade)
        })
    }

    /// Waits for what this thread has begun in the library, for no longer than the time limit.
    pub(super) fn complete(&self, waiting_for: &str) -> Answer<Place> {
        self.complete_unless(waiting_for, None)
    }

    /// Likewise, but it also stops if `other` fails.
    pub(super) fn complete_unless(&self, waiting_for: &str, other: Option<&Self>) -> Answer<Place> {
        let started = Instant::now();
        self.poll(|| match self.native()?.is_ready()? {
            true => Ok(true),
            false if started.elapsed() > self.timeout => Err(self.timed_out(waiting_for)),
            false => other.map_or(Ok(()), Self::health).map(|()| false),
        })?;
        let place = self.native()?.settle()?;
        self.state.lock().place = Some(place);
        Ok(place)
    }

    /// Waits until its submitted operations have finished. The watchdog keeps the time.
    pub(super) fn drain(&self) -> Answer<()> {
        self.poll(|| {
            let mut state = self.state.lock();
            let oldest = state.oldest_unfinished();
            Ok(oldest.map_err(|e| Status::DEVICE.because(e))?.is_none())
        })
    }

    /// Whether all the groups that the client has sent have finished.
    pub(super) fn is_idle(&self) -> Result<bool, Failure> {
        let mut state = self.state.lock();
        Ok(state.unsubmitted == 0 && state.oldest_unfinished()?.is_none())
    }

    fn poll(&self, is_done: impl Fn() -> Answer<bool>) -> Answer<()> {
        let [mut pause, longest] = PAUSES;
        while !is_done()? {
            self.health()?;
            std::thread::sleep(pause);
            pause = longest.min(pause * 2);
        }
        Ok(())
    }

    fn timed_out(&self, waiting_for: &str) -> Fault {
        Status::TIMEOUT.because(format_args!(
            "gave up after {:?} of waiting for {waiting_for}; if they are only slow, raise \
             TELEWARP_NCCL_TIMEOUT",
            self.timeout
        ))
    }

    /// Counts a group that the client has sent.
    pub(super) fn expect_group(&self) {
        self.state.lock().unsubmitted += 1;
    }

    /// Notes that an expected group has reached the device.
    pub(super) fn watch_group(&self, probe: Probe) {
        let mut state = self.state.lock();
        state.unsubmitted -= 1;
        state.unfinished.push_back(probe);
    }

    /// The watchdog's look at it. Returns whether the caller must now [`close`](Self::close) it,
    /// and fails if the worker must.
    pub(super) fn inspect(&self, now: Instant) -> Result<bool, Failure> {
        if self.place().is_none() {
            return Ok(false);
        }
        let status = (self.native.try_read()).and_then(|native| Some(native.as_ref()?.is_ready()));
        if let Some(Err(fault)) = status {
            self.fail(&fault);
        }
        if self.state.lock().running_time(now)? > self.timeout {
            self.fail(&self.timed_out("the other ranks to do their part of an operation"));
        }

        let mut state = self.state.lock();
        let Some(fault) = state.fault.clone().filter(|_| !state.is_given_up) else {
            return Ok(false);
        };
        if state.unsubmitted == 0 && state.unfinished.is_empty() {
            // Closing its connections is how ranks further away come to hear of the failure.
            return Ok(!std::mem::replace(&mut state.is_closing, true));
        }
        if now - *state.stuck_since.get_or_insert(now) > GRACE {
            return Err(FailureKind::LAUNCH_FAILED.because(format_args!(
                "an NCCL operation cannot finish, and its communicator was not aborted: {fault}"
            )));
        }
        Ok(false)
    }

    /// Frees the library's communicator with `free`. It fails if the worker must.
    pub(super) fn close(&self, free: fn(C) -> Answer<()>) -> Result<Answer<()>, Failure> {
        let mut native = loop {
            match self.native.try_write_for(EVICTION_TIME) {
                Some(native) => break native,
                // Another thread is making or freeing it, and waits for no other rank.
                None if self.is_changing_hands() => (),
                None => {
                    return Err(FailureKind::LAUNCH_FAILED
                        .because("a communicator cannot be aborted: its library is stuck"));
                }
            }
        };
        self.state.lock().is_closing = true;
        let outcome = native.take().map_or(Ok(()), free);
        self.change(|state| {
            state.is_closed = true;
            state.unfinished.clear();
        });
        Ok(outcome)
    }

    fn is_changing_hands(&self) -> bool {
        let state = self.state.lock();
        state.is_closing || state.place.is_none()
    }

    /// If the communicator has failed, waits until the library has let go of it.
    pub fn outlast_failure(&self) {
        self.wait_until(|state| state.fault.is_none() || state.is_closed);
    }

    /// Waits until the program has given it up as well.
    pub(super) fn until_given_up(&self) {
        self.wait_until(|state| state.is_closed && state.is_given_up);
    }
}

impl State {
    /// Forgets the groups that have finished, and returns the phase of the next.
    fn oldest_unfinished(&mut self) -> Result<Option<Phase>, Failure> {
        while let Some(probe) = self.unfinished.front() {
            match probe()? {
                Phase::Finished => self.running_since = None,
                phase => return Ok(Some(phase)),
            }
            self.unfinished.pop_front();
        }
        Ok(None)
    }

    /// How long the oldest group has run. Time behind other work in its stream does not count.
    fn running_time(&mut self, now: Instant) -> Result<Duration, Failure> {
        Ok(match self.oldest_unfinished()? {
            Some(Phase::Running) => now - *self.running_since.get_or_insert(now),
            _ => Duration::ZERO,
        })
    }
}

impl<C: Communicator> Turn<C> {
    /// Waits until all earlier turns are over, or the communicator has failed.
    pub(super) fn wait(&self) -> Answer<()> {
        (self.member).wait_until(|state| state.turns_over >= self.number || state.fault.is_some());
        self.member.health()
    }
}

impl<C> Drop for Turn<C> {
    fn drop(&mut self) {
        self.member.state.lock().turns_over += 1;
        self.member.changed.notify_all();
    }
}
