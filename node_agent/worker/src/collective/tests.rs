//! A communicator's order and failures, on a library that does as the test says.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use telewarp_collective::{CommunicatorId, DataType, Fault, ID_BYTES, Kind, Status};
use telewarp_protocol::FailureKind;
use telewarp_protocol::handle::Address;

use super::member::GRACE;
use super::*;

const PLACE: Place = Place { rank: 0, ranks: 2 };
const TIMEOUT: Duration = Duration::from_secs(600);
const MOMENT: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Scripted {
    is_busy: AtomicBool,
    fault: Mutex<Option<Fault>>,
}

impl Communicator for Scripted {
    /// The counts of the operations that have reached it.
    type Stream = Mutex<Vec<u64>>;

    fn new_id() -> Answer<NativeId> {
        Ok(NativeId([0; ID_BYTES]))
    }

    /// Only a communicator of two ranks ever fills up.
    fn join(_: u32, _: &NativeId, place: Place) -> Answer<Self> {
        let joined = Self::default();
        joined.is_busy.store(place != PLACE, SeqCst);
        Ok(joined)
    }

    /// The other rank never splits.
    fn split(&self, _: Option<i32>, _: i32) -> Answer<()> {
        self.is_busy.store(true, SeqCst);
        Ok(())
    }

    fn take_child(&self) -> Option<Self> {
        None
    }

    fn enqueue(stream: &Self::Stream, group: &[(&Self, &Operation)]) -> Answer<()> {
        stream.lock().extend(group.iter().map(|(_, it)| it.count));
        Ok(())
    }

    fn is_ready(&self) -> Answer<bool> {
        (self.fault.lock().clone()).map_or(Ok(!self.is_busy.load(SeqCst)), Err)
    }

    fn settle(&self) -> Answer<Place> {
        Ok(PLACE)
    }

    fn destroy(self) -> Answer<()> {
        Ok(())
    }

    fn abort(self) -> Answer<()> {
        Ok(())
    }
}

struct Rig {
    member: Arc<Member<Scripted>>,
    announced: Arc<Mutex<Vec<Status>>>,
    stream: Arc<Mutex<Vec<u64>>>,
    /// How many marks have been made, and how many the device has reached.
    marks: Arc<[AtomicU32; 2]>,
}

impl Rig {
    fn unjoined(timeout: Duration) -> Self {
        let announced = Arc::new(Mutex::new(Vec::new()));
        let log = announced.clone();
        let announce = move |it: telewarp_collective::Broken| log.lock().push(it.fault.status);
        Self {
            member: Member::new(CommunicatorId(1), 0, timeout, Arc::new(announce)),
            announced,
            stream: Arc::default(),
            marks: Arc::default(),
        }
    }

    fn joined() -> Self {
        let rig = Self::unjoined(TIMEOUT);
        assert_eq!(rig.join(PLACE).join().unwrap(), Ok(PLACE));
        rig
    }

    fn join(&self, place: Place) -> JoinHandle<Answer<Place>> {
        let member = self.member.clone();
        thread::spawn(move || member.join(&Scripted::new_id()?, place))
    }

    /// Takes a group's turn now, and returns the way to submit it from a thread of its own.
    fn group(&self, count: u64) -> impl FnOnce() -> JoinHandle<()> + use<> {
        let operation = Operation {
            communicator: self.member.id,
            kind: Kind::AllGather,
            data_type: DataType::U8,
            count,
            send: Address(1),
            receive: Address(1),
        };
        let submission = Submission::new(vec![(self.member.clone(), operation)]);
        let (stream, made, reached) = (self.stream.clone(), self.marks.clone(), self.marks.clone());
        let mark = move || Ok(made[0].fetch_add(1, SeqCst));
        let is_reached = move |mark: &u32| Ok(*mark < reached[1].load(SeqCst));
        || thread::spawn(move || submission.submit(&stream, mark, is_reached).unwrap())
    }

    fn reach(&self, marks: u32) {
        self.marks[1].store(marks, SeqCst);
    }

    fn lose_peer(&self) {
        *self.member.native().unwrap().fault.lock() = Some(Status::REMOTE.because("gone"));
    }
}

#[test]
fn groups_reach_the_library_in_the_order_of_their_turns() {
    let rig = Rig::joined();
    let groups = Vec::from_iter((0..16).map(|count| rig.group(count)));
    let threads = Vec::from_iter(groups.into_iter().rev().map(|submit| submit()));
    threads.into_iter().for_each(|it| it.join().unwrap());
    assert_eq!(*rig.stream.lock(), Vec::from_iter(0..16));
}

#[test]
fn a_wait_for_absent_ranks_ends_by_the_clock_or_by_an_abort() {
    let three = Place { rank: 0, ranks: 3 };
    let late = Rig::unjoined(MOMENT).join(three).join().unwrap();
    assert_eq!(late.unwrap_err().status, Status::TIMEOUT);

    let rig = Rig::unjoined(TIMEOUT);
    let joining = rig.join(three);
    assert_eq!(rig.member.abort(), Ok(Ok(())));
    let aborted = joining.join().unwrap();
    assert_eq!(aborted.unwrap_err().status, Status::INVALID_USAGE);
    assert!(rig.announced.lock().is_empty());
}

#[test]
fn only_time_spent_running_counts_against_an_operation() {
    let (rig, start) = (Rig::joined(), Instant::now());
    let after = |limits: u32| rig.member.inspect(start + (TIMEOUT + MOMENT) * limits);
    for count in 0..2 {
        rig.group(count)().join().unwrap();
    }
    // It is queued for two limits, and then each operation is seen running once.
    for (marks, limits) in [(0, 0), (0, 2), (1, 3), (3, 4)] {
        rig.reach(marks);
        assert_eq!(after(limits), Ok(false));
        assert!(rig.announced.lock().is_empty());
    }
    assert_eq!(after(5), Ok(false));
    assert_eq!(*rig.announced.lock(), [Status::TIMEOUT]);
}

#[test]
fn a_lost_operation_that_the_program_ignores_fails_the_worker() {
    let (rig, now) = (Rig::joined(), Instant::now());
    rig.group(1)().join().unwrap();
    rig.lose_peer();
    assert_eq!(rig.member.inspect(now), Ok(false));
    assert_eq!(rig.member.inspect(now + GRACE), Ok(false));
    let failure = rig.member.inspect(now + GRACE + MOMENT).unwrap_err();
    assert_eq!(failure.kind, FailureKind::LAUNCH_FAILED);
    assert_eq!(*rig.announced.lock(), [Status::REMOTE]);
}

#[test]
fn an_idle_communicator_that_fails_is_closed_once_and_holds_up_later_groups() {
    let (rig, now) = (Rig::joined(), Instant::now());
    rig.lose_peer();
    assert_eq!(rig.member.inspect(now), Ok(true));
    assert_eq!(rig.member.inspect(now + 2 * GRACE), Ok(false));
    assert_eq!(rig.member.close(Scripted::abort), Ok(Ok(())));

    let held = rig.group(1)();
    assert_eq!(rig.member.inspect(now), Ok(false));
    assert!(rig.member.inspect(now + 2 * GRACE).is_err());
    assert!(!held.is_finished());

    let destroyed = rig.member.take_turn().destroy().unwrap();
    assert_eq!(destroyed.unwrap_err().status, Status::REMOTE);
    held.join().unwrap();
    assert_eq!(rig.member.inspect(now + 4 * GRACE), Ok(false));
    assert!(rig.stream.lock().is_empty());
}

#[test]
fn an_aborted_split_takes_its_parent_with_it() {
    let (parent, child) = (Rig::joined(), Rig::unjoined(TIMEOUT));
    assert_eq!(child.member.abort(), Ok(Ok(())));
    let made = parent.member.take_turn().split(Some((&child.member, 0)), 0);
    assert_eq!(made.unwrap_err().status, Status::INVALID_USAGE);
    assert_eq!(*parent.announced.lock(), [Status::INVALID_USAGE]);
}
