//! Makes the constant offsets of shared accesses positive, which is all that AMD's encoding holds.
//!
//! In an unrolled loop nvcc likes to point at the middle of what it touches. Each access below
//! that would cost an addition and a register; one addition serves them all.

use std::collections::BTreeMap;

use super::Context;
use crate::{
    Result,
    ir::{self, Function, Input, Instruction, Operand, Program, Register, Role, Space},
};

pub fn run(program: &mut Program, _: &Context) -> Result<()> {
    for function in &mut program.functions {
        for block in 0..function.blocks.len() {
            let instructions = std::mem::take(&mut function.blocks[block].instructions);
            function.blocks[block].instructions = rebase(function, instructions);
        }
    }
    Ok(())
}

/// The register and the offset of a shared address.
fn parts(input: &Input) -> Option<(Register, i32)> {
    let shared = input.role == Role::Address(Space::Shared) && input.operand.base.is_none();
    // Shared addresses have 32 bits.
    let offset = input.operand.constant as i32;
    shared.then_some((input.operand.register?, offset))
}

fn rebase(function: &mut Function, instructions: Vec<Instruction>) -> Vec<Instruction> {
    let mut lowest = BTreeMap::new();
    let inputs = instructions.iter().flat_map(|each| &each.inputs);
    for (register, offset) in inputs.filter_map(parts) {
        // A narrower register would wrap where the address does not.
        if offset < 0 && ir::bits(function.registers[register]) >= i32::BITS {
            let least = lowest.entry(register).or_insert(offset);
            *least = offset.min(*least);
        }
    }
    // The lowered copy of each register, until that is written.
    let mut copies = BTreeMap::new();
    let mut rewritten = Vec::with_capacity(instructions.len());
    for mut instruction in instructions {
        let pos = instruction.pos;
        for input in &mut instruction.inputs {
            let Some((register, _)) = parts(input) else {
                continue;
            };
            let Some(shift) = lowest.get(&register).map(|&least| i64::from(least) as u64) else {
                continue;
            };
            let copy = *copies.entry(register).or_insert_with(|| {
                let copy = function.register(function.registers[register]);
                rewritten.push(function.copy(pos, copy, Operand::from(register).plus(shift)));
                copy
            });
            input.operand = Operand::from(copy).plus(input.operand.constant.wrapping_sub(shift));
        }
        for written in instruction.writes() {
            copies.remove(&written);
        }
        rewritten.push(instruction);
    }
    rewritten
}
