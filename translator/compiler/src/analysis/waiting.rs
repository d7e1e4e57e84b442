//! Finds the loops in which a lane may wait for another thread.
//!
//! A loop may wait if what it reads from other threads can decide whether it ends: through
//! registers, through branches, or through memory that the loop itself writes.

use std::collections::HashSet;

use super::retry;
use crate::ir::{Access, BlockId, Function, Graph, Instruction, Loop, Meaning, Space};

/// The loops that may wait. `observers` tells for each function whether it observes other threads.
pub fn waiting_loops(function: &Function, graph: &Graph, observers: &[bool]) -> Vec<Loop> {
    let observes = |instruction: &Instruction| {
        instruction.meaning().observes() || instruction.callee().is_some_and(|id| observers[id.0])
    };
    let mut loops = graph.loops();
    loops.retain(|cycle| instructions(function, cycle).any(observes));
    if !loops.is_empty() {
        let joins = graph.joins();
        loops.retain(|cycle| {
            !graph.is_reducible(cycle)
                || exit_depends(function, graph, &joins, cycle, observes)
                    && !retry::is_lock_free(function, graph, cycle)
        });
    }
    loops
}

fn instructions<'f>(function: &'f Function, cycle: &Loop) -> impl Iterator<Item = &'f Instruction> {
    cycle
        .body
        .iter()
        .flat_map(|&block| &function.blocks[block].instructions)
}

fn exit_depends(
    function: &Function,
    graph: &Graph,
    joins: &[Option<BlockId>],
    cycle: &Loop,
    observes: impl Fn(&Instruction) -> bool,
) -> bool {
    let exits = |block: BlockId| {
        graph.successors[block]
            .iter()
            .any(|&to| !cycle.contains(to))
    };
    if !cycle.body.iter().any(|&block| exits(block)) {
        return true;
    }
    let (mut registers, mut spaces) = (HashSet::new(), HashSet::new());
    let (mut controlled, mut branches) = (HashSet::new(), HashSet::new());
    loop {
        let before = registers.len() + spaces.len() + branches.len();
        for &id in &cycle.body {
            let block = &function.blocks[id];
            for instruction in &block.instructions {
                let meaning = instruction.meaning();
                let reloads = |space| {
                    spaces.contains(&space)
                        || spaces.contains(&Space::Generic)
                        || space == Space::Generic && !spaces.is_empty()
                };
                let fed = controlled.contains(&id)
                    || instruction
                        .reads()
                        .any(|register| registers.contains(&register));
                let depends = fed
                    || observes(instruction)
                    || instruction.spaces().any(reloads)
                        && meaning != Meaning::Access(Access::Store)
                    || meaning == Meaning::Call && !spaces.is_empty();
                if !depends {
                    continue;
                }
                registers.extend(instruction.writes());
                match meaning {
                    Meaning::Fence => spaces.extend([Space::Global, Space::Shared]),
                    Meaning::Call => spaces.extend([Space::Generic]),
                    // An atomic passes on what it is given, as a store does, but not what it finds.
                    _ if fed && meaning.writes() => spaces.extend(instruction.spaces()),
                    _ => {}
                }
            }
            let decided = block
                .terminator
                .condition()
                .is_some_and(|c| registers.contains(&c));
            if exits(id) && (decided || controlled.contains(&id)) {
                return true;
            }
            if decided && branches.insert(id) {
                controlled.extend(graph.region(id, joins[id.0]));
            }
        }
        if before == registers.len() + spaces.len() + branches.len() {
            return false;
        }
    }
}
