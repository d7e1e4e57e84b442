//! rkyv's working space while it writes a message.

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

use rkyv::ser::Allocator;

/// Takes working space from the heap when a message needs some, which only lists of structs do.
///
/// An arena of rkyv's would cost every message an allocation, and its thread-local one is gone in
/// a program's exit handlers.
pub struct Scratch;

// SAFETY: each block is a fresh allocation of the layout that was asked for, or has no bytes.
unsafe impl<E> Allocator<E> for Scratch {
    unsafe fn push_alloc(&mut self, layout: Layout) -> Result<NonNull<[u8]>, E> {
        let start = match layout.size() {
            0 => ptr::without_provenance_mut(layout.align()),
            // SAFETY: the size is not zero.
            _ => unsafe { alloc::alloc(layout) },
        };
        let start = NonNull::new(start).unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn pop_alloc(&mut self, start: NonNull<u8>, layout: Layout) -> Result<(), E> {
        if layout.size() > 0 {
            // SAFETY: the caller passes a block of `push_alloc`, with its layout.
            unsafe { alloc::dealloc(start.as_ptr(), layout) };
        }
        Ok(())
    }
}
