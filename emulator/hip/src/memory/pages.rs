//! Ranges of the process's address space, as the kernel hands them out.

use std::ffi::c_int;
use std::fs::File;
use std::io::Write;
use std::iter::repeat_n;
use std::os::fd::{AsRawFd, FromRawFd};
use std::slice;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Address, Span};
use crate::error::{Error, Result, require};

/// The size of a page, which is also HIP's granularity for virtual memory.
pub const PAGE: u64 = 4096;

/// Garbage is mapped in pieces of this size, each one of the process's 65,530 mappings.
const TILE: u64 = 8 << 20;
/// A process's first garbage comes in smaller pieces, so that a small one holds little noise.
const SMALL_TILE: u64 = 512 << 10;
const SMALL_TILED_BYTES: u64 = 512 << 20;
/// Garbage repeats at this interval.
const NOISE: usize = 64 << 10;

/// A file of noise. New memory is a private mapping of it, which costs nothing until it is written.
static GARBAGE: LazyLock<Result<File>> = LazyLock::new(|| memory_file(&[], TILE));
static SMALL_GARBAGE: LazyLock<Result<File>> = LazyLock::new(|| memory_file(&[], SMALL_TILE));

/// A file in memory that starts with `contents` and has garbage from there to `len`.
pub fn memory_file(contents: &[u8], len: u64) -> Result<File> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"vram".as_ptr(), libc::MFD_CLOEXEC) };
    require(descriptor >= 0, Error::OutOfMemory)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    let mut noise = vec![0; NOISE];
    fastrand::Rng::with_seed(942).fill(&mut noise);
    let blocks = (len as usize - contents.len()).div_ceil(NOISE);
    for bytes in [contents].into_iter().chain(repeat_n(&noise[..], blocks)) {
        file.write_all(bytes).map_err(|_| Error::OutOfMemory)?;
    }
    file.set_len(len).map_err(|_| Error::OutOfMemory)?;
    Ok(file)
}

/// Pages that belong to this value, and are unmapped with it.
pub struct Pages {
    start: Address,
    len: u64,
}

impl Pages {
    /// Takes `len` bytes of addresses that the host cannot touch: at `hint` if that range is free,
    /// and anywhere if not. `alignment` is a power of two.
    pub fn reserve(len: u64, alignment: u64, hint: Address) -> Result<Self> {
        let alignment = alignment.max(PAGE);
        if !hint.is_null() && hint.0.is_multiple_of(alignment) {
            // Without MAP_FIXED the kernel never replaces a mapping; it answers another address.
            let hinted = Self::inaccessible(hint, len)?;
            if hinted.start == hint {
                return Ok(hinted);
            }
        }
        let padded = len
            .checked_add(alignment - PAGE)
            .ok_or(Error::OutOfMemory)?;
        let mut pages = Self::inaccessible(Address::NULL, padded)?;
        let start = Address(pages.start.0.next_multiple_of(alignment));
        let head = start - pages.start;
        drop(Self { len: head, ..pages });
        drop(Self {
            start: start + len,
            len: padded - head - len,
        });
        (pages.start, pages.len) = (start, len);
        Ok(pages)
    }

    /// `len` bytes of memory, a whole number of pages, that read as garbage. A page that nothing
    /// else can be given follows them, so that running off the end is a fault.
    pub fn allocate(len: u64) -> Result<Self> {
        let guarded = len.checked_add(PAGE).ok_or(Error::OutOfMemory)?;
        let pages = Self::inaccessible(Address::NULL, guarded)?;
        pages.fill_with_garbage(Span::new(pages.start, len))?;
        Ok(pages)
    }

    /// Puts new memory, which reads as garbage, at `span`.
    pub fn fill_with_garbage(&self, span: Span) -> Result {
        static FILLED: AtomicU64 = AtomicU64::new(0);
        let filled = FILLED
            .fetch_add(span.len, Ordering::Relaxed)
            .saturating_add(span.len);
        let (file, size) = match filled <= SMALL_TILED_BYTES {
            true => (&SMALL_GARBAGE, SMALL_TILE),
            false => (&GARBAGE, TILE),
        };
        let file = file.as_ref().map_err(|&error| error)?;
        (0..span.len).step_by(size as usize).try_for_each(|offset| {
            let tile = Span::new(span.start + offset, size.min(span.len - offset));
            self.replace(tile, libc::MAP_PRIVATE, file.as_raw_fd())
        })
    }

    /// Makes `span` a view of the start of `file`.
    pub fn share(&self, span: Span, file: &File) -> Result {
        self.replace(span, libc::MAP_SHARED, file.as_raw_fd())
    }

    /// Gives the memory at `span` back to the system. The addresses stay accessible, because a
    /// kernel that is running may not yet know that they are gone.
    pub fn discard(&self, span: Span) -> Result {
        self.replace(span, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
    }

    /// Copies `span`, which has been filled, to the start of a new file of `len` bytes.
    pub fn save(&self, span: Span, len: u64) -> Result<File> {
        assert!(self.span().contains(span));
        // SAFETY: the pages are ours and, once filled, stay readable. Only the kernel reads them.
        let contents = unsafe { slice::from_raw_parts(span.start.pointer(), span.len as usize) };
        memory_file(contents, len)
    }

    /// All the addresses.
    pub fn span(&self) -> Span {
        Span::new(self.start, self.len)
    }

    fn replace(&self, span: Span, flags: c_int, descriptor: c_int) -> Result {
        assert!(self.span().contains(span));
        let (start, len) = (span.start.pointer().cast(), span.len as usize);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = flags | libc::MAP_FIXED | libc::MAP_NORESERVE;
        // SAFETY: MAP_FIXED replaces only our own pages, to which Rust holds no reference.
        let mapped = unsafe { libc::mmap(start, len, access, flags, descriptor, 0) };
        require(mapped != libc::MAP_FAILED, Error::OutOfMemory)?;
        // SAFETY: as above. A faulting kernel should not write gigabytes to a core file.
        unsafe { libc::madvise(start, len, libc::MADV_DONTDUMP) };
        Ok(())
    }

    fn inaccessible(hint: Address, len: u64) -> Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let hint = hint.pointer().cast();
        // SAFETY: without MAP_FIXED, no existing mapping is affected.
        let start = unsafe { libc::mmap(hint, len as usize, libc::PROT_NONE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::OutOfMemory);
        }
        let start = Address::of(start);
        Ok(Self { start, len })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: these pages are ours, and whoever uses them keeps this value alive.
            unsafe { libc::munmap(self.start.pointer().cast(), self.len as usize) };
        }
    }
}

/// Whether the process has every page of `span`.
pub fn are_mapped(span: Span) -> bool {
    let Span { start, len } = span.whole_pages();
    // SAFETY: MS_ASYNC changes nothing; the call fails if it meets a hole.
    unsafe { libc::msync(start.pointer().cast(), len as usize, libc::MS_ASYNC) == 0 }
}

/// Bytes of memory in the host, which is the most that could be pinned.
pub fn host_memory() -> u64 {
    // SAFETY: sysconf only answers a question.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    u64::try_from(pages).map_or(u64::MAX, |pages| pages * PAGE)
}
