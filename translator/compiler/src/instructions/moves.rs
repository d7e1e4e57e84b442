//! `mov`, with packing and unpacking, and conversions between address spaces.

use super::{BITS, BYTES, FLOATS, HALVES, Opcodes, SIGNED, UNSIGNED, memory};
use crate::{
    Result,
    front::Decoder,
    ir::{Arithmetic, Base, Input, Meaning, Operand, Operation, Output, Space, Type},
    llvm::{Builder, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("mov", copy),
    ("cvta", convert_address),
    ("isspacep", test_space),
];

#[derive(Debug)]
enum Move {
    Pack,
    Unpack(Ty),
    LeaveWindow,
    IsIn(Space),
}

fn copy(d: &mut Decoder) -> Result<()> {
    let lanes = memory::vector_length(d);
    let ty = d.ty(&[
        BITS,
        SIGNED,
        UNSIGNED,
        FLOATS,
        HALVES,
        BYTES,
        &[Type::Pred, Type::B128],
    ])?;
    let (written, read) = (d.lanes(0)?, d.lanes(1)?);
    if lanes > 1 {
        // Through new registers, because the two vectors may overlap.
        let (outputs, inputs) = (
            d.output_vector(0, ty, lanes)?,
            d.input_vector(1, ty, lanes)?,
        );
        let saved: Vec<_> = inputs
            .into_iter()
            .map(|input| in_register(d, input))
            .collect();
        outputs
            .into_iter()
            .zip(saved)
            .for_each(|(to, from)| d.copy(to, Input::value(from, ty)));
        return Ok(());
    }
    if (written, read) == (1, 1) {
        let (to, from) = (d.output(0, ty)?, d.input(1, ty)?);
        d.copy(to, from);
        return Ok(());
    }
    let count = written.max(read);
    let fits = |part: &Type| part.size() * count as u64 == ty.size();
    let Some(part) = [Type::B8, Type::B16, Type::B32, Type::B64]
        .into_iter()
        .find(fits)
    else {
        return Err(d.invalid(&format!("{ty} does not divide into {count} parts")));
    };
    let (op, outputs, inputs) = if written == 1 {
        (
            Move::Pack,
            vec![d.output(0, ty)?],
            d.input_vector(1, part, count)?,
        )
    } else {
        let parts = Ty::of(part).times(count as u32);
        (
            Move::Unpack(parts),
            d.output_vector(0, part, count)?,
            vec![d.input(1, ty)?],
        )
    };
    d.push(op, outputs, inputs);
    Ok(())
}

fn in_register(d: &mut Decoder, input: Input) -> Operand {
    let register = d.temporary(input.ty());
    d.copy(Output::new(register, input.ty()), input);
    register.into()
}

/// Global and constant addresses are generic as they are. The other spaces have windows.
fn convert_address(d: &mut Decoder) -> Result<()> {
    let (from_generic, space, ty) = (d.flag("to"), memory::space(d), d.ty(&[&[Type::U64]])?);
    let (to, from) = (d.output(0, ty)?, d.input(1, ty)?);
    match space {
        Space::Generic => return Err(d.unsupported()),
        Space::Global | Space::Constant => d.copy(to, from),
        _ if from_generic => d.push(Move::LeaveWindow, vec![to], vec![from]),
        _ => {
            let address = Operand {
                base: Some(Base::Window(space)),
                ..in_register(d, from)
            };
            d.copy(to, Input::value(address, ty));
        }
    }
    Ok(())
}

fn test_space(d: &mut Decoder) -> Result<()> {
    match memory::space(d) {
        // Nothing in an address tells constant from global memory.
        Space::Generic | Space::Constant => Err(d.unsupported()),
        space => d.simple(Move::IsIn(space), Type::Pred, &[Type::U64]),
    }
}

impl Operation for Move {
    fn meaning(&self) -> Meaning {
        match self {
            Self::LeaveWindow => Meaning::Arithmetic(Arithmetic::LeaveWindow),
            _ => Meaning::Pure,
        }
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let in_window = |space| {
            b.icmp(
                "eq",
                b.and(x[0], x[0].like(u64::MAX << 32)),
                b.window(space),
            )
        };
        vec![match *self {
            Self::Pack => b.vector(x),
            Self::Unpack(parts) => return b.elements(b.bitcast(x[0], parts)),
            Self::LeaveWindow => b.and(x[0], x[0].like(u32::MAX.into())),
            Self::IsIn(Space::Global) => {
                b.not(b.or(in_window(Space::Shared), in_window(Space::Local)))
            }
            Self::IsIn(space) => in_window(space),
        }]
    }
}
