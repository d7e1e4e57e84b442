//! An MI300X's compute units in software: an interpreter for gfx942 machine code.
//!
//! Load a [`CodeObject`], pick a [`Kernel`], say which memory exists in an [`AddressSpace`], and
//! [`Device::dispatch`] it. Device addresses are host addresses.
//!
//! The interpreter is at least as strict as the hardware. Registers, LDS and scratch start as
//! garbage; every access is checked, as is every register against the kernel's allocation; what it
//! cannot execute is a [`Fault`] that names it. It models neither time nor caches.

mod address_space;
mod code_object;
mod device;
mod dispatch;
mod fault;
mod isa;
mod kernel;
mod lanes;
mod program;
mod wave;

pub use address_space::{Access, AddressSpace, Mapping};
pub use code_object::{CodeObject, LoadError, Variable};
pub use device::{ComputeUnits, Counts, Device, Launch};
pub use dispatch::{Paused, Started};
pub use fault::{Fault, FaultKind, Space};
pub use isa::{Disassembly, disassemble};
pub use kernel::{Argument, Kernel};

/// Lanes in a wave.
pub const WAVE_SIZE: u32 = 64;
/// The most lanes in a workgroup.
pub const MAX_WORKGROUP_SIZE: u32 = 1024;
/// Bytes of LDS in a compute unit, and so the most that a workgroup can have.
pub const LDS_SIZE: u32 = 64 << 10;
/// The most scratch bytes that a lane can have: a wave gets up to 8,191 KiB.
pub const MAX_SCRATCH_SIZE: u32 = 8191 * 1024 / WAVE_SIZE;
/// Ticks a second of the counter that `s_memrealtime` reads.
pub const REALTIME_HZ: u64 = 100_000_000;
/// Ticks a second of the counter that `s_memtime` reads.
pub const CLOCK_HZ: u64 = 2_100_000_000;
