//! One form of one instruction, as a case file describes it.

use std::ops::RangeInclusive;

use crate::expect::Expect;
use crate::format::Format;
use crate::reference::Reference;

/// The names of a form's inputs and outputs, in order.
pub const INPUTS: [char; 4] = ['a', 'b', 'c', 'e'];
pub const OUTPUTS: [char; 2] = ['d', 'q'];

/// One thread's inputs. Those that the form lacks are zero.
pub type Sample = [u64; INPUTS.len()];

/// The type of an operand: how it is held, and which values it is tried on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Integer {
        bits: u32,
        signed: bool,
    },
    Float(Format),
    /// Two 16-bit floats in one register.
    Pair(Format),
    Predicate,
    /// A `u32` that is mostly small: a shift, a position or a length.
    Count,
    /// Bits of which the lanes of a warp hold one or two values, alike in their low half.
    Few {
        bits: u32,
    },
    /// The mask of the group that a lane is in, when its warp is split in two.
    Members,
    /// `CC.CF`, as additions set and read it.
    Carry,
    /// `CC.CF`, as subtractions set and read it.
    Borrow,
    /// An integer written in the instruction.
    Immediate(u64),
}

impl Type {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "f16" => Self::Float(Format::F16),
            "bf16" => Self::Float(Format::Bf16),
            "f32" | "tf32" => Self::Float(Format::F32),
            "f64" => Self::Float(Format::F64),
            "f16x2" => Self::Pair(Format::F16),
            "bf16x2" => Self::Pair(Format::Bf16),
            "pred" => Self::Predicate,
            "count" => Self::Count,
            "few32" => Self::Few { bits: 32 },
            "few64" => Self::Few { bits: 64 },
            "members" => Self::Members,
            "carry" => Self::Carry,
            "borrow" => Self::Borrow,
            _ => match name.split_at_checked(1)? {
                (kind @ ("b" | "u" | "s"), bits @ ("2" | "4" | "8" | "16" | "32" | "64")) => {
                    Self::Integer {
                        bits: bits.parse().ok()?,
                        signed: kind == "s",
                    }
                }
                _ => Self::Immediate(number(name)?),
            },
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Integer { bits, .. } | Self::Few { bits } => bits,
            Self::Float(format) => format.bits(),
            Self::Predicate => 1,
            Self::Immediate(_) => 64,
            _ => 32,
        }
    }

    /// The width of the register that holds it, or for a predicate its copy.
    pub fn register_bits(self) -> u32 {
        self.bits().max(16)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Integer { signed: true, .. })
    }

    pub fn format(self) -> Option<Format> {
        match self {
            Self::Float(format) | Self::Pair(format) => Some(format),
            _ => None,
        }
    }

    /// The integer that the low bits of `register` are.
    pub fn integer(self, register: u64) -> i128 {
        extend(register, self.bits(), self.is_signed())
    }

    /// The values that a register holds, lowest first.
    pub fn elements(self, register: u64) -> impl Iterator<Item = u64> {
        let count = if let Self::Pair(_) = self { 2 } else { 1 };
        let bits = self.register_bits() / count;
        (0..count).map(move |index| (register >> (index * bits)) & mask(bits))
    }
}

/// The low `bits` bits, of which there are 1 to 64.
pub fn mask(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

/// The low `bits` bits of `value`, extended.
pub fn extend(value: u64, bits: u32, signed: bool) -> i128 {
    let top = value << (64 - bits);
    match signed {
        true => ((top as i64) >> (64 - bits)).into(),
        false => (top >> (64 - bits)).into(),
    }
}

/// `value`, brought into the range of an integer type.
pub fn saturate(value: i128, bits: u32, signed: bool) -> i128 {
    let least = if signed { -(1 << (bits - 1)) } else { 0 };
    value.clamp(least, least + i128::from(mask(bits)))
}

/// A decimal or hexadecimal integer, in two's complement.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse::<i64>().ok().map(|value| value as u64),
    }
}

/// How far an approximate result may be from the true one.
#[derive(Clone, Copy)]
pub enum Bound {
    /// From the correctly rounded result.
    Ulps(f64),
    Relative(f64),
    Absolute(f64),
}

/// A bound, and the values of `a` for which it holds.
#[derive(Clone)]
pub struct Tolerance {
    pub bound: Bound,
    pub domain: RangeInclusive<f64>,
}

/// Literal inputs and results, which take the place of the generated ones.
#[derive(Clone)]
pub struct Example {
    pub inputs: Sample,
    pub results: Vec<Expect>,
}

#[derive(Clone)]
pub struct Form {
    pub file: String,
    pub line: usize,
    /// How many `kernel` lines precede it in its file. Forms that differ in this share no kernel.
    pub section: usize,
    /// The opcode and its modifiers, without their dots.
    pub words: Vec<String>,
    pub operands: Vec<String>,
    pub outputs: Vec<Type>,
    pub inputs: Vec<Type>,
    pub reference: Reference,
    /// The first whose domain has the input applies.
    pub tolerances: Vec<Tolerance>,
    pub example: Option<Example>,
}

impl Form {
    pub fn opcode(&self) -> &str {
        &self.words[0]
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|word| word == modifier)
    }

    pub fn modifiers(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.words[1..].iter().map(String::as_str)
    }

    /// The type that is `index` words before the opcode's last.
    pub fn type_from_end(&self, index: usize) -> Option<Type> {
        let named = Type::parse(self.modifiers().nth_back(index)?);
        named.filter(|named| !matches!(named, Type::Immediate(_)))
    }

    /// Whether `!` or `-` stands before the operand `name`.
    pub fn negates(&self, name: char) -> bool {
        let mut negated = self
            .operands
            .iter()
            .filter_map(|o| o.strip_prefix(['!', '-']));
        negated.any(|operand| operand.starts_with(name))
    }

    /// The instruction, with each operand's name replaced by what `spell` gives for it.
    pub fn spelt(&self, spell: impl Fn(char) -> Option<String>) -> String {
        let operands = self.operands.join(", ");
        let mut text = self.words.join(".") + " ";
        let in_word = |c: char| c.is_ascii_alphanumeric() || c == '.';
        for (at, c) in operands.char_indices() {
            let is_name = !operands[..at].ends_with(in_word)
                && !operands[at + c.len_utf8()..].starts_with(char::is_alphanumeric);
            match spell(c).filter(|_| is_name) {
                Some(spelling) => text += &spelling,
                None => text.push(c),
            }
        }
        text
    }

    /// The instruction as reports show it.
    pub fn text(&self) -> String {
        self.spelt(
            |name| match INPUTS.iter().zip(&self.inputs).find(|i| *i.0 == name)? {
                (_, Type::Immediate(value)) => Some(format!("{value:#x}")),
                _ => None,
            },
        )
    }
}
