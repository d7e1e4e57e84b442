//! A row of the vector tables, made from a closure over one lane.
//!
//! The closure's signature gives the operands' types. Only its loop over the lanes is compiled for
//! each row: selecting, widening, modifying and masking are shared, in `execute`. So a 16-bit row
//! computes in 32 bits, and a packed instruction runs a row twice.

use std::marker::PhantomData;

use crate::isa::Type;
use crate::lanes::{self, LANES, Lanes, WideHost};

/// The low and high dwords of up to four sources.
pub type Sources<'a> = [&'a [Lanes; 2]; 4];
/// The result's low and high dwords, and its flag.
pub type Results = [Lanes; 3];
pub const FLAG: usize = 2;

/// As a closure's parameter: the lane's number.
#[derive(Clone, Copy)]
pub struct Lane(pub u32);

/// As a closure's parameter: a dword that holds halves, with their modifiers applied.
#[derive(Clone, Copy)]
pub struct Halves(pub u32);

/// As a closure's result: bits of which a comparison's opcode picks those that make it true.
pub struct Relation(pub u32);

pub trait Input: 'static {
    const TYPE: Type;
    fn get(planes: &[Lanes; 2], lane: usize) -> Self;
}

pub trait Output: 'static {
    const TYPE: Type;
    const HAS_FLAG: bool = false;
    fn put(self, results: &mut Results, lane: usize);
}

macro_rules! values {
    ($($value:ty: $ty:ident, $from_bits:expr, $to_bits:expr;)*) => {$(
        impl Input for $value {
            const TYPE: Type = Type::$ty;
            #[inline(always)]
            fn get([low, high]: &[Lanes; 2], lane: usize) -> Self {
                $from_bits((u64::from(low[lane]) | u64::from(high[lane]) << 32) as _)
            }
        }

        impl Output for $value {
            const TYPE: Type = Type::$ty;
            #[inline(always)]
            fn put(self, results: &mut Results, lane: usize) {
                let bits = u64::from($to_bits(self));
                results[0][lane] = bits as u32;
                if size_of::<Self>() == 8 {
                    results[1][lane] = (bits >> 32) as u32;
                }
            }
        }
    )*};
}

values! {
    u32: U32, u32::from_le, u32::to_le;
    i32: I32, u32::cast_signed, i32::cast_unsigned;
    f32: F32, f32::from_bits, f32::to_bits;
    u64: U64, u64::from_le, u64::to_le;
    i64: I64, u64::cast_signed, i64::cast_unsigned;
    f64: F64, f64::from_bits, f64::to_bits;
    bool: Mask, |bits: u32| bits != 0, u32::from;
    Halves: Halves, Halves, |halves: Halves| halves.0;
}

impl Input for Lane {
    const TYPE: Type = Type::None;
    #[inline(always)]
    fn get(_: &[Lanes; 2], lane: usize) -> Self {
        Self(lane as u32)
    }
}

impl Output for Relation {
    const TYPE: Type = Type::None;
    const HAS_FLAG: bool = true;
    #[inline(always)]
    fn put(self, results: &mut Results, lane: usize) {
        results[FLAG][lane] = self.0;
    }
}

/// A value and a carry.
impl<T: Output> Output for (T, bool) {
    const TYPE: Type = T::TYPE;
    const HAS_FLAG: bool = true;
    #[inline(always)]
    fn put(self, results: &mut Results, lane: usize) {
        self.0.put(results, lane);
        results[FLAG][lane] = self.1.into();
    }
}

/// A closure over one lane. `Signature` only keeps the implementations for each arity apart.
pub trait Function<Signature>: Send + Sync + 'static {
    const SOURCES: &'static [Type];
    type Result: Output;
    fn call(&self, sources: &Sources<'_>, lane: usize) -> Self::Result;
}

macro_rules! arity {
    ($($input:ident $index:tt),*) => {
        impl<F, R: Output, $($input: Input),*> Function<fn($($input),*) -> R> for F
        where
            F: Fn($($input),*) -> R + Send + Sync + 'static,
        {
            const SOURCES: &'static [Type] = &[$($input::TYPE),*];
            type Result = R;
            #[inline(always)]
            fn call(&self, sources: &Sources<'_>, lane: usize) -> R {
                self($($input::get(sources[$index], lane)),*)
            }
        }
    };
}

arity!(A 0);
arity!(A 0, B 1);
arity!(A 0, B 1, C 2);
arity!(A 0, B 1, C 2, D 3);

/// A closure's loops over a wave.
pub trait Lanewise: Send + Sync {
    /// Computes all lanes with the host's vector units.
    fn wide(&self, host: WideHost, sources: &Sources<'_>, results: &mut Results);
    /// Computes the lanes in `mask` one by one.
    fn portable(&self, mask: u64, sources: &Sources<'_>, results: &mut Results);
}

struct Loops<F, Signature>(F, PhantomData<Signature>);

impl<F: Function<S>, S: Send + Sync> Lanewise for Loops<F, S> {
    fn wide(&self, _: WideHost, sources: &Sources<'_>, results: &mut Results) {
        // `results` must be this function's own parameter for the compiler to know that it aliases
        // no source, which rules out `WideHost::run`.
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,popcnt"))]
        unsafe fn all<S>(f: &impl Function<S>, sources: &Sources<'_>, results: &mut Results) {
            for lane in 0..LANES {
                f.call(sources, lane).put(results, lane);
            }
        }
        // SAFETY: a `WideHost` exists, so the host has these features.
        unsafe { all(&self.0, sources, results) }
    }

    fn portable(&self, mask: u64, sources: &Sources<'_>, results: &mut Results) {
        for lane in lanes::active(mask) {
            self.0.call(sources, lane).put(results, lane);
        }
    }
}

/// Where a row's sources come from, beyond the encoding's fields in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Plain,
    /// The third source is the destination.
    Accumulate,
    /// The source of that number is a literal.
    Literal(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Denormals {
    ByMode,
    Flushed,
    Kept,
}

#[derive(Clone)]
pub struct Row {
    /// In the VOP3 encoding, or in VOP3P for the packed table.
    pub opcode: u32,
    pub name: String,
    pub loops: &'static dyn Lanewise,
    /// What an integer row computes under the clamp modifier.
    pub saturating: Option<&'static dyn Lanewise>,
    pub result: Type,
    pub sources: [Type; 4],
    /// For a row with a flag, the bits of it that count.
    pub flag: Option<u32>,
    pub writes_exec: bool,
    pub shape: Shape,
    /// Whether it obeys the MODE register's rounding.
    pub rounds: bool,
    pub denormals: Denormals,
    /// Whether a 16-bit result leaves the other half of its register alone, or clears it.
    pub keeps_other_half: bool,
}

/// The tables are built once and live as long as the process; closures have no size.
fn loops<S: Send + Sync + 'static>(f: impl Function<S>) -> &'static dyn Lanewise {
    Box::leak(Box::new(Loops(f, PhantomData)))
}

#[inline(always)]
pub fn row<F: Function<S>, S: Send + Sync + 'static>(opcode: u32, name: &str, f: F) -> Row {
    Row::new(
        opcode,
        name,
        loops(f),
        F::SOURCES,
        F::Result::TYPE,
        F::Result::HAS_FLAG,
    )
}

/// The VOP3 opcode of a VOP2 operation.
pub const fn vop2(opcode: u32) -> u32 {
    0x100 + opcode
}

/// The VOP3 opcode of a VOP1 operation.
pub const fn vop1(opcode: u32) -> u32 {
    0x140 + opcode
}

impl Row {
    #[inline(never)]
    fn new(
        opcode: u32,
        name: &str,
        loops: &'static dyn Lanewise,
        sources: &[Type],
        result: Type,
        has_flag: bool,
    ) -> Self {
        Self {
            opcode,
            name: name.into(),
            loops,
            saturating: None,
            result,
            sources: std::array::from_fn(|n| sources.get(n).copied().unwrap_or(Type::None)),
            flag: has_flag.then_some(u32::MAX),
            writes_exec: false,
            shape: Shape::Plain,
            rounds: false,
            denormals: Denormals::ByMode,
            keeps_other_half: false,
        }
    }

    /// The same operation under another opcode.
    pub fn alias(&self, opcode: u32, name: &str) -> Self {
        Self {
            opcode,
            name: name.into(),
            ..self.clone()
        }
    }

    pub fn saturating<S: Send + Sync + 'static>(self, f: impl Function<S>) -> Self {
        Self {
            saturating: Some(loops(f)),
            ..self
        }
    }

    pub fn shaped(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    pub fn rounded(self) -> Self {
        Self {
            rounds: true,
            ..self
        }
    }

    pub fn denormals(self, denormals: Denormals) -> Self {
        Self { denormals, ..self }
    }

    pub fn keeping_other_half(self) -> Self {
        Self {
            keeps_other_half: true,
            ..self
        }
    }

    /// Makes the result and all sources 16 bits wide.
    pub fn short(self) -> Self {
        self.short_result().short_sources(4)
    }

    /// A 32-bit row and its 16-bit form. Those that exist only in VOP3 keep the other half.
    pub fn and_short(self, opcode: u32) -> [Self; 2] {
        let short = self.alias(opcode, &self.name.replace("32", "16")).short();
        let keeps_other_half = opcode >= vop1(0x80);
        [
            self,
            Self {
                keeps_other_half,
                denormals: Denormals::ByMode,
                ..short
            },
        ]
    }

    pub fn short_result(self) -> Self {
        Self {
            result: shorten(self.result),
            ..self
        }
    }

    /// Makes the first `count` sources 16 bits wide.
    pub fn short_sources(mut self, count: usize) -> Self {
        self.sources[..count]
            .iter_mut()
            .for_each(|ty| *ty = shorten(*ty));
        self
    }
}

fn shorten(ty: Type) -> Type {
    match ty {
        Type::U32 => Type::U16,
        Type::I32 => Type::I16,
        Type::F32 => Type::F16,
        other => other,
    }
}
