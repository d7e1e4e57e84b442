//! Keeps a link's device addresses from being used for anything else in the client process, so
//! that a pointer's value tells device memory from host memory.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::command::COMMON_ADDRESSES;
use crate::handle::Address;
use crate::{Failure, FailureKind};

/// A part of the address space that neither Linux nor the sanitizers put anything in.
const SPACE: Range<u64> = 0x2000_0000_0000..COMMON_ADDRESSES.start.0;

/// Ranges are multiples of this.
const UNIT: u64 = 64 << 30;

/// How many addresses each byte of device memory gets, as room for fragmentation.
const ROOM: u64 = 4;

/// Where the next search starts, so that a retry or a fresh worker gets fresh addresses.
static NEXT_UNIT: AtomicU64 = AtomicU64::new(0);

/// A range of this process's addresses that is mapped, and faults when touched.
pub(super) struct Reservation {
    start: u64,
    bytes: u64,
}

impl Reservation {
    /// Reserves a range for devices that have `memory_bytes` in all.
    pub fn for_memory(memory_bytes: u64) -> Result<Self, Failure> {
        let units = memory_bytes.saturating_mul(ROOM).div_ceil(UNIT).max(1);
        let units_in_space = (SPACE.end - SPACE.start) / UNIT;
        let bytes = units.saturating_mul(UNIT);
        (0..units_in_space / units)
            .map(|_| NEXT_UNIT.fetch_add(units, Ordering::Relaxed) % units_in_space)
            .filter(|unit| unit + units <= units_in_space)
            .find_map(|unit| Self::at(SPACE.start + unit * UNIT, bytes))
            .ok_or_else(|| {
                FailureKind::OUT_OF_MEMORY.because(format_args!(
                    "cannot reserve {} GiB of addresses for device memory; is `ulimit -v` set?",
                    bytes >> 30
                ))
            })
    }

    fn at(start: u64, bytes: u64) -> Option<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: without MAP_FIXED the address is a hint, and no existing mapping is replaced.
        let got = unsafe { libc::mmap(start as _, bytes as usize, libc::PROT_NONE, flags, -1, 0) };
        let reservation = (got != libc::MAP_FAILED).then(|| Self {
            start: got as u64,
            bytes,
        });
        reservation.filter(|reservation| reservation.start == start)
    }

    pub fn range(&self) -> Range<Address> {
        Address(self.start)..Address(self.start + self.bytes)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `at` made, and nothing can be stored in it.
        unsafe { libc::munmap(self.start as _, self.bytes as usize) };
    }
}
