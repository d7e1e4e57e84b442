//! Decodes VOP1, VOP2, VOPC and VOP3. Each reduces its bits to [`Fields`], which a row interprets.

use std::ops::Range;

use super::row::{self, Row, Shape};
use super::{Arithmetic, Dpp, Part, ROWS, Source, cross_lane};
use crate::isa::decoder::{FIRST_VGPR, LITERAL};
use crate::isa::{Decoder, Form, Operand, Type};
use crate::wave::VCC;

/// Numbers of the first source that announce a second dword of modifiers.
const SDWA: u32 = 249;
const DPP: u32 = 250;

const ACCVGPR_MOV: u32 = 82;
const PK_FMAC_F16: u32 = 60;
/// The conversions whose SDWA form has only the source's selector.
const FROM_8_BITS: Range<u32> = row::vop1(84)..row::vop1(88);

#[derive(Clone, Copy)]
struct SourceField {
    number: u32,
    part: Part,
    abs: bool,
    neg: bool,
}

impl SourceField {
    fn plain(number: u32) -> Self {
        Self {
            number,
            part: Part::WHOLE,
            abs: false,
            neg: false,
        }
    }
}

struct Fields {
    destination: u32,
    flag: u32,
    sources: [SourceField; 3],
}

pub fn vop1(d: &mut Decoder<'_>) -> Option<Form> {
    match d.field(9..=16) {
        ACCVGPR_MOV => {
            d.show("v_accvgpr_mov_b32");
            let destination = d.vector(d.field(17..=24), 1, true)?;
            let source = d.vector(d.field(0..=7), 1, true)?;
            moved(destination, Operand::Vector(source))
        }
        opcode => match ROWS.get(row::vop1(opcode)).filter(|_| opcode < 0x80) {
            Some(row) => short(d, row),
            None => cross_lane::vop1(d),
        },
    }
}

pub fn vop2(d: &mut Decoder<'_>) -> Option<Form> {
    match d.field(25..=30) {
        PK_FMAC_F16 => super::packed::fmac(d),
        opcode => short(d, ROWS.get(row::vop2(opcode))?),
    }
}

pub fn vopc(d: &mut Decoder<'_>) -> Option<Form> {
    short(d, ROWS.get(d.field(17..=24))?)
}

/// A copy of one dword.
pub(super) fn moved(destination: u16, source: Operand) -> Option<Form> {
    let mut sources = [Source::NONE; 4];
    sources[0] = Source::new(source, Type::U32, Part::WHOLE, false, false);
    Arithmetic::new(ROWS.get(row::vop1(1))?, destination, sources).finish()
}

/// The 32-bit encodings, with their SDWA and DPP forms.
fn short(d: &mut Decoder<'_>, row: &'static Row) -> Option<Form> {
    let numbers = [d.field(0..=8), FIRST_VGPR + d.field(9..=16), VCC.into()];
    let mut sources = numbers.map(SourceField::plain);
    let mut fields = Fields {
        destination: d.field(17..=24),
        flag: VCC.into(),
        sources,
    };
    match (numbers[0], row.shape) {
        (SDWA | DPP, Shape::Literal(_)) => None,
        (SDWA, _) => sdwa(d, row, fields),
        (DPP, _) => {
            d.dwords = 2;
            fields.sources[0].number = FIRST_VGPR + d.field(32..=39);
            for (source, first) in fields.sources.iter_mut().zip([52, 54]) {
                (source.neg, source.abs) = (d.bit(first), d.bit(first + 1));
            }
            let dpp = Some(Box::new(Dpp::decode(d)?));
            Arithmetic {
                dpp,
                ..operands(d, row, &fields)?
            }
            .finish()
        }
        (_, Shape::Literal(place)) => {
            sources[2] = sources[1];
            sources[place] = SourceField::plain(LITERAL);
            operands(d, row, &Fields { sources, ..fields })?.finish()
        }
        _ => operands(d, row, &fields)?.finish(),
    }
}

fn sdwa(d: &mut Decoder<'_>, row: &'static Row, mut fields: Fields) -> Option<Form> {
    const SIGN_EXTEND: u32 = 1;
    const PRESERVE: u32 = 2;
    let part = |select: u32, signed| match select as u8 {
        byte @ 0..=3 => Some(Part {
            shift: 8 * byte,
            bits: 8,
            signed,
        }),
        word @ 4..=5 => Some(Part {
            signed,
            ..Part::word(word == 5)
        }),
        6 => Some(Part::WHOLE),
        _ => None,
    };
    d.dwords = 2;
    let numbers = [d.field(32..=39), d.field(9..=16)];
    for (n, first) in [48, 56].into_iter().enumerate() {
        fields.sources[n] = SourceField {
            number: numbers[n] + if d.bit(first + 7) { 0 } else { FIRST_VGPR },
            part: part(d.field(first..=first + 2), d.bit(first + 3))?,
            neg: d.bit(first + 4),
            abs: d.bit(first + 5),
        };
    }
    if row.result == Type::None {
        fields.flag = if d.bit(47) {
            d.field(40..=46)
        } else {
            VCC.into()
        };
        return operands(d, row, &fields)?.finish();
    }
    let mut inst = operands(d, row, &fields)?;
    if !FROM_8_BITS.contains(&row.opcode) {
        inst.part = part(d.field(40..=42), d.field(43..=44) == SIGN_EXTEND)?;
        inst.keeps_rest = d.field(43..=44) == PRESERVE;
    }
    (inst.clamp, inst.omod) = (d.bit(45), d.field(46..=47) as u8);
    inst.finish()
}

pub fn vop3(d: &mut Decoder<'_>) -> Option<Form> {
    d.dwords = 2;
    let Some(row) = ROWS.get(d.field(16..=25)) else {
        return cross_lane::vop3(d);
    };
    // A row with both a result and a flag has the flag's register where others have modifiers.
    let has_both = row.flag.is_some() && row.result != Type::None;
    let modifier = |bit| !has_both && d.bit(bit);
    let sources = [0, 1, 2].map(|n| SourceField {
        number: d.field(32 + 9 * n..=40 + 9 * n),
        part: match row.sources[n as usize] {
            ty if modifier(11 + n) && (ty.is_short() || ty == Type::Halves) => Part::word(true),
            _ => Part::WHOLE,
        },
        abs: modifier(8 + n),
        neg: d.bit(61 + n),
    });
    let high_result = modifier(14);
    if matches!(row.shape, Shape::Literal(_)) || sources.iter().any(|it| it.number == LITERAL) {
        return None;
    }
    let flag = if has_both {
        d.field(8..=14)
    } else {
        d.field(0..=7)
    };
    let mut inst = operands(
        d,
        row,
        &Fields {
            destination: d.field(0..=7),
            flag,
            sources,
        },
    )?;
    if high_result && row.result.is_short() {
        (inst.part, inst.keeps_rest) = (Part::word(true), true);
    }
    (inst.clamp, inst.omod) = (d.bit(15), d.field(59..=60) as u8);
    inst.finish()
}

fn operands(d: &mut Decoder<'_>, row: &'static Row, fields: &Fields) -> Option<Arithmetic> {
    d.show(&row.name);
    let destination = match row.result.dwords() {
        0 => 0,
        dwords => d.vector(fields.destination, dwords, false)?,
    };
    let mut inst = Arithmetic::new(row, destination, [Source::NONE; 4]);
    if row.flag.is_some() {
        inst.flag = d.scalar(fields.flag, 2)?;
    }
    for (n, &ty) in row
        .sources
        .iter()
        .enumerate()
        .filter(|(_, ty)| **ty != Type::None)
    {
        let field = fields
            .sources
            .get(n)
            .copied()
            .unwrap_or(SourceField::plain(VCC.into()));
        // Only floats have a sign to change, and `v_cndmask_b32` may be choosing between two.
        let selects = row.sources[2] == Type::Mask && row.flag.is_none();
        if (field.abs || field.neg) && !(ty.is_float() || ty == Type::Halves || selects) {
            return None;
        }
        let operand = match n {
            2 if row.shape == Shape::Accumulate => Operand::Vector(destination),
            3 => Operand::Scalar(VCC),
            _ => {
                let operand = d.source(field.number, ty)?;
                d.show_modifiers(field.abs, field.neg);
                operand
            }
        };
        inst.sources[n] = Source::new(operand, ty, field.part, field.abs, field.neg);
    }
    Some(inst)
}
