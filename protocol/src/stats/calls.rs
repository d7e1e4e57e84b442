//! What the program's calls cost it, by function: a hash table that processes fill without a lock.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

/// More than the functions of all the shim's libraries together.
const ROWS: usize = 4096;

/// Longer than any function's name. The rest of a longer one is cut off.
const NAME_BYTES: usize = 96;

/// The totals of one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallCost {
    pub name: String,
    pub calls: u64,
    pub round_trips: u64,
    /// The time inside it, added up over all threads.
    pub time: Duration,
}

/// Any bytes are a valid table, and zeros are an empty one.
#[repr(C)]
pub(super) struct Calls([Row; ROWS]);

#[repr(C)]
struct Row {
    /// The hash of the name, or zero if the row is free.
    key: AtomicU64,
    calls: AtomicU64,
    round_trips: AtomicU64,
    nanoseconds: AtomicU64,
    name: [AtomicU8; NAME_BYTES],
}

impl Calls {
    /// Counts one call.
    pub fn add(&self, name: &str, round_trips: u64, time: Duration) {
        let key = key_of(name);
        let (before, after) = self.0.split_at((key >> 32) as usize % ROWS);
        if let Some(row) = after.iter().chain(before).find(|row| row.claim(key, name)) {
            row.calls.fetch_add(1, Ordering::Relaxed);
            row.round_trips.fetch_add(round_trips, Ordering::Relaxed);
            (row.nanoseconds).fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
        }
    }

    /// Every function that was called, the one that took longest first.
    pub fn by_time(&self) -> Vec<CallCost> {
        let used = (self.0.iter()).filter(|row| row.calls.load(Ordering::Relaxed) > 0);
        let mut costs: Vec<_> = used.map(Row::cost).collect();
        costs.sort_by_key(|cost| Reverse(cost.time));
        costs
    }
}

impl Row {
    /// Whether the row is the function's, which it becomes if it is free.
    fn claim(&self, key: u64, name: &str) -> bool {
        let order = Ordering::Relaxed;
        let owner = match self.key.load(order) {
            0 => self.key.compare_exchange(0, key, order, order),
            owner => Err(owner),
        };
        if owner.is_ok() {
            (self.name.iter().zip(name.bytes())).for_each(|(place, byte)| place.store(byte, order));
        }
        owner.err().is_none_or(|owner| owner == key)
    }

    fn cost(&self) -> CallCost {
        let name = self.name.iter().map(|byte| byte.load(Ordering::Relaxed));
        CallCost {
            name: name.take_while(|&byte| byte != 0).map(char::from).collect(),
            calls: self.calls.load(Ordering::Relaxed),
            round_trips: self.round_trips.load(Ordering::Relaxed),
            time: Duration::from_nanos(self.nanoseconds.load(Ordering::Relaxed)),
        }
    }
}

/// FNV-1a, which is the same in every process, made non-zero.
fn key_of(name: &str) -> u64 {
    const BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x100_0000_01b3;
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(PRIME);
    name.bytes().fold(BASIS, step).max(1)
}
