//! Translates PTX kernels to AMD code objects, one kernel at a time.

pub mod abi;
pub mod cache;
mod error;
mod options;
pub mod toolchain;

use serde::{Deserialize, Serialize};
use telewarp_ptx::Module;

pub use error::{Error, Result};
pub use options::{MAX_BLOCK_THREADS, Options, Target, UnknownTarget};
pub use toolchain::Toolchain;

/// How the two warps of a wave are run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lowering {
    /// Together, as ordinary AMD code: analysis proved that no lane can wait for a masked one.
    Lockstep,
    /// With a resume point for each lane.
    Scheduled {
        /// What kept the kernel from lockstep, with its line.
        reason: String,
    },
}

/// What a launcher must know about a translated kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Info {
    /// The name to give `hipModuleGetFunction`.
    pub symbol: String,
    /// Which lowering was taken, and why.
    pub lowering: Lowering,
    /// The size of CUDA's parameters: what [`abi::arguments`] must be given.
    pub parameter_bytes: u32,
    /// The largest block that this code may be launched with.
    pub max_block_threads: u32,
    /// The most dynamic shared memory that fits in LDS beside the kernel's own.
    pub max_dynamic_shared_bytes: u32,
    /// Whether the kernel may recurse, so that its stack size comes from `hipLimitStackSize`.
    pub dynamic_stack: bool,
}

/// A kernel as LLVM IR.
#[derive(Clone, Debug)]
pub struct Lowered {
    /// A whole LLVM module, as text.
    pub llvm_ir: String,
    /// How to launch it.
    pub info: Info,
}

/// A kernel as machine code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Translation {
    /// The ELF file for `hipModuleLoadData`. It holds no addresses.
    pub code_object: Vec<u8>,
    /// How to launch it.
    pub info: Info,
}

/// Lowers one kernel, with the functions that it reaches, to LLVM IR.
pub fn lower(_module: &Module, kernel: &str, _options: &Options) -> Result<Lowered> {
    Err(Error::unsupported(1, format!("the kernel {kernel}")))
}

/// Translates one kernel to a code object.
pub fn translate(module: &Module, kernel: &str, options: &Options, toolchain: &Toolchain) -> Result<Translation> {
    let Lowered { llvm_ir, info } = lower(module, kernel, options)?;
    let code_object = toolchain.compile(&llvm_ir, options.target)?;
    Ok(Translation { code_object, info })
}
