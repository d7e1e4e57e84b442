//! How many blocks a multiprocessor of compute capability 8.6 would hold.
//!
//! Programs size their grids by this. Registers are left out: translated code has another budget.

use crate::device::limits;
use crate::module::Function;
use crate::{Error, Result};

/// Shared memory is allocated in multiples of this.
const SHARED_GRANULE: u64 = 128;

fn blocks(threads: u32, shared_bytes: u64) -> u32 {
    let by_threads = limits::UNIT_THREADS / threads.next_multiple_of(limits::WARP_THREADS);
    let taken = shared_bytes + u64::from(limits::SHARED_BYTES_RESERVED);
    let by_shared = u64::from(limits::UNIT_SHARED_BYTES) / taken.next_multiple_of(SHARED_GRANULE);
    by_threads.min(by_shared as u32).min(limits::UNIT_BLOCKS)
}

impl Function {
    /// The blocks of this shape that run at once on a multiprocessor; 0 if none can be launched.
    pub fn resident_blocks(&self, threads: i32, dynamic_shared_bytes: u64) -> Result<u32> {
        let threads = u32::try_from(threads).ok().filter(|&threads| threads > 0);
        let threads = threads.ok_or(Error::InvalidValue)?;
        if threads > self.kernel.max_threads()
            || dynamic_shared_bytes > self.max_dynamic_shared_bytes()?.into()
        {
            return Ok(0);
        }
        let declared = u64::from(self.kernel.static_shared_bytes()?);
        Ok(blocks(threads, declared + dynamic_shared_bytes))
    }

    /// The grid that fills the device and the largest block size that keeps most threads resident.
    /// A `limit` of 0 is none.
    pub fn best_shape(&self, limit: i32, shared_for: impl Fn(i32) -> u64) -> Result<(u32, u32)> {
        let most = match u32::try_from(limit).map_err(|_| Error::InvalidValue)? {
            0 => self.kernel.max_threads(),
            limit => self.kernel.max_threads().min(limit),
        };
        let (mut best_blocks, mut best_threads) = (0, 0);
        for warps in (1..=most.div_ceil(limits::WARP_THREADS)).rev() {
            let threads = most.min(warps * limits::WARP_THREADS);
            let blocks = self.resident_blocks(threads as i32, shared_for(threads as i32))?;
            if blocks * threads > best_blocks * best_threads {
                (best_blocks, best_threads) = (blocks, threads);
            }
        }
        let units = self.module.context.device.compute_units();
        Ok((best_blocks * units, best_threads))
    }

    /// The dynamic shared memory that each block can have while `count` of them are resident.
    pub fn spare_shared_bytes(&self, count: i32, threads: i32) -> Result<u64> {
        if count <= 0 || count as u32 > self.resident_blocks(threads, 0)? {
            return Err(Error::InvalidValue);
        }
        let share = u64::from(limits::UNIT_SHARED_BYTES / count as u32);
        let taken = limits::SHARED_BYTES_RESERVED + self.kernel.static_shared_bytes()?;
        let spare = (share - share % SHARED_GRANULE).saturating_sub(taken.into());
        Ok(spare.min(self.max_dynamic_shared_bytes()?.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts() {
        assert_eq!(blocks(1, 0), 16);
        assert_eq!(blocks(257, 0), 5);
        assert_eq!(blocks(1024, 0), 1);
        assert_eq!(blocks(64, 24 << 10), 4);
        assert_eq!(blocks(64, (24 << 10) + 1), 3);
        assert_eq!(blocks(64, 99 << 10), 1);
    }
}
