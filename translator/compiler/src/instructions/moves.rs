//! `mov`, with packing and unpacking, and conversions between address spaces.

use std::ops::Range;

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
    LeaveWindow(Space),
    IsIn(Space),
    /// Whether an address is in one of these ranges, counted from the second input.
    IsWithin(Vec<Range<u64>>),
    IsParameter,
    /// Whether an address is in no window, and the second input is false.
    IsGlobal,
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
        _ if from_generic => d.push(Move::LeaveWindow(space), vec![to], vec![from]),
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
    let address = d.input(1, Type::U64).or_else(|_| d.input(1, Type::U32))?;
    let (output, address) = (
        d.output(0, Type::Pred)?,
        Input::value(address.operand, Type::U64),
    );
    // Constants lie among the module's other variables.
    let is_constant = |d: &Decoder| {
        let inputs = vec![address, Input::value(Base::Variables, Type::U64)];
        (Move::IsWithin(d.constant_ranges()), inputs)
    };
    let (op, inputs) = if d.any(&["param", "param::entry"]) {
        (Move::IsParameter, vec![address])
    } else if d.flag("shared::cluster") {
        (Move::IsIn(Space::Shared), vec![address])
    } else {
        match memory::space(d) {
            Space::Generic => return Err(d.unsupported()),
            Space::Constant => is_constant(d),
            Space::Global => {
                let (op, inputs) = is_constant(d);
                let constant = d.compute(op, Type::Pred, inputs);
                (Move::IsGlobal, vec![address, constant])
            }
            space => (Move::IsIn(space), vec![address]),
        }
    };
    d.push(op, vec![output], inputs);
    Ok(())
}

impl Operation for Move {
    fn meaning(&self) -> Meaning {
        match self {
            Self::LeaveWindow(_) => Meaning::Arithmetic(Arithmetic::LeaveWindow),
            _ => Meaning::Pure,
        }
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let in_window = |space| b.in_window(space, x[0]);
        let is_within = |start, size| b.icmp("ult", b.sub(x[0], start), start.like(size));
        vec![match *self {
            Self::Pack => b.vector(x),
            Self::Unpack(parts) => return b.elements(b.bitcast(x[0], parts)),
            Self::LeaveWindow(space) => b.leave_window(space, x[0]),
            Self::IsGlobal => b.not(b.or(
                x[1],
                b.or(in_window(Space::Shared), in_window(Space::Local)),
            )),
            Self::IsWithin(ref ranges) => ranges.iter().fold(Ty::I1.constant(0), |any, range| {
                let start = b.add(x[1], x[1].like(range.start));
                b.or(any, is_within(start, range.end - range.start))
            }),
            Self::IsParameter => {
                let start = b.cast("ptrtoint", b.arguments(), Ty::I64);
                is_within(start, b.environment.hidden_offset)
            }
            Self::IsIn(space) => in_window(space),
        }]
    }
}
