//! Finds where a lane that waits in a loop may hold up a lane that has something to do.
//!
//! Some lanes of a wave may spin while the rest are masked off, if all that the rest have left
//! before a barrier of the block, or their exit, shows to nobody. On any GPU they would only wait
//! there. This proves `if (threadIdx.x == 0) while (!try_lock()); __syncthreads();`.

use super::{facts::Spread, uniformity::Uniformity};
use crate::ir::{BlockId, Function, Graph, Meaning, Terminator};

/// For each block of `graph`, whether lanes that have parted from those there may have to act
/// before their next barrier: write, call, trap, meet other lanes, or run a block that `waits`.
///
/// Every barrier must be for the whole block, and be proved to be reached together.
pub fn obstructing(
    kernel: &Function,
    whole: &Graph,
    graph: &Graph,
    uniformity: &Uniformity,
    waits: impl Iterator<Item = BlockId>,
) -> Vec<bool> {
    let shows = |it: &Meaning| it.writes() || it.synchronises() || *it == Meaning::Service;
    let (mut acts, mut open) = (Vec::new(), Vec::new());
    for block in &kernel.blocks {
        let first = block.instructions.iter().map(|it| it.meaning()).find(shows);
        let stops = matches!(first, Some(Meaning::Barrier(_)));
        acts.push(!stops && (first.is_some() || matches!(block.terminator, Terminator::Trap)));
        open.push(!stops);
    }
    for id in waits {
        (acts[id], open[id]) = (true, true);
    }
    let acting = whole.order.iter().copied().filter(|&id| acts[id]);
    let busy = whole.reaching_through(acting, |id| open[id]);

    let mut obstructing = vec![false; kernel.blocks.len()];
    for &branch in &graph.order {
        let arms = graph.successors[branch].iter();
        if uniformity.conditions[branch] > Spread::Wave && arms.filter(|&&to| busy[to]).count() > 1
        {
            for block in graph.region(branch, uniformity.joins[branch]) {
                obstructing[block] = true;
            }
        }
    }
    obstructing
}
