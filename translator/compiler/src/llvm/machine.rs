//! What AMD's hardware offers to instructions: lanes, hidden arguments, atomics and fences.
//!
//! A wave has 64 lanes, filled in the order of thread indices. So its lower and upper halves are
//! two consecutive CUDA warps.

use std::fmt;

use super::{Builder, Ty, Value, value::Name};
use crate::{
    Form,
    abi::Hidden,
    ir::{Space, WARP_LANES},
};

const AXES: [&str; 3] = ["x", "y", "z"];
/// CUDA's largest grid.
const MAX_GRID: [u64; 3] = [i32::MAX as u64, 65535, 65535];

/// The threads that an atomic operation or a fence concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The wave.
    Wave,
    /// The block.
    Block,
    /// The GPU.
    Device,
    /// Other GPUs and the host too.
    System,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Wave => "wavefront",
            Self::Block => "workgroup",
            Self::Device => "agent",
            Self::System => "",
        };
        write!(f, "syncscope(\"{name}\")")
    }
}

/// A memory ordering, as in C++.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    /// Atomic, but unordered.
    Relaxed,
    /// Later accesses stay later.
    Acquire,
    /// Earlier accesses stay earlier.
    Release,
    /// Both of these.
    AcquireRelease,
    /// In one order for all threads.
    Sequential,
}

impl fmt::Display for Ordering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Relaxed => "monotonic",
            Self::Acquire => "acquire",
            Self::Release => "release",
            Self::AcquireRelease => "acq_rel",
            Self::Sequential => "seq_cst",
        })
    }
}

impl Builder<'_> {
    /// The kernel's argument buffer, which every function is handed.
    pub fn arguments(&self) -> Value {
        Value {
            ty: Ty::pointer(Space::Constant),
            name: Name::Fixed("%arguments"),
        }
    }

    /// The field of [`Hidden`] at this offset.
    pub fn hidden(&self, offset: usize, ty: Ty) -> Value {
        let offset = Ty::I64.constant(self.environment.hidden_offset + offset as u64);
        let field = self.offset(self.arguments(), offset);
        self.assign(
            ty,
            format_args!("load {ty}, {field}, !invariant.load !{{}}"),
        )
    }

    /// The thread's index in its block, along an axis.
    pub fn thread_index(&self, axis: usize) -> Value {
        self.call(&format!("amdgcn.workitem.id.{}", AXES[axis]), Ty::I32, &[])
    }

    fn workgroup_index(&self, axis: usize) -> Value {
        let index = self.call(&format!("amdgcn.workgroup.id.{}", AXES[axis]), Ty::I32, &[]);
        // With CUDA's limit known, widening the index takes no instruction.
        let within = self.icmp("ult", index, index.like(MAX_GRID[axis]));
        self.call("assume", Ty::VOID, &[within]);
        index
    }

    /// The block's index in CUDA's grid, along an axis.
    pub fn block_index(&self, axis: usize) -> Value {
        let index = self.workgroup_index(axis);
        match self.environment.form {
            Form::Whole => index,
            _ => self.add(index, self.hidden(Hidden::FIRST_BLOCK + 4 * axis, Ty::I32)),
        }
    }

    /// Whether this space is an ordinary range of device memory, with no aperture.
    fn is_in_memory(&self, space: Space) -> bool {
        space == Space::Shared && self.environment.form == Form::SharedInMemory
    }

    /// The pointer to an `i32` address in shared memory. It is a global one if that is not in LDS.
    pub fn shared(&self, address: Value) -> Value {
        if !self.is_in_memory(Space::Shared) {
            return self.cast("inttoptr", address, Ty::pointer(Space::Shared));
        }
        let start = self.window(Space::Shared);
        let start = self.cast("inttoptr", start, Ty::pointer(Space::Global));
        self.offset(start, self.resize(address, Ty::I64, false))
    }

    /// The shared or local address, as an `i64`, that a generic address in that space stands for.
    pub fn leave_window(&self, space: Space, mut address: Value) -> Value {
        if self.is_in_memory(space) {
            address = self.sub(address, self.window(space));
        }
        self.and(address, address.like(u32::MAX.into()))
    }

    /// Whether a generic address is in shared or in local memory.
    pub fn in_window(&self, space: Space, address: Value) -> Value {
        let start = self.window(space);
        if self.is_in_memory(space) {
            let size = self.resize(self.hidden(Hidden::SHARED_STRIDES, Ty::I32), Ty::I64, false);
            return self.icmp("ult", self.sub(address, start), size);
        }
        self.icmp("eq", self.and(address, address.like(u64::MAX << 32)), start)
    }

    /// The generic address at which shared or local memory starts.
    pub fn window(&self, space: Space) -> Value {
        if self.is_in_memory(space) {
            let offset = (0..AXES.len()).fold(Ty::I32.constant(0), |sum, axis| {
                let stride = self.hidden(Hidden::SHARED_STRIDES + 4 * axis, Ty::I32);
                self.add(sum, self.mul(self.workgroup_index(axis), stride))
            });
            let offset = self.resize(offset, Ty::I64, false);
            return self.add(self.hidden(Hidden::SHARED, Ty::I64), offset);
        }
        // Any address will do but null, which has a conversion of its own.
        let inside = Ty::pointer(space).constant(16);
        let generic = self.cast("addrspacecast", inside, Ty::pointer(Space::Generic));
        self.and(
            self.cast("ptrtoint", generic, Ty::I64),
            Ty::I64.constant(u64::MAX << 32),
        )
    }

    /// The thread's index in its wave.
    pub fn wave_lane(&self) -> Value {
        let all = Ty::I32.constant(u64::MAX);
        let low = self.call("amdgcn.mbcnt.lo", Ty::I32, &[all, all.like(0)]);
        self.call("amdgcn.mbcnt.hi", Ty::I32, &[all, low])
    }

    /// The thread's index in its warp.
    pub fn lane(&self) -> Value {
        self.and(self.wave_lane(), Ty::I32.constant(WARP_LANES - 1))
    }

    /// The index in the wave of the warp's first lane: 0 or 32.
    pub fn warp_start(&self) -> Value {
        self.and(self.wave_lane(), Ty::I32.constant(WARP_LANES))
    }

    /// The active lanes of the wave in which `condition` holds.
    pub fn wave_ballot(&self, condition: Value) -> Value {
        self.call("amdgcn.ballot.i64", Ty::I64, &[condition])
    }

    /// The active lanes of the warp in which `condition` holds.
    pub fn ballot(&self, condition: Value) -> Value {
        let start = self.resize(self.warp_start(), Ty::I64, false);
        self.resize(
            self.lshr(self.wave_ballot(condition), start),
            Ty::I32,
            false,
        )
    }

    /// The active lanes of the warp.
    pub fn active_lanes(&self) -> Value {
        self.ballot(Ty::I1.constant(1))
    }

    /// The `i32` that another active lane of the warp holds.
    pub fn shuffle(&self, value: Value, lane: Value) -> Value {
        let byte = self.shl(self.or(lane, self.warp_start()), lane.like(2));
        self.call("amdgcn.ds.bpermute", Ty::I32, &[byte, value])
    }

    /// A point that LLVM must not copy or move, so that all lanes that reach it do so together.
    /// It costs no instruction.
    pub fn converge(&self) {
        self.call("amdgcn.wave.barrier", Ty::VOID, &[]);
    }

    /// Waits for the other waves of the block that have not ended, and shares stores with them.
    pub fn block_barrier(&self) {
        self.fence(Scope::Block, Ordering::Release);
        self.call("amdgcn.s.barrier", Ty::VOID, &[]);
        self.fence(Scope::Block, Ordering::Acquire);
    }

    /// Lets other waves run for about 64 cycles.
    pub fn pause(&self) {
        self.call("amdgcn.s.sleep", Ty::VOID, &[Ty::I32.constant(1)]);
    }

    /// A fence.
    pub fn fence(&self, scope: Scope, ordering: Ordering) {
        self.line(format_args!("fence {scope} {ordering}"));
    }

    /// An atomic load of a scalar.
    pub fn atomic_load(&self, ty: Ty, pointer: Value, scope: Scope, ordering: Ordering) -> Value {
        let align = ty.bits() / 8;
        let access = format_args!("{pointer} {scope} {ordering}, align {align}");
        self.assign(ty, format_args!("load atomic {ty}, {access}"))
    }

    /// An `atomicrmw`. It returns the old value.
    pub fn atomic_update(
        &self,
        op: &str,
        [pointer, value]: [Value; 2],
        scope: Scope,
        ordering: Ordering,
    ) -> Value {
        // Kernels only ever see device memory, and callers see to subnormals themselves. Without
        // these promises LLVM falls back on loops.
        let promises = "!amdgpu.no.fine.grained.memory !{}, !amdgpu.ignore.denormal.mode !{}";
        let access = format_args!("{pointer}, {value} {scope} {ordering}");
        self.assign(
            value.ty,
            format_args!("atomicrmw {op} {access}, {promises}"),
        )
    }

    /// Compare-and-swap. It returns the old value.
    pub fn compare_and_swap(
        &self,
        [pointer, expected, new]: [Value; 3],
        scope: Scope,
        ordering: Ordering,
    ) -> Value {
        let on_failure = match ordering {
            Ordering::Release => Ordering::Relaxed,
            Ordering::AcquireRelease => Ordering::Acquire,
            other => other,
        };
        let orders = format_args!("{scope} {ordering} {on_failure}");
        let pair = self.assign(
            Ty::VOID,
            format_args!("cmpxchg {pointer}, {expected}, {new} {orders}"),
        );
        self.assign(
            new.ty,
            format_args!("extractvalue {{{}, i1}} {}, 0", new.ty, pair.name),
        )
    }
}
