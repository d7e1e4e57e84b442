//! Vector floating-point arithmetic.
//!
//! The approximate instructions give the nearest result, where the hardware may be one unit off
//! (far more for doubles). Like the hardware's, those on floats flush denormals in every mode.

use super::math::{self, DOUBLE, SINGLE, max, min};
use super::row::{Denormals, Halves, Row, Shape, row, vop1, vop2};
use crate::isa::number::{ldexp, narrow, power_of_two, widen};

pub fn rows() -> Vec<Row> {
    [with_halves, singles, halves, doubles]
        .into_iter()
        .flat_map(|rows| rows())
        .collect()
}

/// Operations on floats, each with the opcode of the same on halves.
fn with_halves() -> Vec<Row> {
    let scale = |a: f32, n: i32| (f64::from(a) * power_of_two(n.clamp(-400, 400))) as f32;
    let exact = [
        (
            row(vop2(1), "v_add_f32", |a: f32, b: f32| a + b).rounded(),
            vop2(31),
        ),
        (
            row(vop2(2), "v_sub_f32", |a: f32, b: f32| a - b).rounded(),
            vop2(32),
        ),
        (
            row(vop2(3), "v_subrev_f32", |a: f32, b: f32| b - a).rounded(),
            vop2(33),
        ),
        (
            row(vop2(5), "v_mul_f32", |a: f32, b: f32| a * b).rounded(),
            vop2(34),
        ),
        (row(648, "v_ldexp_f32", scale).rounded(), vop2(51)),
        (row(vop2(10), "v_min_f32", min), vop2(46)),
        (row(vop2(11), "v_max_f32", max), vop2(45)),
        (row(464, "v_min3_f32", |a, b, c| min(min(a, b), c)), 500),
        (row(467, "v_max3_f32", |a, b, c| max(max(a, b), c)), 503),
        (row(470, "v_med3_f32", math::median), 506),
        (row(vop1(28), "v_trunc_f32", f32::trunc), vop1(70)),
        (row(vop1(29), "v_ceil_f32", f32::ceil), vop1(69)),
        (row(vop1(30), "v_rndne_f32", f32::round_ties_even), vop1(71)),
        (row(vop1(31), "v_floor_f32", f32::floor), vop1(68)),
        (
            row(vop1(51), "v_frexp_exp_i32_f32", |a: f32| {
                math::frexp(a.into()).1
            }),
            vop1(67),
        ),
        (
            row(vop1(52), "v_frexp_mant_f32", |a: f32| {
                math::frexp(a.into()).0 as f32
            }),
            vop1(66),
        ),
        (
            row(vop1(41), "v_sin_f32", |a: f32| math::sin_turns(a.into())),
            vop1(73),
        ),
        (
            row(vop1(42), "v_cos_f32", |a: f32| {
                math::sin_turns(f64::from(a) % 1.0 + 0.25)
            }),
            vop1(74),
        ),
        (row(478, "v_div_fixup_f32", fixup), 519),
    ];
    let flushing = [
        (row(vop1(32), "v_exp_f32", f32::exp2), vop1(65)),
        (row(vop1(33), "v_log_f32", f32::log2), vop1(64)),
        (row(vop1(34), "v_rcp_f32", f32::recip), vop1(61)),
        (
            row(vop1(36), "v_rsq_f32", |a: f32| {
                f64::from(a).sqrt().recip() as f32
            }),
            vop1(63),
        ),
        (row(vop1(39), "v_sqrt_f32", f32::sqrt), vop1(62)),
    ];
    let flushing = flushing.map(|(row, opcode)| (row.denormals(Denormals::Flushed), opcode));
    exact
        .into_iter()
        .chain(flushing)
        .flat_map(|(row, opcode)| row.and_short(opcode))
        .collect()
}

#[inline(always)]
fn fixup(quotient: f32, denominator: f32, numerator: f32) -> f32 {
    SINGLE.fixup(quotient.into(), denominator.into(), numerator.into()) as f32
}

fn singles() -> Vec<Row> {
    let fma = row(459, "v_fma_f32", f32::mul_add).rounded();
    vec![
        fma.alias(vop2(23), "v_fmamk_f32").shaped(Shape::Literal(1)),
        fma.alias(vop2(24), "v_fmaak_f32").shaped(Shape::Literal(2)),
        fma.alias(vop2(59), "v_fmac_f32").shaped(Shape::Accumulate),
        fma,
        row(673, "v_mul_legacy_f32", |a: f32, b: f32| {
            if a == 0.0 || b == 0.0 { 0.0 } else { a * b }
        })
        .rounded(),
        row(vop1(27), "v_fract_f32", |a: f32| {
            math::fract(a.into(), 1f32.next_down().into()) as f32
        }),
        row(vop1(35), "v_rcp_iflag_f32", f32::recip).denormals(Denormals::Flushed),
        row(vop2(55), "v_dot2c_f32_f16", |a: Halves, b: Halves, c| {
            math::dot2(a.0, b.0, c)
        })
        .shaped(Shape::Accumulate),
        row(480, "v_div_scale_f32", |a: f32, b: f32, c: f32| {
            let (scaled, rescale) = SINGLE.scale(a.into(), b.into(), c.into());
            (scaled as f32, rescale)
        }),
        row(482, "v_div_fmas_f32", math::div_fmas).rounded(),
    ]
}

fn halves() -> Vec<Row> {
    let fma = row(494, "v_fma_legacy_f16", math::fma_half)
        .short()
        .rounded();
    // Not fused: the product is rounded to a half first.
    let mad = row(490, "v_mad_legacy_f16", |a: f32, b: f32, c: f32| {
        widen(narrow(a * b)) + c
    });
    let mad = mad.short().denormals(Denormals::Flushed);
    let keeping = [
        fma.alias(518, "v_fma_f16"),
        mad.alias(515, "v_mad_f16"),
        mad.alias(vop2(35), "v_mac_f16").shaped(Shape::Accumulate),
        mad.alias(vop2(36), "v_madmk_f16").shaped(Shape::Literal(1)),
        mad.alias(vop2(37), "v_madak_f16").shaped(Shape::Literal(2)),
    ];
    let clearing = [
        fma,
        mad,
        row(495, "v_div_fixup_legacy_f16", fixup).short(),
        row(vop1(72), "v_fract_f16", |a: f32| {
            math::fract(a.into(), 2047.0 / 2048.0) as f32
        })
        .short(),
    ];
    keeping
        .into_iter()
        .map(Row::keeping_other_half)
        .chain(clearing)
        .collect()
}

fn doubles() -> Vec<Row> {
    let fma = row(460, "v_fma_f64", f64::mul_add).rounded();
    vec![
        fma.alias(vop2(4), "v_fmac_f64").shaped(Shape::Accumulate),
        fma,
        row(640, "v_add_f64", |a: f64, b: f64| a + b).rounded(),
        row(641, "v_mul_f64", |a: f64, b: f64| a * b).rounded(),
        row(642, "v_min_f64", math::min_f64),
        row(643, "v_max_f64", math::max_f64),
        row(644, "v_ldexp_f64", |a, n| ldexp(a, n)).rounded(),
        row(658, "v_trig_preop_f64", math::trig_preop),
        row(vop1(23), "v_trunc_f64", f64::trunc),
        row(vop1(24), "v_ceil_f64", f64::ceil),
        row(vop1(25), "v_rndne_f64", f64::round_ties_even),
        row(vop1(26), "v_floor_f64", f64::floor),
        row(vop1(37), "v_rcp_f64", f64::recip),
        row(vop1(38), "v_rsq_f64", |a: f64| a.sqrt().recip()),
        row(vop1(40), "v_sqrt_f64", f64::sqrt),
        row(vop1(48), "v_frexp_exp_i32_f64", |a| math::frexp(a).1),
        row(vop1(49), "v_frexp_mant_f64", |a| math::frexp(a).0),
        row(vop1(50), "v_fract_f64", |a| {
            math::fract(a, 1f64.next_down())
        }),
        row(481, "v_div_scale_f64", |a, b, c| DOUBLE.scale(a, b, c)),
        row(483, "v_div_fmas_f64", math::div_fmas_f64).rounded(),
        row(479, "v_div_fixup_f64", |a, b, c| DOUBLE.fixup(a, b, c)),
    ]
}
