//! Turns the syntax tree of one kernel, and of the functions that it reaches, into the IR.
//!
//! Every modifier and operand of an instruction is consumed by its family, or else the instruction
//! is refused.

mod calls;
mod context;
mod control;
mod decoder;
mod function;
mod names;
mod operands;

use std::collections::HashMap;

pub use decoder::Decoder;
use telewarp_ptx::{self as ptx, Module, Pos};

use crate::{
    Lowering, Result,
    ir::{FunctionId, Program, SharedLayout},
};

/// What the functions of a program share while they are built.
struct Linker<'m> {
    module: &'m Module,
    /// The functions found so far, in the order of their [`FunctionId`]s.
    functions: Vec<ptx::FunctionId>,
    ids: HashMap<ptx::FunctionId, FunctionId>,
    shared: SharedLayout,
    shared_offsets: HashMap<SharedKey, u64>,
}

/// Names something in shared memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SharedKey {
    /// A variable, by its declaration.
    Declared(Pos),
    /// Space that a family of instructions needs for itself.
    Internal(&'static str),
}

impl Linker<'_> {
    /// Adds a function to the program, unless it is there.
    fn link(&mut self, function: ptx::FunctionId) -> FunctionId {
        *self.ids.entry(function).or_insert_with(|| {
            self.functions.push(function);
            FunctionId(self.functions.len() - 1)
        })
    }

    /// The offset of something in shared memory, which it gets when it is first used.
    fn shared_offset(&mut self, key: SharedKey, size: u64, align: u64) -> u64 {
        *self
            .shared_offsets
            .entry(key)
            .or_insert_with(|| self.shared.reserve(size, align))
    }
}

/// Builds the IR of a kernel.
pub fn build(module: &Module, kernel: &ptx::Kernel) -> Result<Program> {
    let mut linker = Linker {
        module,
        functions: Vec::new(),
        ids: HashMap::new(),
        shared: SharedLayout::default(),
        shared_offsets: HashMap::new(),
    };
    linker.link(kernel.function);
    let mut functions = Vec::new();
    while let Some(&next) = linker.functions.get(functions.len()) {
        let launched = functions.is_empty().then_some(kernel);
        functions.push(function::build(&mut linker, &module[next], launched)?);
    }
    Ok(Program {
        functions,
        parameter_bytes: kernel.param_bytes,
        shared: linker.shared,
        lowering: Lowering::Lockstep,
    })
}
