//! The kernel ABI: what a launcher passes to a translated kernel.
//!
//! A kernel takes one by-value argument: CUDA's parameter bytes in CUDA's layout, padding to a
//! multiple of 8, then [`Hidden`]. The code object's metadata describes exactly that buffer.

use std::mem::offset_of;

/// What a kernel needs to know beyond its own parameters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Hidden {
    /// Device address of the block that holds the module's `.global` and `.const` variables.
    pub variables: u64,
    /// CUDA's grid, in blocks.
    pub grid: [u32; 3],
    /// CUDA's block, in threads.
    pub block: [u32; 3],
    /// The launch's dynamic shared memory, in bytes.
    pub dynamic_shared_bytes: u32,
}

impl Hidden {
    pub(crate) const VARIABLES: usize = offset_of!(Self, variables);
    pub(crate) const GRID: usize = offset_of!(Self, grid);
    pub(crate) const BLOCK: usize = offset_of!(Self, block);
    pub(crate) const DYNAMIC_SHARED_BYTES: usize = offset_of!(Self, dynamic_shared_bytes);
}

/// Where [`Hidden`] starts, after this many bytes of parameters.
pub(crate) fn hidden_offset(parameter_bytes: usize) -> usize {
    parameter_bytes.next_multiple_of(align_of::<Hidden>())
}

/// The size of the buffer that [`arguments`] returns.
pub fn argument_bytes(parameter_bytes: usize) -> usize {
    hidden_offset(parameter_bytes) + size_of::<Hidden>()
}

/// The buffer for `HIP_LAUNCH_PARAM_BUFFER_POINTER`.
///
/// `parameters` must be [`Info::parameter_bytes`](crate::Info::parameter_bytes) long.
pub fn arguments(parameters: &[u8], hidden: &Hidden) -> Vec<u8> {
    let mut buffer = vec![0; argument_bytes(parameters.len())];
    buffer[..parameters.len()].copy_from_slice(parameters);
    let tail = &mut buffer[hidden_offset(parameters.len())..];
    let mut put = |at: usize, bytes: &[u8]| tail[at..at + bytes.len()].copy_from_slice(bytes);
    put(Hidden::VARIABLES, &hidden.variables.to_le_bytes());
    put(
        Hidden::GRID,
        hidden.grid.map(u32::to_le_bytes).as_flattened(),
    );
    put(
        Hidden::BLOCK,
        hidden.block.map(u32::to_le_bytes).as_flattened(),
    );
    put(
        Hidden::DYNAMIC_SHARED_BYTES,
        &hidden.dynamic_shared_bytes.to_le_bytes(),
    );
    buffer
}
