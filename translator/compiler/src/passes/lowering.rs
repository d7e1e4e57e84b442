//! Chooses between lockstep and scheduling, and carries the choice out.

use super::{Context, funnel, inline, schedule, tails};
use crate::{
    Lowering, Result,
    analysis::{self, Obstacle, Refusal, Unit},
    ir::{Function, KERNEL, Program},
};

pub fn run(program: &mut Program, context: &Context) -> Result<()> {
    let observers = inline::observers(program);
    let kernel = &mut program.functions[KERNEL];
    let (rows, forced) = (
        context.options.whole_warp_rows,
        context.options.force_scheduled,
    );
    let proof = prove(kernel, &observers, rows, Unit::Wave).or_else(|obstacle| {
        // A forced schedule is to test the kernel as it was written.
        let merged = (!forced).then(|| funnel::merge_barriers(kernel, rows));
        let mut merged = merged.flatten().ok_or(obstacle)?;
        prove(&mut merged, &observers, rows, Unit::Wave)?;
        *kernel = merged;
        Ok(())
    });
    let reason = match proof {
        Err(Obstacle { pos, what }) => {
            format!("line {}: {what}", context.module.location(pos).line)
        }
        Ok(()) if forced => "it was asked for".to_owned(),
        Ok(()) => return Ok(()),
    };
    // A yield at each of a kernel's hundreds of `mma` would cost more than all its other code.
    let whole_warps = !forced && prove(kernel, &observers, rows, Unit::Warp).is_ok();
    program.lowering = Lowering::Scheduled { reason };
    schedule::run(kernel, &mut program.shared, &observers, whole_warps);
    Ok(())
}

/// Proves lockstep for the kernel or an equal one, and leaves it in the form that the proof needs.
fn prove(
    kernel: &mut Function,
    observers: &[bool],
    rows: bool,
    unit: Unit,
) -> Result<(), Obstacle> {
    let prove = |kernel: &Function| analysis::prove_lockstep(kernel, observers, rows, unit);
    let headers = prove(kernel).or_else(|Refusal { obstacle, exits }| {
        if exits.is_empty() {
            return Err(obstacle);
        }
        let mended = tails::run_first(kernel, &exits).ok_or(obstacle)?;
        let headers = prove(&mended).map_err(|refusal| refusal.obstacle)?;
        *kernel = mended;
        Ok(headers)
    })?;
    // Left alone, LLVM may split such a loop in two and let lanes get iterations apart.
    for header in headers {
        let block = &mut kernel.blocks[header];
        block.instructions.insert(0, schedule::converge(block.pos));
    }
    Ok(())
}
