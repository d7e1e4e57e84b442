//! Makes threads that leave early do their last stores before the others go on.
//!
//! The hardware would put that work off, past barriers that count on it. So a branch out gets a
//! copy of the code that it leads to, and both ways join before the leavers exit. Such code waits
//! for nobody, so it is right to run it at once.

use std::collections::HashMap;

use super::schedule;
use crate::ir::{BlockId, Function, Graph, Terminator, Type};

/// The most instructions that the copies may add to a kernel.
const MAX_COPIED: usize = 10_000;

/// The kernel with the tail of each edge in `exits` run first, unless that takes too much code.
pub fn run_first(kernel: &Function, exits: &[(BlockId, BlockId)]) -> Option<Function> {
    let graph = Graph::of(kernel);
    let (mut result, mut copied) = (kernel.clone(), 0);
    for &(branch, start) in exits {
        let tail = graph.reached([start], |_| true);
        let sizes = tail.iter().map(|&id| kernel.blocks[id].instructions.len());
        copied += tail.len() + sizes.sum::<usize>();
        let Terminator::Branch(_, targets) = kernel.blocks[branch].terminator else {
            return None;
        };
        if copied > MAX_COPIED {
            return None;
        }
        let stay = targets.into_iter().find(|&to| to != start)?;

        let (pos, left) = (kernel.blocks[branch].pos, result.register(Type::Pred));
        let exit = result.block(pos, Terminator::Exit);
        let join = result.block(pos, Terminator::Branch(left, [exit, stay]));
        // Or LLVM would thread the two ways through the join, and undo all this.
        result.blocks[join].instructions = vec![schedule::converge(pos)];
        let fresh = (result.blocks.len()..).map(BlockId);
        let copies: HashMap<_, _> = tail.iter().copied().zip(fresh).collect();
        for &id in &tail {
            let mut block = kernel.blocks[id].clone();
            block.terminator.retarget(|to| copies[&to]);
            if matches!(block.terminator, Terminator::Exit) {
                block.instructions.push(result.copy(pos, left, 1));
                block.terminator = Terminator::Jump(join);
            }
            result.blocks.push(block);
        }
        let staying = result.copy(pos, left, 0);
        let block = &mut result.blocks[branch];
        block.instructions.push(staying);
        let redirect = |to| if to == start { copies[&to] } else { join };
        block.terminator.retarget(redirect);
    }
    Some(result)
}
