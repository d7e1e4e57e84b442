//! Chooses between lockstep and scheduling, and carries the choice out.

use super::{Context, inline, schedule};
use crate::{
    Lowering, Result, analysis,
    ir::{KERNEL, Program},
};

pub fn run(program: &mut Program, context: &Context) -> Result<()> {
    let observers = inline::observers(program);
    let kernel = &mut program.functions[KERNEL];
    let reason = match analysis::prove_lockstep(kernel, &observers, context.options.whole_warp_rows)
    {
        Err(analysis::Obstacle { pos, what }) => {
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
