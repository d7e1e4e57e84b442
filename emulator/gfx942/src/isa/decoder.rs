//! Fields and operands, as all encodings share them.
//!
//! A family's decoder asks for its operands in the order of the assembly syntax. That one pass
//! yields the operands to execute, the registers needed and, when asked for, the disassembly.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::Disassembly;
use super::memory::{LDS_APERTURE, SCRATCH_APERTURE};
use crate::FaultKind;
use crate::wave::{AGPR_BASE, EXEC, M0, VCC};

/// The operand number that stands for the dword after the instruction.
pub const LITERAL: u32 = 255;
/// The operand number of v0.
pub const FIRST_VGPR: u32 = 256;

/// The inline floating-point constants, from operand number 240 on: half, double, and LLVM's text.
const FLOATS: [(u16, f64, &str); 9] = [
    (0x3800, 0.5, "0.5"),
    (0xb800, -0.5, "-0.5"),
    (0x3c00, 1.0, "1.0"),
    (0xbc00, -1.0, "-1.0"),
    (0x4000, 2.0, "2.0"),
    (0xc000, -2.0, "-2.0"),
    (0x4400, 4.0, "4.0"),
    (0xc400, -4.0, "-4.0"),
    (0x3118, f64::from_bits(0x3fc4_5f30_6dc9_c882), "0.15915494"),
];

/// How an instruction reads an operand or writes its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    None,
    U16,
    I16,
    F16,
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
    /// The bits of one or two halves, not converted.
    Halves,
    /// Two floats in a pair of registers.
    Floats,
    /// A bit for each lane, in a pair of scalar registers.
    Mask,
}

impl Type {
    pub fn dwords(self) -> u32 {
        match self {
            Self::None => 0,
            Self::U64 | Self::I64 | Self::F64 | Self::Floats | Self::Mask => 2,
            _ => 1,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    pub fn is_short(self) -> bool {
        matches!(self, Self::U16 | Self::I16 | Self::F16)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    None,
    Scalar(u8),
    /// A VGPR, or from [`AGPR_BASE`] on an AGPR.
    Vector(u16),
    /// The low and the high dword.
    Constant([u32; 2]),
    /// Whether a pair of scalar registers is zero.
    IsZero(u8),
    Scc,
}

impl Operand {
    pub fn constant(value: u64) -> Self {
        Self::Constant([value as u32, (value >> 32) as u32])
    }
}

/// How many registers of each file are needed, or allocated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub sgprs: u16,
    pub vgprs: u16,
    pub agprs: u16,
}

impl Registers {
    pub const MAX_SGPRS: u16 = 102;

    #[inline(always)]
    pub fn fit(self, allocated: Self) -> bool {
        (self.sgprs <= allocated.sgprs)
            & (self.vgprs <= allocated.vgprs)
            & (self.agprs <= allocated.agprs)
    }

    /// Names a register that does not fit.
    #[cold]
    pub fn excess(self, allocated: Self) -> FaultKind {
        FaultKind::Register(match () {
            () if self.sgprs > allocated.sgprs => format!("s{}", self.sgprs - 1),
            () if self.vgprs > allocated.vgprs => format!("v{}", self.vgprs - 1),
            () => format!("a{}", self.agprs - 1),
        })
    }
}

pub struct Decoder<'a> {
    words: &'a [u32],
    /// The instruction's length, as far as it is known.
    pub dwords: usize,
    pub needs: Registers,
    /// The mnemonic and the operands, if they are wanted.
    text: Option<Vec<String>>,
}

impl<'a> Decoder<'a> {
    pub fn new(words: &'a [u32], with_text: bool) -> Self {
        Self {
            words,
            dwords: 1,
            needs: Registers::default(),
            text: with_text.then(Vec::new),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.dwords <= self.words.len()
    }

    pub fn into_disassembly(self) -> Option<Disassembly> {
        let complete = self.is_complete();
        let mut text = self.text.filter(|_| complete)?.into_iter();
        Some(Disassembly {
            len: self.dwords * 4,
            mnemonic: text.next()?,
            operands: text.collect(),
        })
    }

    /// A field within one dword; bits from 32 on are in the second.
    pub fn field(&self, bits: RangeInclusive<u32>) -> u32 {
        let word = self
            .words
            .get(*bits.start() as usize / 32)
            .copied()
            .unwrap_or(0);
        word >> (bits.start() % 32) & (u32::MAX >> (31 - (bits.end() - bits.start())))
    }

    pub fn signed_field(&self, bits: RangeInclusive<u32>) -> i32 {
        let unused = 31 - (bits.end() - bits.start());
        (self.field(bits) << unused) as i32 >> unused
    }

    pub fn bit(&self, bit: u32) -> bool {
        self.field(bit..=bit) != 0
    }

    /// Adds to the disassembly: first the mnemonic, then each operand.
    pub fn show(&mut self, item: impl Display) {
        if let Some(text) = &mut self.text {
            text.push(item.to_string());
        }
    }

    pub fn show_offset(&mut self, name: &str, offset: i32) {
        if offset != 0 {
            self.show(format_args!("{name}:{offset}"));
        }
    }

    /// Wraps the last operand shown in its modifiers.
    pub fn show_modifiers(&mut self, abs: bool, neg: bool) {
        if let Some(last) = self.text.as_mut().and_then(|text| text.last_mut()) {
            let bar = if abs { "|" } else { "" };
            *last = format!("{}{bar}{last}{bar}", if neg { "-" } else { "" });
        }
    }

    fn show_registers(&mut self, file: char, first: u32, dwords: u32) {
        match dwords {
            1 => self.show(format_args!("{file}{first}")),
            _ => self.show(format_args!("{file}[{first}:{}]", first + dwords - 1)),
        }
    }

    /// `dwords` VGPRs or AGPRs. On gfx942 a tuple starts at an even register.
    pub fn vector(&mut self, number: u32, dwords: u32, accumulator: bool) -> Option<u16> {
        let (file, base, needed) = match accumulator {
            false => ('v', 0, &mut self.needs.vgprs),
            true => ('a', AGPR_BASE, &mut self.needs.agprs),
        };
        *needed = (*needed).max((number + dwords) as u16);
        self.show_registers(file, number, dwords);
        (dwords == 1 || number.is_multiple_of(2)).then_some(base + number as u16)
    }

    /// `dwords` scalar registers, which may be VCC, M0 or EXEC.
    pub fn scalar(&mut self, number: u32, dwords: u32) -> Option<u8> {
        const VCC_HI: u8 = VCC + 1;
        const EXEC_HI: u8 = EXEC + 1;
        let register = u8::try_from(number).ok()?;
        let end = (number + dwords) as u16;
        if end <= Registers::MAX_SGPRS && number.is_multiple_of(dwords.min(4)) {
            self.needs.sgprs = self.needs.sgprs.max(end);
            self.show_registers('s', number, dwords);
            return Some(register);
        }
        self.show(match (register, dwords) {
            (VCC, 1) => "vcc_lo",
            (VCC, 2) => "vcc",
            (VCC_HI, 1) => "vcc_hi",
            (M0, 1) => "m0",
            (EXEC, 1) => "exec_lo",
            (EXEC, 2) => "exec",
            (EXEC_HI, 1) => "exec_hi",
            _ => return None,
        });
        Some(register)
    }

    /// Any source operand, by its 9-bit number.
    pub fn source(&mut self, number: u32, ty: Type) -> Option<Operand> {
        let (operand, text) = match number {
            0..=127 => return self.scalar(number, ty.dwords()).map(Operand::Scalar),
            128..=208 => {
                let value = i64::from(number) - 128;
                let value = if value > 64 { 64 - value } else { value };
                self.show(value);
                return Some(Operand::constant(value as u64));
            }
            235 => (Operand::constant(LDS_APERTURE.start), "src_shared_base"),
            236 => (Operand::constant(LDS_APERTURE.end - 1), "src_shared_limit"),
            237 => (
                Operand::constant(SCRATCH_APERTURE.start),
                "src_private_base",
            ),
            238 => (
                Operand::constant(SCRATCH_APERTURE.end - 1),
                "src_private_limit",
            ),
            240..=248 => {
                let (half, double, text) = FLOATS[number as usize - 240];
                if let Type::U16 | Type::I16 = ty {
                    self.show(half);
                    return Some(Operand::constant(half.into()));
                }
                let bits = match ty {
                    Type::F16 | Type::Halves => half.into(),
                    Type::U64 | Type::I64 | Type::F64 => double.to_bits(),
                    _ => (double as f32).to_bits().into(),
                };
                (Operand::constant(bits), text)
            }
            251 => (Operand::IsZero(VCC), "src_vccz"),
            252 => (Operand::IsZero(EXEC), "src_execz"),
            253 => (Operand::Scc, "src_scc"),
            LITERAL => {
                let literal = self.field(32..=if ty.is_short() { 47 } else { 63 });
                self.dwords = 2;
                self.show(format_args!("{literal:#x}"));
                return Some(Operand::constant(match ty {
                    Type::F64 => u64::from(literal) << 32,
                    Type::I64 => literal as i32 as u64,
                    _ => literal.into(),
                }));
            }
            FIRST_VGPR.. if ty != Type::Mask => {
                return self
                    .vector(number - FIRST_VGPR, ty.dwords(), false)
                    .map(Operand::Vector);
            }
            _ => return None,
        };
        self.show(text);
        Some(operand)
    }

    /// A source of a 64-bit encoding, which has no room for a literal.
    pub fn inline_source(&mut self, number: u32, ty: Type) -> Option<Operand> {
        self.source(Some(number).filter(|&number| number != LITERAL)?, ty)
    }
}
