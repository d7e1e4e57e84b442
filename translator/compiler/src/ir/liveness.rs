//! Finds the registers whose values may still be read.

use super::{BlockId, Function, Graph, Register};

/// Each register that is live at the start of some of `points`, with their indices.
pub fn live_into(function: &Function, points: &[BlockId]) -> Vec<(Register, Vec<usize>)> {
    let graph = Graph::of(function);
    let mut writers: Vec<Vec<BlockId>> = vec![Vec::new(); function.registers.len()];
    let mut readers = writers.clone();
    for &id in &graph.order {
        let block = &function.blocks[id];
        let mut note = |read: Register, writers: &[Vec<BlockId>]| {
            if writers[read.0].last() != Some(&id) {
                readers[read].push(id);
            }
        };
        for instruction in &block.instructions {
            instruction.reads().for_each(|read| note(read, &writers));
            instruction
                .writes()
                .for_each(|written| writers[written].push(id));
        }
        block
            .terminator
            .condition()
            .into_iter()
            .for_each(|read| note(read, &writers));
    }

    let mut point_at = vec![None; function.blocks.len()];
    points
        .iter()
        .enumerate()
        .for_each(|(index, &point)| point_at[point] = Some(index));
    let mut live_in = vec![None; function.blocks.len()];
    let mut written_in = live_in.clone();
    let mut all = Vec::new();
    for register in (0..function.registers.len()).map(Register) {
        writers[register]
            .iter()
            .for_each(|&block| written_in[block] = Some(register));
        let mut pending = std::mem::take(&mut readers[register]);
        let mut live = Vec::new();
        while let Some(block) = pending.pop() {
            if live_in[block].replace(register) != Some(register) {
                live.extend(point_at[block]);
                let earlier = graph.predecessors[block].iter().copied();
                pending.extend(earlier.filter(|&from| written_in[from] != Some(register)));
            }
        }
        if !live.is_empty() {
            all.push((register, live));
        }
    }
    all
}
