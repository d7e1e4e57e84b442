//! Copies and fills: what HIP checks, when it makes the caller wait, and the work itself.
//!
//! HIP checks a transfer against the memory at its first address, when it is submitted. What that
//! misses (a hole further on in a reservation, or memory unmapped since) is a GPU fault.

use std::ptr;

use telewarp_gfx942::Access;

use crate::device::Device;
use crate::error::{Error, Result, require, valid};
use crate::memory::{Address, Located, PAGE, Place, Span, View, Viewer};
use crate::queue::Command;
use crate::runtime::Runtime;
use crate::stream::Stream;

/// An asynchronous upload of pageable memory up to this size is staged, and so returns at once.
const STAGED_BYTES: u64 = 1 << 20;

/// From this size on, memory is zeroed without being written, so that it takes none of the host's.
const DISCARDED_BYTES: u64 = 2 << 20;

/// The most bytes, and the most rows, of a transfer that a poll may run.
const BRIEF_BYTES: u64 = 64 << 10;
const BRIEF_ROWS: u64 = 1024;

/// Whether the program called the `Async` form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Sync,
    Async,
}

/// A `hipMemcpyKind`. Apart from a check, HIP goes by the addresses and not by this.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Direction(u32);

impl Direction {
    const HOST_TO_HOST: Self = Self(0);
    pub const HOST_TO_DEVICE: Self = Self(1);
    pub const DEVICE_TO_HOST: Self = Self(2);
    pub const DEVICE_TO_DEVICE: Self = Self(3);
    const DEFAULT: Self = Self(4);
    const DEVICE_TO_DEVICE_NO_CU: Self = Self(1024);
}

/// Rows of bytes in memory. A linear range is one row.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: Address,
    pub pitch: u64,
    pub width: u64,
    pub height: u64,
}

impl Rows {
    /// One row.
    pub fn linear(start: Address, len: u64) -> Self {
        Self {
            start,
            pitch: len,
            width: len,
            height: 1,
        }
    }

    fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0
    }

    /// A command that does `work`, whose length is that of a pass over these rows.
    fn command(self, work: impl Fn() + Send + 'static) -> Command {
        if self.height > BRIEF_ROWS || self.width.saturating_mul(self.height) > BRIEF_BYTES {
            return Command::device(work);
        }
        Command::attempt(move |_| {
            work();
            true
        })
    }

    fn span(self) -> Span {
        let before_last = self.pitch.saturating_mul(self.height - 1);
        Span::new(self.start, before_last.saturating_add(self.width))
    }

    fn each(self) -> impl Iterator<Item = *mut u8> {
        (0..self.height).map(move |row| (self.start + row * self.pitch).pointer())
    }

    /// The checks that HIP makes at submission.
    fn locate(self, hip: &Runtime, needs: Access) -> Result<Option<Located>> {
        valid(!self.start.is_null())?;
        require(self.width <= self.pitch, Error::InvalidPitchValue)?;
        let located = hip.memory.locate(self.start, hip.current(), needs)?;
        if let Some(Located { region, bounds, .. }) = located {
            valid(if self.height == 1 { bounds } else { region }.contains(self.span()))?;
        }
        Ok(located)
    }

    /// The check that the page tables make while the transfer runs.
    fn touch(self, view: &View, device: &Device, needs: Access) {
        let span = self.span();
        if view.space.find(&span.range(), needs).is_some() {
            return;
        }
        let mut pages = span.whole_pages().range().step_by(PAGE as usize);
        if let Some(page) = pages.find(|&at| view.space.find(&(at..at + 1), needs).is_none()) {
            crate::abort::transfer_fault(device, view, Address(page));
        }
    }
}

/// Copies `source` to `target`, which has the same width and height.
///
/// # Safety
///
/// An end that HIP does not manage must be host memory of that extent until the call returns.
pub unsafe fn copy(
    hip: &'static Runtime,
    stream: &Stream,
    target: Rows,
    source: Rows,
    direction: Direction,
    mode: Mode,
) -> Result {
    if target.is_empty() {
        return Ok(());
    }
    let known =
        direction.0 <= Direction::DEFAULT.0 || direction == Direction::DEVICE_TO_DEVICE_NO_CU;
    require(known, Error::InvalidMemcpyDirection)?;
    let place = |end: Option<Located>| end.map_or(Place::Pageable, |end| end.place);
    let from = place(source.locate(hip, Access::Read)?);
    let to = place(target.locate(hip, Access::ReadWrite)?);
    if (from, to) == (Place::Pageable, Place::Pageable) {
        valid(matches!(
            direction,
            Direction::HOST_TO_HOST | Direction::DEFAULT
        ))?;
    }

    let small = source.height == 1 && source.width <= STAGED_BYTES;
    let stage = mode == Mode::Async && small && from == Place::Pageable && to != Place::Pageable;
    let staged = stage.then(|| {
        // SAFETY: the caller vouches for pageable memory.
        unsafe { std::slice::from_raw_parts(source.start.pointer(), source.width as usize) }
            .to_vec()
    });
    let device = stream.device;
    stream.submit(target.command(move || {
        let view = hip.memory.view(Viewer::Transfers);
        for (rows, place, needs) in [
            (source, from, Access::Read),
            (target, to, Access::ReadWrite),
        ] {
            if place != Place::Pageable {
                rows.touch(&view, device, needs);
            }
        }
        let start = (staged.as_ref()).map_or(source.start, |bytes| Address::of(bytes.as_ptr()));
        for (from, to) in (Rows { start, ..source }).each().zip(target.each()) {
            // SAFETY: `view` holds each managed end. A pageable one is either `staged`, or the
            // caller's, who waits below.
            unsafe { ptr::copy(from, to, target.width as usize) };
        }
    }));

    let waits = match (from, to) {
        (Place::Pageable, _) | (_, Place::Pageable) => !stage,
        // Even `hipMemcpy` returns from this before it is done.
        (Place::Device, Place::Device) => false,
        _ => mode == Mode::Sync,
    };
    if waits {
        stream.synchronize();
    }
    Ok(())
}

/// Fills `target`, whose width is a multiple of `N`, with copies of `pattern`.
pub fn fill<const N: usize>(
    hip: &'static Runtime,
    stream: &Stream,
    target: Rows,
    pattern: [u8; N],
    mode: Mode,
) -> Result {
    if target.is_empty() {
        return Ok(());
    }
    let located = target.locate(hip, Access::ReadWrite)?;
    let located = located.ok_or(Error::InvalidValue)?;
    let device = stream.device;
    stream.submit(target.command(move || {
        let view = hip.memory.view(Viewer::Transfers);
        target.touch(&view, device, Access::ReadWrite);
        let is_large = target.height == 1 && target.width >= DISCARDED_BYTES;
        if is_large && pattern == [0; N] && hip.memory.discard(target.span()) {
            return;
        }
        for row in target.each() {
            for index in 0..target.width as usize / N {
                // SAFETY: `view` holds the row, and an array of bytes needs no alignment.
                unsafe { row.cast::<[u8; N]>().add(index).write(pattern) };
            }
        }
    }));
    // From the start of device memory, even `hipMemset` returns before it is done.
    let deferred = located.place == Place::Device && located.region.start == target.start;
    if mode == Mode::Sync && !deferred {
        stream.synchronize();
    }
    Ok(())
}
