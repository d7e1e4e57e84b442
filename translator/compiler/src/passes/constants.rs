//! Puts constants in place of the registers that hold nothing else.
//!
//! nvcc passes even the literal operands of `shfl` through registers, set anywhere before. LLVM
//! would see through those, but only after an operation has had to choose its instructions.

use super::Context;
use crate::{
    Result,
    ir::{self, Function, Instruction, Op, Program, Role},
};

#[derive(Clone, Copy)]
enum Holds {
    Nothing,
    Constant(u64),
    Anything,
}

pub fn run(program: &mut Program, _: &Context) -> Result<()> {
    program.functions.iter_mut().for_each(substitute);
    Ok(())
}

/// The constant that an instruction fills the whole of its register with.
fn constant(function: &Function, instruction: &Instruction) -> Option<u64> {
    let (Op::Copy, [input], [output]) = (
        &instruction.op,
        &instruction.inputs[..],
        &instruction.outputs[..],
    ) else {
        return None;
    };
    let width = ir::bits(function.registers[output.register?]);
    let whole = width <= u64::BITS && [input.ty(), output.ty].map(ir::bits) == [width; 2];
    let literal = input.operand.base.is_none() && input.operand.register.is_none();
    (whole && literal).then(|| input.operand.constant & u64::MAX >> (u64::BITS - width))
}

fn substitute(function: &mut Function) {
    let mut holds = vec![Holds::Nothing; function.registers.len()];
    for &parameter in &function.parameters {
        holds[parameter] = Holds::Anything;
    }
    for instruction in function.instructions() {
        for register in instruction.writes() {
            holds[register] = match (holds[register], constant(function, instruction)) {
                (Holds::Nothing, Some(value)) => Holds::Constant(value),
                _ => Holds::Anything,
            };
        }
    }
    // A read that comes before the one write is undefined, so the constant serves there too.
    let instructions = function.blocks.iter_mut().flat_map(|b| &mut b.instructions);
    for input in instructions.flat_map(|instruction| &mut instruction.inputs) {
        if let (Role::Value(_), Some(register)) = (input.role, input.operand.as_register())
            && let Holds::Constant(value) = holds[register]
        {
            input.operand = value.into();
        }
    }
}
