//! Turns slots that are only ever read and written in fixed pieces into registers.
//!
//! PTX passes arguments in such slots. In registers, what is known of them survives inlining.

use std::collections::{BTreeMap, HashSet};

use super::Context;
use crate::{
    Result,
    ir::{
        Access, Base, Function, Input, Instruction, Meaning, Output, Program, Role, SlotId, Space,
        Type,
    },
};

pub fn run(program: &mut Program, _: &Context) -> Result<()> {
    program.functions.iter_mut().for_each(promote);
    Ok(())
}

/// The slot and offset that a scalar load or store names outright, and the type that it moves.
fn piece(instruction: &Instruction) -> Option<((SlotId, u64), Type)> {
    let (address, ty) = match (
        instruction.meaning(),
        &instruction.inputs[..],
        &instruction.outputs[..],
    ) {
        (Meaning::Access(Access::Load), [address], [output]) => (address, output.ty),
        (Meaning::Access(Access::Store), [address, value], []) => (address, value.ty()),
        _ => return None,
    };
    let Some(Base::Slot(slot)) = address.operand.base else {
        return None;
    };
    let direct = address.operand.register.is_none() && address.role == Role::Address(Space::Local);
    direct.then_some(((slot, address.operand.constant), ty))
}

fn promote(function: &mut Function) {
    let (mut pieces, mut kept) = (BTreeMap::new(), HashSet::new());
    for instruction in function.instructions() {
        let piece = piece(instruction);
        if let Some((place, ty)) = piece
            && pieces
                .insert(place, ty)
                .is_some_and(|other| other.size() != ty.size())
        {
            kept.insert(place.0);
        }
        for input in &instruction.inputs[usize::from(piece.is_some())..] {
            if let Some(Base::Slot(slot) | Base::GenericSlot(slot)) = input.operand.base {
                kept.insert(slot);
            }
        }
    }
    for ((&(slot, offset), ty), &next) in pieces.iter().zip(pieces.keys().skip(1)) {
        if next < (slot, offset.saturating_add(ty.size())) {
            kept.insert(slot);
        }
    }
    pieces.retain(|(slot, _), _| !kept.contains(slot));
    let registers: BTreeMap<_, _> = pieces
        .into_iter()
        .map(|(place, ty)| (place, function.register(ty)))
        .collect();

    for instruction in function
        .blocks
        .iter_mut()
        .flat_map(|block| &mut block.instructions)
    {
        let Some((place, ty)) = piece(instruction) else {
            continue;
        };
        let Some(&register) = registers.get(&place) else {
            continue;
        };
        *instruction = match instruction.outputs.first() {
            Some(&output) => Instruction::copy(instruction.pos, output, Input::value(register, ty)),
            None => Instruction::copy(
                instruction.pos,
                Output::new(register, ty),
                instruction.inputs[1],
            ),
        };
    }
}
