//! Finds which lanes agree on each register, and which reach each block together.
//!
//! A register has one fact for the whole function. Whatever is written where lanes have parted
//! differs between them, which covers both joins and loops that lanes leave at different times.

use super::facts::{self, Fact, Spread};
use crate::ir::{BlockId, Function, Graph};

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
        let joins = graph.joins();
        let mut registers: Vec<Option<Fact>> = vec![None; function.registers.len()];
        let mut control = vec![Spread::Wave; function.blocks.len()];
        let mut conditions = control.clone();
        let mut changed = true;
        let mut inputs = Vec::new();
        while std::mem::take(&mut changed) {
            for &id in &graph.order {
                let block = &function.blocks[id];
                for instruction in &block.instructions {
                    // A register that nothing has written yet is undefined, so any fact holds.
                    let known = |register: crate::ir::Register| {
                        registers[register].unwrap_or(Fact::constant(0))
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
                    part(graph, id, joins[id], spread, &mut control);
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

fn part(
    graph: &Graph,
    branch: BlockId,
    join: Option<BlockId>,
    spread: Spread,
    control: &mut [Spread],
) {
    if graph.successors[branch].len() > 1 {
        for block in graph.region(branch, join) {
            control[block.0] = control[block.0].max(spread);
        }
    }
}
