//! The narrow floating-point formats, and the host's rounding mode.

use std::ffi::c_int;

use crate::wave::Rounding;

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = 0x7f80_0000;
/// Turns a half's exponent, in a float's place, into a float's.
const REBIAS: u32 = (127 - 15) << 23;

/// The half in the low 16 bits, as a float. Exact, signalling NaNs included, and free of branches.
#[inline(always)]
pub fn widen(half: u32) -> f32 {
    let magnitude = half & 0x7fff;
    let bits = match magnitude {
        ..0x0400 => (magnitude as i32 as f32 / (1 << 24) as f32).to_bits(),
        0x7c00.. => magnitude << 13 | INFINITY,
        _ => (magnitude << 13) + REBIAS,
    };
    f32::from_bits(bits | half << 16 & SIGN)
}

/// The nearest half, in the low 16 bits.
#[inline(always)]
pub fn narrow(value: f32) -> u32 {
    let bits = value.to_bits() & !SIGN;
    let magnitude = if bits > INFINITY {
        0x7e00 | bits >> 13 & 0x3ff
    } else if bits < REBIAS + (1 << 23) {
        // The last place of 0.5 is that of a denormal half, so the addition does the rounding.
        (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits())
    } else {
        ((bits - REBIAS + 0xfff + (bits >> 13 & 1)) >> 13).min(0x7c00)
    };
    magnitude | value.to_bits() >> 16 & 0x8000
}

pub fn narrow_toward(value: f32, rounding: Rounding) -> u32 {
    let nearest = narrow(value);
    let outward = match rounding {
        Rounding::Nearest => return nearest,
        Rounding::Up => value > 0.0,
        Rounding::Down => value < 0.0,
        Rounding::Zero => false,
    };
    match widen(nearest).abs() {
        rounded if outward && rounded < value.abs() => nearest + 1,
        rounded if !outward && rounded > value.abs() => nearest - 1,
        _ => nearest,
    }
}

/// Rounds to a float whose last bit records any loss, so that rounding it again does no harm.
#[inline(always)]
pub fn round_to_odd(value: f64) -> f32 {
    let rounded = value as f32;
    let (back, exact) = (f64::from(rounded).abs(), value.abs());
    let truncated = rounded.to_bits() - u32::from(back > exact);
    f32::from_bits(truncated | u32::from((back - exact).abs() > 0.0))
}

/// The bfloat16 in the low 16 bits.
#[inline(always)]
pub fn widen_brain(bits: u32) -> f32 {
    f32::from_bits(bits << 16)
}

/// One of gfx942's 8-bit formats, which have no infinities and use negative zero for NaN.
#[derive(Clone, Copy)]
pub struct Tiny {
    mantissa_bits: u32,
    bias: i32,
}

pub const FP8: Tiny = Tiny {
    mantissa_bits: 3,
    bias: 8,
};
pub const BF8: Tiny = Tiny {
    mantissa_bits: 2,
    bias: 16,
};

impl Tiny {
    const NAN: u32 = 0x80;

    /// The value of the low 8 bits.
    pub fn widen(self, bits: u32) -> f32 {
        let exponent = (bits & 0x7f) >> self.mantissa_bits;
        let digits = (bits & 0x7f) - (exponent.saturating_sub(1) << self.mantissa_bits);
        let scale = exponent.max(1) as i32 - self.bias - self.mantissa_bits as i32;
        let magnitude = digits as f32 * power_of_two(scale) as f32;
        match bits & 0xff {
            Self::NAN => f32::NAN,
            ..Self::NAN => magnitude,
            _ => -magnitude,
        }
    }

    /// Rounds to nearest. What is too large becomes NaN.
    pub fn narrow(self, value: f32) -> u32 {
        let exponent = ((value.to_bits() >> 23 & 0xff) as i32 - 127).max(1 - self.bias);
        let digits = f64::from(value.abs()) * power_of_two(self.mantissa_bits as i32 - exponent);
        let below = ((exponent + self.bias - 1) as u32) << self.mantissa_bits;
        match below.saturating_add(digits.round_ties_even() as u32) {
            0 => 0,
            Self::NAN.. => Self::NAN,
            magnitude => magnitude | value.to_bits() >> 24 & 0x80,
        }
    }
}

/// For exponents of normal doubles.
#[inline(always)]
pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

unsafe extern "C" {
    fn fesetround(mode: c_int) -> c_int;
    /// Multiplies by a power of two, rounding once.
    pub safe fn ldexp(value: f64, exponent: c_int) -> f64;
}

/// Runs `work` with the host rounding in that direction. `work` must hide its arithmetic behind a
/// call that the compiler cannot see through, or it could be moved out.
pub fn with_rounding(rounding: Rounding, work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    const MODES: [c_int; 4] = [0, 0x800, 0x400, 0xc00];
    #[cfg(target_arch = "aarch64")]
    const MODES: [c_int; 4] = [0, 0x40_0000, 0x80_0000, 0xc0_0000];

    // SAFETY: the mode is this thread's own and is restored below. In between runs only an
    // operation's arithmetic on values unknown at compile time, which decides no memory access.
    unsafe { fesetround(MODES[rounding as usize]) };
    work();
    // SAFETY: this is the default mode.
    unsafe { fesetround(MODES[Rounding::Nearest as usize]) };
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn halves_convert_as_the_half_crate_has_it() {
        for bits in (0..=u16::MAX).filter(|&bits| !f16::from_bits(bits).is_nan()) {
            let value = widen(bits.into());
            assert_eq!(value.to_bits(), f16::from_bits(bits).to_f32().to_bits());
            for step in [0, 1, 0xfff, 0x1000, 0x1001, 0x40_0000] {
                let near = f32::from_bits(value.to_bits() + step);
                assert_eq!(
                    narrow(near),
                    f16::from_f32(near).to_bits().into(),
                    "{near:e}"
                );
            }
        }
    }

    #[test]
    fn tiny_floats_round_trip_and_have_their_documented_range() {
        for (format, largest) in [(FP8, 240.0), (BF8, 57344.0)] {
            assert_eq!(format.widen(0x7f), largest);
            assert_eq!(format.narrow(largest * 2.0), Tiny::NAN);
            assert!((0..256).all(|bits| format.narrow(format.widen(bits)) == bits));
        }
    }
}
