//! Vector conversions. Rust's casts saturate and turn NaN into 0, just as the hardware's do.

use super::integer::{byte, saturate_i16};
use super::row::{Halves, Row, row, vop1};
use crate::isa::number::{BF8, FP8, Tiny, narrow_toward};
use crate::wave::Rounding;

pub fn rows() -> Vec<Row> {
    let pack_signed = row(660, "v_cvt_pknorm_i16_f32", |a, b| pack(snorm(a), snorm(b)));
    let pack_unsigned = row(661, "v_cvt_pknorm_u16_f32", |a, b| pack(unorm(a), unorm(b)));
    vec![
        row(vop1(3), "v_cvt_i32_f64", |a: f64| a as i32),
        row(vop1(4), "v_cvt_f64_i32", |a: i32| f64::from(a)),
        row(vop1(5), "v_cvt_f32_i32", |a: i32| a as f32).rounded(),
        row(vop1(6), "v_cvt_f32_u32", |a: u32| a as f32).rounded(),
        row(vop1(7), "v_cvt_u32_f32", to_unsigned),
        row(vop1(8), "v_cvt_i32_f32", to_signed),
        row(vop1(10), "v_cvt_f16_f32", |a: f32| a)
            .short_result()
            .rounded(),
        row(vop1(11), "v_cvt_f32_f16", quieted).short_sources(1),
        row(vop1(12), "v_cvt_rpi_i32_f32", |a: f32| {
            (f64::from(a) + 0.5).floor() as i32
        }),
        row(vop1(13), "v_cvt_flr_i32_f32", |a: f32| to_signed(a.floor())),
        row(vop1(14), "v_cvt_off_f32_i4", |a: i32| {
            (a << 28 >> 28) as f32 / 16.0
        }),
        row(vop1(15), "v_cvt_f32_f64", |a: f64| a as f32).rounded(),
        row(vop1(16), "v_cvt_f64_f32", |a: f32| f64::from(a)),
        row(vop1(17), "v_cvt_f32_ubyte0", |a| byte(a, 0) as f32),
        row(vop1(18), "v_cvt_f32_ubyte1", |a| byte(a, 1) as f32),
        row(vop1(19), "v_cvt_f32_ubyte2", |a| byte(a, 2) as f32),
        row(vop1(20), "v_cvt_f32_ubyte3", |a| byte(a, 3) as f32),
        row(vop1(21), "v_cvt_u32_f64", |a: f64| a as u32),
        row(vop1(22), "v_cvt_f64_u32", |a: u32| f64::from(a)),
        row(vop1(57), "v_cvt_f16_u16", |a: u32| a as f32)
            .short()
            .rounded(),
        row(vop1(58), "v_cvt_f16_i16", |a: i32| a as f32)
            .short()
            .rounded(),
        row(vop1(59), "v_cvt_u16_f16", |a: f32| u32::from(a as u16)).short(),
        row(vop1(60), "v_cvt_i16_f16", |a: f32| i32::from(a as i16)).short(),
        row(vop1(77), "v_cvt_norm_i16_f16", snorm).short(),
        row(vop1(78), "v_cvt_norm_u16_f16", unorm).short(),
        row(vop1(79), "v_sat_pk_u8_i16", |a: i32| {
            (a << 16 >> 16).clamp(0, 255) | (a >> 16).clamp(0, 255) << 8
        }),
        row(vop1(84), "v_cvt_f32_fp8", |a| FP8.widen(a)),
        row(vop1(85), "v_cvt_f32_bf8", |a| BF8.widen(a)),
        row(vop1(86), "v_cvt_pk_f32_fp8", |a| widen_pair(FP8, a)),
        row(vop1(87), "v_cvt_pk_f32_bf8", |a| widen_pair(BF8, a)),
        row(674, "v_cvt_pk_fp8_f32", |a, b| {
            FP8.narrow(a) | FP8.narrow(b) << 8
        })
        .short_result()
        .keeping_other_half(),
        row(675, "v_cvt_pk_bf8_f32", |a, b| {
            BF8.narrow(a) | BF8.narrow(b) << 8
        })
        .short_result()
        .keeping_other_half(),
        row(477, "v_cvt_pk_u8_f32", |a: f32, place: u32, old: u32| {
            let shift = 8 * (place & 3);
            old & !(0xff << shift) | u32::from(a.round_ties_even() as u8) << shift
        }),
        pack_signed
            .alias(665, "v_cvt_pknorm_i16_f16")
            .short_sources(2),
        pack_unsigned
            .alias(666, "v_cvt_pknorm_u16_f16")
            .short_sources(2),
        pack_signed,
        pack_unsigned,
        row(662, "v_cvt_pkrtz_f16_f32", |a, b| {
            pack(
                narrow_toward(a, Rounding::Zero),
                narrow_toward(b, Rounding::Zero),
            )
        }),
        row(663, "v_cvt_pk_u16_u32", |a: u32, b: u32| {
            pack(a.min(0xffff), b.min(0xffff))
        }),
        row(664, "v_cvt_pk_i16_i32", |a, b| {
            pack(saturate_i16(a) as u32, saturate_i16(b) as u32)
        }),
        row(672, "v_pack_b32_f16", |a: Halves, b: Halves| pack(a.0, b.0)),
    ]
}

const SIGNED_LIMIT: f32 = (1u32 << 31) as f32;

/// `a as i32`, in a form that the compiler vectorises.
#[inline(always)]
fn to_signed(a: f32) -> i32 {
    let inside = if a.abs() < SIGNED_LIMIT { a } else { 0.0 };
    // SAFETY: the value is finite, and its whole part fits.
    let whole = unsafe { inside.to_int_unchecked() };
    match a {
        SIGNED_LIMIT.. => i32::MAX,
        _ if a <= -SIGNED_LIMIT => i32::MIN,
        _ => whole,
    }
}

/// `a as u32`, likewise.
#[inline(always)]
fn to_unsigned(a: f32) -> u32 {
    let excess = if a >= SIGNED_LIMIT { SIGNED_LIMIT } else { 0.0 };
    to_signed(a - excess).max(0) as u32 | u32::from(a >= SIGNED_LIMIT) << 31
}

#[inline(always)]
fn quieted(a: f32) -> f32 {
    f32::from_bits(a.to_bits() | u32::from(a.is_nan()) << 22)
}

#[inline(always)]
fn pack(low: u32, high: u32) -> u32 {
    low & 0xffff | high << 16
}

fn snorm(a: f32) -> u32 {
    (f64::from(a.clamp(-1.0, 1.0)) * 32767.0).round_ties_even() as i32 as u32
}

fn unorm(a: f32) -> u32 {
    (f64::from(a.clamp(0.0, 1.0)) * 65535.0).round_ties_even() as u32
}

fn widen_pair(format: Tiny, bytes: u32) -> u64 {
    u64::from(format.widen(bytes).to_bits()) | u64::from(format.widen(bytes >> 8).to_bits()) << 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_parts_saturate_as_casts_do() {
        for exponent_and_sign in 0..1 << 9 {
            for mantissa in [0, 1, 0x40_0000, 0x55_5555, 0x7f_ffff] {
                let a = f32::from_bits(exponent_and_sign << 23 | mantissa);
                assert_eq!((to_signed(a), to_unsigned(a)), (a as i32, a as u32), "{a}");
            }
        }
    }
}
