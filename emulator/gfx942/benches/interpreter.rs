//! The interpreter's speed on a tiled matrix product, beside the same product on the host, the cost
//! of the smallest dispatch, and that of one instruction of each common kind.

#[path = "../tests/gfx942/tools.rs"]
mod tools;

use std::time::Instant;

use telewarp_gfx942::{Device, Launch};

const SIDE: usize = 512;
const TILE: u32 = 16;
const REPEATS: usize = 5;
const SMALL_DISPATCHES: u32 = 300_000;

/// Loads and stores find the lane's number times 4 in v1, and times 36 modulo 256 in v2.
const INSTRUCTIONS: &[&str] = &[
    "s_nop 0",
    "s_add_u32 s10, s10, 3",
    "v_mov_b32 v8, v9",
    "v_add_u32 v8, s10, v9",
    "v_fma_f32 v8, v9, v10, v11",
    "v_fma_f32 v8, -v9, v10, v11",
    "v_pk_fma_f32 v[8:9], v[10:11], v[12:13], v[14:15]",
    "v_pk_fma_f16 v8, v9, v10, v11",
    "v_fma_f64 v[8:9], v[10:11], v[12:13], v[14:15]",
    "v_cvt_f32_f16 v8, v9",
    "v_cvt_i32_f32 v8, v9",
    "v_exp_f32 v8, v9",
    "v_cmp_lt_u32 vcc, v1, v2",
    "v_cndmask_b32 v8, v9, v10, vcc",
    "v_lshl_add_u64 v[8:9], v[10:11], 2, s[4:5]",
    "v_mad_u64_u32 v[8:9], vcc, v10, v11, v[12:13]",
    "v_perm_b32 v8, v9, v10, v1",
    "v_dot4_i32_i8 v8, v9, v10, v11",
    "v_dot2_f32_f16 v8, v9, v10, v11",
    "v_mov_b32_dpp v8, v9 row_shr:1",
    "ds_swizzle_b32 v8, v9 offset:0x401f",
    "ds_bpermute_b32 v8, v2, v9",
    "ds_read_b32 v8, v1",
    "ds_read_b32 v8, v2",
    "ds_read_b128 v[8:11], v2",
    "ds_read_u16 v8, v2",
    "ds_write_b32 v2, v8",
    "ds_write_b128 v2, v[8:11]",
    "ds_add_u32 v2, v8",
    "global_load_dword v8, v1, s[4:5]",
    "global_load_dwordx4 v[8:11], v2, s[4:5]",
    "global_load_ushort v8, v2, s[4:5]",
    "global_store_dword v1, v8, s[4:5]",
    "scratch_load_dword v8, off, off offset:8",
    "scratch_store_dword off, v8, off offset:8",
    "v_mfma_f32_16x16x16_f16 v[4:7], v[10:11], v[12:13], v[16:19]",
    "v_mfma_i32_16x16x32_i8 v[4:7], v[10:11], v[12:13], v[16:19]",
];
const UNROLLED: usize = 32;
const LAPS: usize = 512;

/// The best of several runs: seconds on the clock, and of all the process's threads on a core.
fn measure(mut work: impl FnMut()) -> (f64, f64) {
    let processor_time = || {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is valid for writing.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    (0..REPEATS).fold((f64::MAX, f64::MAX), |(wall, processor), _| {
        let start = (Instant::now(), processor_time());
        work();
        (
            wall.min(start.0.elapsed().as_secs_f64()),
            processor.min(processor_time() - start.1),
        )
    })
}

fn host_product(a: &[f32], b: &[f32], c: &mut [f32]) {
    c.fill(0.0);
    for (a, c) in a.chunks(SIDE).zip(c.chunks_mut(SIDE)) {
        for (a, b) in a.iter().zip(b.chunks(SIDE)) {
            c.iter_mut().zip(b).for_each(|(c, b)| *c += a * b);
        }
    }
}

/// Nanoseconds of CPU time for one instruction, with all lanes active.
fn cost(instruction: &str) -> f64 {
    let ones: String = (8..20).map(|n| format!("v_mov_b32 v{n}, 1.0;")).collect();
    let body = format!("{instruction};").repeat(UNROLLED);
    let image = tools::assemble(&format!(
        "v_lshlrev_b32 v1, 2, v0; v_mul_u32_u24 v2, 36, v0; v_and_b32 v2, 255, v2; {ones}
         s_mov_b32 s8, {LAPS}; lap: {body} s_sub_u32 s8, s8, 1; s_cmp_eq_u32 s8, 0
         s_cbranch_scc0 lap"
    ));
    let (device, kernel) = (Device::new(1), tools::kernel(&image, "test"));
    let (_, processor) = measure(|| {
        tools::run(&device, &kernel, tools::line(1, 64), &mut [0u32; 128]).unwrap();
    });
    processor * 1e9 / (UNROLLED * LAPS) as f64
}

fn main() {
    let image = tools::compile(include_str!("kernels.c"), &["-O2"]);
    let area = SIDE * SIDE;
    // Small whole numbers, so that every order of summing gives the same result.
    let mut rng = fastrand::Rng::with_seed(1);
    let mut matrices: Vec<f32> = (0..3 * area).map(|_| rng.i8(-8..8).into()).collect();
    let mut expected = vec![0.0; area];
    let (host, _) =
        measure(|| host_product(&matrices[..area], &matrices[area..2 * area], &mut expected));
    println!("{SIDE} x {SIDE} matrix product, best of {REPEATS}");
    println!("{:<28}{:7.1} ms", "host loop, one core", host * 1e3);

    let (product, tiles) = (tools::kernel(&image, "product"), SIDE as u32 / TILE);
    let launch = Launch::new([tiles, tiles, 1], [TILE, TILE, 1], &[]);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for (name, device) in [
        ("emulator, one core".into(), Device::new(8).threads(1)),
        (format!("emulator, {cores} cores"), Device::new(8)),
        (
            "emulator, one core, no AVX2".into(),
            Device::new(8).threads(1).portable(),
        ),
    ] {
        matrices[2 * area..].fill(f32::NAN);
        let mut millions = 0.0;
        let (wall, processor) = measure(|| {
            let counts = tools::run(&device, &product, launch, &mut matrices).unwrap();
            millions = counts.wave_instructions as f64 / 1e6;
        });
        assert!(matrices[2 * area..] == expected, "the product is wrong");
        println!(
            "{name:<28}{:7.1} ms {:6.1} million wave instructions/s ({:.1} per second of CPU time)",
            wall * 1e3,
            millions / wall,
            millions / processor,
        );
    }

    let (device, increment, mut counter) =
        (Device::new(8), tools::kernel(&image, "increment"), [0u32]);
    let (_, processor) = measure(|| {
        for _ in 0..SMALL_DISPATCHES {
            tools::run(&device, &increment, tools::line(1, 1), &mut counter).unwrap();
        }
    });
    assert_eq!(counter, [SMALL_DISPATCHES * REPEATS as u32]);
    println!(
        "one-lane dispatch: {:.2} µs of CPU time",
        processor * 1e6 / f64::from(SMALL_DISPATCHES)
    );

    for instruction in INSTRUCTIONS {
        println!("{:7.1} ns  {instruction}", cost(instruction));
    }
}
