//! Plain C, compiled by clang for gfx942, gives what the same C gives on the host.

use std::sync::LazyLock;

use half::f16;
use telewarp_gfx942::{CodeObject, Device, Launch};

use crate::tools::{compile, line, llvm, run};

/// As in `c/prelude.h`.
const LANES: usize = 256;
type Record = [u64; 4];

const FLAGS: [&str; 4] = ["-w", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"];

/// A source, and its code objects without and with optimisation.
pub struct Suite {
    source: String,
    pub images: [Vec<u8>; 2],
}

impl Suite {
    fn new(source: &str) -> Self {
        let source = format!("{}{source}", include_str!("c/prelude.h"));
        let images = ["-O0", "-O2"].map(|level| compile(&source, &[&FLAGS[..], &[level]].concat()));
        Self { source, images }
    }

    fn check(&self, workgroups: usize, at_least: usize) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("host.so");
        let flags = [
            "-xc",
            "-O1",
            "-shared",
            "-fPIC",
            "-lm",
            "-o",
            path.to_str().unwrap(),
        ];
        let exact_halves = ["-Xclang", "-ffloat16-excess-precision=none"];
        llvm(
            "clang",
            &[&FLAGS[..], &flags, &exact_halves].concat(),
            self.source.as_bytes(),
        );
        // SAFETY: the library is the C source above, which has no initialisers.
        let host = unsafe { libloading::Library::new(&path) }.unwrap();

        let mut rng = fastrand::Rng::with_seed(942);
        let mut record = || [value(&mut rng), value(&mut rng), value(&mut rng), 0];
        let inputs: Vec<Record> = (0..workgroups * LANES).map(|_| record()).collect();
        let [plain, optimised] = self
            .images
            .each_ref()
            .map(|it| CodeObject::load(it).unwrap());
        assert!(plain.kernels().count() >= at_least);
        let runs = [
            ("-O0", &plain, Device::new(4)),
            ("-O2", &optimised, Device::new(4)),
            ("-O2, portable", &optimised, Device::new(4).portable()),
        ];

        let mut failures = Vec::new();
        for name in plain.kernels().map(|kernel| kernel.name().to_owned()) {
            let mut expected = inputs.clone();
            // SAFETY: `KERNEL` gives every function this signature, and its records exist.
            unsafe {
                let function = host
                    .get::<extern "C" fn(*mut Record, u32)>(name.as_bytes())
                    .unwrap();
                (0..workgroups).for_each(|group| function(expected.as_mut_ptr(), group as u32));
            }
            for (level, code, device) in &runs {
                let mut found = inputs.clone();
                // LLVM reserves 64 times the size of an array of variable length.
                let launch = Launch {
                    stack_size: 8192,
                    ..line(workgroups as u32, LANES as u32)
                };
                if let Err(fault) = run(device, &code.kernel(&name).unwrap(), launch, &mut found) {
                    failures.push(format!("{level}: {fault}"));
                } else if let Some((found, expected)) =
                    found.iter().zip(&expected).find(|(a, b)| a != b)
                {
                    failures.push(format!(
                        "{level}: {name} gives {found:x?}, not {expected:x?}"
                    ));
                }
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}

/// Bits that are interesting as at least one of the types.
fn value(rng: &mut fastrand::Rng) -> u64 {
    const EDGES: [f64; 8] = [0.0, 0.5, 1.0, 2.5, 65504.0, 1e-310, f64::INFINITY, f64::NAN];
    let number = match rng.u8(..3) {
        0 => EDGES[rng.usize(..EDGES.len())],
        _ => rng.f64() * 2f64.powi(rng.i32(-8..12)),
    } * if rng.bool() { 1.0 } else { -1.0 };
    match rng.u8(..10) {
        0 => number.to_bits(),
        1 => u64::from((number as f32).to_bits()) * 0x1_0000_0001,
        2 => u64::from(f16::from_f64(number).to_bits()) * 0x1_0001,
        3 => rng.u64(..) >> rng.u32(..64),
        4 => (1u64 << rng.u32(..64)).wrapping_add_signed(rng.i64(-1..=1)),
        5 => rng.i64(-4..=4) as u64,
        _ => rng.u64(..),
    }
}

pub static INTEGERS: LazyLock<Suite> = LazyLock::new(|| Suite::new(include_str!("c/integers.c")));
pub static FLOATS: LazyLock<Suite> = LazyLock::new(|| Suite::new(include_str!("c/floats.c")));
pub static PROGRAMS: LazyLock<Suite> = LazyLock::new(|| Suite::new(include_str!("c/programs.c")));

#[test]
fn integers() {
    INTEGERS.check(32, 130);
}

#[test]
fn floats() {
    FLOATS.check(128, 55);
}

#[test]
fn programs() {
    PROGRAMS.check(8, 25);
}
