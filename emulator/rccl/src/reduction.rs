//! Data types and the arithmetic of reductions.
//!
//! As in RCCL, each step rounds to the element's own type and integers wrap. A floating average
//! multiplies every input by the rounded reciprocal of the number of ranks; an integer one divides
//! the sum.

use std::ffi::c_int;

use half::{bf16, f16};

use crate::error::{Result, invalid};

/// One element of any type, in the first bytes.
pub type Scalar = [u8; 8];

/// How two elements become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Sum,
    Product,
    Max,
    Min,
}

/// What each rank multiplies its input by.
#[derive(Clone, Copy, Debug)]
pub enum Factor {
    Value(Scalar),
    /// The address of a value that is read when the collective runs.
    Device(u64),
}

/// A `ncclRedOp_t`, resolved for one type and communicator.
#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    pub combine: Combine,
    pub factor: Option<Factor>,
    /// The result is to be divided by the number of ranks.
    pub divide: bool,
}

impl Reduction {
    /// `ncclNumOps`: the first value that is not built in.
    pub const BUILT_IN: c_int = 5;
    pub const SUM: Self = Self {
        combine: Combine::Sum,
        factor: None,
        divide: false,
    };

    pub fn built_in(op: c_int, data_type: DataType, ranks: usize) -> Option<Self> {
        const AVERAGE: c_int = 4;
        if op == AVERAGE {
            let factor = (data_type.arithmetic().reciprocal)(ranks).map(Factor::Value);
            return Some(Self {
                factor,
                divide: factor.is_none(),
                ..Self::SUM
            });
        }
        let combine =
            *[Combine::Sum, Combine::Product, Combine::Max, Combine::Min].get(op as usize)?;
        Some(Self {
            combine,
            ..Self::SUM
        })
    }
}

/// A valid `ncclDataType_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType(u8);

/// By `ncclDataType_t`.
static TYPES: [Arithmetic; 12] = [
    Arithmetic::of::<i8>(),
    Arithmetic::of::<u8>(),
    Arithmetic::of::<i32>(),
    Arithmetic::of::<u32>(),
    Arithmetic::of::<i64>(),
    Arithmetic::of::<u64>(),
    Arithmetic::of::<f16>(),
    Arithmetic::of::<f32>(),
    Arithmetic::of::<f64>(),
    Arithmetic::of::<bf16>(),
    Arithmetic::of::<Float8<3>>(),
    Arithmetic::of::<Float8<2>>(),
];

impl DataType {
    pub const BYTE: Self = Self(1);

    pub fn new(code: c_int) -> Result<Self> {
        match (code as usize) < TYPES.len() {
            true => Ok(Self(code as u8)),
            false => Err(invalid(format_args!("invalid type {code}"))),
        }
    }

    pub fn arithmetic(self) -> &'static Arithmetic {
        &TYPES[usize::from(self.0)]
    }

    /// The size of `count` elements.
    pub fn bytes(self, count: usize) -> Result<usize> {
        (count.checked_mul(self.arithmetic().size))
            .filter(|bytes| isize::try_from(*bytes).is_ok())
            .ok_or_else(|| invalid(format_args!("{count} elements do not fit in memory")))
    }
}

/// One type's operations on arrays, which need not be aligned.
pub struct Arithmetic {
    pub size: usize,
    pub combine: fn(Combine, into: &mut [u8], other: &[u8]),
    pub scale: fn(&mut [u8], Scalar),
    pub divide: fn(&mut [u8], usize),
    /// Nothing for an integer.
    reciprocal: fn(usize) -> Option<Scalar>,
}

impl Arithmetic {
    const fn of<T: Element>() -> Self {
        Self {
            size: size_of::<T>(),
            combine: |how, into, other| match how {
                Combine::Sum => zip(into, other, T::sum),
                Combine::Product => zip(into, other, T::product),
                Combine::Max => zip(into, other, T::larger),
                Combine::Min => zip(into, other, T::smaller),
            },
            scale: |values, factor| map(values, |it: T| it.product(T::load(&factor))),
            divide: |values, ranks| map(values, |it: T| it.over(ranks)),
            reciprocal: |ranks| {
                let mut scalar = Scalar::default();
                T::FLOATING_ONE?.over(ranks).store(&mut scalar);
                Some(scalar)
            },
        }
    }
}

fn zip<T: Element>(into: &mut [u8], other: &[u8], combine: impl Fn(T, T) -> T) {
    for (into, other) in
        (into.chunks_exact_mut(size_of::<T>())).zip(other.chunks_exact(size_of::<T>()))
    {
        combine(T::load(into), T::load(other)).store(into);
    }
}

fn map<T: Element>(values: &mut [u8], change: impl Fn(T) -> T) {
    for value in values.chunks_exact_mut(size_of::<T>()) {
        change(T::load(value)).store(value);
    }
}

/// A number for which any bytes are a value.
trait Element: Copy {
    const FLOATING_ONE: Option<Self>;

    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn larger(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;
    fn over(self, ranks: usize) -> Self;

    fn load(bytes: &[u8]) -> Self {
        assert!(bytes.len() >= size_of::<Self>());
        // SAFETY: there are enough bytes, and any are a value.
        unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() }
    }

    fn store(self, bytes: &mut [u8]) {
        assert!(bytes.len() >= size_of::<Self>());
        // SAFETY: there are enough bytes.
        unsafe { bytes.as_mut_ptr().cast::<Self>().write_unaligned(self) }
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Element for $type {
            const FLOATING_ONE: Option<Self> = None;

            fn sum(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            fn product(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
            fn larger(self, other: Self) -> Self {
                self.max(other)
            }
            fn smaller(self, other: Self) -> Self {
                self.min(other)
            }
            fn over(self, ranks: usize) -> Self {
                (i128::from(self) / ranks as i128) as Self
            }
        }
    )*};
}

integers!(i8, u8, i32, u32, i64, u64);

/// Each row: the type, its one, the type that it computes in, and the way back from that.
macro_rules! floats {
    ($($type:ty, $one:expr, $wide:ty, $narrow:expr;)*) => {$(
        impl Element for $type {
            const FLOATING_ONE: Option<Self> = Some($one);

            fn sum(self, other: Self) -> Self {
                $narrow(<$wide>::from(self) + <$wide>::from(other))
            }
            fn product(self, other: Self) -> Self {
                $narrow(<$wide>::from(self) * <$wide>::from(other))
            }
            fn larger(self, other: Self) -> Self {
                $narrow(<$wide>::from(self).max(other.into()))
            }
            fn smaller(self, other: Self) -> Self {
                $narrow(<$wide>::from(self).min(other.into()))
            }
            fn over(self, ranks: usize) -> Self {
                $narrow(<$wide>::from(self) / ranks as $wide)
            }
        }
    )*};
}

floats! {
    f16, f16::ONE, f32, f16::from_f32;
    bf16, bf16::ONE, f32, bf16::from_f32;
    f32, 1.0, f32, f32::from;
    f64, 1.0, f64, f64::from;
    Float8<3>, Float8(0x40), f32, Float8::round;
    Float8<2>, Float8(0x40), f32, Float8::round;
}

/// An 8-bit float as MI300X has them ("fnuz"): no infinity, and NaN in the place of minus zero.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Float8<const MANTISSA: i32>(u8);

impl<const MANTISSA: i32> Float8<MANTISSA> {
    const SIGN: u8 = 0x80;
    /// The exponent of the smallest normal number.
    const LOWEST: i32 = 1 - (1 << (6 - MANTISSA));

    /// The nearest value, with ties to even. What is too large saturates.
    fn round(value: f32) -> Self {
        if !value.is_finite() {
            return Self(Self::SIGN);
        }
        let exponent = ((value.abs().to_bits() >> 23) as i32 - 127).max(Self::LOWEST);
        let units = (value.abs() * 2f32.powi(MANTISSA - exponent)).round_ties_even() as i32;
        let magnitude = (((exponent - Self::LOWEST) << MANTISSA) + units).min(0x7f) as u8;
        let negative = value < 0.0 && magnitude != 0;
        Self(magnitude | if negative { Self::SIGN } else { 0 })
    }
}

impl<const MANTISSA: i32> From<Float8<MANTISSA>> for f32 {
    fn from(Float8(bits): Float8<MANTISSA>) -> Self {
        let sign = Float8::<MANTISSA>::SIGN;
        let magnitude = i32::from(bits & !sign);
        let binade = ((magnitude >> MANTISSA) - 1).max(0);
        let units = (magnitude - (binade << MANTISSA)) as f32;
        let value = units * 2f32.powi(Float8::<MANTISSA>::LOWEST + binade - MANTISSA);
        match bits.cmp(&sign) {
            std::cmp::Ordering::Less => value,
            std::cmp::Ordering::Equal => f32::NAN,
            std::cmp::Ordering::Greater => -value,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<const MANTISSA: i32>(smallest: f32, largest: f32) {
        let value = |bits| f32::from(Float8::<MANTISSA>(bits));
        let round = |value| Float8::<MANTISSA>::round(value).0;
        assert_eq!([1, 0x40, 0x7f].map(value), [smallest, 1.0, largest]);
        assert_eq!([1e30, -1e30, -0.0].map(round), [0x7f, 0xff, 0]);
        for bits in 0..=u8::MAX {
            assert_eq!(round(value(bits)), bits);
        }
        for bits in 0..0x7f {
            assert_eq!(
                round(value(bits).midpoint(value(bits + 1))),
                (bits + 1) & !1
            );
        }
    }

    #[test]
    fn eight_bit_floats_have_the_fnuz_ranges_and_round_to_even() {
        check::<3>(1.0 / 1024.0, 240.0);
        check::<2>(1.0 / 131072.0, 57344.0);
    }
}
