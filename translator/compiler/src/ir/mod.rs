//! The typed IR: functions of basic blocks over PTX-like registers.
//!
//! Registers may be written many times; LLVM builds SSA form. Instructions have no guards. Passes
//! know an instruction only by its operands and its [`Meaning`], so they need no change when a
//! family of instructions is added.

mod graph;
mod liveness;
mod operation;

use std::{
    ops::{Index, IndexMut},
    rc::Rc,
};

pub use graph::{Graph, Loop};
pub use liveness::live_into;
pub use operation::{
    Access, Agreement, Arithmetic, Barrier, Denormals, Meaning, Operation, Relation, Source,
    WarpSync,
};
pub use telewarp_ptx::{Pos, Type};

use crate::Lowering;

macro_rules! index_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub usize);

        impl<T> Index<$name> for Vec<T> {
            type Output = T;

            fn index(&self, index: $name) -> &T {
                &self[index.0]
            }
        }

        impl<T> IndexMut<$name> for Vec<T> {
            fn index_mut(&mut self, index: $name) -> &mut T {
                &mut self[index.0]
            }
        }
    };
}

index_type! {
    /// An index into [`Function::registers`].
    Register
}
index_type! {
    /// An index into [`Function::slots`].
    SlotId
}
index_type! {
    /// An index into [`Function::blocks`].
    BlockId
}
index_type! {
    /// An index into [`Program::functions`].
    FunctionId
}

/// The block where every function starts.
pub const ENTRY: BlockId = BlockId(0);
/// The function that is launched.
pub const KERNEL: FunctionId = FunctionId(0);
/// The lanes of a CUDA warp.
pub const WARP_LANES: u64 = 32;

/// The width of a value of this type.
pub fn bits(ty: Type) -> u32 {
    if ty == Type::Pred {
        1
    } else {
        ty.size() as u32 * 8
    }
}

/// Whether values of this type are sign-extended.
pub fn is_signed(ty: Type) -> bool {
    matches!(ty, Type::S8 | Type::S16 | Type::S32 | Type::S64)
}

/// One kernel and the functions that it reaches.
#[derive(Debug)]
pub struct Program {
    /// The kernel, then its callees.
    pub functions: Vec<Function>,
    /// The size of the kernel's parameters.
    pub parameter_bytes: u32,
    /// What the kernel keeps in shared memory.
    pub shared: SharedLayout,
    /// How the warps of a wave are run.
    pub lowering: Lowering,
}

impl Program {
    /// The instructions of all functions.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.functions.iter().flat_map(Function::instructions)
    }

    /// The functions that calls from `caller` can lead to. It is among them only if it recurses.
    pub fn reached_from(&self, caller: FunctionId) -> Vec<bool> {
        let mut reached = vec![false; self.functions.len()];
        let mut pending = vec![caller];
        while let Some(function) = pending.pop() {
            for callee in self.functions[function]
                .instructions()
                .filter_map(Instruction::callee)
            {
                if !std::mem::replace(&mut reached[callee], true) {
                    pending.push(callee);
                }
            }
        }
        reached
    }
}

/// Shared memory: fixed offsets from 0, then the dynamic part.
#[derive(Clone, Copy, Debug, Default)]
pub struct SharedLayout {
    /// The end of the fixed part.
    end: u64,
    /// The strictest alignment that the dynamic part was declared with.
    pub dynamic_align: u64,
}

impl SharedLayout {
    /// Adds to the fixed part, and returns the offset of what was added.
    pub fn reserve(&mut self, size: u64, align: u64) -> u64 {
        let offset = self.end.checked_next_multiple_of(align).unwrap_or(u64::MAX);
        self.end = offset.saturating_add(size);
        offset
    }

    /// Where the dynamic part starts. Programs count on vector alignment without asking for it.
    pub fn dynamic_offset(mut self) -> u64 {
        self.reserve(0, self.dynamic_align.max(16))
    }
}

/// A kernel or a device function.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// Its name in the PTX.
    pub name: String,
    /// The type of each register.
    pub registers: Vec<Type>,
    /// Its memory that is private to a thread.
    pub slots: Vec<Slot>,
    /// The registers that a call fills.
    pub parameters: Vec<Register>,
    /// The registers that [`Terminator::Return`] hands back.
    pub results: Vec<Register>,
    /// Its code. Some blocks may be unreachable.
    pub blocks: Vec<Block>,
}

impl Function {
    /// Adds a register.
    pub fn register(&mut self, ty: Type) -> Register {
        self.registers.push(ty);
        Register(self.registers.len() - 1)
    }

    /// Adds an empty block.
    pub fn block(&mut self, pos: Pos, terminator: Terminator) -> BlockId {
        self.blocks.push(Block {
            instructions: Vec::new(),
            terminator,
            pos,
        });
        BlockId(self.blocks.len() - 1)
    }

    /// Removes one instruction and returns it, with a new block that holds whatever followed it.
    pub fn split(&mut self, block: BlockId, index: usize) -> (Instruction, BlockId) {
        let rest = self.block(
            self.blocks[block].pos,
            self.blocks[block].terminator.clone(),
        );
        self.blocks[rest].instructions = self.blocks[block].instructions.split_off(index + 1);
        let head = &mut self.blocks[block];
        let removed = head.instructions.remove(index);
        (head.pos, head.terminator) = (removed.pos, Terminator::Jump(rest));
        (removed, rest)
    }

    /// An instruction that copies into the whole of a register.
    pub fn copy(&self, pos: Pos, to: Register, from: impl Into<Operand>) -> Instruction {
        let ty = self.registers[to];
        Instruction::copy(pos, Output::new(to, ty), Input::value(from, ty))
    }

    /// The instructions of all blocks.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.blocks.iter().flat_map(|block| &block.instructions)
    }
}

/// A `.local` variable, or a `.param` variable that is not a kernel's.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// Its size in bytes.
    pub size: u64,
    /// Its alignment in bytes.
    pub align: u64,
}

/// Straight-line code.
#[derive(Clone, Debug)]
pub struct Block {
    /// What it does.
    pub instructions: Vec<Instruction>,
    /// Where it goes.
    pub terminator: Terminator,
    /// Where the terminator comes from.
    pub pos: Pos,
}

/// The end of a block.
#[derive(Clone, Debug)]
pub enum Terminator {
    /// Goes on elsewhere.
    Jump(BlockId),
    /// Goes to the first block if the predicate holds, and else to the second.
    Branch(Register, [BlockId; 2]),
    /// Goes to the block listed with the register's value, and else to the last.
    Switch(Register, Vec<(u64, BlockId)>, BlockId),
    /// Returns from a device function.
    Return,
    /// Ends the thread.
    Exit,
    /// Aborts the launch.
    Trap,
}

impl Terminator {
    /// The register that picks the successor.
    pub fn condition(&self) -> Option<Register> {
        match self {
            Self::Branch(condition, _) | Self::Switch(condition, ..) => Some(*condition),
            _ => None,
        }
    }

    /// The blocks that may follow.
    pub fn successors(&self) -> Vec<BlockId> {
        let mut all = Vec::new();
        self.clone().retarget(|target| {
            all.push(target);
            target
        });
        all
    }

    /// Replaces each successor.
    pub fn retarget(&mut self, mut map: impl FnMut(BlockId) -> BlockId) {
        match self {
            Self::Jump(target) => *target = map(*target),
            Self::Branch(_, targets) => *targets = targets.map(map),
            Self::Switch(_, cases, default) => {
                cases
                    .iter_mut()
                    .for_each(|(_, target)| *target = map(*target));
                *default = map(*default);
            }
            Self::Return | Self::Exit | Self::Trap => {}
        }
    }
}

/// An operation and its operands. All inputs are read before any output is written.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// The PTX that it comes from.
    pub pos: Pos,
    /// What it does.
    pub op: Op,
    /// What it writes.
    pub outputs: Vec<Output>,
    /// What it reads.
    pub inputs: Vec<Input>,
}

/// What an instruction does.
#[derive(Clone, Debug)]
pub enum Op {
    /// Copies its input.
    Copy,
    /// Calls a function. Indirect calls have become switches over direct ones.
    Call(FunctionId),
    /// Anything else.
    Family(Rc<dyn Operation>),
}

impl Instruction {
    /// An instruction of some family.
    pub fn new(pos: Pos, op: impl Operation, outputs: Vec<Output>, inputs: Vec<Input>) -> Self {
        Self {
            pos,
            op: Op::Family(Rc::new(op)),
            outputs,
            inputs,
        }
    }

    /// A copy.
    pub fn copy(pos: Pos, to: Output, from: Input) -> Self {
        Self {
            pos,
            op: Op::Copy,
            outputs: vec![to],
            inputs: vec![from],
        }
    }

    /// What passes may assume of it.
    pub fn meaning(&self) -> Meaning {
        match &self.op {
            Op::Copy => Meaning::Arithmetic(Arithmetic::Copy),
            Op::Call(_) => Meaning::Call,
            Op::Family(operation) => operation.meaning(),
        }
    }

    /// The function that it calls.
    pub fn callee(&self) -> Option<FunctionId> {
        if let Op::Call(callee) = self.op {
            Some(callee)
        } else {
            None
        }
    }

    /// The registers that it reads.
    pub fn reads(&self) -> impl Iterator<Item = Register> {
        self.inputs
            .iter()
            .filter_map(|input| input.operand.register)
    }

    /// The registers that it writes.
    pub fn writes(&self) -> impl Iterator<Item = Register> {
        self.outputs.iter().filter_map(|output| output.register)
    }

    /// The spaces that its addresses point into.
    pub fn spaces(&self) -> impl Iterator<Item = Space> {
        self.inputs.iter().filter_map(|input| match input.role {
            Role::Address(space) => Some(space),
            Role::Value(_) => None,
        })
    }
}

/// Where a result goes. A wider register gets it extended as its type says.
#[derive(Clone, Copy, Debug)]
pub struct Output {
    /// The register, unless the result is discarded.
    pub register: Option<Register>,
    /// The type of the result.
    pub ty: Type,
}

impl Output {
    /// A result that is kept.
    pub fn new(register: Register, ty: Type) -> Self {
        Self {
            register: Some(register),
            ty,
        }
    }
}

/// An operand, and what an operation gets it as.
#[derive(Clone, Copy, Debug)]
pub struct Input {
    /// Its bits.
    pub operand: Operand,
    /// Their interpretation.
    pub role: Role,
}

impl Input {
    /// An input that is not an address.
    pub fn value(operand: impl Into<Operand>, ty: Type) -> Self {
        Self {
            operand: operand.into(),
            role: Role::Value(ty),
        }
    }

    /// An address.
    pub fn address(operand: impl Into<Operand>, space: Space) -> Self {
        Self {
            operand: operand.into(),
            role: Role::Address(space),
        }
    }

    /// The type that holds all of its bits.
    pub fn ty(&self) -> Type {
        match self.role {
            Role::Value(ty) => ty,
            Role::Address(_) => Type::U64,
        }
    }
}

/// What an operation gets an operand as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A value, cut or zero-extended to this type.
    Value(Type),
    /// A pointer. Passes may narrow its space, so operations take that from the pointer's type.
    Address(Space),
}

/// An address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// Any of the others.
    Generic,
    /// Device memory.
    Global,
    /// Device memory that no thread writes: `.const`, and a kernel's parameters.
    Constant,
    /// A block's memory, with 32-bit addresses.
    Shared,
    /// A thread's memory, with 32-bit addresses.
    Local,
}

/// The sum of an address, a register and a constant, of which the first two may be absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operand {
    /// An address that is not known until the code is emitted or run.
    pub base: Option<Base>,
    /// A register.
    pub register: Option<Register>,
    /// The bits of an immediate, or an offset.
    pub constant: u64,
}

impl Operand {
    /// The register, if the operand is nothing more.
    pub fn as_register(self) -> Option<Register> {
        self.register
            .filter(|_| self.base.is_none() && self.constant == 0)
    }

    /// The operand with a constant added.
    pub fn plus(self, offset: u64) -> Self {
        Self {
            constant: self.constant.wrapping_add(offset),
            ..self
        }
    }
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self {
            register: Some(register),
            ..Self::default()
        }
    }
}

impl From<Base> for Operand {
    fn from(base: Base) -> Self {
        Self {
            base: Some(base),
            ..Self::default()
        }
    }
}

impl From<u64> for Operand {
    fn from(constant: u64) -> Self {
        Self {
            constant,
            ..Self::default()
        }
    }
}

/// A symbolic address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// The module's block of variables.
    Variables,
    /// The kernel's parameters.
    Parameters,
    /// Dynamic shared memory, in [`Space::Shared`].
    DynamicShared,
    /// A slot, in [`Space::Local`].
    Slot(SlotId),
    /// A slot, in [`Space::Generic`].
    GenericSlot(SlotId),
    /// Where [`Space::Shared`] or [`Space::Local`] starts in [`Space::Generic`].
    Window(Space),
}
