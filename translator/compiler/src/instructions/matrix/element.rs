//! The types of a matrix's elements.

use crate::{
    ir::Type,
    llvm::{Builder, Ty, Value},
};

/// The bits of a `tf32` that count.
pub const TF32_MASK: u64 = 0xffff_e000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    B1,
    S4,
    U4,
    S8,
    U8,
    S32,
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
}

impl Element {
    pub const NAMES: &[(&str, Self)] = &[
        ("b1", Self::B1),
        ("s4", Self::S4),
        ("u4", Self::U4),
        ("s8", Self::S8),
        ("u8", Self::U8),
        ("s32", Self::S32),
        ("f16", Self::F16),
        ("bf16", Self::Bf16),
        ("tf32", Self::Tf32),
        ("f32", Self::F32),
        ("f64", Self::F64),
    ];

    pub fn bits(self) -> u32 {
        match self {
            Self::B1 => 1,
            Self::S4 | Self::U4 => 4,
            Self::S8 | Self::U8 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::S32 | Self::Tf32 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    /// The type with its sign forgotten. The two factors of a product may differ in no more.
    pub fn kind(self) -> Self {
        match self {
            Self::U4 => Self::S4,
            Self::U8 => Self::S8,
            other => other,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self.kind(), Self::B1 | Self::S4 | Self::S8 | Self::S32)
    }

    /// The type of the registers that hold such elements.
    pub fn register(self) -> Type {
        match self {
            Self::F32 => Type::F32,
            Self::F64 => Type::F64,
            _ => Type::B32,
        }
    }

    /// The type in which products of such elements are added up.
    pub fn sum(self) -> Ty {
        match self {
            Self::F64 => Ty::F64,
            _ if self.is_integer() => Ty::I32,
            _ => Ty::F32,
        }
    }

    /// An element's bits as a number of type [`Self::sum`].
    pub fn widen(self, b: &Builder, bits: Value) -> Value {
        let word = |signed| b.resize(bits, Ty::I32, signed);
        match self {
            Self::S4 | Self::S8 | Self::S32 => word(true),
            Self::B1 | Self::U4 | Self::U8 => word(false),
            Self::F16 => b.cast("fpext", b.bitcast(bits, Ty::of(Type::F16)), Ty::F32),
            Self::Bf16 => b.bitcast(b.shl(word(false), Ty::I32.constant(16)), Ty::F32),
            Self::Tf32 => b.bitcast(b.and(bits, bits.like(TF32_MASK)), Ty::F32),
            Self::F32 | Self::F64 => b.bitcast(bits, self.sum()),
        }
    }
}
