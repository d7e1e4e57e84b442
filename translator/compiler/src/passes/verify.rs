//! Checks what the passes and the emitter take for granted. A failure is our own bug.

use crate::ir::{self, Base, Function, Instruction, Op, Program, Register, Terminator, Type};

type Verdict = Result<(), String>;

fn require(holds: bool, fault: &str) -> Verdict {
    if holds { Ok(()) } else { Err(fault.into()) }
}

pub fn program(program: &Program) -> Verdict {
    for function in &program.functions {
        for (index, block) in function.blocks.iter().enumerate() {
            let place = |fault| format!("{fault} in block {index} of {}", function.name);
            for item in &block.instructions {
                instruction(program, function, item)
                    .map_err(|fault| place(format!("{fault}: {item:?}")))?;
            }
            terminator(function, &block.terminator).map_err(place)?;
        }
    }
    Ok(())
}

fn instruction(program: &Program, function: &Function, instruction: &Instruction) -> Verdict {
    let Instruction {
        op,
        inputs,
        outputs,
        ..
    } = instruction;
    let exists = |register: Register| register.0 < function.registers.len();
    require(
        instruction.reads().chain(instruction.writes()).all(exists),
        "unknown register",
    )?;
    for input in inputs {
        if let Some(Base::Slot(slot) | Base::GenericSlot(slot)) = input.operand.base {
            require(slot.0 < function.slots.len(), "unknown slot")?;
        }
    }
    for output in outputs {
        let room = output
            .register
            .map_or(u32::MAX, |register| ir::bits(function.registers[register]));
        require(
            room >= ir::bits(output.ty),
            "a result is wider than its register",
        )?;
    }
    let counts = (inputs.len(), outputs.len());
    match op {
        Op::Copy => require(counts == (1, 1), "a copy has other than two operands"),
        Op::Call(callee) => {
            let callee = program.functions.get(callee.0).ok_or("unknown function")?;
            require(
                counts == (callee.parameters.len(), callee.results.len()),
                "a call does not fit",
            )
        }
        Op::Family(_) => Ok(()),
    }
}

fn terminator(function: &Function, terminator: &Terminator) -> Verdict {
    let inside = |target: &ir::BlockId| (1..function.blocks.len()).contains(&target.0);
    require(
        terminator.successors().iter().all(inside),
        "a jump to the entry or to no block",
    )?;
    let ty = terminator
        .condition()
        .map(|register| function.registers.get(register.0));
    match terminator {
        Terminator::Branch(..) => {
            require(ty == Some(Some(&Type::Pred)), "a branch on no predicate")
        }
        Terminator::Switch(..) => require(
            matches!(ty, Some(Some(Type::U32 | Type::U64))),
            "a switch on no integer",
        ),
        _ => Ok(()),
    }
}
