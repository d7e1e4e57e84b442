//! The kernel ABI: what a launcher passes to a translated kernel.
//!
//! A kernel takes one by-value argument: CUDA's parameter bytes in CUDA's layout, padding to a
//! multiple of 8, then [`Hidden`]. The code object's metadata describes exactly that buffer.

pub mod heap;
pub mod output;
pub mod parts;

use std::mem::offset_of;

use serde::{Deserialize, Serialize};

/// Cooperative groups keep a size, which they never read, and the grid's barrier.
pub const WORKSPACE_BYTES: u64 = 8;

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
    /// How many multiprocessors the program was told of.
    pub multiprocessors: u32,
    /// The number of the launch in its context.
    pub grid_id: u64,
    /// The address of the [`output`] buffer.
    pub output: u64,
    /// The size of that buffer's ring. With zero, output is dropped.
    pub ring_bytes: u64,
    /// The address of the [`heap`].
    pub heap: u64,
    /// The size of the heap. With zero, `malloc` returns null.
    pub heap_granules: u64,
    /// For a cooperative launch: the address of [`WORKSPACE_BYTES`] that were zero before the
    /// first such launch, and that no other running kernel has.
    pub workspace: u64,
    /// For [`Form::SharedInMemory`](crate::Form): where the first workgroup's shared memory is.
    pub shared: u64,
    /// How much further it is for the next workgroup along each axis.
    pub shared_strides: [u32; 3],
    /// Unless the form is [`Form::Whole`](crate::Form): the block that the first workgroup runs.
    pub first_block: [u32; 3],
}

impl Hidden {
    pub(crate) const VARIABLES: usize = offset_of!(Self, variables);
    pub(crate) const GRID: usize = offset_of!(Self, grid);
    pub(crate) const BLOCK: usize = offset_of!(Self, block);
    pub(crate) const DYNAMIC_SHARED_BYTES: usize = offset_of!(Self, dynamic_shared_bytes);
    pub(crate) const MULTIPROCESSORS: usize = offset_of!(Self, multiprocessors);
    pub(crate) const GRID_ID: usize = offset_of!(Self, grid_id);
    pub(crate) const OUTPUT: usize = offset_of!(Self, output);
    pub(crate) const RING_BYTES: usize = offset_of!(Self, ring_bytes);
    pub(crate) const HEAP: usize = offset_of!(Self, heap);
    pub(crate) const HEAP_GRANULES: usize = offset_of!(Self, heap_granules);
    pub(crate) const WORKSPACE: usize = offset_of!(Self, workspace);
    pub(crate) const SHARED: usize = offset_of!(Self, shared);
    pub(crate) const SHARED_STRIDES: usize = offset_of!(Self, shared_strides);
    pub(crate) const FIRST_BLOCK: usize = offset_of!(Self, first_block);
}

/// Which of the buffers that [`Hidden`] points to a kernel uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    /// It can print, or fail an assertion.
    pub output: bool,
    /// It can allocate or free.
    pub heap: bool,
    /// It can synchronise its grid.
    pub workspace: bool,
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
    let mut buffer = Vec::new();
    write_arguments(&mut buffer, parameters, hidden);
    buffer
}

/// Replaces the contents of `buffer` with what [`arguments`] returns.
pub fn write_arguments(buffer: &mut Vec<u8>, parameters: &[u8], hidden: &Hidden) {
    buffer.clear();
    buffer.extend_from_slice(parameters);
    buffer.resize(argument_bytes(parameters.len()), 0);
    let tail = &mut buffer[hidden_offset(parameters.len())..];
    let mut put = |at: usize, bytes: &[u8]| tail[at..at + bytes.len()].copy_from_slice(bytes);
    for (at, value) in [
        (Hidden::VARIABLES, hidden.variables),
        (Hidden::GRID_ID, hidden.grid_id),
        (Hidden::OUTPUT, hidden.output),
        (Hidden::RING_BYTES, hidden.ring_bytes),
        (Hidden::HEAP, hidden.heap),
        (Hidden::HEAP_GRANULES, hidden.heap_granules),
        (Hidden::WORKSPACE, hidden.workspace),
        (Hidden::SHARED, hidden.shared),
    ] {
        put(at, &value.to_le_bytes());
    }
    for (at, value) in [
        (Hidden::DYNAMIC_SHARED_BYTES, hidden.dynamic_shared_bytes),
        (Hidden::MULTIPROCESSORS, hidden.multiprocessors),
    ] {
        put(at, &value.to_le_bytes());
    }
    for (at, axes) in [
        (Hidden::GRID, hidden.grid),
        (Hidden::BLOCK, hidden.block),
        (Hidden::SHARED_STRIDES, hidden.shared_strides),
        (Hidden::FIRST_BLOCK, hidden.first_block),
    ] {
        put(at, axes.map(u32::to_le_bytes).as_flattened());
    }
}
