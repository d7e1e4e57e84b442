//! Lets values that are never live at the same yield share a register across the rounds.
//!
//! To LLVM, whatever is live at any yield is live at the top of every round. Without sharing, a
//! kernel would need the sum of all its phases' registers, and not the most that one needs.

use super::Yield;
use crate::ir::{self, BlockId, Function, Graph, Register};

/// Saves the first `own_registers` in carriers at each yield, and restores them on resuming.
pub(super) fn share(kernel: &mut Function, yields: &[Yield], own_registers: usize) {
    let mut carriers: Vec<(Register, Vec<bool>)> = Vec::new();
    let mut restores = vec![Vec::new(); yields.len()];
    for (register, points) in live_at_yields(kernel, yields, own_registers) {
        let ty = kernel.registers[register];
        let free = carriers.iter().position(|(carrier, taken)| {
            ir::bits(kernel.registers[*carrier]) == ir::bits(ty)
                && !points.iter().any(|&point| taken[point])
        });
        let index = free.unwrap_or_else(|| {
            carriers.push((kernel.register(ty), vec![false; yields.len()]));
            carriers.len() - 1
        });
        let (carrier, taken) = &mut carriers[index];
        for point in points {
            taken[point] = true;
            let from = yields[point].from;
            let pos = kernel.blocks[from].pos;
            let save = kernel.copy(pos, *carrier, register);
            kernel.blocks[from].instructions.push(save);
            restores[point].push(kernel.copy(pos, register, *carrier));
        }
    }
    for (point, restores) in yields.iter().zip(restores) {
        kernel.blocks[point.resume]
            .instructions
            .splice(..0, restores);
    }
}

/// Each register that is live at some yields, with their indices.
fn live_at_yields(
    kernel: &Function,
    yields: &[Yield],
    own_registers: usize,
) -> Vec<(Register, Vec<usize>)> {
    let graph = Graph::of(kernel);
    let mut writers: Vec<Vec<BlockId>> = vec![Vec::new(); kernel.registers.len()];
    let mut readers = writers.clone();
    for &id in &graph.order {
        let block = &kernel.blocks[id];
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

    let mut yield_into = vec![None; kernel.blocks.len()];
    yields
        .iter()
        .enumerate()
        .for_each(|(index, point)| yield_into[point.resume] = Some(index));
    let mut live_in = vec![None; kernel.blocks.len()];
    let mut written_in = live_in.clone();
    let mut all = Vec::new();
    for register in (0..own_registers).map(Register) {
        writers[register]
            .iter()
            .for_each(|&block| written_in[block] = Some(register));
        let mut pending = std::mem::take(&mut readers[register]);
        let mut points = Vec::new();
        while let Some(block) = pending.pop() {
            if live_in[block].replace(register) != Some(register) {
                points.extend(yield_into[block]);
                let earlier = graph.predecessors[block].iter().copied();
                pending.extend(earlier.filter(|&from| written_in[from] != Some(register)));
            }
        }
        if !points.is_empty() {
            all.push((register, points));
        }
    }
    all
}
