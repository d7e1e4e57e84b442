//! Floating-point functions whose edge cases are the hardware's own.

use std::f64::consts::TAU;

use crate::isa::number::{ldexp, power_of_two, round_to_odd, widen};

/// The first 1,201 bits of 2/π after the point.
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9_836e_4e44_1529,
    0xfc27_57d1_f534_ddc0,
    0xdb62_9599_3c43_9041,
    0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0,
    0x0649_2eea_09d1_921c,
    0xfe1d_eb1c_b129_a73e,
    0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41,
    0x3991_d639_8353_39f4,
    0x9c84_5f8b_bdf9_283b,
    0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f,
    0x6d36_7ecf_27cb_09b7,
    0x4f46_3f66_9e5f_ea2d,
    0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea,
    0x6bfb_5fb1_1f8d_5d08,
    0x5603_3046_fc7b_0000,
];

/// Minimum and maximum in IEEE mode: -0 is below +0, a quiet NaN loses, and a signalling one wins.
macro_rules! extreme {
    ($name:ident, $float:ty, $beats:tt, $zeros:tt) => {
        #[inline(always)]
        pub fn $name(a: $float, b: $float) -> $float {
            let quiet = 1 << (<$float>::MANTISSA_DIGITS - 2);
            let (x, y) = (a.to_bits(), b.to_bits());
            let mut result = if (a $beats b) | b.is_nan() { x } else { y };
            result = if a == b { x $zeros y } else { result };
            result = if b.is_nan() & (y & quiet == 0) { y | quiet } else { result };
            result = if a.is_nan() & (x & quiet == 0) { x | quiet } else { result };
            <$float>::from_bits(result)
        }
    };
}

extreme!(min, f32, <, |);
extreme!(max, f32, >, &);
extreme!(min_f64, f64, <, |);
extreme!(max_f64, f64, >, &);

#[inline(always)]
pub fn median(a: f32, b: f32, c: f32) -> f32 {
    let (low, high) = (min(a, b), max(a, b));
    if a.is_nan() | b.is_nan() | c.is_nan() {
        min(low, c)
    } else {
        max(low, min(high, c))
    }
}

/// A fused multiply-add of halves, ready to be rounded to a half.
#[inline(always)]
pub fn fma_half(a: f32, b: f32, c: f32) -> f32 {
    round_to_odd(f64::from(a) * f64::from(b) + f64::from(c))
}

#[inline(always)]
pub fn dot2(a: u32, b: u32, c: f32) -> f32 {
    let product = |shift: u32| f64::from(widen(a >> shift) * widen(b >> shift));
    (product(0) + product(16) + f64::from(c)) as f32
}

/// The part above the floor, which never rounds up to 1: `limit` is the number just below.
#[inline(always)]
pub fn fract(a: f64, limit: f64) -> f64 {
    let fraction = a - a.floor();
    if fraction > limit { limit } else { fraction }
}

/// The sine of an angle in turns, exact at multiples of a quarter.
pub fn sin_turns(turns: f64) -> f32 {
    let angle = if turns.abs() < 0.5 {
        turns
    } else {
        turns - turns.round()
    };
    let folded = if angle.abs() > 0.25 {
        0.5f64.copysign(angle) - angle
    } else {
        angle
    };
    (folded * TAU).sin() as f32
}

/// A mantissa from 0.5 up to 1, and its exponent. Zero, infinity and NaN come back with 0.
#[inline(always)]
pub fn frexp(a: f64) -> (f64, i32) {
    let (normal, shift) = if a.is_subnormal() {
        (a * power_of_two(64), 64)
    } else {
        (a, 0)
    };
    let mantissa = f64::from_bits(normal.to_bits() & !(0x7ff << 52) | 0.5f64.to_bits());
    if normal.is_normal() {
        (mantissa, DOUBLE.exponent(normal) - 1022 - shift)
    } else {
        (a, 0)
    }
}

/// The 53 bits of 2/π that the given segment of a range reduction of `a` multiplies by.
pub fn trig_preop(a: f64, segment: u32) -> f64 {
    let exponent = DOUBLE.exponent(a);
    let shift = (segment & 31) as i32 * 53 + (exponent - 1077).max(0);
    let word = |n: i32| u128::from(TWO_OVER_PI.get(n as usize).copied().unwrap_or(0));
    let window = (word(shift / 64) << 64 | word(shift / 64 + 1)) << (shift % 64);
    ldexp(
        (window >> (128 - 53)) as u64 as f64,
        if exponent >= 1968 { 128 } else { 0 } - 53 - shift,
    )
}

/// The constants of the division sequence at one precision. All its steps take doubles, which hold
/// floats exactly.
pub struct Division {
    bias: i32,
    digits: i32,
    /// The power of two by which operands are scaled out of the way of overflow and denormals.
    scale: i32,
    /// The gap between exponents from which a quotient is near overflow.
    gap: i32,
}

pub const SINGLE: Division = Division {
    bias: 127,
    digits: 23,
    scale: 64,
    gap: 96,
};
pub const DOUBLE: Division = Division {
    bias: 1023,
    digits: 53,
    scale: 128,
    gap: 768,
};

impl Division {
    /// The exponent field that `value` has at this precision.
    #[inline(always)]
    fn exponent(&self, value: f64) -> i32 {
        ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023 + self.bias).clamp(0, 2 * self.bias + 1)
    }

    /// Scales `value`, which is one of the two operands, and says whether the quotient changes.
    #[inline(always)]
    pub fn scale(&self, value: f64, denominator: f64, numerator: f64) -> (f64, bool) {
        let (up, down) = (power_of_two(self.scale), power_of_two(-self.scale));
        let smallest = power_of_two(1 - self.bias);
        let only = |operand: f64, factor| if value == operand { factor } else { 1.0 };
        let huge_denominator = denominator.abs() > 1.0 / smallest;
        let tiny_quotient = (numerator / denominator).abs() < smallest;
        let (factor, rescale) = if (numerator == 0.0) | (denominator == 0.0) {
            (f64::NAN, false)
        } else if self.exponent(numerator) - self.exponent(denominator) >= self.gap {
            (only(denominator, up), true)
        } else if denominator.abs() < smallest {
            (up, false)
        } else if huge_denominator {
            (
                if tiny_quotient {
                    only(denominator, down)
                } else {
                    down
                },
                tiny_quotient,
            )
        } else if tiny_quotient {
            (only(numerator, up), true)
        } else {
            (
                if self.exponent(numerator) <= self.digits {
                    up
                } else {
                    1.0
                },
                false,
            )
        };
        (value * factor, rescale)
    }

    /// The factor that undoes [`Self::scale`] on a quotient.
    #[inline(always)]
    fn unscale(&self, quotient: f64) -> f64 {
        power_of_two(if quotient.abs() >= 2.0 {
            self.scale
        } else {
            -self.scale
        })
    }

    /// Gives a quotient its sign, and settles the cases that the iteration cannot.
    #[inline(always)]
    pub fn fixup(&self, quotient: f64, denominator: f64, numerator: f64) -> f64 {
        let exact = numerator / denominator;
        let special = |operand: f64| (operand == 0.0) | !operand.is_finite();
        let gap = self.exponent(numerator) - self.exponent(denominator);
        if special(numerator) | special(denominator) {
            exact
        } else if gap < -self.bias - self.digits.min(52) {
            0f64.copysign(exact)
        } else if quotient.is_nan() {
            f64::INFINITY.copysign(exact)
        } else {
            quotient.copysign(exact)
        }
    }
}

#[inline(always)]
pub fn div_fmas(a: f32, b: f32, quotient: f32, rescale: bool) -> f32 {
    let sum = a.mul_add(b, quotient);
    // The hardware rounds once. Half of what `sum` lost changes no normal result, and breaks a tie
    // between two denormals the right way.
    let lost = f64::from(a) * f64::from(b) + f64::from(quotient - sum);
    let rescaled = (f64::from(sum) + lost / 2.0) * SINGLE.unscale(quotient.into());
    if rescale { rescaled as f32 } else { sum }
}

#[inline(always)]
pub fn div_fmas_f64(a: f64, b: f64, quotient: f64, rescale: bool) -> f64 {
    let sum = a.mul_add(b, quotient);
    if !rescale {
        return sum;
    }
    let factor = DOUBLE.unscale(quotient);
    // The hardware rounds once. A sum that lands halfway between two denormals must therefore go
    // the way of what the first rounding lost.
    let lost = a.mul_add(b, quotient - sum);
    let step = sum - sum * factor / factor;
    let halfway = step.abs() == power_of_two(DOUBLE.scale - 1075);
    let beyond = halfway && lost != 0.0 && (lost > 0.0) == (step > 0.0);
    (if beyond { sum + step } else { sum }) * factor
}
