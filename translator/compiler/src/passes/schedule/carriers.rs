//! Lets values that are never live at the same yield share a register across the rounds.
//!
//! To LLVM, whatever is live at any yield is live at the top of every round. Without sharing, a
//! kernel would need the sum of all its phases' registers, and not the most that one needs.

use super::Yield;
use crate::ir::{self, Function, Register};

/// Saves the first `own_registers` in carriers at each yield, and restores them on resuming.
pub(super) fn share(kernel: &mut Function, yields: &[Yield], own_registers: usize) {
    let mut carriers: Vec<(Register, Vec<bool>)> = Vec::new();
    let mut restores = vec![Vec::new(); yields.len()];
    let resumes: Vec<_> = yields.iter().map(|point| point.resume).collect();
    let live = ir::live_into(kernel, &resumes).into_iter();
    for (register, points) in live.filter(|(register, _)| register.0 < own_registers) {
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
