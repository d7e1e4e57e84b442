//! The counters behind `telewarp run --stats`.
//!
//! They live in a small file that every process of the session maps, so they add up across
//! processes and survive one that is killed. Without that file, counting costs one test.

mod calls;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

pub use self::calls::CallCost;

use self::calls::Calls;

/// The variable that names the session's file of counters.
pub const COUNTERS_VARIABLE: &str = "TELEWARP_COUNTERS";

/// Something that is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// The times that a thread of the program waited for a node's answer.
    RoundTrips,
    Launches,
    /// The kernel nodes that launches of graphs ran, apart from those in conditional bodies.
    GraphKernels,
    /// Commands and bulk data, before QUIC's own overhead.
    BytesSent,
    BytesReceived,
    /// The kernels that were translated because no cache held them.
    KernelsTranslated,
}

impl Counter {
    /// Every counter, with its name in `--stats`.
    pub const ALL: [(Self, &str); 6] = [
        (Self::RoundTrips, "round_trips"),
        (Self::Launches, "launches"),
        (Self::GraphKernels, "graph_kernels"),
        (Self::BytesSent, "bytes_sent"),
        (Self::BytesReceived, "bytes_received"),
        (Self::KernelsTranslated, "kernels_translated"),
    ];
}

thread_local! {
    /// The round trips that this thread has waited for.
    static OWN_ROUND_TRIPS: Cell<u64> = const { Cell::new(0) };
}

/// A value for each [`Counter`].
type Values = [AtomicU64; Counter::ALL.len()];

/// What the session's file holds. Any bytes are valid.
#[repr(C)]
struct Mapped {
    values: Values,
    calls: Calls,
}

/// A session's counters. The default is that of a process whose statistics nobody asked for, which
/// counts only [`Counter::KernelsTranslated`], for its own use.
#[derive(Default)]
pub struct Counters {
    session: Option<&'static Mapped>,
    own: Values,
}

impl Counters {
    /// The session's counters, or private ones if nobody asked for statistics.
    #[inline]
    pub fn of_this_process() -> &'static Self {
        static COUNTERS: LazyLock<Counters> = LazyLock::new(|| {
            let open = |path| File::options().read(true).write(true).open(path).ok();
            let file = std::env::var_os(COUNTERS_VARIABLE).and_then(open);
            let shared = file.and_then(|file| Counters::map(&file).ok());
            shared.unwrap_or_default()
        });
        &COUNTERS
    }

    /// Makes a new, empty file hold counters.
    pub fn create(file: &File) -> io::Result<Self> {
        file.set_len(size_of::<Mapped>() as u64)?;
        Self::map(file)
    }

    fn map(file: &File) -> io::Result<Self> {
        // SAFETY: it has only atomics.
        let session = Some(unsafe { map_shared(file) }?);
        let own = Values::default();
        Ok(Self { session, own })
    }

    /// Adds to a counter. A round trip is to be counted by the thread that waits for it.
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        if self.session.is_none() && counter != Counter::KernelsTranslated {
            return;
        }
        if counter == Counter::RoundTrips {
            OWN_ROUND_TRIPS.set(OWN_ROUND_TRIPS.get() + amount);
        }
        self.value(counter).fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.value(counter).load(Ordering::Relaxed)
    }

    fn value(&self, counter: Counter) -> &AtomicU64 {
        let values = self.session.map_or(&self.own, |session| &session.values);
        &values[counter as usize]
    }

    /// Charges a function with this thread's time and round trips, until the result is dropped.
    #[inline]
    pub fn time<'a>(&self, function: &'a str) -> Option<Timer<'a>> {
        self.session.map(|session| Timer {
            calls: &session.calls,
            function,
            round_trips: OWN_ROUND_TRIPS.get(),
            start: Instant::now(),
        })
    }

    /// Every function that was timed, the one that took longest first.
    pub fn calls(&self) -> Vec<CallCost> {
        (self.session).map_or_else(Vec::new, |session| session.calls.by_time())
    }
}

/// Maps a file of exactly the size of `T`, for the rest of the process's life.
///
/// # Safety
///
/// `T` must consist of atomic integers, since other processes may write any bytes at any time.
pub(crate) unsafe fn map_shared<T>(file: &File) -> io::Result<&'static T> {
    let (bytes, access) = (size_of::<T>(), libc::PROT_READ | libc::PROT_WRITE);
    if file.metadata()?.len() != bytes as u64 {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (anywhere, fd) = (std::ptr::null_mut(), file.as_raw_fd());
    // SAFETY: a new mapping, of a file that is long enough.
    let mapping = unsafe { libc::mmap(anywhere, bytes, access, libc::MAP_SHARED, fd, 0) };
    if mapping == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the mapping is aligned and never unmapped, and any bytes are valid atomics.
    Ok(unsafe { &*mapping.cast() })
}

/// A call that is being timed.
pub struct Timer<'a> {
    calls: &'static Calls,
    function: &'a str,
    round_trips: u64,
    start: Instant,
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        let round_trips = OWN_ROUND_TRIPS.get() - self.round_trips;
        (self.calls).add(self.function, round_trips, self.start.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::FromRawFd;

    use super::*;

    #[test]
    fn threads_with_mappings_of_their_own_share_a_row_for_each_function() {
        // SAFETY: the name is a C string, and nothing else owns the new descriptor.
        let file = unsafe { File::from_raw_fd(libc::memfd_create(c"counters".as_ptr(), 0)) };
        let all = Counters::create(&file).unwrap();
        let count = || {
            let counters = Counters::map(&file).unwrap();
            for index in 0..2000 {
                let name = index.to_string();
                let _timer = counters.time(&name);
                counters.add(Counter::RoundTrips, index);
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(count))));
        let calls = all.calls();
        assert_eq!(calls.len(), 2000);
        assert!(calls.is_sorted_by(|a, b| a.time >= b.time));
        for cost in calls {
            let index: u64 = cost.name.parse().unwrap();
            assert_eq!((cost.calls, cost.round_trips), (3, 3 * index));
        }
    }
}
