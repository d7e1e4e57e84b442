//! Translates PTX kernels to AMD code objects, one kernel at a time.
//!
//! `front` and `instructions` decode PTX into the `ir`, `passes` rework that with the help of
//! `analysis`, `llvm` writes it as LLVM IR, and the [`Toolchain`] compiles that. An instruction is
//! translated with all of its modifiers, or else its kernel is refused.

pub mod abi;
mod analysis;
pub mod cache;
mod error;
mod front;
mod instructions;
mod ir;
mod llvm;
mod options;
mod passes;
pub mod toolchain;

use serde::{Deserialize, Serialize};
use telewarp_ptx::Module;

use llvm::Products;

pub use error::{Error, Result};
pub use options::{Form, MAX_BLOCK_THREADS, MAX_SHARED_BYTES, Options, Target, UnknownTarget};
pub use toolchain::Toolchain;

/// The stack to give a thread that translates: ample for the deepest nesting that the reader accepts.
pub const STACK_BYTES: usize = 64 << 20;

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
    /// The shared memory that comes before the dynamic part.
    pub static_shared_bytes: u32,
    /// The buffers that a launch must provide.
    pub needs: abi::Needs,
    /// The most dynamic shared memory that fits beside the kernel's own.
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
pub fn lower(module: &Module, kernel: &str, options: &Options) -> Result<Lowered> {
    lower_for(module, kernel, options, Products::OnMatrixCores)
}

fn lower_for(
    module: &Module,
    kernel: &str,
    options: &Options,
    products: Products,
) -> Result<Lowered> {
    let kernel = module
        .kernel(kernel)
        .ok_or_else(|| Error::NoSuchKernel(kernel.to_owned()))?;
    // Launch bounds leave each thread more registers.
    let bounds = kernel
        .max_threads
        .into_iter()
        .chain(kernel.required_threads);
    let bounds = bounds.map(|extents| extents.into_iter().fold(1, u32::saturating_mul));
    let threads = bounds
        .fold(options.max_block_threads, u32::min)
        .clamp(1, MAX_BLOCK_THREADS);
    let options = &Options {
        max_block_threads: threads,
        ..*options
    };

    let mut program = front::build(module, kernel)?;
    passes::run(&mut program, &passes::Context { module, options })?;
    llvm::emit(&program, options, products)
}

/// Translates one kernel to an object for [`Toolchain::link`].
///
/// LLVM cannot spill the registers of whole-wave mode, and crashes when they run out. A kernel that
/// it crashes on is tried once more with matrix products that do without that mode.
pub fn compile(
    module: &Module,
    kernel: &str,
    options: &Options,
    toolchain: &Toolchain,
) -> Result<(Info, Vec<u8>)> {
    let first = lower(module, kernel, options)?;
    match toolchain.compile_object(&first.llvm_ir, options.target) {
        Err(crash @ toolchain::Error::Crashed { .. }) => {
            let plain = lower_for(module, kernel, options, Products::ByShuffles)?;
            if plain.llvm_ir == first.llvm_ir {
                return Err(crash.into());
            }
            let object = toolchain.compile_object(&plain.llvm_ir, options.target)?;
            Ok((plain.info, object))
        }
        object => Ok((first.info, object?)),
    }
}

/// Translates one kernel to a code object.
pub fn translate(
    module: &Module,
    kernel: &str,
    options: &Options,
    toolchain: &Toolchain,
) -> Result<Translation> {
    let (info, object) = compile(module, kernel, options, toolchain)?;
    let code_object = toolchain.link(&[object])?;
    Ok(Translation { code_object, info })
}
