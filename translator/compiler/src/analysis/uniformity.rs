//! Finds which lanes agree on each register, and which reach each block together.
//!
//! A register has one fact for the whole function. Whatever is written where lanes have parted
//! differs between them, which covers both joins and loops that lanes leave at different times.
//! Only the rest of the block that writes a value knows more of it than that. nvcc starts a loop's
//! counter with a copy of the zero that it has just put in a register for sums.

use super::facts::{self, Fact, Spread};
use crate::ir::{BlockId, Function, Graph, Loop};

/// The result of the analysis.
pub struct Uniformity {
    /// The lanes that run each block together, if any does.
    pub control: Vec<Spread>,
    /// The lanes that agree on each block's successor, of those that run it together.
    pub conditions: Vec<Spread>,
    /// Where the lanes that part in each block are together again.
    pub joins: Vec<Option<BlockId>>,
}

impl Uniformity {
    /// Analyses the blocks of `graph`, as if lanes that leave it were gone.
    pub fn of(function: &Function, graph: &Graph, rows: bool) -> Self {
        let mut joins = graph.joins();
        let entries = Entries::of(graph);
        let mut registers: Vec<Option<Fact>> = vec![None; function.registers.len()];
        let mut control = vec![Spread::Wave; function.blocks.len()];
        let mut conditions = control.clone();
        let mut changed = true;
        let mut inputs = Vec::new();
        // The fact for each register's latest write, with the visit to a block that made it.
        let mut latest = vec![None; function.registers.len()];
        let mut visit = 0_usize;
        while std::mem::take(&mut changed) {
            for &id in &graph.order {
                let block = &function.blocks[id];
                visit += 1;
                for instruction in &block.instructions {
                    // A register that nothing has written yet is undefined, so any fact holds.
                    let known = |register: crate::ir::Register| match latest[register] {
                        Some((when, fact)) if when == visit => fact,
                        _ => registers[register].unwrap_or(Fact::constant(0)),
                    };
                    inputs.clear();
                    inputs.extend(
                        instruction
                            .inputs
                            .iter()
                            .map(|input| facts::input(input, input.operand.register.map(known))),
                    );
                    let fact = facts::transfer(instruction, &inputs, rows);
                    for output in &instruction.outputs {
                        let Some(register) = output.register else {
                            continue;
                        };
                        let (old, new) = (registers[register], fact.cut(output.ty));
                        let joined = old
                            .map_or(new, |old: Fact| old.join(new))
                            .under(control[id]);
                        latest[register] = Some((visit, new.under(control[id])));
                        changed |= old != Some(joined);
                        registers[register] = Some(joined);
                    }
                }
                let condition = block
                    .terminator
                    .condition()
                    .and_then(|register| registers[register]);
                let spread = condition.map_or(Spread::Wave, Fact::spread);
                if spread > conditions[id] {
                    conditions[id] = spread;
                    changed = true;
                    for block in entries.part(graph, id, &mut joins) {
                        control[block] = control[block].max(spread);
                    }
                }
            }
        }
        Self {
            control,
            conditions,
            joins,
        }
    }
}

/// The ways into the loops of a graph.
///
/// The hardware runs a loop an iteration at a time. Lanes that have passed the start of the loop a
/// different number of times are not together in it, even at a block that all their paths share.
struct Entries {
    loops: Vec<Loop>,
    /// For each block, the loops that can be entered there.
    at: Vec<Vec<usize>>,
}

impl Entries {
    fn of(graph: &Graph) -> Self {
        let loops = graph.loops();
        let mut at = vec![Vec::new(); graph.successors.len()];
        for (index, cycle) in loops.iter().enumerate() {
            for &block in &cycle.body {
                let mut sources = graph.predecessors[block].iter();
                if block == cycle.header || sources.any(|&from| !cycle.contains(from)) {
                    at[block].push(index);
                }
            }
        }
        Self { loops, at }
    }

    /// The blocks that lanes run apart in after `branch`. Its join moves out of each loop that
    /// only some of them start on the way there.
    fn part(&self, graph: &Graph, branch: BlockId, joins: &mut [Option<BlockId>]) -> Vec<BlockId> {
        if graph.successors[branch].len() < 2 {
            return Vec::new();
        }
        loop {
            let join = joins[branch.0];
            let region = graph.region(branch, join);
            let started = region.iter().flat_map(|&block| &self.at[block]);
            let mut started = started.map(|&index| &self.loops[index]);
            let Some(cycle) = started.find(|cycle| join.is_some_and(|it| cycle.contains(it)))
            else {
                return region;
            };
            // The joins of an endless loop go round it.
            let later = std::iter::successors(join, |&block| joins[block.0]);
            let mut later = later.take(cycle.body.len() + 1);
            joins[branch.0] =
                later.find(|&block| !cycle.contains(block) && !region.contains(&block));
        }
    }
}
