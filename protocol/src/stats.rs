//! The counters behind `telewarp run --stats`.
//!
//! They live in a small file that every process of the session maps, so they add up across
//! processes and survive one that is killed.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// The variable that names the session's file of counters.
pub const COUNTERS_VARIABLE: &str = "TELEWARP_COUNTERS";

/// Something that is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// The times that a thread of the program waited for a node's answer.
    RoundTrips,
    Launches,
    /// Commands and bulk data, before QUIC's own overhead.
    BytesSent,
    BytesReceived,
    /// The kernels that were translated because no cache held them.
    KernelsTranslated,
}

impl Counter {
    /// Every counter, with its name in `--stats`.
    pub const ALL: [(Self, &str); 5] = [
        (Self::RoundTrips, "round_trips"),
        (Self::Launches, "launches"),
        (Self::BytesSent, "bytes_sent"),
        (Self::BytesReceived, "bytes_received"),
        (Self::KernelsTranslated, "kernels_translated"),
    ];
}

/// One value for each [`Counter`].
#[derive(Default)]
#[repr(C)]
pub struct Counters([AtomicU64; Counter::ALL.len()]);

impl Counters {
    /// The session's counters, or private ones if nobody asked for statistics.
    pub fn of_this_process() -> &'static Self {
        static COUNTERS: LazyLock<&Counters> = LazyLock::new(|| {
            let open = |path| File::options().read(true).write(true).open(path).ok();
            let file = std::env::var_os(COUNTERS_VARIABLE).and_then(open);
            let shared = file.and_then(|file| Counters::map(&file).ok());
            shared.unwrap_or_else(|| Box::leak(Box::default()))
        });
        &COUNTERS
    }

    /// Makes a new, empty file hold counters.
    pub fn create(file: &File) -> io::Result<&'static Self> {
        file.set_len(size_of::<Self>() as u64)?;
        Self::map(file)
    }

    fn map(file: &File) -> io::Result<&'static Self> {
        let (bytes, access) = (size_of::<Self>(), libc::PROT_READ | libc::PROT_WRITE);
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

    pub fn add(&self, counter: Counter, amount: u64) {
        self.0[counter as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize].load(Ordering::Relaxed)
    }
}
