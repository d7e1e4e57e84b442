//! What kernels print: rings in pinned host memory, laid out as `abi::output` says.
//!
//! Looking for output is one load, with no call to HIP, and works after a GPU fault too. A kernel
//! can write anything in a ring, so nothing read from one is trusted.

mod format;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use telewarp_protocol::Failure;
use telewarp_protocol::command::Channel;
use telewarp_translator::abi::output::{self, HEAD_BYTES, Kind};
use telewarp_worker::{Agent, Charged, Drain, Output};

use crate::memory::Pinned;

/// The largest limit that takes effect. A record's size has to fit 32 bits.
const MAX_BYTES: u64 = 1 << 30;
/// How long a reader waits for a thread that is in the middle of a record.
const PATIENCE: Duration = Duration::from_secs(1);

/// Every ring of the process.
#[derive(Default)]
pub struct Rings {
    readers: Mutex<Vec<Reader>>,
    /// Whether there has ever been a ring. Most programs have none, and every answer looks here.
    used: AtomicBool,
}

/// A ring, which is read for as long as this lives.
pub struct Listed {
    ring: Arc<Ring>,
    rings: Arc<Rings>,
}

struct Ring {
    memory: Pinned,
    bytes: u64,
    _charge: Charged,
}

struct Reader {
    ring: Arc<Ring>,
    read: u64,
}

impl Rings {
    /// Makes a ring with room for at least `limit` bytes of what `printf` writes.
    pub fn add(
        self: &Arc<Self>,
        agent: &Agent,
        device: u32,
        limit: u64,
    ) -> Result<Listed, Failure> {
        let room = limit.clamp(output::ASSERTION_BYTES, MAX_BYTES - output::ASSERTION_BYTES);
        let bytes = (room + output::ASSERTION_BYTES).next_power_of_two();
        let ring = Arc::new(Ring {
            _charge: agent.charge(device, bytes)?,
            memory: Pinned::coherent(output::RING + bytes as usize)?,
            bytes,
        });
        let (rings, read) = (self.clone(), 0);
        let reader = Reader {
            ring: ring.clone(),
            read,
        };
        self.readers.lock().push(reader);
        self.used.store(true, Ordering::Release);
        Ok(Listed { ring, rings })
    }
}

impl Output for Rings {
    fn drain(&self, how: Drain, sink: &mut dyn FnMut(Channel, &[u8])) {
        if !self.used.load(Ordering::Acquire) {
            return;
        }
        for reader in self.readers.lock().iter_mut() {
            reader.drain(how, sink);
        }
    }
}

impl Listed {
    /// The buffer's address, and the size of its ring.
    pub fn place(&self) -> (u64, u64) {
        (self.ring.memory.address(), self.ring.bytes)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        (self.rings.readers.lock()).retain(|reader| !Arc::ptr_eq(&reader.ring, &self.ring));
    }
}

impl Ring {
    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: a counter is an aligned part of the memory, which only atomics touch here.
        unsafe { AtomicU64::from_ptr((self.memory.address() + offset as u64) as *mut u64) }
    }

    fn word(&self, position: u64) -> &AtomicU32 {
        let offset = output::RING as u64 + ((position % self.bytes) & !(HEAD_BYTES - 1));
        // SAFETY: as for a counter.
        unsafe { AtomicU32::from_ptr((self.memory.address() + offset) as *mut u32) }
    }

    /// Takes a record out, and leaves zeros.
    fn take(&self, start: u64, size: u64) -> Vec<u8> {
        let take = |position| {
            let word = self.word(position).load(Ordering::Relaxed);
            self.word(position).store(0, Ordering::Relaxed);
            word.to_le_bytes()
        };
        let words = (start..start + size).step_by(HEAD_BYTES as usize);
        words.flat_map(take).collect()
    }

    fn take_losses(&self, offset: usize) -> u64 {
        match self.counter(offset).load(Ordering::Relaxed) {
            0 => 0,
            _ => self.counter(offset).swap(0, Ordering::Relaxed),
        }
    }
}

impl Reader {
    fn drain(&mut self, how: Drain, sink: &mut dyn FnMut(Channel, &[u8])) {
        let ring = &*self.ring;
        let placed = ring.counter(output::PLACED).load(Ordering::Acquire);
        let end = placed.min(self.read + ring.bytes);
        let (mut text, mut waiting_since) = (Vec::new(), None);
        while self.read < end {
            let head = u64::from(ring.word(self.read).load(Ordering::Acquire));
            let (size, kind) = (head & !(HEAD_BYTES - 1), head % HEAD_BYTES);
            if kind == Kind::Unfinished as u64 && how != Drain::Last {
                let waited = waiting_since.get_or_insert_with(Instant::now).elapsed();
                if how == Drain::Ready || waited > PATIENCE {
                    break;
                }
                std::thread::yield_now();
                continue;
            }
            let record = ring.take(self.read, size.clamp(HEAD_BYTES, ring.bytes));
            self.read += record.len() as u64;
            (ring.counter(output::READ)).store(self.read, Ordering::Release);
            let contents = &record[HEAD_BYTES as usize..];
            if kind == Kind::Print as u64 {
                format::print(contents, &mut text);
            } else if kind == Kind::Assertion as u64 {
                sink(Channel::OUTPUT, &std::mem::take(&mut text));
                sink(Channel::ASSERTION, &format::assertion(contents));
            }
        }
        sink(Channel::OUTPUT, &text);
        if let lost @ 1.. = ring.take_losses(output::LOST_PRINTS) {
            let note = format!(
                "the output of {lost} calls of printf did not fit its buffer; \
                 raise cudaLimitPrintfFifoSize"
            );
            sink(Channel::NOTE, note.as_bytes());
        }
        if let lost @ 1.. = ring.take_losses(output::LOST_ASSERTIONS) {
            let note = format!("{lost} more assertions failed.\n");
            sink(Channel::ASSERTION, note.as_bytes());
        }
    }
}
