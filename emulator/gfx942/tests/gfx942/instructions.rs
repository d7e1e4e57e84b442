//! Instructions and modes that plain C does not reach.

use telewarp_gfx942::Device;

use crate::tools::{assemble, compile, kernel, line, run};

/// What one wave leaves in v2. Both of the interpreter's builds must agree on it.
fn v2(body: &str) -> [u32; 64] {
    let store = "s_mov_b64 exec, -1; v_lshlrev_b32 v1, 2, v0; global_store_dword v1, v2, s[4:5]";
    let kernel = kernel(
        &assemble(&format!("v_mov_b32 v2, -1; {body}; {store}")),
        "test",
    );
    let [wide, portable] = [Device::new(1), Device::new(1).portable()].map(|device| {
        let mut buffer = [0; 64];
        run(&device, &kernel, line(1, 64), &mut buffer).unwrap();
        buffer
    });
    assert_eq!(wide, portable, "{body}");
    wide
}

#[test]
fn lanes_exchange_values() {
    const KEPT: u32 = u32::MAX;
    type Expected = fn(u32) -> u32;
    let cases: [(&str, Expected); 15] = [
        ("v_mov_b32 v2, v0 quad_perm:[3,2,1,0]", |lane| lane ^ 3),
        ("v_mov_b32 v2, v0 row_shr:2", |lane| {
            if lane % 16 < 2 { KEPT } else { lane - 2 }
        }),
        ("v_mov_b32 v2, v0 row_shl:1 bound_ctrl:1", |lane| {
            if lane % 16 == 15 { 0 } else { lane + 1 }
        }),
        ("v_mov_b32 v2, v0 row_ror:4 bank_mask:7", |lane| {
            if lane % 16 > 11 {
                KEPT
            } else {
                lane & 48 | (lane + 12) & 15
            }
        }),
        ("v_add_u32 v2, v0, v0 row_bcast:15 row_mask:10", |lane| {
            if lane & 16 == 0 {
                KEPT
            } else {
                lane + (lane & 48) - 1
            }
        }),
        ("s_mov_b64 exec, 13; v_mov_b32 v2, v0 row_shr:1", |lane| {
            if lane == 3 { 2 } else { KEPT }
        }),
        ("v_mov_b32 v2, v0 wave_shr:1", |lane| lane.wrapping_sub(1)),
        (
            "v_mul_u32_u24 v3, 12, v0; ds_bpermute_b32 v2, v3, v0 offset:4",
            |lane| (3 * lane + 1) % 64,
        ),
        (
            "v_lshlrev_b32 v3, 2, v0; ds_permute_b32 v2, v3, v0 offset:4",
            |lane| (lane + 63) % 64,
        ),
        (
            "v_mov_b32 v3, 20; s_mov_b64 exec, 15; ds_bpermute_b32 v2, v3, v0",
            |lane| if lane < 4 { 0 } else { KEPT },
        ),
        ("ds_swizzle_b32 v2, v0 offset:swizzle(SWAP,8)", |lane| {
            lane ^ 8
        }),
        (
            "ds_swizzle_b32 v2, v0 offset:swizzle(BROADCAST,4,1)",
            |lane| lane & !3 | 1,
        ),
        (
            "v_mbcnt_lo_u32_b32 v2, -1, 0; v_mbcnt_hi_u32_b32 v2, -1, v2",
            |lane| lane,
        ),
        (
            "s_mov_b64 exec, 48; v_readfirstlane_b32 s8, v0; v_writelane_b32 v2, s8, 40",
            |lane| if lane == 40 { 4 } else { KEPT },
        ),
        (
            "v_cmpx_gt_u32 vcc, 9, v0; v_swap_b32 v2, v0; v_mov_b32 v0, v2",
            |lane| if lane < 9 { lane } else { KEPT },
        ),
    ];
    for (body, expected) in cases {
        assert_eq!(
            v2(body),
            std::array::from_fn(|lane| expected(lane as u32)),
            "{body}"
        );
    }
}

#[test]
fn wide_accesses_keep_each_lanes_dwords_in_order() {
    // Dword `n` of LDS holds `n`. Lanes go backwards through it, and each pair shares a place.
    let fill = "v_lshrrev_b32 v3, 1, v0; v_sub_u32 v3, 31, v3; v_lshlrev_b32 v4, 2, v3
        v_add_u32 v5, 1, v4; v_add_u32 v6, 2, v4; v_add_u32 v7, 3, v4
        v_lshlrev_b32 v3, 4, v3; ds_write_b128 v3, v[4:7]";
    for (load, dwords) in [("b32 v8", 1), ("b64 v[8:9]", 2), ("b128 v[8:11]", 4)] {
        let last = dwords - 1;
        for active in [64, 32] {
            let body = format!(
                "{fill}; v_cmpx_gt_u32 vcc, {active}, v0; ds_read_{load}, v3; v_mov_b32 v2, v{}",
                8 + last
            );
            let expected = |lane| match lane as u32 {
                lane if lane < active => 4 * (31 - lane / 2) + last,
                _ => u32::MAX,
            };
            assert_eq!(v2(&body), std::array::from_fn(expected), "{body}");
        }
    }
}

#[test]
fn a_packed_operation_reads_both_halves_before_it_writes() {
    let swap = "v_mov_b32 v2, 1.0; v_mov_b32 v3, 4.0
        v_pk_add_f32 v[2:3], v[2:3], v[2:3] op_sel:[1,1] op_sel_hi:[0,0]";
    assert_eq!(v2(swap), [8f32.to_bits(); 64]);
    let high = v2(&format!("{swap}; v_mov_b32 v2, v3"));
    assert_eq!(high, [2f32.to_bits(); 64]);
}

#[test]
fn byte_selectors_pick_bytes_signs_and_constants() {
    let body = "v_mov_b32 v3, 0x87760594; v_mov_b32 v4, 0x0392f100; v_perm_b32 v2, v3, v4, v0
        v_and_b32 v2, 255, v2";
    let found = v2(body);
    assert_eq!(found[..8], [0, 0xf1, 0x92, 3, 0x94, 5, 0x76, 0x87]);
    assert_eq!(found[8..14], [0xff, 0, 0, 0xff, 0, 0xff]);
}

#[test]
fn rounding_follows_the_mode() {
    // To nearest, up, down, and to zero. s9 as a float, and s[8:9], are just below zero.
    let tiny = "s_mov_b32 s8, 0; s_mov_b32 s9, 0x80000001; v_mov_b32 v4, 0x01000001";
    let (one, below) = (1f32.to_bits(), 1f32.next_down().to_bits());
    for (field, body, expected) in [
        (0, "v_add_f32_e64 v2, s9, 1.0", [one, one, below, below]),
        (0, "v_fma_f32 v2, s9, s9, 1.0", [one, one + 1, one, one]),
        (
            0,
            "v_mul_f32_e64 v2, s9, 0.5",
            [1 << 31, 1 << 31, 1 << 31 | 1, 1 << 31],
        ),
        (
            0,
            "v_cvt_f32_u32 v2, v4",
            [0x4b80_0000, 0x4b80_0001, 0x4b80_0000, 0x4b80_0000],
        ),
        (0, "v_cvt_f32_u32 v2, 0", [0; 4]),
        (0, "v_rndne_f32 v2, 0.5", [0; 4]),
        (0, "v_add_f64 v[2:3], s[8:9], 1.0", [0; 4]),
        (2, "v_add_f64 v[2:3], s[8:9], 1.0", [0, 0, !0, !0]),
        (2, "v_fma_f64 v[2:3], s[8:9], s[8:9], 1.0", [0, 1, 0, 0]),
        (2, "v_cvt_f16_f32 v2, v4", [0, 1, 0, 0]),
        (
            2,
            "v_cvt_f16_f32 v2, 0xc7800000",
            [0xfc00, 0xfbff, 0xfc00, 0xfbff],
        ),
    ] {
        let found = [0, 1, 2, 3].map(|mode| {
            v2(&format!(
                "{tiny}; s_setreg_imm32_b32 hwreg(HW_REG_MODE, {field}, 2), {mode}; {body}"
            ))[0]
        });
        assert_eq!(found, expected, "{body}");
    }
}

#[test]
fn denormals_follow_the_mode() {
    // Flushing both, outputs, inputs, and neither.
    for (body, expected) in [
        (
            "v_mov_b32 v3, 0x400000; v_mul_f32 v2, 2.0, v3",
            [0, 0x80_0000, 0, 0x80_0000],
        ),
        (
            "v_mov_b32 v3, 0x800000; v_mul_f32 v2, 0.5, v3",
            [0, 0, 0x40_0000, 0x40_0000],
        ),
        ("v_rcp_f32 v2, 0x400000", [f32::INFINITY.to_bits(); 4]),
    ] {
        let found = [0, 1, 2, 3].map(|mode| {
            v2(&format!(
                "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), {mode}; {body}"
            ))[0]
        });
        assert_eq!(found, expected, "{body}");
    }
}

#[test]
fn single_results() {
    // v3 holds the halves 1.0 and -3.0; v4 the bytes 0x81, 2, 3 and 4.
    let given = "v_mov_b32 v3, 0xc2003c00; v_mov_b32 v4, 0x04030281; v_mov_b32 v5, 0";
    for (body, expected) in [
        (
            "v_add_u32 v2, sext(v4), v4 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT \
             src0_sel:BYTE_0 src1_sel:BYTE_3",
            0xffff_8500,
        ),
        (
            "v_mov_b32 v2, v4 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_2",
            0x0003_ffff,
        ),
        ("v_add_f16 v2, v3, v3", 0x4000),
        ("v_fma_f16 v2, v3, |v3|, 1.0 op_sel:[0,1,0,1]", 0x4400_ffff),
        (
            "v_pk_mul_f16 v2, v3, 2.0 op_sel_hi:[1,0] neg_hi:[1,0]",
            0x4600_4000,
        ),
        (
            "v_fma_mixlo_f16 v2, v3, 2.0, 0.5 op_sel:[1,0,0] op_sel_hi:[1,0,0]",
            0xffff_c580,
        ),
        ("v_dot2_f32_f16 v2, v3, v3, 1.0", 11f32.to_bits()),
        ("v_dot4_i32_i8 v2, v4, v4, 1", 127 * 127 + 4 + 9 + 16 + 1),
        ("v_add_f32 v2, 4.0, 4.0 clamp", 1f32.to_bits()),
        (
            "s_setreg_imm32_b32 hwreg(HW_REG_MODE), 0; v_add_f32 v2, 4.0, 4.0 div:2",
            4f32.to_bits(),
        ),
        (
            "s_mov_b32 s8, 0x0c0d0907; v_perm_b32 v2, v4, v3, s8",
            0x00ff_ff04,
        ),
        ("v_sad_u8 v2, v4, v5, 1", 0x81 + 2 + 3 + 4 + 1),
        ("v_cvt_pkrtz_f16_f32 v2, 0.15915494, -4.0", 0xc400_3117),
        ("v_cvt_pk_fp8_f32 v2, 1.0, -2.0", 0xffff_c840),
        ("v_sin_f32 v2, 0x3f400000", (-1f32).to_bits()),
        ("v_cos_f32 v2, -0.5", (-1f32).to_bits()),
        ("v_exp_f32 v2, -2.0", 0.25f32.to_bits()),
        (
            "s_mov_b64 s[8:9], 0; v_cndmask_b32 v2, -v4, v3, s[8:9]",
            0x8403_0281,
        ),
        ("v_log_f32 v2, 4.0", 2f32.to_bits()),
        // 2/π is 0x3fe45f306dc9c883 to nearest; the instruction truncates.
        ("v_trig_preop_f64 v[2:3], 1.0, 0", 0x6dc9_c882),
        ("ds_write_b32 v5, v4; ds_read_i8_d16_hi v2, v5", 0xff81_0000),
        (
            "global_store_dword v5, v5, s[4:5]; v_mov_b32 v6, 9; \
             global_atomic_inc v5, v6, s[4:5]; global_load_dword v2, v5, s[4:5]",
            64 % 10,
        ),
        (
            "ds_write_b32 v5, v5; ds_pk_add_f16 v5, v3; ds_read_b32 v2, v5",
            0xda00_5400,
        ),
    ] {
        assert_eq!(v2(&format!("{given}; {body}")), [expected; 64], "{body}");
    }
}

#[test]
fn matrix_products_ignore_exec() {
    let body = "v_mov_b32 v6, 2.0; s_mov_b64 exec, 1; v_mfma_f32_16x16x4_f32 v[2:5], v6, v6, 1.0";
    assert_eq!(v2(body), [17f32.to_bits(); 64]);
}

#[test]
fn matrix_products_follow_the_documented_layouts() {
    let code =
        telewarp_gfx942::CodeObject::load(&compile(include_str!("c/matrix.c"), &["-O2"])).unwrap();
    assert_eq!(code.kernels().count(), 8);
    for kernel in code.kernels() {
        let mut right_and_wrong = [0u32; 2];
        run(&Device::new(1), &kernel, line(1, 64), &mut right_and_wrong).unwrap();
        assert!(
            matches!(right_and_wrong, [256 | 1024, 0]),
            "{kernel:?}: {right_and_wrong:?}"
        );
    }
}
