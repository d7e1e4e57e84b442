//! Kernel launches.

use telewarp_shim::host::Pointer;
use telewarp_shim::launch::{Arguments, Shape};
use telewarp_shim::module::Function;
use telewarp_shim::stream::Stream;
use telewarp_shim::{Handle, Result, log};

use crate::abi::In;
use crate::export::exports;

/// `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Configuration {
    shape: Shape,
    stream: Handle<Stream>,
    attributes: In<Attribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

impl Attribute {
    /// Accepts what only tunes a launch, and what asks for nothing.
    fn check(self) -> Result {
        /// Placeholders, cache and scheduling hints, and leave to overlap the previous kernel.
        const HINTS: [u32; 11] = [0, 1, 3, 5, 6, 8, 9, 10, 11, 14, 16];
        const CLUSTER_DIMENSION: u32 = 4;
        /// Cooperative launch, updatable graph nodes, and modes of clusters and shared memory.
        const SWITCHES: [u32; 4] = [2, 13, 17, 18];
        match (self.id, self.value) {
            (id, _) if HINTS.contains(&id) => Ok(()),
            (id, [0, ..]) if SWITCHES.contains(&id) => Ok(()),
            (CLUSTER_DIMENSION, [..=1, ..=1, ..=1, ..]) => Ok(()),
            (id, _) => Err(log::unsupported(format_args!("launch attribute {id}"))),
        }
    }
}

exports!(
    #[since(4000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuLaunchKernel(
        function: Handle<Function>,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        dynamic_shared_bytes: u32,
        stream: Handle<Stream>,
        each: Pointer,
        extra: Pointer,
    ) {
        let shape = Shape {
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            dynamic_shared_bytes,
        };
        (default.or(stream)?).launch(function, shape, Arguments { each, extra })
    }

    #[since(11060 = "")]
    #[per_thread("_ptsz", default)]
    fn cuLaunchKernelEx(
        configuration: In<Configuration>,
        function: Handle<Function>,
        each: Pointer,
        extra: Pointer,
    ) {
        let how = configuration.get()?;
        for index in 0..how.attribute_count as usize {
            how.attributes.at(index)?.check()?;
        }
        (default.or(how.stream)?).launch(function, how.shape, Arguments { each, extra })
    }
);
