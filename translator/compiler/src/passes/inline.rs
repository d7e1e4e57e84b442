//! Inlines into the kernel every function that may wait for other threads, or exit.
//!
//! Afterwards the proof of lockstep and the scheduler need look at one function only. All other
//! inlining is left to LLVM.

use super::Context;
use crate::{
    Error, Result, analysis,
    ir::{
        Base, BlockId, Function, FunctionId, Graph, Instruction, KERNEL, Output, Program,
        Terminator,
    },
};

/// The most instructions that inlining may bring a kernel to.
const MAX_INSTRUCTIONS: usize = 2_000_000;

/// For each function, whether it or anything that it calls has a property.
fn transitively(program: &Program, has: impl Fn(&Function) -> bool) -> Vec<bool> {
    let mut found: Vec<_> = program.functions.iter().map(has).collect();
    let callees = |function: &Function| {
        function
            .instructions()
            .filter_map(Instruction::callee)
            .collect()
    };
    let calls: Vec<Vec<FunctionId>> = program.functions.iter().map(callees).collect();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (caller, callees) in calls.iter().enumerate().rev() {
            if !found[caller] && callees.iter().any(|&callee| found[callee]) {
                (found[caller], changed) = (true, true);
            }
        }
    }
    found
}

/// For each function, whether calling it can show what other threads have done.
pub fn observers(program: &Program) -> Vec<bool> {
    transitively(program, |function| {
        function.instructions().any(|i| i.meaning().observes())
    })
}

pub fn run(program: &mut Program, context: &Context) -> Result<()> {
    if program.functions.len() == 1 {
        return Ok(());
    }
    let observers = observers(program);
    let needed = transitively(program, |function| {
        function
            .instructions()
            .any(|instruction| instruction.meaning().synchronises())
            || function
                .blocks
                .iter()
                .any(|block| matches!(block.terminator, Terminator::Exit))
            || !analysis::waiting_loops(function, &Graph::of(function), &observers).is_empty()
    });
    let recursive = |id: usize| needed[id] && program.reached_from(FunctionId(id))[id];
    if let Some(function) = (0..needed.len())
        .find(|&id| recursive(id))
        .map(|id| &program.functions[id])
    {
        let what = format!(
            "waiting for other threads, or exiting, in the recursive {}",
            function.name
        );
        return Err(Error::unsupported(
            context.module,
            function.blocks[0].pos,
            what,
        ));
    }

    let mut kernel = std::mem::take(&mut program.functions[KERNEL]);
    let mut size = kernel.instructions().count();
    let mut next = 0;
    while let Some(block) = kernel.blocks.get(next) {
        let callees = block
            .instructions
            .iter()
            .map(Instruction::callee)
            .enumerate();
        let mut wanted =
            callees.filter_map(|(index, id)| Some((index, id.filter(|&id| needed[id])?)));
        if let Some((index, id)) = wanted.next() {
            let callee = &program.functions[id];
            size += callee.instructions().count() + callee.blocks.len();
            if size > MAX_INSTRUCTIONS {
                return Err(Error::Limit(format!(
                    "inlined, it has over {MAX_INSTRUCTIONS} instructions"
                )));
            }
            expand(&mut kernel, BlockId(next), index, callee.clone());
        }
        next += 1;
    }
    program.functions[KERNEL] = kernel;
    Ok(())
}

/// Replaces one call by the callee's blocks, renumbered.
fn expand(caller: &mut Function, block: BlockId, index: usize, mut callee: Function) {
    let (call, rest) = caller.split(block, index);
    let (registers, slots, blocks) = (
        caller.registers.len(),
        caller.slots.len(),
        caller.blocks.len(),
    );
    for block in &mut callee.blocks {
        for instruction in &mut block.instructions {
            let read = instruction
                .inputs
                .iter_mut()
                .map(|input| &mut input.operand.register);
            let written = instruction
                .outputs
                .iter_mut()
                .map(|output| &mut output.register);
            read.chain(written)
                .flatten()
                .for_each(|register| register.0 += registers);
            for input in &mut instruction.inputs {
                if let Some(Base::Slot(slot) | Base::GenericSlot(slot)) = &mut input.operand.base {
                    slot.0 += slots;
                }
            }
        }
        block
            .terminator
            .retarget(|target| BlockId(target.0 + blocks));
        match &mut block.terminator {
            Terminator::Branch(register, _) | Terminator::Switch(register, ..) => {
                register.0 += registers
            }
            end @ Terminator::Return => *end = Terminator::Jump(rest),
            _ => {}
        }
    }
    callee
        .parameters
        .iter_mut()
        .chain(&mut callee.results)
        .for_each(|register| register.0 += registers);
    caller.registers.extend(callee.registers);
    caller.slots.extend(callee.slots);
    caller.blocks.extend(callee.blocks);

    let passed = callee.parameters.iter().zip(&call.inputs);
    let passing =
        passed.map(|(&to, from)| Instruction::copy(call.pos, Output::new(to, from.ty()), *from));
    caller.blocks[block].instructions.extend(passing);
    caller.blocks[block].terminator = Terminator::Jump(BlockId(blocks));
    let returned = call.writes().zip(callee.results);
    let returning: Vec<_> = returned
        .map(|(to, from)| caller.copy(call.pos, to, from))
        .collect();
    caller.blocks[rest].instructions.splice(..0, returning);
}
