//! `alloca`, `stacksave` and `stackrestore`.
//!
//! AMD's stack pointer is one for a whole wave, and the lanes of a warp may allocate and free at
//! different times. So a function that uses these gets an area of its frame, and each thread keeps
//! its own count of the bytes in use. A thread that needs more than the area traps.

use super::Opcodes;
use crate::{
    Result,
    front::Decoder,
    ir::{Base, Input, Meaning, Operand, Operation, Output, Type},
    llvm::{Builder, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("alloca", allocate),
    ("stacksave", |d| {
        let (ty, used) = (d.ty(POINTERS)?, d.stack(AREA_BYTES, MIN_ALIGN).1);
        let to = d.output(0, ty)?;
        d.copy(to, Input::value(used, ty));
        Ok(())
    }),
    ("stackrestore", |d| {
        let (ty, used) = (d.ty(POINTERS)?, d.stack(AREA_BYTES, MIN_ALIGN).1);
        let from = d.input(0, ty)?;
        d.copy(Output::new(used, ty), from);
        Ok(())
    }),
];

const POINTERS: &[&[Type]] = &[&[Type::U32, Type::U64]];
/// Four times the stack that CUDA gives a thread by default.
const AREA_BYTES: u64 = 4096;
const MIN_ALIGN: u64 = 16;

/// From the bytes in use and a size, makes the new memory's offset and the bytes then in use.
#[derive(Debug)]
struct Allocate {
    align: u64,
}

fn allocate(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(POINTERS)?;
    let (pointer, size) = (d.output(0, ty)?, d.input(1, ty)?);
    let align = if d.operand_count() > 2 {
        d.constant(2)?
    } else {
        MIN_ALIGN
    };
    if !align.is_power_of_two() || align > AREA_BYTES {
        return Err(d.refuse(&format!("an alignment of {align}")));
    }
    let align = align.max(MIN_ALIGN);
    let ((area, used), offset) = (d.stack(AREA_BYTES, align), d.temporary(Type::U64));
    let outputs = [offset, used].map(|register| Output::new(register, Type::U64));
    let inputs = vec![Input::value(used, Type::U64), size];
    d.push(Allocate { align }, outputs.into(), inputs);
    let address = Operand {
        base: Some(Base::Slot(area)),
        ..offset.into()
    };
    d.copy(pointer, Input::value(address, ty));
    Ok(())
}

impl Operation for Allocate {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let (used, slack) = (x[0], self.align - 1);
        let start = b.and(b.add(used, used.like(slack)), used.like(!slack));
        let end = b.intrinsic("uadd.sat", &[start, b.resize(x[1], Ty::I64, false)]);
        b.when(b.icmp("ugt", end, end.like(AREA_BYTES)), || {
            b.call("trap", Ty::VOID, &[]);
        });
        vec![start, end]
    }
}
