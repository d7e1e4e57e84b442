//! The VOP3P encoding: two operations side by side, mixed precision, and dot products.

use std::sync::LazyLock;

use super::integer::{dot, saturate_i32, saturate_u32};
use super::row::{Halves, Row, row};
use super::{Arithmetic, Part, ROWS, Source, Table, decode, math};
use crate::isa::decoder::FIRST_VGPR;
use crate::isa::{Decoder, Form, Operand, Type, matrix};

const FMA_F16: u32 = 14;
const FMA_MIX: u32 = 32;
const FMA_MIXHI: u32 = 34;
const FIRST_DOT: u32 = 35;
const LAST_DOT: u32 = 43;
const PK_MOV: u32 = 51;
const ACCVGPR_READ: u32 = 88;
const ACCVGPR_WRITE: u32 = 89;

static PACKED: LazyLock<Table> = LazyLock::new(|| {
    let like = |name: &str| {
        let row = ROWS.0.iter().flatten().find(|row| row.name == name);
        row.unwrap_or_else(|| unreachable!("the tables have no {name}"))
    };
    let twice = |(opcode, name): (u32, &str)| {
        like(&format!("v_{name}")).alias(opcode, &format!("v_pk_{name}"))
    };
    let pairs = [
        (0, "mad_i16"),
        (1, "mul_lo_u16"),
        (2, "add_i16"),
        (3, "sub_i16"),
        (4, "lshlrev_b16"),
        (5, "lshrrev_b16"),
        (6, "ashrrev_i16"),
        (7, "max_i16"),
        (8, "min_i16"),
        (9, "mad_u16"),
        (10, "add_u16"),
        (11, "sub_u16"),
        (12, "max_u16"),
        (13, "min_u16"),
        (FMA_F16, "fma_f16"),
        (15, "add_f16"),
        (16, "mul_f16"),
        (17, "min_f16"),
        (18, "max_f16"),
        (48, "fma_f32"),
        (49, "mul_f32"),
        (50, "add_f32"),
        (PK_MOV, "mov_b32"),
    ];
    let fma = like("v_fma_f32");
    let others = [
        fma.alias(FMA_MIX, "v_fma_mix_f32"),
        fma.alias(33, "v_fma_mixlo_f16")
            .short_result()
            .keeping_other_half(),
        fma.alias(FMA_MIXHI, "v_fma_mixhi_f16")
            .short_result()
            .keeping_other_half(),
        row(
            FIRST_DOT,
            "v_dot2_f32_f16",
            |a: Halves, b: Halves, c: f32| math::dot2(a.0, b.0, c),
        ),
        signed_dot::<16>(38, "v_dot2_i32_i16"),
        unsigned_dot::<16>(39, "v_dot2_u32_u16"),
        signed_dot::<8>(40, "v_dot4_i32_i8"),
        unsigned_dot::<8>(41, "v_dot4_u32_u8"),
        signed_dot::<4>(42, "v_dot8_i32_i4"),
        unsigned_dot::<4>(LAST_DOT, "v_dot8_u32_u4"),
    ];
    Table::new(pairs.into_iter().map(twice).chain(others))
});

pub(super) fn signed_dot<const BITS: u32>(opcode: u32, name: &str) -> Row {
    row(opcode, name, |a, b, c: i32| {
        c.wrapping_add(dot::<BITS, true>(a, b) as i32)
    })
    .saturating(|a, b, c: i32| saturate_i32(dot::<BITS, true>(a, b) + i64::from(c)))
}

fn unsigned_dot<const BITS: u32>(opcode: u32, name: &str) -> Row {
    row(opcode, name, |a, b, c: u32| {
        c.wrapping_add(dot::<BITS, false>(a, b) as u32)
    })
    .saturating(|a, b, c: u32| saturate_u32(dot::<BITS, false>(a, b) + i64::from(c)))
}

/// One source's number, and for each half of the result, which half it reads and whether negated.
struct Field {
    number: u32,
    select: [bool; 2],
    neg: [bool; 2],
}

impl Field {
    fn new(d: &Decoder<'_>, n: usize) -> Self {
        let (select_high, n) = (d.bit([59, 60, 14][n]), n as u32);
        Self {
            number: d.field(32 + 9 * n..=40 + 9 * n),
            select: [d.bit(11 + n), select_high],
            neg: [d.bit(61 + n), d.bit(8 + n)],
        }
    }

    /// The sources of the low and of the high operation.
    fn halves(&self, d: &mut Decoder<'_>, ty: Type) -> Option<[Source; 2]> {
        // A floating-point constant is a half only for halves; integers get a float's bits.
        let whole = match ty {
            Type::F16 => ty,
            Type::U16 | Type::I16 => Type::U32,
            _ => Type::Floats,
        };
        let operand = d.inline_source(self.number, whole)?;
        Some([0, 1].map(|half| {
            let (operand, part) = match (operand, self.select[half]) {
                (_, high) if ty.is_short() => (operand, Part::word(high)),
                (Operand::Vector(first), true) => (Operand::Vector(first + 1), Part::WHOLE),
                (Operand::Scalar(first), true) => (Operand::Scalar(first + 1), Part::WHOLE),
                (Operand::Constant([_, high]), true) => (Operand::Constant([high, 0]), Part::WHOLE),
                _ => (operand, Part::WHOLE),
            };
            Source::new(operand, ty, part, false, self.neg[half])
        }))
    }

    /// Here the high selector says that the source is a half, and the high negation is `abs`.
    fn mixed(&self, d: &mut Decoder<'_>) -> Option<Source> {
        let ([high, is_half], [neg, abs]) = (self.select, self.neg);
        let (ty, part) = if is_half {
            (Type::F16, Part::word(high))
        } else {
            (Type::F32, Part::WHOLE)
        };
        let operand = d.inline_source(self.number, ty)?;
        d.show_modifiers(abs, neg);
        Some(Source::new(operand, ty, part, abs, neg))
    }

    /// gfx942's dot products take their elements in place: they have no selectors.
    fn whole(&self, d: &mut Decoder<'_>, ty: Type) -> Option<Source> {
        let operand = d.inline_source(self.number, ty)?;
        let mut source = Source::new(operand, ty, Part::WHOLE, false, self.neg[0]);
        if ty == Type::Halves && self.neg[1] {
            (source.neg, source.is_plain) = (source.neg | 1 << 31, false);
        }
        (!self.select[0]).then_some(source)
    }
}

pub fn vop3p(d: &mut Decoder<'_>) -> Option<Form> {
    d.dwords = 2;
    let opcode = d.field(16..=22);
    if let ACCVGPR_READ | ACCVGPR_WRITE = opcode {
        let reads = opcode == ACCVGPR_READ;
        d.show(if reads {
            "v_accvgpr_read_b32"
        } else {
            "v_accvgpr_write_b32"
        });
        let destination = d.vector(d.field(0..=7), 1, !reads)?;
        let source = match reads {
            true => Operand::Vector(d.vector(d.field(32..=39), 1, true)?),
            false => d.inline_source(d.field(32..=40), Type::U32)?,
        };
        return decode::moved(destination, source);
    }
    let Some(row) = PACKED.get(opcode) else {
        return matrix::decode(d);
    };
    d.show(&row.name);
    let is_pair = !(FMA_MIX..=LAST_DOT).contains(&opcode);
    let dwords = if is_pair && !row.result.is_short() {
        2
    } else {
        1
    };
    let mut inst = Arithmetic::new(
        row,
        d.vector(d.field(0..=7), dwords, false)?,
        [Source::NONE; 4],
    );
    let mut high = [Source::NONE; 4];
    for (n, &ty) in row
        .sources
        .iter()
        .enumerate()
        .filter(|(_, ty)| **ty != Type::None)
    {
        let field = Field::new(d, n);
        match opcode {
            FMA_MIX..=FMA_MIXHI => inst.sources[n] = field.mixed(d)?,
            FIRST_DOT..=LAST_DOT => inst.sources[n] = field.whole(d, ty)?,
            _ => [inst.sources[n], high[n]] = field.halves(d, ty)?,
        }
    }
    match opcode {
        PK_MOV => [high[0], _] = Field::new(d, 1).halves(d, Type::U32)?,
        FMA_MIXHI => inst.part = Part::word(true),
        _ => {}
    }
    Arithmetic {
        high: is_pair.then(|| Box::new(high)),
        clamp: d.bit(15),
        ..inst
    }
    .finish()
}

/// `v_pk_fmac_f16`, the one packed operation in VOP2.
pub(super) fn fmac(d: &mut Decoder<'_>) -> Option<Form> {
    d.show("v_pk_fmac_f16");
    let destination = d.vector(d.field(17..=24), 1, false)?;
    let a = d.source(d.field(0..=8), Type::F16)?;
    let b = d.source(FIRST_VGPR + d.field(9..=16), Type::F16)?;
    let [low, high] = [false, true].map(|high| {
        let half = |operand| Source::new(operand, Type::F16, Part::word(high), false, false);
        [
            half(a),
            half(b),
            half(Operand::Vector(destination)),
            Source::NONE,
        ]
    });
    let inst = Arithmetic::new(PACKED.get(FMA_F16)?, destination, low);
    Arithmetic {
        high: Some(Box::new(high)),
        ..inst
    }
    .finish()
}
