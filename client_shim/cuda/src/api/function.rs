//! What can be asked of, and set on, functions and kernels; occupancy too.

use std::ffi::c_char;
use std::sync::Arc;

use telewarp_shim::context;
use telewarp_shim::device::Ordinal;
use telewarp_shim::module::{Function, Kernel, Library, Module};
use telewarp_shim::{Error, Handle, Result};

use super::context::{cache_preference, check_bank_size};
use crate::abi::Out;
use crate::export::exports;

/// The last value of `CUoccupancy_flags`, which makes no difference on 8.6.
const LAST_OCCUPANCY_FLAG: u32 = 1;

type SharedForBlock = Option<extern "C" fn(i32) -> u64>;

exports!(
    #[since(2020 = "")]
    fn cuFuncGetAttribute(value: Out<i32>, attribute: u32, function: Handle<Function>) {
        value.set(resolve(function)?.attribute(attribute)?)
    }

    #[since(9000 = "")]
    fn cuFuncSetAttribute(function: Handle<Function>, attribute: u32, value: i32) {
        resolve(function)?.set_attribute(attribute, value)
    }

    #[since(3000 = "")]
    fn cuFuncSetCacheConfig(function: Handle<Function>, preference: u32) {
        resolve(function)?;
        cache_preference(preference).map(drop)
    }

    #[since(4020 = "")]
    fn cuFuncSetSharedMemConfig(function: Handle<Function>, size: u32) {
        resolve(function)?;
        check_bank_size(size)
    }

    #[since(11000 = "")]
    fn cuFuncGetModule(module: Out<Handle<Module>>, function: Handle<Function>) {
        module.set(resolve(function)?.module.handle())
    }

    #[since(12030 = "")]
    fn cuFuncGetName(name: Out<*const c_char>, function: Handle<Function>) {
        name.set(resolve(function)?.kernel.name.as_ptr())
    }

    #[since(13020 = "")]
    fn cuFuncGetParamCount(function: Handle<Function>, count: Out<usize>) {
        count.set(resolve(function)?.kernel.signature.params.len())
    }

    #[since(12040 = "")]
    fn cuFuncGetParamInfo(function: Handle<Function>, index: usize, at: Out<u64>, size: Out<u64>) {
        describe_parameter(&resolve(function)?.kernel, index, at, size)
    }

    #[since(12040 = "")]
    fn cuFuncIsLoaded(loaded: Out<u32>, function: Handle<Function>) {
        loaded.set(resolve(function)?.is_loaded().into())
    }

    #[since(12040 = "")]
    fn cuFuncLoad(function: Handle<Function>) {
        resolve(function)?.load().map(drop)
    }

    #[since(12000 = "")]
    fn cuKernelGetFunction(function: Out<Handle<Function>>, kernel: Handle<Kernel>) {
        function.set(kernel.get()?.function_in(&context::current()?)?.handle())
    }

    #[since(12050 = "")]
    fn cuKernelGetLibrary(library: Out<Handle<Library>>, kernel: Handle<Kernel>) {
        library.set(kernel.get()?.library.handle())
    }

    #[since(12030 = "")]
    fn cuKernelGetName(name: Out<*const c_char>, kernel: Handle<Kernel>) {
        name.set(kernel.get()?.name.as_ptr())
    }

    #[since(13020 = "")]
    fn cuKernelGetParamCount(kernel: Handle<Kernel>, count: Out<usize>) {
        count.set(kernel.get()?.signature.params.len())
    }

    #[since(12040 = "")]
    fn cuKernelGetParamInfo(kernel: Handle<Kernel>, index: usize, at: Out<u64>, size: Out<u64>) {
        describe_parameter(&*kernel.get()?, index, at, size)
    }

    #[since(12000 = "")]
    fn cuKernelGetAttribute(value: Out<i32>, which: u32, kernel: Handle<Kernel>, device: Ordinal) {
        value.set(kernel.get()?.attribute(device.get()?, which)?)
    }

    #[since(12000 = "")]
    fn cuKernelSetAttribute(which: u32, value: i32, kernel: Handle<Kernel>, device: Ordinal) {
        (kernel.get()?).set_attribute(device.get()?.ordinal, which, value)
    }

    #[since(12000 = "")]
    fn cuKernelSetCacheConfig(kernel: Handle<Kernel>, preference: u32, device: Ordinal) {
        kernel.get()?;
        device.get()?;
        cache_preference(preference).map(drop)
    }

    #[since(6050 = "")]
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<u32>,
        function: Handle<Function>,
        threads: i32,
        shared: u64,
    ) {
        blocks.set(resolve(function)?.resident_blocks(threads, shared)?)
    }

    #[since(7000 = "")]
    fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<u32>,
        function: Handle<Function>,
        threads: i32,
        shared: u64,
        flags: u32,
    ) {
        check_flags(flags)?;
        blocks.set(resolve(function)?.resident_blocks(threads, shared)?)
    }

    #[since(6050 = "")]
    fn cuOccupancyMaxPotentialBlockSize(
        grid: Out<u32>,
        block: Out<u32>,
        function: Handle<Function>,
        shared_for: SharedForBlock,
        shared: u64,
        limit: i32,
    ) {
        best_shape([grid, block], function, shared_for, shared, limit)
    }

    #[since(7000 = "")]
    fn cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<u32>,
        block: Out<u32>,
        function: Handle<Function>,
        shared_for: SharedForBlock,
        shared: u64,
        limit: i32,
        flags: u32,
    ) {
        check_flags(flags)?;
        best_shape([grid, block], function, shared_for, shared, limit)
    }

    #[since(10020 = "")]
    fn cuOccupancyAvailableDynamicSMemPerBlock(
        bytes: Out<u64>,
        function: Handle<Function>,
        blocks: i32,
        threads: i32,
    ) {
        bytes.set(resolve(function)?.spare_shared_bytes(blocks, threads)?)
    }
);

fn resolve(function: Handle<Function>) -> Result<Arc<Function>> {
    Function::resolve(function, context::current)
}

fn check_flags(flags: u32) -> Result {
    match flags {
        ..=LAST_OCCUPANCY_FLAG => Ok(()),
        _ => Err(Error::InvalidValue),
    }
}

fn describe_parameter(kernel: &Kernel, index: usize, offset: Out<u64>, size: Out<u64>) -> Result {
    let parameter = (kernel.signature.params.get(index)).ok_or(Error::InvalidValue)?;
    size.offer(parameter.size.into());
    offset.set(parameter.offset.into())
}

fn best_shape(
    [grid, block]: [Out<u32>; 2],
    function: Handle<Function>,
    shared_for: SharedForBlock,
    shared: u64,
    limit: i32,
) -> Result {
    let shared_for = |threads| shared_for.map_or(shared, |ask| ask(threads));
    let best = resolve(function)?.best_shape(limit, shared_for)?;
    grid.set(best.0)?;
    block.set(best.1)
}
