//! A ring of bytes in `/dev/shm`, with one writer and one reader.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::Direction;
use crate::error::{Error, Result};

const CAPACITY: usize = 512 << 10;
const SIZE: usize = size_of::<[End; 2]>() + CAPACITY;

/// What one end publishes.
#[repr(C, align(64))]
struct End {
    /// Bytes moved so far.
    position: AtomicUsize,
    /// Not zero if this end is to be woken when the other moves.
    asleep: AtomicU32,
}

/// One end's mapping of the ring.
pub struct Fifo {
    base: NonNull<[End; 2]>,
    path: PathBuf,
}

// SAFETY: the ends are atomics, and they keep the writer and the reader to different bytes.
unsafe impl Send for Fifo {}
// SAFETY: as above; a communicator lets one thread at a time use a link.
unsafe impl Sync for Fifo {}

impl Fifo {
    /// The reader creates the file, and the writer opens and unlinks it.
    pub fn map(name: [u8; 8], direction: Direction) -> Result<Self> {
        let path = PathBuf::from(format!("/dev/shm/nccl-{:016x}", u64::from_le_bytes(name)));
        let create = direction == Direction::Receive;
        let map = || {
            let mut options = File::options();
            options.read(true).write(true).mode(0o600);
            let file = options.create_new(create).open(&path)?;
            // Reserving the pages turns a full /dev/shm into an error, where it would be SIGBUS.
            // SAFETY: no pointer is passed.
            match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, SIZE as _) } {
                0 => {}
                code => return Err(io::Error::from_raw_os_error(code)),
            }
            let (access, file) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
            // SAFETY: the kernel chooses the address.
            let base =
                unsafe { libc::mmap(ptr::null_mut(), SIZE, access, libc::MAP_SHARED, file, 0) };
            (NonNull::new(base.cast()).filter(|_| base != libc::MAP_FAILED))
                .ok_or_else(io::Error::last_os_error)
        };
        let base = map();
        if !create || base.is_err() {
            let _ = fs::remove_file(&path);
        }
        let base = base.map_err(Error::io(format_args!("map {}", path.display())))?;
        Ok(Self { base, path })
    }

    fn end(&self, direction: Direction) -> &End {
        // SAFETY: the mapping lives as long as `self`, and starts with the ends.
        unsafe { &self.base.as_ref()[direction as usize] }
    }

    /// How many bytes this end could move now.
    fn available(&self, direction: Direction) -> usize {
        let position = |direction| self.end(direction).position.load(SeqCst);
        let held = position(Direction::Send).wrapping_sub(position(Direction::Receive));
        match direction {
            Direction::Send => CAPACITY.saturating_sub(held),
            Direction::Receive => held,
        }
    }

    /// Moves as much of `buffer` as lies in one piece of the ring, and says how much that was.
    pub fn transfer(&self, direction: Direction, buffer: &mut [u8]) -> usize {
        let position = &self.end(direction).position;
        let offset = position.load(SeqCst) % CAPACITY;
        let count = (buffer.len().min(self.available(direction))).min(CAPACITY - offset);
        // SAFETY: the piece is inside the ring, and is this end's until the position moves.
        unsafe {
            let piece = self.base.add(1).cast::<u8>().add(offset).as_ptr();
            match direction {
                Direction::Send => piece.copy_from_nonoverlapping(buffer.as_ptr(), count),
                Direction::Receive => piece.copy_to_nonoverlapping(buffer.as_mut_ptr(), count),
            }
        }
        position.fetch_add(count, SeqCst);
        count
    }

    /// Asks to be woken. False if there is no need to sleep after all.
    pub fn doze(&self, direction: Direction) -> bool {
        self.end(direction).asleep.store(1, SeqCst);
        self.available(direction) == 0
    }

    /// Whether that end has asked to be woken. The caller must then wake it.
    pub fn take_sleeper(&self, direction: Direction) -> bool {
        self.end(direction).asleep.swap(0, SeqCst) != 0
    }
}

impl Drop for Fifo {
    fn drop(&mut self) {
        // The name is still there only if the writer never came.
        let _ = fs::remove_file(&self.path);
        // SAFETY: this is the whole mapping, and nothing borrows from it.
        unsafe { libc::munmap(self.base.as_ptr().cast(), SIZE) };
    }
}
