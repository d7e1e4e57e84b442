//! Loading code objects, describing their kernels, and launching them.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::slice;

use telewarp_gfx942::{CodeObject, Kernel, LDS_SIZE, MAX_WORKGROUP_SIZE};

use super::properties::{MAJOR, MINOR};
use super::{Out, Status, answer, call};
use crate::error::{Error, Result, valid};
use crate::handle::Handle;
use crate::launch::{self, Shape};
use crate::module::{Function, Module};
use crate::stream::Stream;

/// The markers in a launch's `extra` array.
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;
const END: usize = 3;

/// Values of `hipFunction_attribute`.
const MAX_THREADS_PER_BLOCK: c_uint = 0;
const SHARED_SIZE_BYTES: c_uint = 1;
const LOCAL_SIZE_BYTES: c_uint = 3;
const NUM_REGS: c_uint = 4;
const PTX_VERSION: c_uint = 5;
const BINARY_VERSION: c_uint = 6;
const CACHE_MODE_CA: c_uint = 7;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_uint = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: c_uint = 9;

type Pointers = *const *const u8;

/// Gathers a kernel's explicit arguments, from `parameters` or from the buffer in `extra`.
///
/// # Safety
///
/// Each array must be null or be what `hipModuleLaunchKernel` documents, for this kernel.
unsafe fn gather(kernel: &Kernel, parameters: Pointers, extra: Pointers) -> Result<Vec<u8>> {
    valid(parameters.is_null() || extra.is_null())?;
    let mut segment = vec![0; kernel.explicit_size() as usize];
    let buffer = match extra.is_null() {
        true => None,
        // SAFETY: the caller's guarantee.
        false => Some(unsafe { extra_buffer(extra, segment.len()) }?),
    };
    let explicit = kernel
        .arguments()
        .iter()
        .filter(|argument| !argument.is_hidden());
    for (index, argument) in explicit.enumerate() {
        let (offset, size) = (argument.offset as usize, argument.size as usize);
        let value = match buffer {
            Some(buffer) => buffer.wrapping_add(offset),
            None if parameters.is_null() => return Err(Error::InvalidValue),
            // SAFETY: there is one pointer for each explicit argument.
            None => unsafe { *parameters.add(index) },
        };
        valid(!value.is_null())?;
        // SAFETY: it points to a value of the argument's size.
        segment[offset..][..size].copy_from_slice(unsafe { slice::from_raw_parts(value, size) });
    }
    Ok(segment)
}

/// The buffer in `extra`. HIP ignores its stated size and reads past the end of one that is short
/// of `needed` bytes; here that is an error.
///
/// # Safety
///
/// `extra` must be a list of markers and values that ends with [`END`].
unsafe fn extra_buffer(extra: Pointers, needed: usize) -> Result<*const u8> {
    // SAFETY: each entry is read only after the marker before it has shown that the list goes on.
    let entry = |index: usize| unsafe { *extra.add(index) };
    valid(
        entry(0).addr() == BUFFER_POINTER
            && entry(2).addr() == BUFFER_SIZE
            && entry(4).addr() == END,
    )?;
    // SAFETY: the value after BUFFER_SIZE points to a `size_t`.
    let size = unsafe { entry(3).cast::<usize>().as_ref() };
    valid(needed == 0 || (!entry(1).is_null() && size.is_some_and(|&size| size >= needed)))?;
    Ok(entry(1))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLoadData(module: Out<Handle<Module>>, image: *const u8) -> Status {
    answer(module, |hip| {
        valid(!image.is_null())?;
        // SAFETY: the caller passes a whole ELF file, whose header tells its length.
        let start = |len| unsafe { slice::from_raw_parts(image, len) };
        let len = CodeObject::image_len(start(CodeObject::HEADER_SIZE))?;
        hip.modules.load(hip.current(), start(len))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipModuleUnload(module: Handle<Module>) -> Status {
    call(|hip| hip.modules.unload(module))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleGetFunction(
    function: Out<Handle<Function>>,
    module: Handle<Module>,
    name: *const c_char,
) -> Status {
    answer(function, |hip| {
        valid(!name.is_null())?;
        // SAFETY: the caller passes a C string.
        let name = unsafe { CStr::from_ptr(name) };
        valid(!name.is_empty())?;
        hip.modules
            .find(module, name.to_str().map_err(|_| Error::NotFound)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipFuncGetAttribute(
    value: Out<c_int>,
    attribute: c_uint,
    function: Handle<Function>,
) -> Status {
    answer(value, |hip| {
        let kernel = &hip.modules.function(function)?.kernel;
        Ok(match attribute {
            MAX_THREADS_PER_BLOCK => kernel.max_flat_workgroup_size() as c_int,
            SHARED_SIZE_BYTES => kernel.lds_size() as c_int,
            LOCAL_SIZE_BYTES => kernel.scratch_size() as c_int,
            NUM_REGS => kernel.vgpr_count() as c_int,
            PTX_VERSION | BINARY_VERSION => MAJOR * 10 + MINOR,
            MAX_DYNAMIC_SHARED_SIZE_BYTES => LDS_SIZE.saturating_sub(kernel.lds_size()) as c_int,
            CACHE_MODE_CA | PREFERRED_SHARED_MEMORY_CARVEOUT => 0,
            _ => return Err(Error::InvalidValue),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<c_int>,
    function: Handle<Function>,
    lanes: c_int,
    dynamic_lds: usize,
) -> Status {
    answer(blocks, |hip| {
        let kernel = &hip.modules.function(function)?.kernel;
        valid(lanes > 0)?;
        Ok(match (lanes as u32, u32::try_from(dynamic_lds)) {
            (lanes @ ..=MAX_WORKGROUP_SIZE, Ok(lds)) => kernel.occupancy(lanes, lds) as c_int,
            _ => 0,
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLaunchKernel(
    function: Handle<Function>,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    dynamic_lds: c_uint,
    stream: Handle<Stream>,
    parameters: Pointers,
    extra: Pointers,
) -> Status {
    call(|hip| {
        let shape = Shape {
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            dynamic_lds,
        };
        let (stream, function) = (hip.stream(stream)?, hip.modules.function(function)?);
        // SAFETY: the arrays are the caller's, for this kernel.
        let arguments = unsafe { gather(&function.kernel, parameters, extra) }?;
        launch::submit(hip, &stream, function, shape, arguments)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLaunchCooperativeKernel(
    function: Handle<Function>,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    dynamic_lds: c_uint,
    stream: Handle<Stream>,
    parameters: Pointers,
) -> Status {
    call(|hip| {
        let shape = Shape {
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            dynamic_lds,
        };
        let (stream, function) = (hip.stream(stream)?, hip.modules.function(function)?);
        shape.check_resident(&function.kernel, &stream)?;
        // SAFETY: the array is the caller's, for this kernel.
        let arguments = unsafe { gather(&function.kernel, parameters, std::ptr::null()) }?;
        launch::submit(hip, &stream, function, shape, arguments)
    })
}
