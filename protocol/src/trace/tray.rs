//! A file of slots that a session's processes put finished spans in, and one reader empties.
//!
//! Nobody ever waits for anybody: a span that finds no room is counted and dropped, and a writer
//! that is killed costs one slot.

use std::fs::File;
use std::io;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::stats::map_shared;

/// The variable that names the session's tray.
pub const TRAY_VARIABLE: &str = "TELEWARP_SPANS";

const SLOTS: usize = 1024;

/// Spans shorter than this get only [`BRIEF_SLOTS`], so that a tight loop cannot crowd out the
/// waits that matter.
const BRIEF: Duration = Duration::from_millis(1);
const BRIEF_SLOTS: u64 = 128;

const FREE: u8 = 0;
const FILLING: u8 = 1;
const FULL: u8 = 2;

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Getting a worker on the node at the subject's address.
    Attach,
    /// Having the kernel that the subject names translated, or taken from the cache, and loaded.
    LoadKernel,
    Upload,
    Download,
    /// Waiting for the device, or for the answer to the command that the subject names.
    Wait,
}

impl Activity {
    const ALL: [Self; 5] = [
        Self::Attach,
        Self::LoadKernel,
        Self::Upload,
        Self::Download,
        Self::Wait,
    ];
}

/// A finished span.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub activity: Activity,
    /// What the program had called, if that is known.
    pub function: String,
    pub subject: String,
    pub bytes: u64,
    pub process: u32,
    pub thread: u32,
    pub start: SystemTime,
    pub time: Duration,
}

/// Any bytes are a valid tray, and zeros are an empty one.
#[repr(C)]
pub struct Tray {
    next: AtomicU64,
    /// How many brief spans were offered since the tray was last emptied.
    brief: AtomicU64,
    dropped: AtomicU64,
    slots: [Slot; SLOTS],
}

#[repr(C)]
struct Slot {
    state: AtomicU8,
    activity: AtomicU8,
    process: AtomicU32,
    thread: AtomicU32,
    bytes: AtomicU64,
    start_nanoseconds: AtomicU64,
    nanoseconds: AtomicU64,
    function: Text<64>,
    subject: Text<256>,
}

/// Text that ends at a zero, or is cut off.
#[repr(C)]
struct Text<const BYTES: usize>([AtomicU8; BYTES]);

impl Tray {
    /// The session's tray, if it is traced.
    #[inline]
    pub(super) fn of_this_process() -> Option<&'static Self> {
        static TRAY: LazyLock<Option<&Tray>> = LazyLock::new(|| {
            let path = std::env::var_os(TRAY_VARIABLE)?;
            Tray::map(&File::options().read(true).write(true).open(path).ok()?).ok()
        });
        *TRAY
    }

    /// Makes a new, empty file hold a tray.
    pub fn create(file: &File) -> io::Result<&'static Self> {
        file.set_len(size_of::<Self>() as u64)?;
        Self::map(file)
    }

    fn map(file: &File) -> io::Result<&'static Self> {
        // SAFETY: a tray has only atomics.
        unsafe { map_shared(file) }
    }

    /// Adds a span that took `time`, if there is room.
    pub(super) fn offer(&self, time: Duration, record: impl FnOnce() -> Record) {
        let is_wanted = time >= BRIEF || self.brief.fetch_add(1, Relaxed) < BRIEF_SLOTS;
        let slot = is_wanted.then(|| &self.slots[self.next.fetch_add(1, Relaxed) as usize % SLOTS]);
        let claim = |slot: &&Slot| {
            let claimed = slot.state.compare_exchange(FREE, FILLING, Acquire, Relaxed);
            claimed.is_ok()
        };
        match slot.filter(claim) {
            Some(slot) => slot.fill(&record()),
            None => drop(self.dropped.fetch_add(1, Relaxed)),
        }
    }

    /// Takes every span out, in no particular order. Only one thread may do so.
    pub fn empty(&self) -> Vec<Record> {
        let full = (self.slots.iter()).filter(|slot| slot.state.load(Acquire) == FULL);
        let records = full.filter_map(Slot::take).collect();
        self.brief.store(0, Relaxed);
        records
    }

    /// How many spans have found no room.
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }
}

impl Slot {
    fn fill(&self, record: &Record) {
        let start = record.start.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.activity.store(record.activity as u8, Relaxed);
        self.process.store(record.process, Relaxed);
        self.thread.store(record.thread, Relaxed);
        self.bytes.store(record.bytes, Relaxed);
        (self.start_nanoseconds).store(start.as_nanos() as u64, Relaxed);
        (self.nanoseconds).store(record.time.as_nanos() as u64, Relaxed);
        self.function.set(&record.function);
        self.subject.set(&record.subject);
        self.state.store(FULL, Release);
    }

    fn take(&self) -> Option<Record> {
        let activity = Activity::ALL.get(usize::from(self.activity.load(Relaxed)));
        let record = activity.map(|&activity| Record {
            activity,
            function: self.function.get(),
            subject: self.subject.get(),
            bytes: self.bytes.load(Relaxed),
            process: self.process.load(Relaxed),
            thread: self.thread.load(Relaxed),
            start: UNIX_EPOCH + Duration::from_nanos(self.start_nanoseconds.load(Relaxed)),
            time: Duration::from_nanos(self.nanoseconds.load(Relaxed)),
        });
        self.state.store(FREE, Release);
        record
    }
}

impl<const BYTES: usize> Text<BYTES> {
    fn set(&self, text: &str) {
        for (place, byte) in self.0.iter().zip(text.bytes().chain([0])) {
            place.store(byte, Relaxed);
        }
    }

    fn get(&self) -> String {
        let bytes = self.0.iter().map(|byte| byte.load(Relaxed));
        let bytes: Vec<_> = bytes.take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tray() -> &'static Tray {
        Tray::create(&tempfile::tempfile().unwrap()).unwrap()
    }

    fn record(number: u64, time: Duration) -> Record {
        Record {
            activity: Activity::ALL[number as usize % Activity::ALL.len()],
            function: "cuMemcpy".into(),
            subject: number.to_string(),
            bytes: number,
            process: 1,
            thread: 2,
            start: UNIX_EPOCH + Duration::from_nanos(number),
            time,
        }
    }

    #[test]
    fn brief_spans_leave_room_for_long_ones() {
        let tray = tray();
        for _ in 0..2 {
            for time in [Duration::ZERO, BRIEF] {
                (0..5000).for_each(|number| tray.offer(time, || record(number, time)));
            }
            let records = tray.empty();
            let brief = records.iter().filter(|record| record.time < BRIEF).count();
            assert_eq!((records.len(), brief as u64), (SLOTS, BRIEF_SLOTS));
        }
        assert_eq!(tray.dropped(), 2 * (10_000 - SLOTS as u64));
    }

    #[test]
    fn each_span_of_racing_writers_arrives_whole_or_is_counted() {
        let (tray, mut records) = (tray(), Vec::new());
        let write = || (0..3000).for_each(|number| tray.offer(BRIEF, || record(number, BRIEF)));
        std::thread::scope(|scope| {
            let writers = [(); 3].map(|()| scope.spawn(write));
            while !writers.iter().all(|writer| writer.is_finished()) {
                records.extend(tray.empty());
            }
        });
        records.extend(tray.empty());
        assert_eq!(records.len() as u64 + tray.dropped(), 9000);
        assert!(records.iter().all(|got| *got == record(got.bytes, BRIEF)));
    }
}
