//! Brings the arms of a branch together for the barrier that each of them has.
//!
//! `if (c) { a; barrier; b } else { barrier }` becomes `if (c) a; barrier; if (c) b`. Threads meet
//! at a barrier by its number and not by its place, so the kernel means the same whichever barriers
//! are merged. The choice only decides whether lockstep can be proved afterwards.

use crate::{
    analysis,
    ir::{BlockId, Function, Graph, Instruction, Meaning, Operand, Terminator, Type},
};

/// The most barriers that are made. Each costs an analysis of the whole kernel.
const MAX_FUNNELS: usize = 16;

/// A kernel in which no branch parts a wave before a barrier, if merging barriers gives one.
pub fn merge_barriers(kernel: &Function, rows: bool) -> Option<Function> {
    let mut sites = analysis::parted_barriers(kernel, rows)?;
    if sites.is_empty() {
        return None;
    }
    let mut result = kernel.clone();
    for _ in 0..MAX_FUNNELS {
        merge(&mut result, &sites)?;
        sites = analysis::parted_barriers(&result, rows)?;
        if sites.is_empty() {
            let graph = Graph::of(&result);
            let reducible = graph.loops().iter().all(|it| graph.is_reducible(it));
            return reducible.then_some(result);
        }
    }
    None
}

/// The number of a barrier that only makes the whole block wait, if it is a literal.
fn number(barrier: &Instruction) -> Option<u64> {
    let whole = matches!(barrier.meaning(), Meaning::Barrier(it) if it.waits && !it.counted);
    match barrier.inputs[0].operand {
        Operand {
            base: None,
            register: None,
            constant,
        } if whole && barrier.outputs.is_empty() => Some(constant),
        _ => None,
    }
}

/// Sends threads from the barrier at each site to a common one, and from there back.
fn merge(kernel: &mut Function, sites: &[(BlockId, usize)]) -> Option<()> {
    let barrier = |&(id, index): &(BlockId, usize)| &kernel.blocks[id].instructions[index];
    let first = barrier(&sites[0]).clone();
    let common = number(&first)?;
    if sites.iter().any(|it| number(barrier(it)) != Some(common)) {
        return None;
    }
    let arm = kernel.register(Type::U32);
    let funnel = kernel.block(first.pos, Terminator::Exit);
    let mut ways = Vec::new();
    for (way, &(id, index)) in (0..).zip(sites) {
        ways.push((way, kernel.split(id, index).1));
        let note = kernel.copy(first.pos, arm, way);
        kernel.blocks[id].instructions.push(note);
        kernel.blocks[id].terminator = Terminator::Jump(funnel);
    }
    let (_, last) = ways.pop()?;
    kernel.blocks[funnel].instructions.push(first);
    kernel.blocks[funnel].terminator = Terminator::Switch(arm, ways, last);
    Some(())
}
