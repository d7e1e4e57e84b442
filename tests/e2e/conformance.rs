//! The conformance suite and `telewarp doctor`, on the emulator.

use std::fs;
use std::process::Command;

use telewarp_conformance::{Lowering, Suite};
use telewarp_tests::paths::tool;
use telewarp_tests::{Finished, telewarp};
use tempfile::TempDir;

fn doctor(options: &[&str]) -> Finished {
    Finished::from(telewarp().arg("doctor").args(options))
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

/// Calls `check` with the path of each module of the built-in suite.
fn each_module(lowering: Lowering, check: impl Fn(&std::path::Path)) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("forms.ptx");
    for module in Suite::built_in().unwrap().modules(lowering) {
        fs::write(&path, module).unwrap();
        check(&path);
    }
}

#[test]
fn every_form_conforms() {
    let finished = doctor(&["--conformance"]);
    assert_has(finished.success(), &["passed, 0 failed, on", "MI300X"]);
}

#[test]
fn nvidias_assembler_accepts_every_form() {
    each_module(Lowering::Scheduled, |path| {
        let mut ptxas = Command::new(tool("cuda13/bin/ptxas"));
        ptxas.args(["-arch=sm_86", "-O0", "-o"]);
        Finished::from(ptxas.arg(path.with_extension("cubin")).arg(path)).success();
    });
}

#[test]
fn each_kernel_gets_the_lowering_it_is_written_for() {
    for lowering in Lowering::ALL {
        each_module(lowering, |path| {
            let mut translate = telewarp();
            translate.args(["translate", "--emit-llvm", "--kernel", "conformance", "-o"]);
            let finished = Finished::from(translate.arg(path.with_extension("ll")).arg(path));
            assert_has(finished.success(), &[&format!("conformance: {lowering}")]);
        });
    }
}

#[test]
fn wrong_results_and_forms_that_do_not_load_are_caught_and_spare_the_rest() {
    let folder = TempDir::new().unwrap();
    let cases = "\
reference integer
add.u32 d, a, b | u32 <- u32 u32 | 2 2 -> {4,5}
add.sideways.u32 d, a, b | u32 <- u32 u32
reference approximate
lg2.approx.f32 d, a | f32 <- f32 | relative 2^-40
";
    fs::write(folder.path().join("wrong.cases"), cases).unwrap();
    let finished = doctor(&["--conformance", "--cases", folder.path().to_str().unwrap()]);
    assert_eq!(finished.status.code(), Some(1));
    assert_has(
        &finished.stdout,
        &[
            "FAILED add.u32 d, a, b (wrong.cases, line 2)",
            "lockstep and scheduled: 2048 of 2048 wrong",
            "a = 0x2, b = 0x2: expected 0x5, got 0x4",
            "add.sideways.u32 d, a, b (wrong.cases, line 3)\n  lockstep: did not run",
            "FAILED lg2.approx.f32",
            "1 forms passed, 3 failed",
        ],
    );
}

#[test]
fn a_filter_selects_forms() {
    let finished = doctor(&["--conformance", "--filter", "brev."]);
    assert_has(finished.success(), &["\n2 forms passed, 0 failed"]);
}

#[test]
fn the_brief_check_reports_each_part() {
    let phrases = [
        "libcuda.so.1",
        "LLVM",
        "ROCm",
        "private",
        "ran correctly on",
    ];
    assert_has(doctor(&[]).success(), &phrases);
}

#[test]
fn what_cannot_be_checked_is_explained() {
    doctor(&["--conformance", "--filter", "nothing"]).failure(&["no form", "\"nothing\""]);
    doctor(&["--conformance", "--cases", "/absent"]).failure(&["cannot read /absent"]);
    doctor(&["--filter", "add"]).failure(&["--conformance"]);
    doctor(&["--libcuda", "libm.so.6"]).failure(&["cannot use libm.so.6 as a CUDA driver"]);
    doctor(&["--model", "gfx1100"]).failure(&["gfx1100"]);
    let mut without_llvm = telewarp();
    without_llvm.arg("doctor").env("TELEWARP_LLVM", "/absent");
    Finished::from(&mut without_llvm).failure(&["TELEWARP_LLVM is /absent"]);
}
