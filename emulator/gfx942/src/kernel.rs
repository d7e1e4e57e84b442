//! A kernel: its entry in the metadata, which the runtime reads, and its descriptor, which the
//! hardware reads.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use crate::code_object::Image;
use crate::isa::Registers;
use crate::wave::AGPR_BASE;
use crate::{LDS_SIZE, WAVE_SIZE};

/// LDS is allocated in pieces of this many bytes.
pub(crate) const LDS_GRANULE: u32 = 512;
const SIMDS_PER_UNIT: u32 = 4;
const WAVES_PER_SIMD: u32 = 8;
const VECTOR_REGISTERS_PER_SIMD: u32 = 512;
const SCALAR_REGISTERS_PER_SIMD: u32 = 800;

/// One argument in a kernel's argument segment.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Argument {
    /// Bytes from the segment's start.
    #[serde(rename = ".offset")]
    pub offset: u32,
    /// Size in bytes.
    #[serde(rename = ".size")]
    pub size: u32,
    /// The metadata's name for its kind: `by_value`, `global_buffer`, `hidden_block_count_x`, ...
    #[serde(rename = ".value_kind")]
    pub kind: String,
}

impl Argument {
    /// Whether the runtime supplies it, and not the caller.
    pub fn is_hidden(&self) -> bool {
        self.kind.starts_with("hidden_")
    }
}

#[derive(Debug, Deserialize)]
pub(crate) struct Metadata {
    #[serde(rename = ".name")]
    pub name: String,
    #[serde(rename = ".symbol")]
    pub symbol: String,
    #[serde(rename = ".args", default)]
    pub arguments: Vec<Argument>,
    #[serde(rename = ".kernarg_segment_size")]
    pub kernarg_size: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    max_flat_workgroup_size: u32,
    #[serde(rename = ".vgpr_count")]
    vgpr_count: u32,
    #[serde(rename = ".sgpr_count")]
    sgpr_count: u32,
}

/// The fields of the 64-byte kernel descriptor.
#[derive(Debug)]
pub(crate) struct Descriptor {
    /// The descriptor's own address in the ELF file.
    pub address: u64,
    /// The first instruction's address in the ELF file.
    pub entry: u64,
    lds_size: u32,
    scratch_size: u32,
    pub rsrc1: u32,
    pub rsrc2: u32,
    rsrc3: u32,
    /// Which user SGPRs the kernel wants, and whether its stack is dynamic.
    pub properties: u16,
    /// How many dwords of arguments go into SGPRs, and from which dword on.
    preload: u16,
}

impl Descriptor {
    pub const SIZE: usize = 64;
    const DYNAMIC_STACK: u16 = 1 << 11;

    pub fn parse(address: u64, bytes: &[u8; Self::SIZE]) -> Self {
        let word = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at / 4]);
        Self {
            address,
            entry: address.wrapping_add(u64::from(word(16)) | u64::from(word(20)) << 32),
            lds_size: word(0),
            scratch_size: word(4),
            rsrc3: word(44),
            rsrc1: word(48),
            rsrc2: word(52),
            properties: word(56) as u16,
            preload: (word(56) >> 16) as u16,
        }
    }

    /// VGPRs and AGPRs together.
    fn vector_registers(&self) -> u32 {
        ((self.rsrc1 & 63) + 1) * 8
    }

    pub fn allocated(&self) -> Registers {
        let total = self.vector_registers() as u16;
        let vgprs = total.min(((self.rsrc3 as u16 & 63) + 1) * 4);
        let sgprs = (self.scalar_registers() as u16).min(Registers::MAX_SGPRS);
        Registers {
            sgprs,
            vgprs,
            agprs: (total - vgprs).min(AGPR_BASE),
        }
    }

    /// The dwords of the arguments that a wave finds in its SGPRs.
    pub fn preloaded(&self) -> Range<usize> {
        let first = usize::from(self.preload >> 7);
        first..first + usize::from(self.preload & 127)
    }

    fn scalar_registers(&self) -> u32 {
        ((self.rsrc1 >> 6 & 15) / 2 + 1) * 16
    }
}

/// A kernel of a [`CodeObject`](crate::CodeObject). Clones are cheap, and keep the code loaded.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) image: Arc<Image>,
    pub(crate) index: usize,
}

impl Kernel {
    fn metadata(&self) -> &Metadata {
        &self.image.kernels[self.index].0
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.image.kernels[self.index].1
    }

    /// Its name in the source.
    pub fn name(&self) -> &str {
        &self.metadata().name
    }

    /// Its arguments in order, the hidden ones last. All lie within [`Self::kernarg_size`].
    pub fn arguments(&self) -> &[Argument] {
        &self.metadata().arguments
    }

    /// Bytes in the argument segment, hidden arguments included.
    pub fn kernarg_size(&self) -> u32 {
        self.metadata().kernarg_size
    }

    /// Bytes up to the end of the last explicit argument.
    pub fn explicit_size(&self) -> u32 {
        let explicit = self
            .arguments()
            .iter()
            .filter(|argument| !argument.is_hidden());
        explicit
            .map(|argument| argument.offset + argument.size)
            .max()
            .unwrap_or(0)
    }

    /// Bytes of LDS that a workgroup needs before any dynamic LDS.
    pub fn lds_size(&self) -> u32 {
        self.descriptor().lds_size
    }

    /// Bytes of scratch that a lane needs, as far as the compiler could tell.
    pub fn scratch_size(&self) -> u32 {
        self.descriptor().scratch_size
    }

    /// Whether recursion, indirect calls or `alloca` may need more than [`Self::scratch_size`].
    pub fn uses_dynamic_stack(&self) -> bool {
        self.descriptor().properties & Descriptor::DYNAMIC_STACK != 0
    }

    /// Vector registers that a lane uses, AGPRs included.
    pub fn vgpr_count(&self) -> u32 {
        self.metadata().vgpr_count
    }

    /// Scalar registers that a wave uses.
    pub fn sgpr_count(&self) -> u32 {
        self.metadata().sgpr_count
    }

    /// The largest workgroup that it was compiled for.
    pub fn max_flat_workgroup_size(&self) -> u32 {
        self.metadata().max_flat_workgroup_size
    }

    /// How many workgroups of `lanes` lanes fit on one compute unit at once; 0 if none does.
    pub fn occupancy(&self, lanes: u32, dynamic_lds: u32) -> u32 {
        let descriptor = self.descriptor();
        let waves_per_simd = WAVES_PER_SIMD
            .min(VECTOR_REGISTERS_PER_SIMD / descriptor.vector_registers())
            .min(SCALAR_REGISTERS_PER_SIMD / descriptor.scalar_registers().min(100));
        let by_waves = waves_per_simd * SIMDS_PER_UNIT / lanes.div_ceil(WAVE_SIZE).max(1);
        let granules = self
            .lds_size()
            .saturating_add(dynamic_lds)
            .div_ceil(LDS_GRANULE);
        by_waves.min(
            (LDS_SIZE / LDS_GRANULE)
                .checked_div(granules)
                .unwrap_or(u32::MAX),
        )
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
