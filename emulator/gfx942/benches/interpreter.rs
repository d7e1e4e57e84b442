//! The interpreter's speed on a tiled matrix product, beside the same product on the host, and the
//! cost of the smallest dispatch.

#[allow(dead_code, reason = "the benchmark assembles nothing")]
#[path = "../tests/gfx942/tools.rs"]
mod tools;

use std::time::Instant;

use telewarp_gfx942::{Device, Launch};

const SIDE: usize = 512;
const TILE: u32 = 16;
const REPEATS: usize = 5;
const SMALL_DISPATCHES: u32 = 300_000;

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
}
