//! From the lanes' addresses to checked host addresses.

use super::{LDS_APERTURE, SCRATCH_APERTURE, Segment, Transfer};
use crate::isa::Operand;
use crate::lanes::{self, LANES, Lanes};
use crate::wave::{Context, Wave};
use crate::{FaultKind, Space};

static ZEROS: Lanes = [0; LANES];
/// How far a window reaches to either side of its first lane, so that offsets fit in 31 bits.
const REACH: u64 = 1 << 29;

/// Lanes whose accesses lie close together in one memory. Each one's host address is `start` plus
/// its entry in `Buffers::offsets`, and is valid for all that the instruction does there.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: u64,
    pub lanes: u64,
}

impl Transfer {
    /// The window of the first of the `waiting` lanes. Nearly always it has them all.
    #[inline(always)]
    pub(super) fn locate(
        &self,
        wave: &mut Wave,
        context: &mut Context<'_>,
        waiting: u64,
    ) -> Result<Window, FaultKind> {
        let base = wave
            .uniform(self.base)
            .wrapping_add_signed(self.offset.into());
        let index = self.index.map_or(&ZEROS, |index| wave.lanes(index));
        let offsets = &mut context.buffers.offsets;
        let (mut space, mut lanes) = (self.segment, waiting);
        if let Segment::Flat | Segment::Global = self.segment {
            let high = self.index.filter(|_| self.base == Operand::None);
            let high = high.map_or(&ZEROS, |index| wave.lanes(index + 1));
            let first = waiting.trailing_zeros() as usize % LANES;
            let first = base.wrapping_add(u64::from(index[first]) | u64::from(high[first]) << 32);
            let (start, last);
            (space, start, last) = if space == Segment::Flat && LDS_APERTURE.contains(&first) {
                (Segment::Lds, LDS_APERTURE.start, u32::MAX)
            } else if space == Segment::Flat && SCRATCH_APERTURE.contains(&first) {
                (Segment::Scratch, SCRATCH_APERTURE.start, u32::MAX)
            } else {
                let mapping = context
                    .global
                    .find(first, self.extent(), self.operation.access())?;
                let start = mapping.start.max(first.saturating_sub(REACH));
                let last = mapping.start + mapping.len - u64::from(self.extent());
                (Segment::Global, start, (last - start).min(2 * REACH) as u32)
            };
            let outside = &mut context.buffers.results[0];
            rebase(
                [index, high],
                base.wrapping_sub(start),
                last,
                offsets,
                outside,
            );
            lanes &= !lanes::mask_of(outside, u32::MAX);
            if space == Segment::Global {
                return Ok(Window { start, lanes });
            }
        } else {
            let mut moved = *index;
            lanes::map(&mut moved, |index| index.wrapping_add(base as u32));
            *offsets = moved;
        }

        if lanes != u64::MAX {
            lanes::blend(offsets, &ZEROS, !lanes);
        }
        // A length unknown at compile time keeps this a loop, which the compiler vectorises. Its
        // last lanes would go one by one, so the length is a multiple of half a wave.
        let used = &offsets[..(LANES - lanes.leading_zeros() as usize).next_multiple_of(LANES / 2)];
        let highest = used.iter().fold(0, |highest, &offset| offset.max(highest));
        let start = if space == Segment::Lds {
            self.check(Space::Lds, highest, size_of_val(context.lds) as u32)?;
            context.lds.as_mut_ptr() as u64
        } else {
            self.check(Space::Scratch, highest, wave.scratch.size)?;
            let stride = wave.scratch.stride;
            for (lane, offset) in (0..).zip(offsets) {
                *offset += lane * stride;
            }
            wave.scratch.reach(highest + self.extent())
        };
        Ok(Window { start, lanes })
    }

    /// Bytes from a lane's address to the end of its last access.
    #[inline(always)]
    fn extent(&self) -> u32 {
        self.pair.map_or(0, |[a, b]| a.max(b)) + self.operation.bytes()
    }

    #[inline(always)]
    fn check(&self, space: Space, offset: u32, size: u32) -> Result<(), FaultKind> {
        let end = u64::from(offset) + u64::from(self.extent());
        if end <= size.into() {
            return Ok(());
        }
        let address = end - u64::from(self.operation.bytes());
        Err(FaultKind::Memory {
            space,
            address,
            access: self.operation.access(),
        })
    }
}

/// Adds `shift` to 64-bit addresses, and marks those that then exceed `last`.
#[inline(always)]
fn rebase(
    [low, high]: [&Lanes; 2],
    shift: u64,
    last: u32,
    offsets: &mut Lanes,
    outside: &mut Lanes,
) {
    for lane in 0..LANES {
        let offset = low[lane].wrapping_add(shift as u32);
        let carry = u32::from(offset < low[lane]);
        let above = high[lane]
            .wrapping_add((shift >> 32) as u32)
            .wrapping_add(carry);
        (offsets[lane], outside[lane]) = (offset, above | (offset.max(last) - last));
    }
}
