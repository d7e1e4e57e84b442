//! Finds where the lanes of a warp may have parted and still be meant to meet.
//!
//! Lanes may part before a warp instruction and do no harm, if those that go the other way come to
//! a barrier of the block before any warp instruction. There they wait for the whole block. So
//! either the instruction does not name them, or the program deadlocks on any GPU. This is what
//! proves `for (i = threadIdx.x; i < n; i += 32) mma(..); __syncthreads();`, whatever `n` is.

use super::{facts::Spread, uniformity::Uniformity};
use crate::ir::{BlockId, Function, Graph, Meaning, Terminator};

/// For each block of `graph`, whether lanes that a warp instruction there would wait for can be
/// elsewhere: on their way to a warp instruction, or to an exit with `stores` still to do.
///
/// Every barrier must be for the whole block, and be proved to be reached together.
pub fn contested(
    kernel: &Function,
    whole: &Graph,
    graph: &Graph,
    uniformity: &Uniformity,
    stores: &[bool],
) -> Vec<bool> {
    let first_wait = |id: BlockId| {
        let mut meanings = kernel.blocks[id].instructions.iter().map(|i| i.meaning());
        meanings.find(|meaning| meaning.synchronises())
    };
    let open = |id| !matches!(first_wait(id), Some(Meaning::Barrier(_)));
    let blocks = || whole.order.iter().copied();
    let meets = whole.reaching_through(blocks().filter(|&id| first_wait(id).is_some()), open);
    let ends = |&id: &BlockId| matches!(kernel.blocks[id].terminator, Terminator::Exit);
    let leaves = whole.reaching_through(blocks().filter(ends), open);

    let mut contested = vec![false; kernel.blocks.len()];
    for &branch in &graph.order {
        let matters = |&&to: &&BlockId| meets[to] || leaves[to] && stores[to.0];
        if uniformity.conditions[branch] == Spread::Lane
            && graph.successors[branch].iter().filter(matters).count() > 1
        {
            for block in graph.region(branch, uniformity.joins[branch]) {
                contested[block] = true;
            }
        }
    }
    contested
}
