//! Inlines into the kernel every function that may wait for other threads, or exit.
//!
//! Afterwards the proof of lockstep and the scheduler need look at one function only. All other
//! inlining is left to LLVM. A recursive function comes in once, with a stack of its own.

use std::collections::HashMap;

use super::{Context, reentrant};
use crate::{
    Error, Result, analysis,
    ir::{
        Base, BlockId, ENTRY, Function, FunctionId, Graph, Instruction, KERNEL, Output, Program,
        Register, Terminator,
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
    let ids = || (0..needed.len()).map(FunctionId);
    let recursive: Vec<_> = ids()
        .map(|id| needed[id] && program.reached_from(id)[id])
        .collect();

    let mut kernel = std::mem::take(&mut program.functions[KERNEL]);
    let mut routines = HashMap::new();
    for id in ids().filter(|&id| recursive[id]) {
        let callee = program.functions[id].clone();
        if !reentrant::is_possible(&callee) {
            let what = format!(
                "alloca in the recursive {}, which waits or exits,",
                callee.name
            );
            return Err(Error::unsupported(
                context.module,
                callee.blocks[0].pos,
                what,
            ));
        }
        routines.insert(id, Routine::new(&mut kernel, callee, &recursive)?);
    }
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
            let (call, rest) = kernel.split(BlockId(next), index);
            let copy = if let Some(routine) = routines.get(&id) {
                routine.expect(&mut kernel, BlockId(next), rest)
            } else {
                let callee = &program.functions[id];
                size += callee.instructions().count() + callee.blocks.len();
                if size > MAX_INSTRUCTIONS {
                    return Err(Error::Limit(format!(
                        "inlined, it has over {MAX_INSTRUCTIONS} instructions"
                    )));
                }
                merge(&mut kernel, callee.clone(), rest)
            };
            connect(&mut kernel, [BlockId(next), rest], &call, &copy);
        }
        next += 1;
    }
    program.functions[KERNEL] = kernel;
    Ok(())
}

/// A function's code within the kernel.
#[derive(Clone)]
struct Merged {
    entry: BlockId,
    parameters: Vec<Register>,
    results: Vec<Register>,
}

/// The one copy of a recursive function, which all its calls share.
struct Routine {
    code: Merged,
    link: Register,
    /// Switches on `link` to what follows each call.
    back: BlockId,
}

impl Routine {
    fn new(kernel: &mut Function, mut callee: Function, recursive: &[bool]) -> Result<Self> {
        let reentrant::Linkage { top, link } = reentrant::make(&mut callee, recursive)?;
        let [top, link] = [top, link].map(|own| Register(kernel.registers.len() + own.0));
        let pos = callee.blocks[ENTRY].pos;
        let lost = kernel.block(pos, Terminator::Trap);
        let back = kernel.block(pos, Terminator::Switch(link, Vec::new(), lost));
        let code = merge(kernel, callee, back);
        let empty = kernel.copy(pos, top, 0);
        kernel.blocks[ENTRY].instructions.insert(0, empty);
        Ok(Self { code, link, back })
    }

    /// Arranges for a call at the end of `block` to come back to `rest`.
    fn expect(&self, kernel: &mut Function, block: BlockId, rest: BlockId) -> Merged {
        let number = rest.0 as u64;
        if let Terminator::Switch(_, cases, _) = &mut kernel.blocks[self.back].terminator {
            cases.push((number, rest));
        }
        let announce = kernel.copy(kernel.blocks[block].pos, self.link, number);
        kernel.blocks[block].instructions.push(announce);
        self.code.clone()
    }
}

/// Appends the callee's blocks, renumbered, and makes them return to `rest`.
fn merge(caller: &mut Function, mut callee: Function, rest: BlockId) -> Merged {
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
    Merged {
        entry: BlockId(blocks),
        parameters: callee.parameters,
        results: callee.results,
    }
}

/// Passes a call's arguments at the end of `block`, and fetches its results at the start of `rest`.
fn connect(
    caller: &mut Function,
    [block, rest]: [BlockId; 2],
    call: &Instruction,
    callee: &Merged,
) {
    let passed = callee.parameters.iter().zip(&call.inputs);
    let passing =
        passed.map(|(&to, from)| Instruction::copy(call.pos, Output::new(to, from.ty()), *from));
    caller.blocks[block].instructions.extend(passing);
    caller.blocks[block].terminator = Terminator::Jump(callee.entry);
    let returned = call.writes().zip(&callee.results);
    let returning: Vec<_> = returned
        .map(|(to, &from)| caller.copy(call.pos, to, from))
        .collect();
    caller.blocks[rest].instructions.splice(..0, returning);
}
