//! The structures that describe nodes, to and from their [`Work`].

use std::sync::Arc;

use telewarp_shim::context::{self, Context};
use telewarp_shim::device::Ordinal;
use telewarp_shim::event::Event;
use telewarp_shim::graph::work::{Description, Kind, Work};
use telewarp_shim::graph::{Dependency, Graph, KernelCall};
use telewarp_shim::host::Pointer;
use telewarp_shim::launch::{Arguments, Shape};
use telewarp_shim::memory::copy::{Filling, Side};
use telewarp_shim::module::{Function, Kernel};
use telewarp_shim::stream::values::{self, Batch};
use telewarp_shim::{Address, Error, Handle, Result, log};

use crate::abi::{In, Out};
use crate::api::copy::pitched::Copy3D;

pub type HostFunction = Option<extern "C" fn(usize)>;

/// Where a new node goes. Work for a node that exists has no place.
pub type Place<'a> = Option<(&'a Graph, &'a [Dependency])>;

/// A description of one kind of node.
pub trait Parameters: Copy {
    /// The work that it describes, once checked.
    fn work(self, place: Place) -> Result<Work>;

    /// The description of work of its kind.
    fn of(work: &Work) -> Result<Self>;
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FunctionLaunch {
    function: Handle<Function>,
    shape: Shape,
    each: Pointer,
    extra: Pointer,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2` and `_v3`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelLaunch {
    launch: FunctionLaunch,
    kernel: Handle<Kernel>,
    context: Handle<Context>,
}

impl Parameters for FunctionLaunch {
    fn work(self, place: Place) -> Result<Work> {
        let newer = KernelLaunch {
            launch: self,
            kernel: Handle::NULL,
            context: Handle::NULL,
        };
        newer.work(place)
    }

    fn of(work: &Work) -> Result<Self> {
        Ok(KernelLaunch::of(work)?.launch)
    }
}

impl Parameters for KernelLaunch {
    fn work(self, _: Place) -> Result<Work> {
        let (each, extra) = (self.launch.each, self.launch.extra);
        let (code, shape) = ((self.launch.function, self.kernel), self.launch.shape);
        KernelCall::work(code, self.context, shape, Arguments { each, extra })
    }

    fn of(work: &Work) -> Result<Self> {
        let call = match work {
            Work::Kernel(call) => call,
            Work::Opaque(_) | Work::Meeting(_) => {
                return Err(log::unsupported("reading a captured library call"));
            }
            _ => return Err(Error::InvalidValue),
        };
        Ok(Self {
            launch: FunctionLaunch {
                function: call.function.handle(),
                shape: call.shape,
                each: call.pointers(),
                extra: Pointer::NULL,
            },
            kernel: call.function.kernel.handle(),
            context: call.function.module.context.handle(),
        })
    }
}

/// `CUDA_MEMCPY_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copying {
    flags: [u32; 2],
    pub context: Handle<Context>,
    pub copy: Copy3D,
}

impl Copying {
    pub fn new(copy: Copy3D, context: Handle<Context>) -> Self {
        Self {
            flags: [0; 2],
            context,
            copy,
        }
    }
}

impl Parameters for Copying {
    fn work(self, _: Place) -> Result<Work> {
        if self.flags != [0; 2] {
            return Err(Error::InvalidValue);
        }
        let context = context::given_or_current(self.context)?;
        Work::copy(context, self.copy.transfer()?, Some(Arc::new(self.copy)))
    }

    fn of(work: &Work) -> Result<Self> {
        const UNIFIED: u64 = 4;
        let Work::Copy(context, copy, description) = work else {
            return Err(Error::InvalidValue);
        };
        let side = |Side { start, pitch, .. }: Side| {
            let rows = pitch.slice.checked_div(pitch.row).unwrap_or(0);
            [
                0,
                0,
                0,
                0,
                UNIFIED,
                0,
                start.address().0,
                0,
                0,
                pitch.row,
                rows,
            ]
        };
        let size = [copy.extent.row_bytes, copy.extent.rows, copy.extent.slices];
        #[repr(C)]
        struct Words([[u64; 11]; 2], [u64; 3]);
        let words = Words([side(copy.from), side(copy.to)], size);
        // SAFETY: this is the layout of `CUDA_MEMCPY3D`, whose fields are all numbers.
        let captured = unsafe { std::mem::transmute::<Words, Copy3D>(words) };
        let copy = given(description).unwrap_or(captured);
        Ok(Self::new(copy, context.handle()))
    }
}

fn given<T: Copy + 'static>(description: &Option<Description>) -> Option<T> {
    description.as_ref()?.downcast_ref().copied()
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pattern {
    start: Pointer,
    pitch: u64,
    value: u32,
    element_bytes: u32,
    row_elements: u64,
    rows: u64,
}

/// `CUDA_MEMSET_NODE_PARAMS_v2`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Setting(pub Pattern, pub Handle<Context>);

impl Parameters for Setting {
    fn work(self, _: Place) -> Result<Work> {
        let Self(it, context) = self;
        let row = match it.element_bytes {
            _ if it.row_elements == 0 || it.rows == 0 => return Err(Error::InvalidValue),
            1 => Filling::new(it.start, it.value as u8, it.row_elements),
            2 => Filling::new(it.start, it.value as u16, it.row_elements),
            4 => Filling::new(it.start, it.value, it.row_elements),
            _ => return Err(Error::InvalidValue),
        };
        let context = context::given_or_current(context)?;
        Work::fill(context, row.rows(it.rows, it.pitch))
    }

    fn of(work: &Work) -> Result<Self> {
        let Work::Fill(context, fill) = work else {
            return Err(Error::InvalidValue);
        };
        let pattern = Pattern {
            start: fill.start,
            pitch: fill.pitch,
            value: fill.value,
            element_bytes: fill.element_bytes.into(),
            row_elements: fill.row_elements,
            rows: fill.rows,
        };
        Ok(Self(pattern, context.handle()))
    }
}

/// `CUDA_HOST_NODE_PARAMS`, and the start of `_v2`, whose other fields only tune the wait.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HostCall(HostFunction, usize);

impl Parameters for HostCall {
    fn work(self, _: Place) -> Result<Work> {
        Ok(Work::Host(self.0.ok_or(Error::InvalidValue)?, self.1))
    }

    fn of(work: &Work) -> Result<Self> {
        match *work {
            Work::Host(function, data) => Ok(Self(Some(function), data)),
            _ => Err(Error::InvalidValue),
        }
    }
}

/// `CUDA_CHILD_GRAPH_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Child {
    pub graph: Handle<Graph>,
    ownership: i32,
}

impl Child {
    const CLONED: i32 = 0;
    const MOVED: i32 = 1;
    /// What a query reports, so that its result is not used to make a node by mistake.
    const UNUSABLE: i32 = -1;

    pub fn cloned(graph: Handle<Graph>) -> Self {
        let ownership = Self::CLONED;
        Self { graph, ownership }
    }

    /// For an executable, which takes what it needs and neither clones nor owns the graph.
    pub fn lent(graph: Handle<Graph>) -> Self {
        let ownership = Self::MOVED;
        Self { graph, ownership }
    }
}

impl Parameters for Child {
    fn work(self, _: Place) -> Result<Work> {
        match self.ownership {
            Self::CLONED => Ok(Work::Child(self.graph.get()?.duplicate()?)),
            Self::MOVED => Ok(Work::Child(self.graph.get()?)),
            _ => Err(Error::InvalidValue),
        }
    }

    fn of(work: &Work) -> Result<Self> {
        let Work::Child(graph) = work else {
            return Err(Error::InvalidValue);
        };
        let (graph, ownership) = (graph.handle(), Self::UNUSABLE);
        Ok(Self { graph, ownership })
    }
}

/// `CUDA_EVENT_RECORD_NODE_PARAMS` and `CUDA_EVENT_WAIT_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EventUse<const RECORDS: bool>(pub Handle<Event>);

pub type Recording = EventUse<true>;
pub type Waiting = EventUse<false>;

impl<const RECORDS: bool> Parameters for EventUse<RECORDS> {
    fn work(self, _: Place) -> Result<Work> {
        self.0.get().map_err(|_| Error::InvalidValue)?;
        Ok(if RECORDS { Work::Record } else { Work::Wait }(self.0))
    }

    fn of(work: &Work) -> Result<Self> {
        match (work, RECORDS) {
            (Work::Record(event), true) | (Work::Wait(event), false) => Ok(Self(*event)),
            _ => Err(Error::InvalidValue),
        }
    }
}

/// `CUmemAccessDesc`. Every device of a node can reach a graph's memory, asked for or not.
#[derive(Clone, Copy)]
#[repr(C)]
struct Access {
    location: Location,
    flags: u32,
}

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Location(u32, Ordinal);

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Allocation {
    kind: u32,
    handle_types: u32,
    location: Location,
    other_properties: [u64; 9],
    accesses: In<Access>,
    access_count: usize,
    bytes: u64,
    start: Address,
}

impl Allocation {
    const PINNED: u32 = 1;
    const ON_DEVICE: u32 = 1;

    /// Tells the program the address that its new node has.
    pub fn report(asked: In<Self>, work: &Work) -> Result {
        let (start, rest) = (Self::of(work)?.start, asked.get()?);
        asked.rewrite(0).set(Self { start, ..rest })
    }
}

impl Parameters for Allocation {
    fn work(self, place: Place) -> Result<Work> {
        let device = |location| match location {
            Location(Self::ON_DEVICE, ordinal) => ordinal.get().map_err(|_| Error::InvalidValue),
            _ => Err(Error::InvalidValue),
        };
        let (Some((graph, after)), Self::PINNED, 0) = (place, self.kind, self.handle_types) else {
            return Err(Error::InvalidValue);
        };
        let own = device(self.location)?;
        let accesses = (0..self.access_count).map(|index| self.accesses.at(index));
        let accesses = accesses.collect::<Result<Vec<_>>>()?;
        for access in &accesses {
            let other = device(access.location)?;
            if other.ordinal.0 != own.ordinal.0 && !other.can_reach(own) {
                return Err(Error::InvalidValue);
            }
        }
        graph.allocation(after, own, self.bytes, Some(Arc::new(accesses)))
    }

    fn of(work: &Work) -> Result<Self> {
        let Work::Allocate(block, bytes, description) = work else {
            return Err(Error::InvalidValue);
        };
        let accesses = (description.as_ref()).and_then(|it| it.downcast_ref::<Vec<Access>>());
        let accesses = accesses.map_or(&[][..], Vec::as_slice);
        Ok(Self {
            kind: Self::PINNED,
            handle_types: 0,
            location: Location(Self::ON_DEVICE, block.device().ordinal),
            other_properties: [0; 9],
            accesses: In::lent(accesses),
            access_count: accesses.len(),
            bytes: *bytes,
            start: block.start(),
        })
    }
}

/// `CUDA_MEM_FREE_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Release(pub Address);

impl Parameters for Release {
    fn work(self, place: Place) -> Result<Work> {
        place.ok_or(Error::InvalidValue)?.0.release(self.0)
    }

    fn of(work: &Work) -> Result<Self> {
        match work {
            Work::Free(block) => Ok(Self(block.start())),
            _ => Err(Error::InvalidValue),
        }
    }
}

/// `CUDA_BATCH_MEM_OP_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Operations {
    context: Handle<Context>,
    count: u32,
    each: In<values::Parameters>,
    flags: u32,
}

impl Parameters for Operations {
    fn work(self, _: Place) -> Result<Work> {
        if self.flags != 0 || self.count as usize > values::MOST {
            return Err(Error::InvalidValue);
        }
        let each = (0..self.count as usize).map(|index| self.each.at(index));
        let batch = Batch::new(&each.collect::<Result<Vec<_>>>()?)?;
        let context = context::given_or_current(self.context)?;
        Ok(Work::Operations(context, batch.into()))
    }

    fn of(work: &Work) -> Result<Self> {
        let Work::Operations(context, batch) = work else {
            return Err(Error::InvalidValue);
        };
        Ok(Self {
            context: context.handle(),
            count: batch.parameters().len() as u32,
            each: In::lent(batch.parameters()),
            flags: 0,
        })
    }
}

/// `CUDA_CONDITIONAL_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Branching {
    handle: Address,
    kind: u32,
    count: u32,
    bodies: In<Handle<Graph>>,
    context: Handle<Context>,
}

impl Parameters for Branching {
    fn work(self, place: Place) -> Result<Work> {
        let context = context::given_or_current(self.context)?;
        let (graph, _) = place.ok_or(Error::InvalidValue)?;
        graph.conditional(self.handle, &context, self.kind, self.count)
    }

    fn of(work: &Work) -> Result<Self> {
        let Work::Conditional(it) = work else {
            return Err(Error::InvalidValue);
        };
        Ok(Self {
            handle: it.condition.address(),
            kind: it.rule.0.into(),
            count: it.handles.len() as u32,
            bodies: In::lent(&it.handles),
            context: it.condition.context().handle(),
        })
    }
}

/// An empty node has none.
impl Parameters for () {
    fn work(self, _: Place) -> Result<Work> {
        Ok(Work::Empty)
    }

    fn of(_: &Work) -> Result<Self> {
        Ok(())
    }
}

/// `CUgraphNodeParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tagged {
    kind: u32,
    reserved: [u32; 3],
    content: [u64; 29],
    reserved_end: u64,
}

impl Tagged {
    fn read<P: Parameters>(&self) -> P {
        const { assert!(size_of::<P>() <= size_of::<[u64; 29]>()) };
        // SAFETY: it fits, any bits are valid in parameters, and the tag says that these are a `P`.
        unsafe { self.content.as_ptr().cast::<P>().read_unaligned() }
    }

    /// Writes through the program's pointer, because parameters have padding.
    fn write<P: Parameters>(place: Out<Self>, kind: Kind, parameters: P) -> Result {
        #[repr(C)]
        struct Start<P>([u32; 4], P);
        place.set(Self {
            kind: 0,
            reserved: [0; 3],
            content: [0; 29],
            reserved_end: 0,
        })?;
        place.start().set(Start([kind as u32, 0, 0, 0], parameters))
    }

    /// The work that it describes for a node of an executable.
    pub fn work_for_executable(self) -> Result<Work> {
        if self.kind == Kind::Child as u32 {
            return Child::lent(self.read::<Child>().graph).work(None);
        }
        self.work(None)
    }

    /// Tells the program the address or the bodies that its new node has.
    pub fn report(asked: In<Self>, work: &Work) -> Result {
        let place = asked.rewrite(0);
        match work {
            Work::Allocate(block, ..) => {
                let (start, rest) = (block.start(), asked.get()?.read());
                Self::write(place, work.kind(), Allocation { start, ..rest })
            }
            Work::Conditional(_) => Self::describe(place, work),
            _ => Ok(()),
        }
    }
}

macro_rules! kinds {
    ($($kind:ident => $parameters:ty,)*) => {
        impl Tagged {
            /// The work that it describes, once checked.
            pub fn work(self, place: Place) -> Result<Work> {
                /// Semaphores, batches of copies, and other engines.
                const OTHERS: [u32; 5] = [8, 9, 14, 17, 18];
                match self.kind {
                    _ if self.reserved != [0; 3] || self.reserved_end != 0 => {
                        Err(Error::InvalidValue)
                    }
                    $(kind if kind == Kind::$kind as u32 => {
                        self.read::<$parameters>().work(place)
                    })*
                    kind if OTHERS.contains(&kind) => {
                        Err(log::unsupported(format_args!("a graph node of type {kind}")))
                    }
                    _ => Err(Error::InvalidValue),
                }
            }

            /// Writes the description of some work.
            pub fn describe(place: Out<Self>, work: &Work) -> Result {
                match work.kind() {
                    $(Kind::$kind => Self::write(place, Kind::$kind, <$parameters>::of(work)?),)*
                }
            }
        }
    };
}

kinds! {
    Kernel => KernelLaunch,
    Copy => Copying,
    Fill => Setting,
    Host => HostCall,
    Child => Child,
    Empty => (),
    Wait => Waiting,
    Record => Recording,
    Allocate => Allocation,
    Free => Release,
    Operations => Operations,
    Conditional => Branching,
}
