//! The contract between a family of instructions and the rest of the translator.

use std::fmt::Debug;

use crate::llvm::{Builder, Value};

/// A decoded instruction without its operands.
///
/// The `Debug` form must show everything that the emitted code depends on: lanes that wait at
/// warp instructions meet if, and only if, those forms are equal.
pub trait Operation: Debug + 'static {
    /// What passes may assume. The lockstep proof is only as sound as this answer.
    fn meaning(&self) -> Meaning;

    /// Emits the code, and returns one value for each output.
    fn emit(&self, b: &Builder, inputs: &[Value]) -> Vec<Value>;

    /// What the emitted code needs of f32 subnormals, if the hardware's mode would show in it.
    fn denormals(&self) -> Option<Denormals> {
        None
    }

    /// Whether its output is an f32 from 0 to 1, whatever its inputs are.
    fn gives_fraction(&self) -> bool {
        false
    }
}

/// The treatment of f32 subnormals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denormals {
    /// As IEEE 754 says.
    Keep,
    /// As zeros of the same sign: `.ftz`.
    Flush,
}

/// An operation as passes see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// Its outputs depend on its inputs alone, and it has no effect.
    Pure,
    /// It is pure, and simple enough to reason about.
    Arithmetic(Arithmetic),
    /// It tells the thread where or when it runs.
    Source(Source),
    /// It touches memory, through its address inputs.
    Access(Access),
    /// It orders memory accesses, so that a plain load near it may see other threads' stores.
    Fence,
    /// It waits for other lanes of the warp.
    Warp(WarpSync),
    /// It is a barrier of the block.
    Barrier(Barrier),
    /// It has an effect that no thread can wait for, such as printing. It may read any memory.
    Service,
    /// It calls a function.
    Call,
}

impl Meaning {
    /// Whether a lane may have to wait in this operation.
    pub fn synchronises(self) -> bool {
        matches!(self, Self::Warp(_) | Self::Barrier(_))
    }

    /// Whether repeating this operation can show what another thread has done meanwhile.
    pub fn observes(self) -> bool {
        matches!(
            self,
            Self::Fence | Self::Access(Access::Observe | Access::Update | Access::Swap)
        )
    }

    /// Whether it may change memory.
    pub fn writes(self) -> bool {
        matches!(
            self,
            Self::Call | Self::Access(Access::Store | Access::Update | Access::Swap)
        )
    }
}

/// Wrapping integer operations, on the inputs in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// `a`, with every bit kept.
    Copy,
    /// `a`, cut or extended.
    Resize,
    /// `a + b`
    Add,
    /// `a - b`
    Subtract,
    /// `a * b`, low or wide.
    Multiply,
    /// `a * b + c`, low or wide.
    MultiplyAdd,
    /// `a / b`
    Divide,
    /// `a << b`
    ShiftLeft,
    /// `a >> b`
    ShiftRight,
    /// `a & b`
    And,
    /// `a | b`
    Or,
    /// `c ? a : b`
    Select,
    /// Compares `a` with `b`.
    Compare(Relation),
    /// The shared or local address that the generic address `a` stands for.
    LeaveWindow,
}

/// How two numbers may compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// `==`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

/// What a special register holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The thread's index along x.
    Column,
    /// The thread's index along y or z.
    Row,
    /// The block's extent along x.
    Width,
    /// The block's extent along y or z.
    Height,
    /// Something else that a whole block agrees on.
    Block,
    /// Something that a whole warp agrees on.
    Warp,
    /// The thread's index in its warp.
    Lane,
    /// The lanes of the warp that run this instruction together.
    ActiveMask,
    /// Anything.
    Unknown,
}

/// What a memory instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// An ordinary load: its outputs are the consecutive values at its one input.
    Load,
    /// A store of any ordering, or a reduction.
    Store,
    /// A volatile or atomic load.
    Observe,
    /// An atomic read, change and write.
    Update,
    /// Compare-and-swap, with the inputs address, expected and new.
    Swap,
}

/// An instruction that the named lanes of a warp run together.
///
/// Its code runs with all named lanes that have not exited active. Other lanes may be active too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WarpSync {
    /// Whether the last input names the lanes. If not, the whole warp takes part.
    pub masked: bool,
    /// Whether the lanes see each other's earlier stores afterwards.
    pub orders_memory: bool,
    /// When the lanes get equal results.
    pub agreement: Agreement,
}

/// When the lanes that run a warp instruction together get equal results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agreement {
    /// Not that we know.
    Never,
    /// Always.
    Always,
    /// For `shfl.idx`: if the second input is the same in all, and the third spans the warp.
    SameSource,
}

/// A barrier. Its inputs are its number, a thread count and a predicate. Its output, if it has
/// one, counts the threads whose predicate held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Barrier {
    /// Whether the thread count is given. If not, it is the whole block.
    pub counted: bool,
    /// Whether the thread waits, or only announces itself.
    pub waits: bool,
}
