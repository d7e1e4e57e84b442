//! The ways in which a dispatch fails.

use std::fmt;

use crate::Access;

/// Why a dispatch stopped. Its other waves are abandoned; memory keeps what they wrote.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The kernel's name.
    pub kernel: String,
    /// The instruction's address as `llvm-objdump` prints it; `None` if the kernel never started.
    pub pc: Option<u64>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {}", self.kernel.escape_debug())?;
        if let Some(pc) = self.pc {
            write!(f, " at pc {pc:#x}")?;
        }
        write!(f, ": {}", self.kind)
    }
}

/// One of the memories that a kernel addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Device and host memory.
    Global,
    /// The workgroup's local data share.
    Lds,
    /// The lane's private memory.
    Scratch,
}

/// What went wrong in a [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    /// An access outside what is mapped or allocated, or a store to read-only memory.
    #[error("memory access fault: no {access:?} access to {space:?} address {address:#x}")]
    Memory {
        /// Which memory.
        space: Space,
        /// The address in that memory.
        address: u64,
        /// What the instruction needed.
        access: Access,
    },
    /// An atomic whose address is not a multiple of its size.
    #[error("memory access fault: an atomic at the misaligned address {0:#x}")]
    Misaligned(u64),
    /// Bits that are no gfx942 instruction, or one that the interpreter lacks.
    #[error("cannot execute the instruction {0}")]
    UnknownInstruction(String),
    /// A jump to an address where no instruction of this code object starts.
    #[error("jump to {0:#x}, where the code object has no instruction")]
    BadJump(u64),
    /// A register that the kernel's descriptor does not allocate.
    #[error("register {0} is beyond the kernel's allocation")]
    Register(String),
    /// `s_trap`, with its number. LLVM's `llvm.trap` is number 2.
    #[error("the kernel raised trap {0}")]
    Trap(u16),
    /// Only with [`Device::flag_half_wave_barriers`](crate::Device::flag_half_wave_barriers).
    #[error("half of a wave reached a barrier without the other half (EXEC is {0:#018x})")]
    HalfWaveBarrier(u64),
    /// The launch breaks a limit of the hardware or of the kernel.
    #[error("invalid launch: {0}")]
    InvalidLaunch(String),
}
