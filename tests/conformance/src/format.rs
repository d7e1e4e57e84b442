//! The floating-point formats. All rounding is done by `rustc_apfloat`, LLVM's soft-float.

use rustc_apfloat::ieee::{Double, Quad};
use rustc_apfloat::{Float, FloatConvert, Round};

/// A binary format in IEEE 754's layout. Values are passed as their bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    F16,
    Bf16,
    F32,
    F64,
}

/// Evaluates `$body` with `$F` as the soft-float type of `$format`.
macro_rules! with_soft_float {
    ($format:expr, $F:ident => $body:expr) => {
        with_soft_float!($format, $F, $body, F16 Half, Bf16 BFloat, F32 Single, F64 Double)
    };
    ($format:expr, $F:ident, $body:expr, $($name:ident $soft:ident),*) => {
        match $format {
            $($crate::format::Format::$name => {
                type $F = rustc_apfloat::ieee::$soft;
                $body
            })*
        }
    };
}
pub(crate) use with_soft_float;

/// `value`, exactly.
pub fn quad(value: f64) -> Quad {
    let double = Double::from_bits(value.to_bits().into());
    double.convert(&mut false).value
}

impl Format {
    pub fn bits(self) -> u32 {
        with_soft_float!(self, F => F::BITS as u32)
    }

    pub fn fraction_bits(self) -> u32 {
        with_soft_float!(self, F => F::PRECISION as u32 - 1)
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    pub fn infinity(self) -> u64 {
        self.sign() - self.least_normal()
    }

    pub fn least_normal(self) -> u64 {
        1 << self.fraction_bits()
    }

    pub fn magnitude(self, bits: u64) -> u64 {
        bits & (self.sign() - 1)
    }

    pub fn is_nan(self, bits: u64) -> bool {
        self.magnitude(bits) > self.infinity()
    }

    /// `bits`, or if they are subnormal and `ftz` is set, the zero of their sign.
    pub fn flush(self, bits: u64, ftz: bool) -> u64 {
        match ftz && self.magnitude(bits) < self.least_normal() {
            true => bits & self.sign(),
            false => bits,
        }
    }

    /// The value of `bits`, which is exact in every format.
    pub fn value(self, bits: u64) -> f64 {
        let double: Double =
            with_soft_float!(self, F => F::from_bits(bits.into()).convert(&mut false).value);
        f64::from_bits(double.to_bits() as u64)
    }

    pub fn round(self, value: Quad, round: Round) -> u64 {
        with_soft_float!(self, F => {
            let rounded: F = value.convert_r(round, &mut false).value;
            rounded.to_bits() as u64
        })
    }

    pub fn nearest(self, value: f64) -> u64 {
        self.round(quad(value), Round::NearestTiesToEven)
    }
}
