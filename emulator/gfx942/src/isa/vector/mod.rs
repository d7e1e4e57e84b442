//! Vector arithmetic: the VOP1, VOP2, VOPC, VOP3 and VOP3P encodings, with SDWA and DPP.

mod compare;
mod convert;
mod cross_lane;
pub(super) mod decode;
mod execute;
mod float;
mod integer;
mod math;
pub(super) mod packed;
mod row;

use std::sync::LazyLock;

pub use cross_lane::CrossLane;
use cross_lane::Dpp;
use row::{Denormals, Lanewise, Row};

use super::{Operand, Type};

/// Rows by opcode.
struct Table(Vec<Option<Row>>);

impl Table {
    fn new(rows: impl IntoIterator<Item = Row>) -> Self {
        let mut table = Vec::new();
        for row in rows {
            let opcode = row.opcode as usize;
            table.resize(table.len().max(opcode + 1), None);
            assert!(
                table[opcode].replace(row).is_none(),
                "opcode {opcode} has two rows"
            );
        }
        Self(table)
    }

    fn get(&self, opcode: u32) -> Option<&Row> {
        self.0.get(opcode as usize)?.as_ref()
    }
}

/// All but the packed operations, by their VOP3 opcode.
static ROWS: LazyLock<Table> = LazyLock::new(|| {
    let tables = [compare::rows, convert::rows, float::rows, integer::rows];
    Table::new(tables.into_iter().flat_map(|rows| rows()))
});

/// A byte, a word or all of a dword.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Part {
    shift: u8,
    bits: u8,
    /// Whether its sign fills the bits above it.
    signed: bool,
}

impl Part {
    const WHOLE: Self = Self {
        shift: 0,
        bits: 32,
        signed: false,
    };

    fn word(high: bool) -> Self {
        Self {
            shift: if high { 16 } else { 0 },
            bits: 16,
            signed: false,
        }
    }

    fn mask(self) -> u32 {
        u32::MAX >> (32 - self.bits) << self.shift
    }
}

#[derive(Clone, Copy)]
struct Source {
    operand: Operand,
    ty: Type,
    part: Part,
    /// Sign bits to clear, and then to flip, in the operand's highest dword.
    abs: u32,
    neg: u32,
    /// Whether the row takes the operand's bits as they are.
    is_plain: bool,
}

impl Source {
    const NONE: Self = Self::new(Operand::None, Type::None, Part::WHOLE, false, false);

    const fn new(operand: Operand, ty: Type, part: Part, abs: bool, neg: bool) -> Self {
        let sign = if matches!(ty, Type::Halves) {
            1 << 15
        } else {
            1 << 31
        };
        let converted = matches!(ty, Type::U16 | Type::I16 | Type::F16 | Type::Mask);
        let is_plain = part.bits == 32 && !(abs || neg || converted);
        Self {
            operand,
            ty,
            part,
            abs: sign * abs as u32,
            neg: sign * neg as u32,
            is_plain,
        }
    }
}

/// A decoded vector operation.
#[derive(Clone)]
pub struct Arithmetic {
    row: &'static Row,
    loops: &'static dyn Lanewise,
    sources: [Source; 4],
    /// The sources of a packed instruction's high half.
    high: Option<Box<[Source; 4]>>,
    dpp: Option<Box<Dpp>>,
    destination: u16,
    /// How many registers it writes from there on.
    dwords: u32,
    /// Where in the destination the result goes, and whether the rest keeps its value.
    part: Part,
    keeps_rest: bool,
    /// The scalar registers that take the row's flag.
    flag: u8,
    clamp: bool,
    /// The output modifier: none, times 2, times 4, or halved.
    omod: u8,
    /// Whether, in the default floating-point mode, operands go straight in and out of the row.
    is_plain: bool,
}

impl Arithmetic {
    fn new(row: &'static Row, destination: u16, sources: [Source; 4]) -> Self {
        Self {
            row,
            loops: row.loops,
            sources,
            high: None,
            dpp: None,
            destination,
            dwords: 0,
            part: if row.result.is_short() {
                Part::word(false)
            } else {
                Part::WHOLE
            },
            keeps_rest: row.keeps_other_half,
            flag: 0,
            clamp: false,
            omod: 0,
            is_plain: false,
        }
    }

    /// Ends decoding. Refuses a clamp that the row cannot honour.
    fn finish(mut self) -> Option<super::Form> {
        if self.clamp && !self.row.result.is_float() {
            // On comparisons and conversions, the bit only concerns exceptions.
            let from_float = self.row.sources[0].is_float();
            self.loops = self.row.saturating.or(from_float.then_some(self.loops))?;
            self.clamp = false;
        }
        let high = self.high.iter().flat_map(|high| high.iter());
        self.is_plain = (self.sources.iter().chain(high))
            .all(|it| it.is_plain || it.ty == Type::Mask)
            && self.dpp.is_none()
            && (self.part == Part::WHOLE && self.row.result != Type::F16)
            && (!self.clamp && self.omod == 0 && self.row.denormals != Denormals::Flushed);
        self.dwords =
            self.row.result.dwords() << u32::from(self.high.is_some() && self.part == Part::WHOLE);
        Some(super::Form::Vector(self))
    }
}
