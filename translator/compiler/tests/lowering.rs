//! Runs the cases in `lowering/`. Comments before each kernel of a file say what to expect of it:
//!
//! - `// lockstep`, `// scheduled: REASON` or `// error: MESSAGE`, which starts the case;
//! - `// has: TEXT` and `// lacks: TEXT`, about its LLVM IR;
//! - `// any block`, to lower it for blocks whose rows need not be whole warps.
//!
//! Every kernel gets the registers of [`REGISTERS`]. What lowers must also compile.

use std::path::{Path, PathBuf};
use std::{fs, process::Command};

use telewarp_ptx::Module;
use telewarp_translator::{Error, Lowering, Options, Target, Toolchain, compile, lower};

const HEADER: &str = ".version 8.0 .target sm_80 .address_size 64 ";
const REGISTERS: &str = "{ .reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<9>; .reg .b64 %d<9>;";

struct Case {
    kernel: String,
    notes: Vec<String>,
}

fn read(name: &str) -> (Module, Vec<Case>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/lowering")
        .join(name);
    let (mut text, mut cases, mut notes) = (HEADER.to_owned(), Vec::new(), Vec::new());
    for line in fs::read_to_string(path).unwrap().lines() {
        notes.extend(line.strip_prefix("// ").map(str::to_owned));
        if let Some(rest) = line.strip_prefix(".entry ") {
            let kernel = rest.split('(').next().unwrap().to_owned();
            cases.push(Case {
                kernel,
                notes: std::mem::take(&mut notes),
            });
            text += &line.replace('{', REGISTERS);
        } else {
            text += line;
        }
        text.push('\n');
    }
    assert!(!cases.is_empty());
    (Module::read(text).unwrap(), cases)
}

fn llvm() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/llvm")
}

fn toolchain() -> Toolchain {
    Toolchain::find(&[llvm()]).unwrap()
}

fn check(name: &str) {
    let ((module, cases), toolchain) = (read(name), toolchain());
    for Case { kernel, notes } in cases {
        let width = if notes.iter().any(|note| note == "any block") {
            48
        } else {
            64
        };
        let lowered = lower(
            &module,
            &kernel,
            &Options::for_launch(Target::Gfx942, [width, 2, 1], 0),
        );
        let outcome = match lowered.as_ref().map(|lowered| &lowered.info.lowering) {
            Ok(Lowering::Lockstep) => "lockstep".to_owned(),
            Ok(Lowering::Scheduled { reason }) => format!("scheduled: {reason}"),
            Err(error) => format!("error: {error}"),
        };
        let (kind, detail) = notes[0].split_once(": ").unwrap_or((&notes[0], ""));
        assert!(
            outcome.starts_with(kind) && outcome.contains(detail),
            "{kernel}: {outcome}"
        );
        let Ok(lowered) = lowered else { continue };
        for (key, text) in notes[1..].iter().filter_map(|note| note.split_once(": ")) {
            assert_eq!(
                lowered.llvm_ir.contains(text),
                key == "has",
                "{kernel} {key} {text}"
            );
        }
        if let Err(error) = toolchain.compile_object(&lowered.llvm_ir, Target::Gfx942) {
            panic!("{kernel}: {error}");
        }
    }
}

#[test]
fn barriers() {
    check("barriers.ptx");
}

#[test]
fn warp_instructions() {
    check("warps.ptx");
}

#[test]
fn loops() {
    check("loops.ptx");
}

#[test]
fn memory_and_modes() {
    check("memory.ptx");
}

#[test]
fn scalar_instructions() {
    check("scalar.ptx");
}

/// These use intrinsics that the targets select in different ways.
#[test]
fn dot_products_and_rounding_compile_for_every_target() {
    let ((module, _), toolchain) = (read("scalar.ptx"), toolchain());
    for target in Target::ALL {
        for kernel in ["packed_integers", "directed_rounding"] {
            let lowered = lower(&module, kernel, &Options::new(target)).unwrap();
            toolchain.compile_object(&lowered.llvm_ir, target).unwrap();
        }
    }
}

#[test]
fn matrices() {
    check("matrix.ptx");
}

#[test]
fn common_products_use_matrix_cores_wherever_there_are_any() {
    let ((module, _), toolchain) = (read("matrix.ptx"), toolchain());
    for target in Target::ALL {
        let options = Options::for_launch(target, [64, 1, 1], 0);
        let text = lower(&module, "common_shapes", &options).unwrap().llvm_ir;
        let declares = |line: &&str| line.starts_with("declare") && line.contains(".mfma.");
        let cdna = matches!(target, Target::Gfx90a | Target::Gfx942 | Target::Gfx950);
        let kinds = text.lines().filter(declares).count();
        assert_eq!(kinds, if cdna { 4 } else { 0 }, "{target}");
        toolchain.compile_object(&text, target).unwrap();
    }
}

#[test]
fn more_factors_may_be_live_than_there_are_registers() {
    const FACTORS: usize = 80;
    let mut text = format!("{HEADER} .entry wide(.param .u64 out) {REGISTERS}");
    text += &format!(".reg .v2 .b32 %a<{FACTORS}>; ld.param.u64 %d1, [out];");
    text += "mov.u32 %r1, %tid.x; mad.wide.u32 %d1, %r1, 8, %d1; ld.v2.u32 {%r2,%r3}, [%d1];";
    for n in 0..FACTORS {
        text += &format!("ld.v2.u32 %a{n}, [%d1+{}];", 8192 * (n + 1));
    }
    for n in (0..FACTORS).chain(0..FACTORS) {
        text += "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16";
        text += &format!(" {{%r2,%r3}}, %a{n}, {{%r2}}, {{%r2,%r3}};");
    }
    let module = Module::read(text + "st.v2.u32 [%d1], {%r2,%r3}; }").unwrap();
    let lowered = lower(&module, "wide", &Options::new(Target::Gfx942)).unwrap();
    let compiled = toolchain().compile_object(&lowered.llvm_ir, Target::Gfx942);
    compiled.unwrap();
}

/// A lane that is masked off has no valid address, and LLVM can let whole-wave mode spread back from
/// an operand that is padded with zeros.
#[test]
fn whole_wave_mode_takes_in_no_load() {
    const KERNEL: &str = "
        ld.param.u64 %d1, [p]; mov.u32 %r1, %tid.x; mad.wide.u32 %d1, %r1, 8, %d1;
        ld.global.u64 %d2, [%d1]; mov.b32 %r7, 0; mov.b32 %r8, 0; setp.eq.u32 %p2, %r1, 0;
     L: ld.global.u32 %r2, [%d2]; cvt.u64.u32 %d3, %r2; add.u64 %d2, %d2, %d3;
        ld.global.v4.u32 {%r3,%r4,%r5,%r6}, [%d2];
        mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r7,%r8}, {%r3,%r4}, {%r5}, {%r7,%r8};
        bar.red.or.pred %p1, 0, %p2; setp.eq.u32 %p2, %r6, 0; @%p1 bra L;
        st.global.v2.u32 [%d1], {%r7,%r8}; }";
    let text = format!("{HEADER} .entry shallow(.param .u64 p) {REGISTERS} {KERNEL}");
    let (module, toolchain) = (Module::read(text).unwrap(), toolchain());
    let options = Options::for_launch(Target::Gfx942, [256, 1, 1], 0);
    let (_, object) = compile(&module, "shallow", &options, &toolchain).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, object).unwrap();
    let mut objdump = Command::new(llvm().join("bin/llvm-objdump"));
    let listing = objdump.arg("-d").arg(file.path()).output().unwrap().stdout;

    let (mut whole_wave, mut loads, mut products) = (false, 0, 0);
    for line in String::from_utf8(listing).unwrap().lines() {
        whole_wave |= line.contains("s_or_saveexec_b64") && line.contains(", -1");
        whole_wave &= !line.contains("s_mov_b64 exec, s");
        loads += usize::from(!whole_wave && line.contains("global_load"));
        products += usize::from(whole_wave && line.contains("v_mfma"));
    }
    assert_eq!((loads, products), (3, 2));
}

#[test]
fn textures() {
    check("textures.ptx");
}

#[test]
fn textures_compile_for_every_target() {
    let ((module, _), toolchain) = (read("textures.ptx"), toolchain());
    for target in Target::ALL {
        let lowered = lower(&module, "around_a_barrier", &Options::new(target)).unwrap();
        toolchain.compile_object(&lowered.llvm_ir, target).unwrap();
    }
}

#[test]
fn refusals() {
    check("refusals.ptx");
}

#[test]
fn every_target_compiles_in_both_lowerings() {
    let ((module, _), toolchain) = (read("warps.ptx"), toolchain());
    for target in Target::ALL {
        for force_scheduled in [false, true] {
            let options = Options {
                force_scheduled,
                ..Options::new(target)
            };
            let lowered = lower(&module, "whole_warp", &options).unwrap();
            assert_eq!(lowered.info.lowering != Lowering::Lockstep, force_scheduled);
            toolchain.compile_object(&lowered.llvm_ir, target).unwrap();
        }
    }
}

#[test]
fn a_missing_kernel_is_named() {
    let error = lower(
        &read("loops.ptx").0,
        "absent",
        &Options::new(Target::Gfx942),
    )
    .unwrap_err();
    assert!(matches!(error, Error::NoSuchKernel(name) if name == "absent"));
}

/// Swaps words of valid modules at random. The result may be refused, but is never our fault.
#[test]
fn mutated_kernels_never_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut lowered = 0;
    for name in [
        "barriers.ptx",
        "warps.ptx",
        "loops.ptx",
        "memory.ptx",
        "scalar.ptx",
    ] {
        let (module, cases) = read(name);
        let words: Vec<_> = module.text().split_inclusive([' ', '.', ';']).collect();
        for _ in 0..400 {
            let mut mutated = words.clone();
            mutated[random.usize(..words.len())] = words[random.usize(..words.len())];
            let Ok(module) = Module::read(mutated.concat()) else {
                continue;
            };
            let options = Options {
                force_scheduled: random.bool(),
                ..Options::new(Target::Gfx942)
            };
            for case in &cases {
                let result = lower(&module, &case.kernel, &options);
                assert!(
                    !matches!(result, Err(Error::Bug(_))),
                    "{result:?}\n{}",
                    module.text()
                );
                lowered += usize::from(result.is_ok());
            }
        }
    }
    assert!(lowered > 1000);
}
