//! The scalar operations, by opcode.

use super::Effect::{self, Carry, SaveExec, Test, Value, WriteExec};
use super::Row;
use crate::isa::Type::{self, I32, I64, U32, U64};

const NONE: Type = Type::None;
const B32: [Type; 3] = [U32; 3];
const B64: [Type; 3] = [U64; 3];
const SIGNED: [Type; 3] = [I32; 3];

// Extended to 64 bits, signed and unsigned dwords both compare as signed numbers.
const EQ: Effect = Test(|a, b| (a == b).into());
const LG: Effect = Test(|a, b| (a != b).into());
const GT: Effect = Test(|a, b| (a as i64 > b as i64).into());
const GE: Effect = Test(|a, b| (a as i64 >= b as i64).into());
const LT: Effect = Test(|a, b| (b as i64 > a as i64).into());
const LE: Effect = Test(|a, b| (b as i64 >= a as i64).into());

pub fn sop1(opcode: u32) -> Option<Row> {
    Some(match opcode {
        0 => ("s_mov_b32", B32, Value(|a, _| a)),
        1 => ("s_mov_b64", B64, Value(|a, _| a)),
        2 => ("s_cmov_b32", B32, Carry(select)),
        3 => ("s_cmov_b64", B64, Carry(select)),
        4 => ("s_not_b32", B32, Test(|a, _| !a)),
        5 => ("s_not_b64", B64, Test(|a, _| !a)),
        6 => ("s_wqm_b32", B32, Test(whole_quads)),
        7 => ("s_wqm_b64", B64, Test(whole_quads)),
        8 => ("s_brev_b32", B32, Value(|a, _| a.reverse_bits() >> 32)),
        9 => ("s_brev_b64", B64, Value(|a, _| a.reverse_bits())),
        10 => (
            "s_bcnt0_i32_b32",
            B32,
            Test(|a, _| (a as u32).count_zeros().into()),
        ),
        11 => (
            "s_bcnt0_i32_b64",
            [U32, U64, NONE],
            Test(|a, _| a.count_zeros().into()),
        ),
        12 => ("s_bcnt1_i32_b32", B32, Test(|a, _| a.count_ones().into())),
        13 => (
            "s_bcnt1_i32_b64",
            [U32, U64, NONE],
            Test(|a, _| a.count_ones().into()),
        ),
        14 => ("s_ff0_i32_b32", B32, Value(|a, _| lowest(a ^ ones(32)))),
        15 => ("s_ff0_i32_b64", [U32, U64, NONE], Value(|a, _| lowest(!a))),
        16 => ("s_ff1_i32_b32", B32, Value(|a, _| lowest(a))),
        17 => ("s_ff1_i32_b64", [U32, U64, NONE], Value(|a, _| lowest(a))),
        18 => ("s_flbit_i32_b32", B32, Value(|a, _| highest(a << 32))),
        19 => (
            "s_flbit_i32_b64",
            [U32, U64, NONE],
            Value(|a, _| highest(a)),
        ),
        20 => (
            "s_flbit_i32",
            SIGNED,
            Value(|a, _| highest(unlike_sign(a) << 32)),
        ),
        21 => (
            "s_flbit_i32_i64",
            [U32, I64, NONE],
            Value(|a, _| highest(unlike_sign(a))),
        ),
        22 => ("s_sext_i32_i8", B32, Value(|a, _| a as i8 as u64)),
        23 => ("s_sext_i32_i16", B32, Value(|a, _| a as i16 as u64)),
        24 => ("s_bitset0_b32", B32, Value(|a, old| old & !(1 << (a & 31)))),
        25 => (
            "s_bitset0_b64",
            [U64, U32, U64],
            Value(|a, old| old & !(1 << (a & 63))),
        ),
        26 => ("s_bitset1_b32", B32, Value(|a, old| old | 1 << (a & 31))),
        27 => (
            "s_bitset1_b64",
            [U64, U32, U64],
            Value(|a, old| old | 1 << (a & 63)),
        ),
        32 => ("s_and_saveexec_b64", B64, SaveExec(|a, b| a & b)),
        33 => ("s_or_saveexec_b64", B64, SaveExec(|a, b| a | b)),
        34 => ("s_xor_saveexec_b64", B64, SaveExec(|a, b| a ^ b)),
        35 => ("s_andn2_saveexec_b64", B64, SaveExec(|a, b| a & !b)),
        36 => ("s_orn2_saveexec_b64", B64, SaveExec(|a, b| a | !b)),
        37 => ("s_nand_saveexec_b64", B64, SaveExec(|a, b| !(a & b))),
        38 => ("s_nor_saveexec_b64", B64, SaveExec(|a, b| !(a | b))),
        39 => ("s_xnor_saveexec_b64", B64, SaveExec(|a, b| !(a ^ b))),
        40 => ("s_quadmask_b32", B32, Test(quad_mask)),
        41 => ("s_quadmask_b64", B64, Test(quad_mask)),
        48 => ("s_abs_i32", B32, Test(|a, _| abs(a))),
        51 => ("s_andn1_saveexec_b64", B64, SaveExec(|a, b| !a & b)),
        52 => ("s_orn1_saveexec_b64", B64, SaveExec(|a, b| !a | b)),
        53 => ("s_andn1_wrexec_b64", B64, WriteExec(|a, b| !a & b)),
        54 => ("s_andn2_wrexec_b64", B64, WriteExec(|a, b| a & !b)),
        55 => (
            "s_bitreplicate_b64_b32",
            [U64, U32, NONE],
            Value(doubled_bits),
        ),
        _ => return None,
    })
}

pub fn sop2(opcode: u32) -> Option<Row> {
    Some(match opcode {
        0 => ("s_add_u32", B32, Carry(|a, b, _| carry(a + b))),
        1 => ("s_sub_u32", B32, Carry(|a, b, _| carry(a.wrapping_sub(b)))),
        2 => ("s_add_i32", SIGNED, Carry(add_signed)),
        3 => (
            "s_sub_i32",
            SIGNED,
            Carry(|a, b, _| overflow(a.wrapping_sub(b))),
        ),
        4 => (
            "s_addc_u32",
            B32,
            Carry(|a, b, c| carry(a + b + u64::from(c))),
        ),
        5 => (
            "s_subb_u32",
            B32,
            Carry(|a, b, c| carry(a.wrapping_sub(b + u64::from(c)))),
        ),
        6 => ("s_min_i32", SIGNED, Carry(min)),
        7 => ("s_min_u32", B32, Carry(min)),
        8 => ("s_max_i32", SIGNED, Carry(max)),
        9 => ("s_max_u32", B32, Carry(max)),
        10 => ("s_cselect_b32", B32, Carry(select)),
        11 => ("s_cselect_b64", B64, Carry(select)),
        12 => ("s_and_b32", B32, Test(|a, b| a & b)),
        13 => ("s_and_b64", B64, Test(|a, b| a & b)),
        14 => ("s_or_b32", B32, Test(|a, b| a | b)),
        15 => ("s_or_b64", B64, Test(|a, b| a | b)),
        16 => ("s_xor_b32", B32, Test(|a, b| a ^ b)),
        17 => ("s_xor_b64", B64, Test(|a, b| a ^ b)),
        18 => ("s_andn2_b32", B32, Test(|a, b| a & !b)),
        19 => ("s_andn2_b64", B64, Test(|a, b| a & !b)),
        20 => ("s_orn2_b32", B32, Test(|a, b| a | !b)),
        21 => ("s_orn2_b64", B64, Test(|a, b| a | !b)),
        22 => ("s_nand_b32", B32, Test(|a, b| !(a & b))),
        23 => ("s_nand_b64", B64, Test(|a, b| !(a & b))),
        24 => ("s_nor_b32", B32, Test(|a, b| !(a | b))),
        25 => ("s_nor_b64", B64, Test(|a, b| !(a | b))),
        26 => ("s_xnor_b32", B32, Test(|a, b| !(a ^ b))),
        27 => ("s_xnor_b64", B64, Test(|a, b| !(a ^ b))),
        28 => ("s_lshl_b32", B32, Test(|a, b| a << (b & 31))),
        29 => ("s_lshl_b64", [U64, U64, U32], Test(|a, b| a << (b & 63))),
        30 => ("s_lshr_b32", B32, Test(|a, b| a >> (b & 31))),
        31 => ("s_lshr_b64", [U64, U64, U32], Test(|a, b| a >> (b & 63))),
        32 => ("s_ashr_i32", SIGNED, Test(|a, b| a >> (b & 31))),
        33 => (
            "s_ashr_i64",
            [U64, I64, U32],
            Test(|a, b| (a as i64 >> (b & 63)) as u64),
        ),
        34 => ("s_bfm_b32", B32, Value(|a, b| ones(a & 31) << (b & 31))),
        35 => (
            "s_bfm_b64",
            [U64, U32, U32],
            Value(|a, b| ones(a & 63) << (b & 63)),
        ),
        36 => ("s_mul_i32", B32, Value(u64::wrapping_mul)),
        37 => ("s_bfe_u32", B32, Test(|a, b| field(a, b & !32))),
        38 => ("s_bfe_i32", SIGNED, Test(|a, b| signed_field(a, b & !32))),
        39 => ("s_bfe_u64", [U64, U64, U32], Test(field)),
        40 => ("s_bfe_i64", [U64, I64, U32], Test(signed_field)),
        42 => ("s_absdiff_i32", B32, Test(|a, b| abs(a.wrapping_sub(b)))),
        44 => ("s_mul_hi_u32", B32, Value(|a, b| (a * b) >> 32)),
        45 => (
            "s_mul_hi_i32",
            SIGNED,
            Value(|a, b| a.wrapping_mul(b) >> 32),
        ),
        46 => ("s_lshl1_add_u32", B32, Carry(|a, b, _| carry((a << 1) + b))),
        47 => ("s_lshl2_add_u32", B32, Carry(|a, b, _| carry((a << 2) + b))),
        48 => ("s_lshl3_add_u32", B32, Carry(|a, b, _| carry((a << 3) + b))),
        49 => ("s_lshl4_add_u32", B32, Carry(|a, b, _| carry((a << 4) + b))),
        50 => ("s_pack_ll_b32_b16", B32, Value(|a, b| a & 0xffff | b << 16)),
        51 => (
            "s_pack_lh_b32_b16",
            B32,
            Value(|a, b| a & 0xffff | b & !0xffff),
        ),
        52 => (
            "s_pack_hh_b32_b16",
            B32,
            Value(|a, b| a >> 16 | b & !0xffff),
        ),
        _ => return None,
    })
}

pub fn sopc(opcode: u32) -> Option<Row> {
    Some(match opcode {
        0 => ("s_cmp_eq_i32", [NONE, I32, I32], EQ),
        1 => ("s_cmp_lg_i32", [NONE, I32, I32], LG),
        2 => ("s_cmp_gt_i32", [NONE, I32, I32], GT),
        3 => ("s_cmp_ge_i32", [NONE, I32, I32], GE),
        4 => ("s_cmp_lt_i32", [NONE, I32, I32], LT),
        5 => ("s_cmp_le_i32", [NONE, I32, I32], LE),
        6 => ("s_cmp_eq_u32", [NONE, U32, U32], EQ),
        7 => ("s_cmp_lg_u32", [NONE, U32, U32], LG),
        8 => ("s_cmp_gt_u32", [NONE, U32, U32], GT),
        9 => ("s_cmp_ge_u32", [NONE, U32, U32], GE),
        10 => ("s_cmp_lt_u32", [NONE, U32, U32], LT),
        11 => ("s_cmp_le_u32", [NONE, U32, U32], LE),
        12 => (
            "s_bitcmp0_b32",
            [NONE, U32, U32],
            Test(|a, b| !a >> (b & 31) & 1),
        ),
        13 => (
            "s_bitcmp1_b32",
            [NONE, U32, U32],
            Test(|a, b| a >> (b & 31) & 1),
        ),
        14 => (
            "s_bitcmp0_b64",
            [NONE, U64, U32],
            Test(|a, b| !a >> (b & 63) & 1),
        ),
        15 => (
            "s_bitcmp1_b64",
            [NONE, U64, U32],
            Test(|a, b| a >> (b & 63) & 1),
        ),
        18 => ("s_cmp_eq_u64", [NONE, U64, U64], EQ),
        19 => ("s_cmp_lg_u64", [NONE, U64, U64], LG),
        _ => return None,
    })
}

pub fn sopk(opcode: u32) -> Option<Row> {
    Some(match opcode {
        0 => ("s_movk_i32", SIGNED, Value(|_, k| k)),
        1 => (
            "s_cmovk_i32",
            SIGNED,
            Carry(|old, k, scc| select(k, old, scc)),
        ),
        2 => ("s_cmpk_eq_i32", [NONE, I32, I32], EQ),
        3 => ("s_cmpk_lg_i32", [NONE, I32, I32], LG),
        4 => ("s_cmpk_gt_i32", [NONE, I32, I32], GT),
        5 => ("s_cmpk_ge_i32", [NONE, I32, I32], GE),
        6 => ("s_cmpk_lt_i32", [NONE, I32, I32], LT),
        7 => ("s_cmpk_le_i32", [NONE, I32, I32], LE),
        8 => ("s_cmpk_eq_u32", [NONE, U32, U32], EQ),
        9 => ("s_cmpk_lg_u32", [NONE, U32, U32], LG),
        10 => ("s_cmpk_gt_u32", [NONE, U32, U32], GT),
        11 => ("s_cmpk_ge_u32", [NONE, U32, U32], GE),
        12 => ("s_cmpk_lt_u32", [NONE, U32, U32], LT),
        13 => ("s_cmpk_le_u32", [NONE, U32, U32], LE),
        14 => ("s_addk_i32", SIGNED, Carry(add_signed)),
        15 => ("s_mulk_i32", SIGNED, Value(u64::wrapping_mul)),
        _ => return None,
    })
}

fn carry(sum: u64) -> (u64, bool) {
    (sum, sum >> 32 != 0)
}

fn overflow(sum: u64) -> (u64, bool) {
    (sum, sum != sum as i32 as u64)
}

fn add_signed(a: u64, b: u64, _: bool) -> (u64, bool) {
    overflow(a.wrapping_add(b))
}

fn select(a: u64, b: u64, scc: bool) -> (u64, bool) {
    (if scc { a } else { b }, scc)
}

fn min(a: u64, b: u64, _: bool) -> (u64, bool) {
    select(a, b, b as i64 > a as i64)
}

fn max(a: u64, b: u64, _: bool) -> (u64, bool) {
    select(a, b, a as i64 > b as i64)
}

fn abs(a: u64) -> u64 {
    (a as i32).unsigned_abs().into()
}

fn ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

/// `place` has the offset in its low six bits and the width from bit 16 on.
fn field(a: u64, place: u64) -> u64 {
    a >> (place & 63) & ones(place >> 16 & 127)
}

fn signed_field(a: u64, place: u64) -> u64 {
    let unused = 64u32.saturating_sub(place as u32 >> 16 & 127);
    let field = (a as i64 >> (place & 63)).unbounded_shl(unused);
    field.unbounded_shr(unused) as u64
}

fn lowest(a: u64) -> u64 {
    if a == 0 {
        u64::MAX
    } else {
        a.trailing_zeros().into()
    }
}

fn highest(a: u64) -> u64 {
    lowest(a.reverse_bits())
}

fn unlike_sign(a: u64) -> u64 {
    a ^ (a as i64 >> 63) as u64
}

fn quad_mask(a: u64, _: u64) -> u64 {
    (0..16)
        .map(|quad| u64::from(a >> (4 * quad) & 15 != 0) << quad)
        .sum()
}

fn whole_quads(a: u64, _: u64) -> u64 {
    ((a | a >> 1 | a >> 2 | a >> 3) & 0x1111_1111_1111_1111) * 15
}

fn doubled_bits(a: u64, _: u64) -> u64 {
    (0..32).map(|bit| ((a >> bit & 1) * 3) << (2 * bit)).sum()
}
