//! Kernel launches.

use std::sync::Arc;

use telewarp_shim::event::Event;
use telewarp_shim::host::Pointer;
use telewarp_shim::launch::{Arguments, Manner, Shape, SharedMemoryMode};
use telewarp_shim::module::Function;
use telewarp_shim::stream::attributes::{self, Value};
use telewarp_shim::stream::{DefaultStream, Stream};
use telewarp_shim::{Error, Handle, Result, log};

use crate::abi::{In, Out};
use crate::export::exports;

/// `CUlaunchAttributeID`, without those that streams have too.
const IGNORE: u32 = 0;
const COOPERATIVE: u32 = 2;
const CLUSTER_DIMENSION: u32 = 4;
const CLUSTER_SCHEDULING: u32 = 5;
const MAY_OVERLAP_PREVIOUS: u32 = 6;
const PROGRAMMATIC_EVENT: u32 = 7;
const PREFERRED_CLUSTER_DIMENSION: u32 = 11;
const COMPLETION_EVENT: u32 = 12;
const DEVICE_UPDATABLE: u32 = 13;
const CARVEOUT: u32 = 14;
const NVLINK_SCHEDULING: u32 = 16;
const PORTABLE_CLUSTER_MODE: u32 = 17;
const SHARED_MEMORY_MODE: u32 = 18;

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
    value: Value,
}

/// What a launch's attributes come to.
#[derive(Default)]
struct Wishes {
    manner: Manner,
    /// CUDA may reach these once the kernel has begun, and must by its end. Here that is when.
    events: Vec<Arc<Event>>,
}

impl Configuration {
    fn attributes(self) -> impl Iterator<Item = Result<Attribute>> {
        (0..self.attribute_count as usize).map(move |index| self.attributes.at(index))
    }

    fn wishes(self) -> Result<Wishes> {
        let mut wishes = Wishes::default();
        self.attributes().try_for_each(|it| wishes.add(it?))?;
        Ok(wishes)
    }

    /// How many blocks of this shape run at once on the whole device.
    fn resident_blocks(self, function: Handle<Function>) -> Result<u32> {
        let context = DefaultStream::Legacy.or(self.stream)?.context;
        let units = context.device.compute_units();
        let threads = self.shape.block.into_iter().fold(1, u32::saturating_mul);
        let threads = threads.try_into().unwrap_or(i32::MAX);
        let function = Function::resolve(function, || Ok(context))?;
        Ok(units * function.resident_blocks(threads, self.shape.dynamic_shared_bytes.into())?)
    }
}

impl Wishes {
    fn add(&mut self, Attribute { id, value, .. }: Attribute) -> Result {
        match (id, value) {
            (COOPERATIVE, [on, ..]) => self.manner.cooperative = on != 0,
            (SHARED_MEMORY_MODE, [mode, ..]) => {
                self.manner.shared_memory = SharedMemoryMode::of(mode)?;
            }
            (PROGRAMMATIC_EVENT | COMPLETION_EVENT, [low, high, ..]) => {
                let event = Handle::<Event>::new(u64::from(high) << 32 | u64::from(low));
                self.events.push(event.get()?);
            }
            // On 8.6 a cluster is one block.
            (CLUSTER_DIMENSION, [..=1, ..=1, ..=1, ..]) | (DEVICE_UPDATABLE, [0, ..]) => {}
            (CLUSTER_DIMENSION, _) => {
                log::unsupported("a cluster of several blocks");
                return Err(Error::InvalidClusterSize);
            }
            (DEVICE_UPDATABLE, _) => return Err(log::unsupported("a node that kernels update")),
            // Hints, and leave to do what is never done.
            (IGNORE | MAY_OVERLAP_PREVIOUS | PREFERRED_CLUSTER_DIMENSION, _) => {}
            (CLUSTER_SCHEDULING | PORTABLE_CLUSTER_MODE, [..=2, ..]) => {}
            (CARVEOUT, [..=100 | u32::MAX, ..]) | (NVLINK_SCHEDULING, [..=1, ..]) => {}
            _ => _ = attributes::checked(id, value)?,
        }
        Ok(())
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
        let arguments = Arguments { each, extra };
        default.with(stream, |stream| {
            stream.launch(function, shape, arguments, Manner::default())
        })
    }

    #[since(9000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuLaunchCooperativeKernel(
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
    ) {
        let shape = Shape {
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            dynamic_shared_bytes,
        };
        let manner = Manner {
            cooperative: true,
            ..Manner::default()
        };
        let extra = Pointer::NULL;
        let arguments = Arguments { each, extra };
        default.with(stream, |stream| {
            stream.launch(function, shape, arguments, manner)
        })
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
        default.with(how.stream, |stream| {
            let Wishes { manner, events } = how.wishes()?;
            stream.launch(function, how.shape, Arguments { each, extra }, manner)?;
            events.iter().try_for_each(|event| event.record(stream))
        })
    }

    #[since(11070 = "")]
    fn cuOccupancyMaxActiveClusters(
        count: Out<u32>,
        function: Handle<Function>,
        configuration: In<Configuration>,
    ) {
        let how = configuration.get()?;
        how.wishes()?;
        let is_size = |it: Result<Attribute>| it.is_ok_and(|it| it.id == CLUSTER_DIMENSION);
        if !how.attributes().any(is_size) {
            return Err(Error::InvalidClusterSize);
        }
        count.set(how.resident_blocks(function)?)
    }

    #[since(11070 = "")]
    fn cuOccupancyMaxPotentialClusterSize(
        blocks: Out<u32>,
        function: Handle<Function>,
        configuration: In<Configuration>,
    ) {
        blocks.set(configuration.get()?.resident_blocks(function)?.min(1))
    }
);
