//! Chooses between lockstep and scheduling, and carries the choice out.

use super::{Context, inline, schedule, tails};
use crate::{
    Lowering, Result,
    analysis::{self, Obstacle, Refusal},
    ir::{BlockId, Function, KERNEL, Program},
};

pub fn run(program: &mut Program, context: &Context) -> Result<()> {
    let observers = inline::observers(program);
    let kernel = &mut program.functions[KERNEL];
    let reason = match prove(kernel, &observers, context.options.whole_warp_rows) {
        Err(Obstacle { pos, what }) => {
            format!("line {}: {what}", context.module.location(pos).line)
        }
        Ok(_) if context.options.force_scheduled => "it was asked for".to_owned(),
        Ok(headers) => {
            // Left alone, LLVM may split such a loop in two and let lanes get iterations apart.
            for header in headers {
                let block = &mut kernel.blocks[header];
                block.instructions.insert(0, schedule::converge(block.pos));
            }
            return Ok(());
        }
    };
    program.lowering = Lowering::Scheduled { reason };
    schedule::run(kernel, &mut program.shared, &observers);
    Ok(())
}

/// Proves lockstep for the kernel as it is, or else for an equal one that takes its place.
fn prove(kernel: &mut Function, observers: &[bool], rows: bool) -> Result<Vec<BlockId>, Obstacle> {
    let prove = |kernel: &Function| analysis::prove_lockstep(kernel, observers, rows);
    prove(kernel).or_else(|Refusal { obstacle, exits }| {
        if exits.is_empty() {
            return Err(obstacle);
        }
        let mended = tails::run_first(kernel, &exits).ok_or(obstacle)?;
        let headers = prove(&mended).map_err(|refusal| refusal.obstacle)?;
        *kernel = mended;
        Ok(headers)
    })
}
