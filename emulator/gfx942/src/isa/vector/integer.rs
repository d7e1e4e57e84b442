//! Vector operations on integers and on bits.

use super::packed::signed_dot;
use super::row::{Lane, Row, Shape, row, vop1, vop2};

pub fn rows() -> Vec<Row> {
    [bits, sums, products, extremes, bytes]
        .into_iter()
        .flat_map(|rows| rows())
        .collect()
}

fn bits() -> Vec<Row> {
    vec![
        row(vop1(1), "v_mov_b32", |a: u32| a),
        row(vop1(56), "v_mov_b64", |a: u64| a),
        row(
            vop2(0),
            "v_cndmask_b32",
            |a: u32, b: u32, chosen: bool| if chosen { b } else { a },
        ),
        row(vop1(43), "v_not_b32", |a: u32| !a),
        row(vop1(44), "v_bfrev_b32", u32::reverse_bits),
        row(vop1(45), "v_ffbh_u32", highest),
        row(vop1(46), "v_ffbl_b32", |a: u32| {
            if a == 0 { !0 } else { a.trailing_zeros() }
        }),
        row(vop1(47), "v_ffbh_i32", |a: i32| {
            highest((a ^ a >> 31) as u32)
        }),
        row(vop2(16), "v_lshrrev_b32", |n: u32, a: u32| a >> (n & 31)),
        row(vop2(17), "v_ashrrev_i32", |n: u32, a: i32| a >> (n & 31)),
        row(vop2(18), "v_lshlrev_b32", |n: u32, a: u32| a << (n & 31)),
        row(vop2(42), "v_lshlrev_b16", |n: u32, a: u32| a << (n & 15)).short(),
        row(vop2(43), "v_lshrrev_b16", |n: u32, a: u32| a >> (n & 15)).short(),
        row(vop2(44), "v_ashrrev_i16", |n: u32, a: i32| a >> (n & 15)).short(),
        row(655, "v_lshlrev_b64", |n: u32, a: u64| a << (n & 63)),
        row(656, "v_lshrrev_b64", |n: u32, a: u64| a >> (n & 63)),
        row(657, "v_ashrrev_i64", |n: u32, a: i64| a >> (n & 63)),
        row(vop2(19), "v_and_b32", |a: u32, b: u32| a & b),
        row(vop2(20), "v_or_b32", |a: u32, b: u32| a | b),
        row(vop2(21), "v_xor_b32", |a: u32, b: u32| a ^ b),
        row(vop2(61), "v_xnor_b32", |a: u32, b: u32| !(a ^ b)),
        row(456, "v_bfe_u32", |a: u32, offset: u32, width| {
            a >> (offset & 31) & ones(width)
        }),
        row(457, "v_bfe_i32", signed_field),
        row(458, "v_bfi_b32", |mask: u32, a: u32, b: u32| {
            mask & a | !mask & b
        }),
        row(659, "v_bfm_b32", |width, offset: u32| {
            ones(width) << (offset & 31)
        }),
        row(462, "v_alignbit_b32", |a, b, n: u32| {
            (join(a, b) >> (n & 31)) as u32
        }),
        row(463, "v_alignbyte_b32", |a, b, n: u32| {
            (join(a, b) >> (8 * (n & 3))) as u32
        }),
        row(512, "v_lshl_or_b32", |a: u32, n: u32, b: u32| {
            a << (n & 31) | b
        }),
        row(513, "v_and_or_b32", |a: u32, b: u32, c: u32| a & b | c),
        row(514, "v_or3_b32", |a: u32, b: u32, c: u32| a | b | c),
        row(651, "v_bcnt_u32_b32", count),
        row(652, "v_mbcnt_lo_u32_b32", |a: u32, b, lane: Lane| {
            count(a & below(lane) as u32, b)
        }),
        row(653, "v_mbcnt_hi_u32_b32", |a: u32, b, lane: Lane| {
            count(a & (below(lane) >> 32) as u32, b)
        }),
    ]
}

fn sums() -> Vec<Row> {
    let add = row(vop2(52), "v_add_u32", u32::wrapping_add).saturating(u32::saturating_add);
    let sub = row(vop2(53), "v_sub_u32", u32::wrapping_sub).saturating(u32::saturating_sub);
    let subrev = row(vop2(54), "v_subrev_u32", |a: u32, b: u32| b.wrapping_sub(a))
        .saturating(|a: u32, b: u32| b.saturating_sub(a));
    let add_signed = row(668, "v_add_i32", i32::wrapping_add).saturating(i32::saturating_add);
    let sub_signed = row(669, "v_sub_i32", i32::wrapping_sub).saturating(i32::saturating_sub);
    vec![
        add.alias(vop2(38), "v_add_u16")
            .short()
            .saturating(|a: u32, b: u32| a.wrapping_add(b).min(0xffff)),
        sub.alias(vop2(39), "v_sub_u16").short(),
        subrev.alias(vop2(40), "v_subrev_u16").short(),
        (add_signed
            .alias(670, "v_add_i16")
            .short()
            .keeping_other_half())
        .saturating(|a: i32, b: i32| saturate_i16(a.wrapping_add(b))),
        (sub_signed
            .alias(671, "v_sub_i16")
            .short()
            .keeping_other_half())
        .saturating(|a: i32, b: i32| saturate_i16(a.wrapping_sub(b))),
        add,
        sub,
        subrev,
        add_signed,
        sub_signed,
        row(vop2(25), "v_add_co_u32", |a, b| carrying(a, b, false))
            .saturating(|a, b| or_else(carrying(a, b, false), !0)),
        row(vop2(26), "v_sub_co_u32", |a, b| borrowing(a, b, false))
            .saturating(|a, b| or_else(borrowing(a, b, false), 0)),
        row(vop2(27), "v_subrev_co_u32", |a, b| borrowing(b, a, false))
            .saturating(|a, b| or_else(borrowing(b, a, false), 0)),
        row(vop2(28), "v_addc_co_u32", carrying),
        row(vop2(29), "v_subb_co_u32", borrowing),
        row(vop2(30), "v_subbrev_co_u32", |a, b, borrow| {
            borrowing(b, a, borrow)
        }),
        row(499, "v_xad_u32", |a: u32, b: u32, c: u32| {
            (a ^ b).wrapping_add(c)
        }),
        row(509, "v_lshl_add_u32", |a: u32, n: u32, b: u32| {
            (a << (n & 31)).wrapping_add(b)
        }),
        row(510, "v_add_lshl_u32", |a: u32, b: u32, n: u32| {
            a.wrapping_add(b) << (n & 31)
        }),
        row(511, "v_add3_u32", |a: u32, b: u32, c: u32| {
            a.wrapping_add(b).wrapping_add(c)
        }),
        row(520, "v_lshl_add_u64", |a: u64, n: u32, b: u64| {
            (a << (n & 7)).wrapping_add(b)
        }),
    ]
}

fn products() -> Vec<Row> {
    let mad = |a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c);
    let mad_signed = |a: i32, b: i32, c: i32| a.wrapping_mul(b).wrapping_add(c);
    let mad_u16 = row(491, "v_mad_legacy_u16", mad)
        .short()
        .saturating(move |a, b, c| mad(a, b, c).min(0xffff));
    let mad_i16 = row(492, "v_mad_legacy_i16", mad_signed)
        .short()
        .saturating(move |a, b, c| saturate_i16(mad_signed(a, b, c)));
    vec![
        row(vop2(6), "v_mul_i32_i24", |a, b| product_i24(a, b) as i32)
            .saturating(|a, b| saturate_i32(product_i24(a, b))),
        row(vop2(7), "v_mul_hi_i32_i24", |a, b| {
            (product_i24(a, b) >> 32) as i32
        }),
        row(vop2(8), "v_mul_u32_u24", |a, b| product_u24(a, b) as u32)
            .saturating(|a, b| saturate_u32(product_u24(a, b))),
        row(vop2(9), "v_mul_hi_u32_u24", |a, b| {
            (product_u24(a, b) >> 32) as u32
        }),
        row(450, "v_mad_i32_i24", |a, b, c: i32| {
            c.wrapping_add(product_i24(a, b) as i32)
        })
        .saturating(|a, b, c: i32| saturate_i32(product_i24(a, b) + i64::from(c))),
        row(451, "v_mad_u32_u24", |a, b, c: u32| {
            c.wrapping_add(product_u24(a, b) as u32)
        })
        .saturating(|a, b, c: u32| saturate_u32(product_u24(a, b) + i64::from(c))),
        row(vop2(41), "v_mul_lo_u16", u32::wrapping_mul).short(),
        row(645, "v_mul_lo_u32", u32::wrapping_mul),
        row(646, "v_mul_hi_u32", |a: u32, b: u32| {
            ((u64::from(a) * u64::from(b)) >> 32) as u32
        }),
        row(647, "v_mul_hi_i32", |a: i32, b: i32| {
            ((i64::from(a) * i64::from(b)) >> 32) as i32
        }),
        row(488, "v_mad_u64_u32", |a: u32, b: u32, c: u64| {
            c.overflowing_add(u64::from(a) * u64::from(b))
        }),
        // The flag is bit 64 of the exact sum.
        row(489, "v_mad_i64_i32", |a: i32, b: i32, c: i64| {
            let (sum, overflowed) = c.overflowing_add(i64::from(a) * i64::from(b));
            (sum, (sum < 0) != overflowed)
        }),
        row(497, "v_mad_u32_u16", mad)
            .short_sources(2)
            .saturating(|a: u32, b: u32, c: u32| a.wrapping_mul(b).saturating_add(c)),
        row(498, "v_mad_i32_i16", mad_signed)
            .short_sources(2)
            .saturating(|a: i32, b: i32, c: i32| a.wrapping_mul(b).saturating_add(c)),
        mad_u16.alias(516, "v_mad_u16").keeping_other_half(),
        mad_i16.alias(517, "v_mad_i16").keeping_other_half(),
        mad_u16,
        mad_i16,
        signed_dot::<16>(vop2(56), "v_dot2c_i32_i16").shaped(Shape::Accumulate),
        signed_dot::<8>(vop2(57), "v_dot4c_i32_i8").shaped(Shape::Accumulate),
        signed_dot::<4>(vop2(58), "v_dot8c_i32_i4").shaped(Shape::Accumulate),
    ]
}

fn extremes() -> Vec<Row> {
    // Each with the opcode of its 16-bit form.
    let rows = [
        (row(vop2(12), "v_min_i32", i32::min), vop2(50)),
        (row(vop2(13), "v_max_i32", i32::max), vop2(48)),
        (row(vop2(14), "v_min_u32", u32::min), vop2(49)),
        (row(vop2(15), "v_max_u32", u32::max), vop2(47)),
        (row(465, "v_min3_i32", |a: i32, b, c| a.min(b).min(c)), 501),
        (row(466, "v_min3_u32", |a: u32, b, c| a.min(b).min(c)), 502),
        (row(468, "v_max3_i32", |a: i32, b, c| a.max(b).max(c)), 504),
        (row(469, "v_max3_u32", |a: u32, b, c| a.max(b).max(c)), 505),
        (row(471, "v_med3_i32", median::<i32>), 507),
        (row(472, "v_med3_u32", median::<u32>), 508),
    ];
    rows.into_iter()
        .flat_map(|(row, opcode)| row.and_short(opcode))
        .collect()
}

fn bytes() -> Vec<Row> {
    vec![
        row(461, "v_lerp_u8", |a, b, c| {
            each_byte(|n| (byte(a, n) + byte(b, n) + (byte(c, n) & 1)) >> 1)
        }),
        row(493, "v_perm_b32", |a, b, selectors| {
            each_byte(|n| select(a, b, byte(selectors, n)))
        }),
        row(473, "v_sad_u8", |a, b, c: u32| {
            c.wrapping_add(distance(a, b, false))
        }),
        row(474, "v_sad_hi_u8", |a, b, c: u32| {
            c.wrapping_add(distance(a, b, false) << 16)
        }),
        row(484, "v_msad_u8", |a, b, c: u32| {
            c.wrapping_add(distance(a, b, true))
        }),
        row(475, "v_sad_u16", |a: u32, b: u32, c: u32| {
            c.wrapping_add((a & 0xffff).abs_diff(b & 0xffff) + (a >> 16).abs_diff(b >> 16))
        }),
        row(476, "v_sad_u32", |a: u32, b: u32, c: u32| {
            c.wrapping_add(a.abs_diff(b))
        }),
        row(485, "v_qsad_pk_u16_u8", |a, b, c| {
            sliding_distances(a, b, c, false)
        }),
        row(486, "v_mqsad_pk_u16_u8", |a, b, c| {
            sliding_distances(a, b, c, true)
        }),
    ]
}

#[inline(always)]
fn highest(a: u32) -> u32 {
    if a == 0 { !0 } else { a.leading_zeros() }
}

#[inline(always)]
fn ones(width: u32) -> u32 {
    (1 << (width & 31)) - 1
}

#[inline(always)]
fn signed_field(a: i32, offset: u32, width: u32) -> i32 {
    let field = a >> (offset & 31) & ones(width) as i32;
    let sign = (1u32 << (width & 31) >> 1) as i32;
    (field ^ sign) - sign
}

#[inline(always)]
fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline(always)]
fn count(bits: u32, base: u32) -> u32 {
    base.wrapping_add(bits.count_ones())
}

#[inline(always)]
fn below(lane: Lane) -> u64 {
    (1 << lane.0) - 1
}

#[inline(always)]
fn carrying(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let sum = a.wrapping_add(b).wrapping_add(carry.into());
    (sum, (a & b | (a | b) & !sum) >> 31 != 0)
}

#[inline(always)]
fn borrowing(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    let (difference, carry) = carrying(a, !b, !borrow);
    (difference, !carry)
}

#[inline(always)]
fn or_else((value, carry): (u32, bool), limit: u32) -> (u32, bool) {
    (if carry { limit } else { value }, carry)
}

#[inline(always)]
fn product_i24(a: i32, b: i32) -> i64 {
    i64::from(a << 8 >> 8) * i64::from(b << 8 >> 8)
}

#[inline(always)]
fn product_u24(a: u32, b: u32) -> i64 {
    i64::from(a & ones(24)) * i64::from(b & ones(24))
}

#[inline(always)]
pub fn saturate_i16(value: i32) -> i32 {
    value.clamp(i16::MIN.into(), i16::MAX.into())
}

#[inline(always)]
pub fn saturate_i32(value: i64) -> i32 {
    value.clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

#[inline(always)]
pub fn saturate_u32(value: i64) -> u32 {
    value.clamp(0, u32::MAX.into()) as u32
}

/// The dot product of two dwords' elements of `BITS` bits.
#[inline(always)]
pub fn dot<const BITS: u32, const SIGNED: bool>(a: u32, b: u32) -> i64 {
    let element = |bits: u32, n: u32| match SIGNED {
        true => i64::from((bits << (n * BITS)) as i32 >> (32 - BITS)),
        false => i64::from(bits << (n * BITS) >> (32 - BITS)),
    };
    (0..32 / BITS).map(|n| element(a, n) * element(b, n)).sum()
}

#[inline(always)]
fn median<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    a.min(b).max(a.max(b).min(c))
}

#[inline(always)]
pub fn byte(bits: u32, n: u32) -> u32 {
    bits >> (8 * n) & 0xff
}

#[inline(always)]
fn each_byte(f: impl Fn(u32) -> u32) -> u32 {
    f(0) | f(1) << 8 | f(2) << 16 | f(3) << 24
}

/// A byte of `bytes`, the sign of one of its words, or a constant.
#[inline(always)]
fn select(high: u32, low: u32, selector: u32) -> u32 {
    // Shifts of 32 bits vectorise far better than shifts of the joined 64.
    let dword = |bit: u32| if selector & bit == 0 { low } else { high };
    let byte = byte(dword(4), selector & 3);
    let sign = ((dword(2) << (16 & !(selector << 4))) as i32 >> 31) as u32 & 0xff;
    let constant = if selector == 12 { 0 } else { 0xff };
    if selector < 8 {
        byte
    } else if selector < 12 {
        sign
    } else {
        constant
    }
}

/// The sum of the bytes' absolute differences; if `masked`, only where `b`'s byte is not zero.
#[inline(always)]
fn distance(a: u32, b: u32, masked: bool) -> u32 {
    let counted = (0..4).filter(|&n| !masked || byte(b, n) != 0);
    counted.map(|n| byte(a, n).abs_diff(byte(b, n))).sum()
}

/// Adds to each word of `sums` the distance of `b` from `a`, shifted one byte further each time.
fn sliding_distances(a: u64, b: u32, sums: u64, masked: bool) -> u64 {
    let word = |n: u32| {
        let distance = distance((a >> (8 * n)) as u32, b, masked);
        u64::from(((sums >> (16 * n)) as u16).wrapping_add(distance as u16)) << (16 * n)
    };
    (0..4).map(word).sum()
}
