//! The limits of compute capability 8.6, which every device reports.

/// The capability, as major and minor.
pub const CAPABILITY: (u32, u32) = (8, 6);
/// Threads in a warp.
pub const WARP_THREADS: u32 = 32;
/// Threads in a block.
pub const BLOCK_THREADS: u32 = 1024;
/// A block's size along each axis.
pub const BLOCK: [u32; 3] = [1024, 1024, 64];
/// A grid's size along each axis.
pub const GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// Registers of a block, and of a multiprocessor.
pub const REGISTERS: u32 = 64 << 10;
/// Registers of a thread.
pub const THREAD_REGISTERS: u32 = 255;
/// Shared memory of a block, unless its kernel opts in to more.
pub const SHARED_BYTES: u32 = 48 << 10;
/// Shared memory of a block whose kernel opts in.
pub const SHARED_BYTES_OPT_IN: u32 = 99 << 10;
/// Shared memory that the system takes for each block.
pub const SHARED_BYTES_RESERVED: u32 = 1 << 10;
/// Shared memory of a multiprocessor.
pub const UNIT_SHARED_BYTES: u32 = 100 << 10;
/// Threads that a multiprocessor holds.
pub const UNIT_THREADS: u32 = 1536;
/// Blocks that a multiprocessor holds.
pub const UNIT_BLOCKS: u32 = 16;
/// What every allocation, and every row of a pitched one, is aligned to.
pub const ALIGNMENT: u64 = 512;
/// The priorities of streams, from the most urgent to the least.
pub const PRIORITIES: std::ops::RangeInclusive<i32> = -1..=0;
