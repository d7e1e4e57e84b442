//! From each lane's address to a checked host address.

use super::{LDS_APERTURE, SCRATCH_APERTURE, Segment, Transfer};
use crate::isa::Operand;
use crate::lanes::{self, LANES, Lanes};
use crate::wave::{Context, Wave};
use crate::{FaultKind, Space};

static ZEROS: Lanes = [0; LANES];

impl Transfer {
    /// Fills `context.buffers.addresses[slot]`. On success, each active lane's entry is the host
    /// address of as many bytes as the operation touches, with the access that it needs.
    #[inline(always)]
    pub(super) fn locate(
        &self,
        wave: &mut Wave,
        context: &mut Context<'_>,
        slot: usize,
        offset: i32,
    ) -> Result<(), FaultKind> {
        let base = wave.uniform(self.base).wrapping_add_signed(offset.into());
        if let Segment::Flat | Segment::Global = self.segment {
            return self.locate_flat(wave, context, base);
        }

        let (exec, bytes) = (wave.exec(), self.operation.bytes());
        let mut offsets = *self.index.map_or(&ZEROS, |index| wave.lanes(index));
        lanes::map(&mut offsets, |index| index.wrapping_add(base as u32));
        if exec != u64::MAX {
            lanes::blend(&mut offsets, &ZEROS, !exec);
        }
        let mut highest = 0;
        for &offset in &offsets {
            highest = highest.max(offset);
        }
        let addresses = &mut context.buffers.addresses[slot];
        if self.segment == Segment::Lds {
            self.check(Space::Lds, highest, size_of_val(context.lds) as u32)?;
            let start = context.lds.as_mut_ptr() as u64;
            for (address, &offset) in addresses.iter_mut().zip(&offsets) {
                *address = start + u64::from(offset);
            }
        } else {
            self.check(Space::Scratch, highest, wave.scratch.size)?;
            let (start, stride) = (wave.scratch.reach(highest + bytes), wave.scratch.stride);
            for lane in 0..LANES {
                addresses[lane] = start + u64::from(lane as u32 * stride + offsets[lane]);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn check(&self, space: Space, offset: u32, size: u32) -> Result<(), FaultKind> {
        if offset.saturating_add(self.operation.bytes()) <= size {
            return Ok(());
        }
        Err(FaultKind::Memory {
            space,
            address: offset.into(),
            access: self.operation.access(),
        })
    }

    #[inline(always)]
    fn locate_flat(
        &self,
        wave: &mut Wave,
        cx: &mut Context<'_>,
        base: u64,
    ) -> Result<(), FaultKind> {
        let (exec, bytes, access) = (wave.exec(), self.operation.bytes(), self.operation.access());
        let (low, high) = match (self.index, self.base) {
            (Some(index), Operand::None) => (wave.lanes(index), wave.lanes(index + 1)),
            (index, _) => (index.map_or(&ZEROS, |index| wave.lanes(index)), &ZEROS),
        };
        let addresses = &mut cx.buffers.addresses[0];
        for lane in 0..LANES {
            addresses[lane] = base.wrapping_add(u64::from(low[lane]) | u64::from(high[lane]) << 32);
        }

        // Nearly always, all lanes are in the first one's mapping. A lane outside it makes one of
        // the two differences wrap around.
        let first = addresses[exec.trailing_zeros() as usize % LANES];
        if first < LDS_APERTURE.start {
            let mapping = cx.global.find(first, bytes, access)?;
            let last = mapping.start + mapping.len - u64::from(bytes);
            let mut outside = 0;
            for (lane, address) in addresses.iter().enumerate() {
                let wrapped = address.wrapping_sub(mapping.start) | last.wrapping_sub(*address);
                outside |= wrapped >> 63 & exec >> lane;
            }
            if outside == 0 {
                return Ok(());
            }
        }

        let is_flat = self.segment == Segment::Flat;
        let (lds, lds_size) = (cx.lds.as_mut_ptr() as u64, size_of_val(cx.lds) as u32);
        for lane in lanes::active(exec) {
            let address = &mut addresses[lane];
            let offset = *address as u32;
            if is_flat && LDS_APERTURE.contains(address) {
                self.check(Space::Lds, offset, lds_size)?;
                *address = lds + u64::from(offset);
            } else if is_flat && SCRATCH_APERTURE.contains(address) {
                self.check(Space::Scratch, offset, wave.scratch.size)?;
                let start = wave.scratch.reach(offset + bytes);
                *address = start + u64::from(lane as u32 * wave.scratch.stride + offset);
            } else {
                cx.global.find(*address, bytes, access)?;
            }
        }
        Ok(())
    }
}
