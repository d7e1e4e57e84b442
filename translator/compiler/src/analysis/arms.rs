//! Finds the barriers that the lanes of a wave come to by the different arms of a branch.

use super::{facts::Spread, uniformity::Uniformity};
use crate::ir::{BlockId, Function, Graph, Meaning};

/// For the first branch that may part a wave before a barrier, the block and index of the first
/// barrier on each way from it. There are none if no branch does that.
///
/// Returns `None` if one of those ways has no barrier before it joins the others.
pub fn parted_barriers(kernel: &Function, rows: bool) -> Option<Vec<(BlockId, usize)>> {
    let first: Vec<_> = (kernel.blocks.iter())
        .map(|block| {
            let mut meanings = block.instructions.iter().map(|it| it.meaning());
            meanings.position(|meaning| matches!(meaning, Meaning::Barrier(_)))
        })
        .collect();
    let waits = |id: &BlockId| first[id.0].is_some();
    let whole = Graph::of(kernel);
    let graph = whole.restricted(&whole.reaching(whole.order.iter().copied().filter(waits)));
    let uniformity = Uniformity::of(kernel, &graph, rows);
    let parts = |&&id: &&BlockId| {
        uniformity.conditions[id] > Spread::Wave
            && graph.successors[id].len() > 1
            && graph.region(id, uniformity.joins[id]).iter().any(waits)
    };
    let Some(&branch) = graph.order.iter().find(parts) else {
        return Some(Vec::new());
    };
    let arms = graph.successors[branch].iter().copied();
    let before = graph.reached(arms.clone(), |id| !waits(&id));
    let next = before.iter().flat_map(|&id| &graph.successors[id]);
    let mut reached: Vec<_> = arms.chain(next.copied()).collect();
    if uniformity.joins[branch].is_some_and(|join| reached.contains(&join)) {
        return None;
    }
    reached.sort_unstable();
    reached.dedup();
    let site = |id: BlockId| Some((id, first[id]?));
    let sites: Vec<_> = reached.into_iter().filter_map(site).collect();
    (sites.len() > 1).then_some(sites)
}
