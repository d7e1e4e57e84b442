//! Copies and fills, cut where they cross from one mapping into the next.
//!
//! Every device address here has been checked against the mappings by the worker.

use std::ops::Range;

use telewarp_protocol::Failure;
use telewarp_protocol::handle::Address;
use telewarp_worker::Rows;

use crate::hip::{call, hipMemcpyKind};
use crate::memory::{Borders, Pinned, pointer};
use crate::stream::Stream;

impl Borders {
    pub fn copy_in(
        &self,
        stream: &Stream,
        to: Address,
        from: &Pinned,
        part: Range<usize>,
    ) -> Result<(), Failure> {
        let (stream, from) = (stream.enter()?, &from[part]);
        self.in_pieces([to], from.len() as u64, |at, bytes| {
            let (to, from) = (pointer(to.offset(at)), from[at as usize..].as_ptr());
            // SAFETY: the source is pinned, and the worker leaves it alone until the copy is done.
            unsafe { call!(hipMemcpyHtoDAsync(to, from as _, bytes, stream)) }
        })
    }

    pub fn begin_copy_out(
        &self,
        stream: &Stream,
        to: &mut [u8],
        from: Address,
    ) -> Result<(), Failure> {
        let stream = stream.enter()?;
        self.in_pieces([from], to.len() as u64, |at, bytes| {
            let (to, from) = (to[at as usize..].as_mut_ptr(), pointer(from.offset(at)));
            // SAFETY: the destination is pinned, and the worker leaves it alone until the copy is
            // done.
            unsafe { call!(hipMemcpyDtoHAsync(to.cast(), from, bytes, stream)) }
        })
    }

    pub fn copy(&self, stream: &Stream, to: Rows, from: Rows) -> Result<(), Failure> {
        let stream = stream.enter()?;
        if self.is_one_block(to) && self.is_one_block(from) {
            // SAFETY: both blocks are device memory.
            return unsafe {
                call!(hipMemcpy2DAsync(
                    pointer(to.start),
                    to.pitch as usize,
                    pointer(from.start),
                    from.pitch as usize,
                    to.row_bytes as usize,
                    to.count as usize,
                    hipMemcpyKind::hipMemcpyDeviceToDevice,
                    stream,
                ))
            };
        }
        (0..to.count).try_for_each(|row| {
            let starts = [to.row(row), from.row(row)];
            self.in_pieces(starts, to.row_bytes, |at, bytes| {
                let [to, from] = starts.map(|start| pointer(start.offset(at)));
                // SAFETY: both pieces are device memory.
                unsafe { call!(hipMemcpyDtoDAsync(to, from, bytes, stream)) }
            })
        })
    }

    pub fn fill(&self, stream: &Stream, rows: Rows, value: u32, width: u8) -> Result<(), Failure> {
        let stream = stream.enter()?;
        if width == 1 && self.is_one_block(rows) {
            // SAFETY: the block is device memory.
            return unsafe {
                call!(hipMemset2DAsync(
                    pointer(rows.start),
                    rows.pitch as usize,
                    value as u8 as i32,
                    rows.row_bytes as usize,
                    rows.count as usize,
                    stream,
                ))
            };
        }
        (0..rows.count).try_for_each(|row| {
            self.in_pieces([rows.row(row)], rows.row_bytes, |at, bytes| {
                let (to, count) = (pointer(rows.row(row).offset(at)), bytes / width as usize);
                // SAFETY: the piece is device memory.
                unsafe {
                    match width {
                        1 => call!(hipMemsetD8Async(to, value as u8, count, stream)),
                        2 => call!(hipMemsetD16Async(to, value as u16, count, stream)),
                        _ => call!(hipMemsetD32Async(to, value as i32, count, stream)),
                    }
                }
            })
        })
    }

    /// Whether HIP's two-dimensional calls can take `rows`. They count the last row's padding.
    fn is_one_block(&self, rows: Rows) -> bool {
        let bytes = rows.pitch.saturating_mul(rows.count);
        rows.count > 1 && rows.row_bytes > 0 && self.reach(rows.start, bytes) == bytes
    }

    /// Calls `each` with the offset and size of pieces that cross no border from any of `starts`.
    fn in_pieces<const N: usize>(
        &self,
        starts: [Address; N],
        bytes: u64,
        mut each: impl FnMut(u64, usize) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut at = 0;
        while at < bytes {
            let shorten = |most, start: &Address| self.reach(start.offset(at), most);
            let piece = starts.iter().fold(bytes - at, shorten);
            each(at, piece as usize)?;
            at += piece;
        }
        Ok(())
    }
}
