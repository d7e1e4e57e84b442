//! Instructions that by their definition change no result here. Their operands are still checked.

use super::{Opcodes, memory};
use crate::{
    Result,
    front::Decoder,
    ir::{Input, Type},
};

pub const OPCODES: Opcodes = &[
    ("createpolicy", create_policy),
    ("applypriority", |d| cache_line(d, "L2::evict_normal")),
    // What is discarded may have any value, so it may keep its own.
    ("discard", |d| cache_line(d, "L2")),
    // A launch starts only when the one before it in its stream has ended.
    ("griddepcontrol", |d| {
        d.require(&[("launch_dependents", ()), ("wait", ())])
    }),
    // Only a profiler sees these.
    ("pmevent", |d| {
        d.flag("mask");
        d.constant(0).map(drop)
    }),
];

const PRIORITIES: &[&str] = &[
    "L2::evict_last",
    "L2::evict_normal",
    "L2::evict_first",
    "L2::evict_unchanged",
];

fn cache_line(d: &mut Decoder, level: &str) -> Result<()> {
    d.require(&[(level, ())])?;
    let space = memory::space(d);
    d.address(0, space)?;
    d.constant(1).map(drop)
}

/// A policy is opaque, and the accesses that take one ignore it.
fn create_policy(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[&[Type::B64]])?;
    while d.any(PRIORITIES) {}
    if d.flag("range") {
        let space = memory::space(d);
        d.address(1, space)?;
        d.inputs(2, &[Type::U32; 2])?;
    } else if d.flag("cvt") && d.flag("L2") {
        d.input(1, ty)?;
    } else if !d.flag("fractional") {
        return Err(d.unsupported());
    } else if d.operand_count() > 1 {
        d.input(1, Type::F32)?;
    }
    let policy = d.output(0, ty)?;
    d.copy(policy, Input::value(0, ty));
    Ok(())
}
