//! The proof itself: wherever a lane may wait, nobody that it waits for is masked off.
//!
//! Lanes that can reach no such point any more count as gone, like threads that have exited. The
//! hardware may run what they have left to do at any later time, so that must not include a
//! store that the others count on seeing.

use std::cell::LazyCell;

use super::{bystanders, facts::Spread, rivals, uniformity::Uniformity, waiting::waiting_loops};
use crate::ir::{
    Block, BlockId, Function, Graph, Instruction, Meaning, Pos, Source, Space, Terminator,
};

const WAITING_LOOP: &str = "a loop may wait for another thread of the wave";
const LATE_STORES: &str = "threads that leave here may still have to store";

/// Why lockstep might be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// Where it is.
    pub pos: Pos,
    /// What it is.
    pub what: &'static str,
}

/// Why there is no proof.
pub struct Refusal {
    /// The first thing in its way.
    pub obstacle: Obstacle,
    /// If all that is wrong is that threads leave with stores to do, the edges that they take.
    pub exits: Vec<(BlockId, BlockId)>,
}

impl From<Obstacle> for Refusal {
    fn from(obstacle: Obstacle) -> Self {
        let exits = Vec::new();
        Self { obstacle, exits }
    }
}

/// The lanes that are to run as one, with no yield among them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// Both warps: nothing yields.
    Wave,
    /// Each warp: barriers and waiting loops yield, and warp instructions need not.
    Warp,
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

/// Proves that a kernel, into which all that may wait has been inlined, can run each `unit` in
/// lockstep.
///
/// `rows` says that no warp spans two rows of the block. Returns the headers of the loops whose
/// iterations the proof needs lanes to start together.
pub fn prove_lockstep(
    kernel: &Function,
    observers: &[bool],
    rows: bool,
    unit: Unit,
) -> Result<Vec<BlockId>, Refusal> {
    let whole = Graph::of(kernel);
    let meetings = meetings(kernel, &whole, observers)?;
    if meetings.is_empty() {
        return Ok(Vec::new());
    }
    let present = whole.reaching(meetings.iter().map(|meeting| meeting.block));
    let graph = whole.restricted(&present);
    let uniformity = Uniformity::of(kernel, &graph, rows);
    let stores = has_stores_ahead(kernel, &whole);

    let contested =
        LazyCell::new(|| rivals::contested(kernel, &whole, &graph, &uniformity, &stores));
    let spins = |meeting: &Meeting| meeting.obstacle.what == WAITING_LOOP;
    let obstructing = LazyCell::new(|| {
        let waits = meetings.iter().filter(|it| spins(it)).map(|it| it.block);
        bystanders::obstructing(kernel, &whole, &graph, &uniformity, waits)
    });
    let together = match unit {
        Unit::Wave => Spread::Wave,
        Unit::Warp => Spread::Warp,
    };
    let apart = |meeting: &&Meeting| {
        let control = uniformity.control[meeting.block];
        match meeting.needs {
            Spread::Wave if unit == Unit::Wave && spins(meeting) => obstructing[meeting.block],
            Spread::Wave => control > together,
            needs => control > needs && contested[meeting.block],
        }
    };
    if let Some(meeting) = meetings.iter().find(apart) {
        return Err(meeting.obstacle.into());
    }

    // Lanes with stores still to do may not part from those that go on to count on them.
    let mut refusal: Option<Refusal> = None;
    for needs in [Spread::Wave, Spread::Warp]
        .into_iter()
        .filter(|&it| it >= together)
    {
        let counting = || {
            meetings
                .iter()
                .filter(|it| it.needs == needs && it.orders_memory)
        };
        let ahead = graph.reaching(counting().map(|meeting| meeting.block));
        for &block in &graph.order {
            let parts = uniformity.conditions[block].max(uniformity.control[block]) > needs;
            let (rest, all) = (&graph.successors[block], &whole.successors[block]);
            if !parts || !rest.iter().any(|&to| ahead[to]) {
                continue;
            }
            let tails = all.iter().filter(|&&to| !present[to] && stores[to]);
            for &tail in tails {
                let pos = kernel.blocks[block].pos;
                let first = || {
                    Obstacle {
                        pos,
                        what: LATE_STORES,
                    }
                    .into()
                };
                refusal.get_or_insert_with(first).exits.push((block, tail));
            }
        }
    }
    if let Some(mut refusal) = refusal {
        refusal.exits.sort_unstable();
        refusal.exits.dedup();
        return Err(refusal);
    }

    let mut headers = Vec::new();
    for cycle in graph.loops() {
        let mut inside = meetings
            .iter()
            .filter(|it| cycle.contains(it.block))
            .peekable();
        headers.extend(inside.peek().map(|_| cycle.header));
        // A loop around a yield may yield on its way back too, and no warp may be split by that.
        if unit == Unit::Warp
            && let Some(meeting) = inside.find(|it| it.needs == Spread::Wave)
            && (uniformity.control[cycle.header] > together || !graph.is_reducible(&cycle))
        {
            return Err(meeting.obstacle.into());
        }
    }
    Ok(headers)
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

/// For each block, whether a thread there may yet do something that shows if it is done late, and
/// then exit: store for others to see, print, or load what decides whether it traps.
fn has_stores_ahead(kernel: &Function, graph: &Graph) -> Vec<bool> {
    let blocks = || graph.order.iter().copied();
    let end = |id: BlockId| &kernel.blocks[id].terminator;
    let exits = graph.reaching(blocks().filter(|&id| matches!(end(id), Terminator::Exit)));
    let traps = graph.reaching(blocks().filter(|&id| matches!(end(id), Terminator::Trap)));
    graph.reaching(blocks().filter(|&id| {
        let shows = |instruction: &Instruction| {
            let mut spaces = instruction.spaces();
            let common = spaces.any(|space| !matches!(space, Space::Local | Space::Constant));
            match instruction.meaning() {
                Meaning::Call | Meaning::Service => true,
                meaning => common && (meaning.writes() || traps[id]),
            }
        };
        exits[id] && kernel.blocks[id].instructions.iter().any(shows)
    }))
}
