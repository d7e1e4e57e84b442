//! `cp.async`, as a load and a store.
//!
//! A copy is complete before its thread goes on, so there is never a group to wait for. LLVM still
//! overlaps the loads of neighbouring copies, because no copy has a branch in it.

use super::{Opcodes, mbarrier, memory};
use crate::{
    Result,
    front::Decoder,
    ir::{Input, Meaning, Operation, Output, Space, Type},
    llvm::{Builder, Ty, Value},
};

pub const OPCODES: Opcodes = &[("cp", decode)];

/// The steps of a copy that may read less than it writes. Their last input is the number of bytes
/// to read, or a predicate that says to read none.
#[derive(Debug)]
enum Partial {
    /// The address to load from. If nothing is to be read, the source need not exist.
    Source,
    /// The loaded value, with zeros in place of the bytes that were not to be read. Loading those
    /// is safe: the source is aligned to its size, so they share a page with the others.
    Fill,
}

fn decode(d: &mut Decoder) -> Result<()> {
    if !d.flag("async") || d.flag("bulk") {
        return Err(d.unsupported());
    }
    if d.flag("mbarrier") {
        mbarrier::after_copies(d)
    } else if d.flag("wait_group") {
        d.constant(0).map(drop)
    } else if d.any(&["commit_group", "wait_all"]) {
        Ok(())
    } else {
        copy(d)
    }
}

fn copy(d: &mut Decoder) -> Result<()> {
    if [memory::space(d), memory::space(d)] != [Space::Shared, Space::Global] {
        return Err(d.unsupported());
    }
    let (to, mut from) = (d.address(0, Space::Shared)?, d.address(1, Space::Global)?);
    let mut count = d.operand_count();
    if d.flag("L2::cache_hint") && count > 3 {
        count -= 1;
        d.input(count, Type::B64)?;
    }
    memory::cache_hints(d, count)?;
    let ty = match d.constant(2)? {
        4 => Type::B32,
        8 => Type::B64,
        16 => Type::B128,
        _ => return Err(d.invalid("the size must be 4, 8 or 16")),
    };
    let limit = (count > 3)
        .then(|| d.input(3, Type::U32).or_else(|_| d.input(3, Type::Pred)))
        .transpose()?;
    if let Some(limit) = limit {
        let inputs = vec![Input::value(from.operand, Type::U64), limit];
        from.operand = d.compute(Partial::Source, Type::U64, inputs).operand;
    }
    let loaded = d.temporary(ty);
    d.append(|pos| memory::load(pos, Output::new(loaded, ty), from));
    let mut value = Input::value(loaded, ty);
    if let Some(limit) = limit {
        value = d.compute(Partial::Fill, ty, vec![value, limit]);
    }
    d.append(|pos| memory::store(pos, to, value));
    Ok(())
}

impl Operation for Partial {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let bytes = if x[1].ty == Ty::I1 {
            b.select(x[1], Ty::I32.constant(0), Ty::I32.constant(16))
        } else {
            x[1]
        };
        let keep = |(word, index): (Value, u64)| {
            let left = b.intrinsic("usub.sat", &[bytes, bytes.like(4 * index)]);
            let dropped = b.shl(word.like(u64::MAX), b.shl(left, left.like(3)));
            let whole = b.icmp("uge", left, left.like(4));
            b.and(word, b.select(whole, word.like(u64::MAX), b.not(dropped)))
        };
        vec![match self {
            Self::Source => {
                let readable = b.cast("ptrtoint", b.arguments(), Ty::I64);
                b.select(b.nonzero(bytes), x[0], readable)
            }
            Self::Fill => {
                let words = b.elements(b.bitcast(x[0], Ty::I32.times(x[0].ty.bits() / 32)));
                b.vector(&words.into_iter().zip(0..).map(keep).collect::<Vec<_>>())
            }
        }]
    }
}
