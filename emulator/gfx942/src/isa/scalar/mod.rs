//! Scalar arithmetic: the SOP1, SOP2, SOPC and SOPK encodings.

mod tables;

use super::{Decoder, Form, Operand, Type, control};
use crate::wave::{EXEC, Wave};

/// What a row computes. Sources come extended to 64 bits by their type, so that one function
/// serves both widths; the result is cut to the destination's.
#[derive(Clone, Copy)]
enum Effect {
    /// Leaves SCC alone.
    Value(fn(u64, u64) -> u64),
    /// Sets SCC if the result is not zero.
    Test(fn(u64, u64) -> u64),
    /// Reads and writes SCC.
    Carry(fn(u64, u64, bool) -> (u64, bool)),
    /// Combines the source with EXEC into EXEC, and keeps the old EXEC.
    SaveExec(fn(u64, u64) -> u64),
    /// Combines the source with EXEC into both EXEC and the destination.
    WriteExec(fn(u64, u64) -> u64),
}

/// A mnemonic, the types of the destination and of two sources, and the effect.
type Row = (&'static str, [Type; 3], Effect);

pub struct Arithmetic {
    effect: Effect,
    types: [Type; 3],
    destination: u8,
    sources: [Operand; 2],
}

pub(super) fn sop2(d: &mut Decoder<'_>) -> Option<Form> {
    binary(d, tables::sop2(d.field(23..=29))?)
}

pub(super) fn sopc(d: &mut Decoder<'_>) -> Option<Form> {
    match tables::sopc(d.field(16..=22)) {
        Some(row) => binary(d, row),
        None => control::sopc(d),
    }
}

fn binary(d: &mut Decoder<'_>, (name, types, effect): Row) -> Option<Form> {
    d.show(name);
    let destination = match types[0] {
        Type::None => 0,
        ty => d.scalar(d.field(16..=22), ty.dwords())?,
    };
    let sources = [
        d.source(d.field(0..=7), types[1])?,
        d.source(d.field(8..=15), types[2])?,
    ];
    Some(Form::Scalar(Arithmetic {
        effect,
        types,
        destination,
        sources,
    }))
}

/// A row's second source is the destination's old value.
pub(super) fn sop1(d: &mut Decoder<'_>) -> Option<Form> {
    let Some((name, types, effect)) = tables::sop1(d.field(8..=15)) else {
        return control::sop1(d);
    };
    d.show(name);
    let destination = d.scalar(d.field(16..=22), types[0].dwords())?;
    let sources = [
        d.source(d.field(0..=7), types[1])?,
        Operand::Scalar(destination),
    ];
    Some(Form::Scalar(Arithmetic {
        effect,
        types,
        destination,
        sources,
    }))
}

/// A row's sources are the register and the immediate.
pub(super) fn sopk(d: &mut Decoder<'_>) -> Option<Form> {
    let Some((name, types, effect)) = tables::sopk(d.field(23..=27)) else {
        return control::sopk(d);
    };
    d.show(name);
    let destination = d.scalar(d.field(16..=22), 1)?;
    let unsigned = d.field(0..=15);
    d.show(format_args!("{unsigned:#x}"));
    let immediate = if types[2] == Type::I32 {
        unsigned as i16 as u64
    } else {
        unsigned.into()
    };
    let sources = [Operand::Scalar(destination), Operand::constant(immediate)];
    Some(Form::Scalar(Arithmetic {
        effect,
        types,
        destination,
        sources,
    }))
}

#[inline(always)]
fn extend(value: u64, ty: Type) -> u64 {
    match ty {
        Type::U32 => value as u32 as u64,
        Type::I32 => value as i32 as u64,
        _ => value,
    }
}

impl Arithmetic {
    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave) {
        let a = extend(wave.uniform(self.sources[0]), self.types[1]);
        let b = extend(wave.uniform(self.sources[1]), self.types[2]);
        let result;
        (result, wave.scc) = match self.effect {
            Effect::Value(f) => (f(a, b), wave.scc),
            Effect::Test(f) => {
                let result = extend(f(a, b), self.types[0]);
                (result, result != 0)
            }
            Effect::Carry(f) => f(a, b, wave.scc),
            Effect::SaveExec(f) | Effect::WriteExec(f) => {
                let (old, new) = (wave.exec(), f(a, wave.exec()));
                wave.set_pair(EXEC, new);
                (
                    if matches!(self.effect, Effect::SaveExec(_)) {
                        old
                    } else {
                        new
                    },
                    new != 0,
                )
            }
        };
        match self.types[0] {
            Type::None => {}
            Type::U64 => wave.set_pair(self.destination, result),
            _ => wave.scalar[usize::from(self.destination)] = result as u32,
        }
    }
}
