//! The proof itself: wherever a lane may wait, nobody that it waits for is masked off.
//!
//! Lanes that can reach no such point any more count as gone, like threads that have exited. The
//! hardware may run what they have left to do at any later time, so that must not include a
//! store that the others count on seeing.

use super::{facts::Spread, uniformity::Uniformity, waiting::waiting_loops};
use crate::ir::{Block, BlockId, Function, Graph, Meaning, Pos, Source, Space, Terminator};

const WAITING_LOOP: &str = "a loop may wait for another thread of the wave";

/// Why lockstep might be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// Where it is.
    pub pos: Pos,
    /// What it is.
    pub what: &'static str,
}

/// A point where lanes may wait.
struct Meeting {
    block: BlockId,
    /// The lanes that must be there together.
    needs: Spread,
    /// Whether they count on each other's stores.
    orders_memory: bool,
    obstacle: Obstacle,
}

/// Proves that a kernel, into which all that may wait has been inlined, can run in lockstep.
///
/// `rows` says that no warp spans two rows of the block. Returns the headers of the loops whose
/// iterations the proof needs lanes to start together.
pub fn prove_lockstep(
    kernel: &Function,
    observers: &[bool],
    rows: bool,
) -> Result<Vec<BlockId>, Obstacle> {
    let whole = Graph::of(kernel);
    let meetings = meetings(kernel, &whole, observers)?;
    if meetings.is_empty() {
        return Ok(Vec::new());
    }
    let present = whole.reaching(meetings.iter().map(|meeting| meeting.block));
    let graph = whole.restricted(&present);
    let uniformity = Uniformity::of(kernel, &graph, rows);

    // How finely lanes with stores still to do may have parted from those that reach each block.
    let stores = has_stores_ahead(kernel, &whole);
    let mut unfinished = vec![Spread::Wave; kernel.blocks.len()];
    for spread in [Spread::Warp, Spread::Lane] {
        let parts = |&&block: &&BlockId| {
            uniformity.branches[block] == spread
                && whole.successors[block]
                    .iter()
                    .any(|&to| !present[to] && stores[to])
        };
        let starts = graph
            .order
            .iter()
            .filter(parts)
            .flat_map(|&block| graph.successors[block].clone());
        graph
            .reached(starts, |_| true)
            .into_iter()
            .for_each(|block| unfinished[block] = spread);
    }

    for &Meeting {
        block,
        needs,
        orders_memory,
        obstacle,
    } in &meetings
    {
        let apart = uniformity.control[block] > needs;
        if apart || orders_memory && unfinished[block] > needs {
            let early = !apart && obstacle.what != WAITING_LOOP;
            let what = if early {
                "threads that have left may still have to store"
            } else {
                obstacle.what
            };
            return Err(Obstacle { what, ..obstacle });
        }
    }
    let meets =
        |cycle: &crate::ir::Loop| meetings.iter().any(|meeting| cycle.contains(meeting.block));
    Ok(graph
        .loops()
        .into_iter()
        .filter(meets)
        .map(|cycle| cycle.header)
        .collect())
}

fn meetings(
    kernel: &Function,
    graph: &Graph,
    observers: &[bool],
) -> Result<Vec<Meeting>, Obstacle> {
    let mut all = Vec::new();
    for cycle in waiting_loops(kernel, graph, observers) {
        let obstacle = Obstacle {
            pos: kernel.blocks[cycle.header].pos,
            what: WAITING_LOOP,
        };
        all.extend(cycle.body.iter().map(|&block| Meeting {
            block,
            needs: Spread::Wave,
            orders_memory: true,
            obstacle,
        }));
    }
    for &id in &graph.order {
        let block = &kernel.blocks[id];
        for (index, instruction) in block.instructions.iter().enumerate() {
            let at = |what| Obstacle {
                pos: instruction.pos,
                what,
            };
            let (needs, orders_memory, what) = match instruction.meaning() {
                Meaning::Barrier(barrier) if barrier.counted => {
                    return Err(at("a barrier is for part of the block"));
                }
                Meaning::Barrier(_) => (
                    Spread::Wave,
                    true,
                    "the warps of a wave may reach a barrier apart",
                ),
                Meaning::Warp(sync) if sync.masked && names_active_lanes(block, index) => continue,
                Meaning::Warp(sync) => (
                    Spread::Warp,
                    sync.orders_memory,
                    "lanes may reach a warp instruction apart",
                ),
                _ => continue,
            };
            all.push(Meeting {
                block: id,
                needs,
                orders_memory,
                obstacle: at(what),
            });
        }
    }
    Ok(all)
}

/// Whether a warp instruction's mask is what `activemask` gave earlier in the same block.
fn names_active_lanes(block: &Block, index: usize) -> bool {
    let mask = block.instructions[index]
        .inputs
        .last()
        .and_then(|mask| mask.operand.as_register());
    let mut earlier = block.instructions[..index].iter().rev();
    let source =
        earlier.find(|instruction| instruction.writes().any(|written| Some(written) == mask));
    source.is_some_and(|source| source.meaning() == Meaning::Source(Source::ActiveMask))
}

/// For each block, whether a thread there may yet store for others to see, and then exit.
fn has_stores_ahead(kernel: &Function, graph: &Graph) -> Vec<bool> {
    let blocks = || graph.order.iter().copied();
    let exits = graph
        .reaching(blocks().filter(|&id| matches!(kernel.blocks[id].terminator, Terminator::Exit)));
    graph.reaching(blocks().filter(|&id| {
        let mut all = kernel.blocks[id].instructions.iter();
        exits[id] && all.any(|i| i.meaning().writes() && !i.spaces().eq([Space::Local]))
    }))
}
