//! Loads, stores and atomics: the SMEM, DS, FLAT, GLOBAL and SCRATCH encodings.
//!
//! Every vector access takes two steps. `address` checks each active lane and turns its address
//! into a host address, whichever memory it is in; `transfer` then moves the data and checks
//! nothing more.

mod address;
mod atomic;
pub(super) mod decode;
mod transfer;

use std::ops::Range;

use super::Operand;
use crate::wave::{Context, Wave};
use crate::{Access, FaultKind};

/// The flat addresses of LDS and of scratch, where Linux's driver puts them.
pub const LDS_APERTURE: Range<u64> = 1 << 48..(1 << 48) + (1 << 32);
pub const SCRATCH_APERTURE: Range<u64> = 2 << 48..(2 << 48) + (1 << 32);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Segment {
    Flat,
    Scratch,
    Global,
    Lds,
}

/// How memory maps to registers.
#[derive(Clone, Copy)]
struct Format {
    bytes: u8,
    signed: bool,
    /// For the `d16` forms, which half of the register: 0 or 16.
    half: Option<u8>,
}

#[derive(Clone, Copy)]
enum Operation {
    Load(Format),
    Store(Format),
    Atomic {
        update: atomic::Update,
        bytes: u8,
        returns: bool,
    },
}

impl Operation {
    fn bytes(self) -> u32 {
        match self {
            Self::Load(Format { bytes, .. })
            | Self::Store(Format { bytes, .. })
            | Self::Atomic { bytes, .. } => bytes.into(),
        }
    }

    fn dwords(self) -> u32 {
        self.bytes().div_ceil(4)
    }

    /// Whether it has a faster way for evenly spaced lanes.
    fn profits_from_stride(self) -> bool {
        match self {
            Self::Load(format) => format.bytes >= 4,
            Self::Store(format) => format.bytes == 4,
            Self::Atomic { .. } => false,
        }
    }

    fn returns(self) -> bool {
        matches!(self, Self::Load(_) | Self::Atomic { returns: true, .. })
    }

    fn access(self) -> Access {
        if matches!(self, Self::Load(_)) {
            Access::Read
        } else {
            Access::ReadWrite
        }
    }
}

/// A decoded vector memory instruction.
pub struct Transfer {
    segment: Segment,
    operation: Operation,
    /// The address's part that all lanes share.
    base: Operand,
    /// Each lane's part: 64 bits in the flat and global segments if there is no base, else 32.
    index: Option<u16>,
    offset: i32,
    /// For DS's `read2` and `write2` forms, how far past `offset` each of the two accesses is.
    pair: Option<[u32; 2]>,
    data: [u16; 2],
    destination: u16,
    /// Whether it must be seen by, or see, waves on other compute units.
    coherent: bool,
}

impl Transfer {
    /// Whether this is how a wave would watch for another workgroup's store.
    #[inline(always)]
    pub fn may_poll(&self) -> bool {
        self.coherent && self.operation.returns()
    }
}

pub struct ScalarLoad {
    destination: u8,
    dwords: u8,
    base: u8,
    index: Operand,
    offset: i32,
}

impl ScalarLoad {
    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, context: &mut Context<'_>) -> Result<(), FaultKind> {
        let offset = i64::from(wave.uniform(self.index) as u32) + i64::from(self.offset);
        // The hardware ignores the two low bits.
        let address = wave.pair(self.base).wrapping_add_signed(offset) & !3;
        context
            .global
            .find(address, 4 * u32::from(self.dwords), Access::Read)?;
        let registers = &mut wave.scalar[self.destination.into()..][..self.dwords.into()];
        for (n, register) in registers.iter_mut().enumerate() {
            // SAFETY: the range is mapped, as was just checked, and it is aligned.
            *register = unsafe { (address as *const u32).add(n).read_volatile() };
        }
        Ok(())
    }
}
