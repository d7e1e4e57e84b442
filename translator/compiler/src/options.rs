//! What a translation depends on besides the PTX: the GPU and the variant of the kernel.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::ir::WARP_LANES;

/// An AMD GPU architecture that kernels can be translated for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// MI200 series.
    Gfx90a,
    /// MI300 series.
    #[default]
    Gfx942,
    /// MI350 series.
    Gfx950,
    /// RDNA 3, in its 64-lane mode.
    Gfx1100,
    /// RDNA 4, in its 64-lane mode.
    Gfx1201,
}

impl Target {
    /// Every target.
    pub const ALL: [Self; 5] = [
        Self::Gfx90a,
        Self::Gfx942,
        Self::Gfx950,
        Self::Gfx1100,
        Self::Gfx1201,
    ];

    /// The processor's name, as LLVM and HIP spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gfx90a => "gfx90a",
            Self::Gfx942 => "gfx942",
            Self::Gfx950 => "gfx950",
            Self::Gfx1100 => "gfx1100",
            Self::Gfx1201 => "gfx1201",
        }
    }

    /// The most LDS that one workgroup can have.
    pub fn lds_bytes(self) -> u32 {
        match self {
            Self::Gfx950 => 160 * 1024,
            _ => 64 * 1024,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A name that is not one of [`Target::ALL`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a GPU that Telewarp translates for; use one of {all}", all = Target::ALL.map(Target::name).join(", "))]
pub struct UnknownTarget(pub String);

impl FromStr for Target {
    type Err = UnknownTarget;

    /// Takes a processor or a full target id. Features are ignored: code objects run with any.
    fn from_str(text: &str) -> Result<Self, UnknownTarget> {
        let processor = text.split(':').next().unwrap_or(text).trim();
        let known = Self::ALL
            .into_iter()
            .find(|target| target.name() == processor);
        known.ok_or_else(|| UnknownTarget(text.to_owned()))
    }
}

/// The most threads in a block, for CUDA and AMD alike.
pub const MAX_BLOCK_THREADS: u32 = 1024;

/// The block sizes that get a variant of their own. Each step halves a lane's registers.
const BLOCK_VARIANTS: [u32; 3] = [256, 512, MAX_BLOCK_THREADS];

/// The most shared memory that a block can have when it is not in LDS: 8.6's 99 KiB and more.
pub const MAX_SHARED_BYTES: u32 = 256 * 1024;

/// How a grid is dispatched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Form {
    /// At once, with shared memory in LDS.
    #[default]
    Whole,
    /// In parts, each of which is told its first block. HIP counts threads in 32 bits.
    InParts,
    /// In parts, with shared memory in a buffer that has a place for each block of a part.
    SharedInMemory,
}

/// Selects one variant of a kernel. Equal options give equal code, so they are part of cache keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Options {
    /// The GPU that the code is for.
    pub target: Target,
    /// The largest block that the code may be launched with.
    pub max_block_threads: u32,
    /// Whether the block's x extent is a multiple of 32, so that no warp spans two rows. Far more
    /// kernels are provably right in lockstep then.
    pub whole_warp_rows: bool,
    /// How the grid is dispatched.
    pub form: Form,
    /// Use the scheduled lowering even where lockstep is proved right. For tests.
    pub force_scheduled: bool,
}

impl Options {
    /// The variant that serves every block size.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            max_block_threads: MAX_BLOCK_THREADS,
            whole_warp_rows: false,
            form: Form::Whole,
            force_scheduled: false,
        }
    }

    /// The variant for a launch with blocks of this shape and this much dynamic shared memory.
    ///
    /// A launcher takes a later [`Form`] if the grid is too large for HIP, or the kernel's own shared
    /// memory leaves too little [room](crate::Info::max_dynamic_shared_bytes).
    pub fn for_launch(target: Target, block: [u32; 3], dynamic_shared_bytes: u32) -> Self {
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        let fitting = BLOCK_VARIANTS.into_iter().find(|&most| threads <= most);
        Self {
            max_block_threads: fitting.unwrap_or(MAX_BLOCK_THREADS),
            whole_warp_rows: block[0].is_multiple_of(WARP_LANES as u32),
            form: if dynamic_shared_bytes > target.lds_bytes() {
                Form::SharedInMemory
            } else {
                Form::Whole
            },
            ..Self::new(target)
        }
    }
}
