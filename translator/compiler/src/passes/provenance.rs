//! Recovers what addresses point into, which PTX's integer arithmetic hides from LLVM.
//!
//! A register that only ever holds one [`Base`] plus offsets is made to hold just the offsets, and
//! its readers add the base. So accesses name their slot or space, and LLVM can keep local arrays
//! in registers and turn generic accesses into shared ones.

use super::Context;
use crate::{
    Result,
    ir::{
        self, Arithmetic, Base, Function, Input, Instruction, Meaning, Op, Operand, Output,
        Program, Register, Role, Space, Type,
    },
};

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// No write has been seen.
    Unwritten,
    /// It owes nothing to a base that we follow.
    Plain,
    Based(Base),
    Mixed,
}

impl Origin {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unwritten, one) | (one, Self::Unwritten) => one,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unwritten, _) | (_, Self::Unwritten) => Self::Unwritten,
            (Self::Plain, one) | (one, Self::Plain) => one,
            (Self::Based(Base::Window(Space::Local)), Self::Based(Base::Slot(slot))) => {
                Self::Based(Base::GenericSlot(slot))
            }
            _ => Self::Mixed,
        }
    }
}

pub fn run(program: &mut Program, _: &Context) -> Result<()> {
    program.functions.iter_mut().for_each(rebase);

    // If no address in a window is ever formed, generic addresses can only be global ones.
    let blocks = program
        .functions
        .iter_mut()
        .flat_map(|function| &mut function.blocks);
    let inputs: Vec<_> = blocks
        .flat_map(|b| &mut b.instructions)
        .flat_map(|i| &mut i.inputs)
        .collect();
    let in_window = |input: &&mut Input| {
        matches!(
            input.operand.base,
            Some(Base::Window(_) | Base::GenericSlot(_))
        )
    };
    if !inputs.iter().any(in_window) {
        let generic = inputs
            .into_iter()
            .filter(|input| input.role == Role::Address(Space::Generic));
        generic.for_each(|input| input.role = Role::Address(Space::Global));
    }
    Ok(())
}

fn origin(origins: &[Origin], operand: Operand) -> Origin {
    let register = operand
        .register
        .map_or(Origin::Plain, |register| origins[register.0]);
    match operand.base {
        None | Some(Base::Variables | Base::DynamicShared) => register,
        Some(base) => Origin::Based(base).plus(register),
    }
}

fn result(origins: &[Origin], function: &Function, instruction: &Instruction) -> Origin {
    let x = |index: usize| origin(origins, instruction.inputs[index].operand);
    let opaque = |index| {
        if matches!(x(index), Origin::Based(_) | Origin::Mixed) {
            Origin::Mixed
        } else {
            Origin::Plain
        }
    };
    let any = || {
        (0..instruction.inputs.len())
            .map(opaque)
            .fold(Origin::Plain, Origin::plus)
    };
    let Meaning::Arithmetic(op) = instruction.meaning() else {
        return if instruction.meaning() == Meaning::Pure {
            any()
        } else {
            Origin::Plain
        };
    };
    let is_address = |ty| ir::bits(ty) == 64 && ty != Type::F64;
    let whole = |output: &Output| {
        is_address(output.ty)
            && output
                .register
                .is_some_and(|r| is_address(function.registers[r]))
    };
    match op {
        Arithmetic::Compare(_) => Origin::Plain,
        _ if !instruction.outputs.iter().all(whole) => any(),
        Arithmetic::Copy => x(0),
        Arithmetic::Add => x(0).plus(x(1)),
        Arithmetic::Subtract => x(0).plus(opaque(1)),
        Arithmetic::MultiplyAdd => x(2).plus(opaque(0)).plus(opaque(1)),
        Arithmetic::Select => x(0).join(x(1)),
        Arithmetic::LeaveWindow => match x(0) {
            Origin::Based(Base::GenericSlot(slot)) => Origin::Based(Base::Slot(slot)),
            Origin::Unwritten => Origin::Unwritten,
            _ => any(),
        },
        _ => any(),
    }
}

fn origins(function: &Function) -> Vec<Origin> {
    let mut origins = vec![Origin::Unwritten; function.registers.len()];
    function
        .parameters
        .iter()
        .for_each(|&parameter| origins[parameter] = Origin::Plain);
    function
        .results
        .iter()
        .for_each(|&result| origins[result] = Origin::Mixed);
    let conditions = function
        .blocks
        .iter()
        .filter_map(|block| block.terminator.condition());
    conditions.for_each(|condition| origins[condition] = Origin::Plain);
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for instruction in function.instructions() {
            let new = result(&origins, function, instruction);
            for register in instruction.writes() {
                let joined = origins[register].join(new);
                changed |= std::mem::replace(&mut origins[register], joined) != joined;
            }
        }
    }
    origins
}

fn rebase(function: &mut Function) {
    let origins = origins(function);
    let base_of = |register: Register| {
        if let Origin::Based(base) = origins[register] {
            Some(base)
        } else {
            None
        }
    };
    for block in 0..function.blocks.len() {
        let mut rewritten = Vec::new();
        for mut instruction in std::mem::take(&mut function.blocks[block].instructions) {
            let relative = instruction
                .writes()
                .any(|register| base_of(register).is_some());
            if relative && instruction.meaning() == Meaning::Arithmetic(Arithmetic::LeaveWindow) {
                instruction.op = Op::Copy;
            }
            for input in &mut instruction.inputs {
                let operand = &mut input.operand;
                let untracked = matches!(operand.base, Some(Base::Variables | Base::DynamicShared));
                match (
                    origin(&origins, *operand),
                    operand.register.and_then(base_of),
                ) {
                    (Origin::Based(base), _) if !untracked => {
                        operand.base = Some(base).filter(|_| !relative)
                    }
                    (Origin::Based(_), _) if relative => {}
                    // The operand has a base of its own, so the register's is added beforehand.
                    (_, Some(base)) => {
                        let whole = function.register(Type::U64);
                        let sum = Operand {
                            base: Some(base),
                            register: operand.register.replace(whole),
                            constant: 0,
                        };
                        rewritten.push(function.copy(instruction.pos, whole, sum));
                    }
                    _ => {}
                }
                narrow(input);
            }
            rewritten.push(instruction);
        }
        function.blocks[block].instructions = rewritten;
    }
}

/// Gives a generic access the space that its base is in.
fn narrow(input: &mut Input) {
    let (base, space) = match input.operand.base {
        _ if input.role != Role::Address(Space::Generic) => return,
        Some(Base::GenericSlot(slot)) => (Some(Base::Slot(slot)), Space::Local),
        Some(Base::Window(space)) => (None, space),
        Some(Base::Parameters) => (input.operand.base, Space::Constant),
        _ => return,
    };
    *input = Input::address(
        Operand {
            base,
            ..input.operand
        },
        space,
    );
}
