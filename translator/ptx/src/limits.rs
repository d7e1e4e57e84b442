//! What the reader refuses, each well above what compilers produce.

/// Bytes of PTX in one module, after decompression. PyTorch's largest has 33 MB.
pub const MODULE_BYTES: usize = 512 << 20;

/// Bytes in one fatbin or cubin, with the machine code for all its architectures.
pub const IMAGE_BYTES: usize = 2 << 30;

/// Depth of nested blocks, operands, initialisers and expressions, taken together.
pub const NESTING: u32 = 100;

/// Statements, operands, declarations and initialiser lists in one body, or outside all bodies.
/// Each takes far more memory than its text, so this is what bounds the parser's.
pub const ITEMS: u32 = 1 << 23;

/// Bytes in one variable, and in all of a module's `.global` and `.const` variables.
pub const VARIABLE_BYTES: u64 = 1 << 40;

/// A variable's alignment.
pub const ALIGNMENT: u64 = 1 << 24;

/// Bytes of parameters to one kernel. This one is CUDA's own.
pub const PARAMETER_BYTES: u64 = 32_764;
