//! `telewarp check`, and filling the cache ahead of time.

use std::path::Path;

use telewarp_tests::program::{Toolkit, cc, named, nvcc};
use telewarp_tests::{Finished, paths, telewarp};
use tempfile::TempDir;

fn check(file: &Path) -> Finished {
    Finished::from(telewarp().arg("check").arg(file))
}

#[test]
fn a_program_that_runs_passes() {
    let finished = check(&nvcc(Toolkit::Cuda13, &named("first_light.cu"), &[]));
    assert!(
        finished
            .success()
            .contains("5 of 5 kernels can be translated"),
        "{finished:?}"
    );
}

#[test]
fn kernels_that_would_not_run_are_listed_by_cause() {
    let mut ptx =
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry good() { ret; }\n".to_owned();
    ptx.extend((0..5).map(|n| format!(".entry bad{n}() {{ frobnicate.b32; ret; }}\n")));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, ptx).unwrap();
    let finished = check(file.path());
    let report = &finished.failure(&["would not run"]).stdout;
    for words in [
        "1 of 6 kernels",
        "5 kernels would not run",
        "frobnicate",
        "bad1, line 6",
        "2 more",
    ] {
        assert!(report.contains(words), "{report}");
    }
}

#[test]
fn a_program_without_ptx_is_told_how_to_rebuild() {
    let flags = ["-gencode", "arch=compute_80,code=sm_80"];
    let finished = check(&nvcc(Toolkit::Cuda13, &named("first_light.cu"), &flags));
    let report = &finished.failure(&[]).stdout;
    assert!(
        report.contains("no PTX") && report.contains("code=compute_80"),
        "{report}"
    );
}

#[test]
fn imports_that_are_not_served_are_listed() {
    let source = paths::kept("sources").join("imports.c");
    let calls = "int cuInit(), cuGLInit(), cudnnCreate();\n\
                 int all() { return cuInit(0) + cuGLInit() + cudnnCreate(); }";
    std::fs::write(&source, calls).unwrap();
    let finished = check(&cc(&source, &["-shared", "-fPIC"]));
    let report = finished.success();
    assert!(report.contains("cuDNN\n  cudnnCreate"), "{report}");
    assert!(
        report.contains("  cuGLInit") && !report.contains("cuInit"),
        "{report}"
    );
}

#[test]
fn a_run_after_filling_the_cache_translates_nothing() {
    let program = nvcc(Toolkit::Cuda13, &named("first_light.cu"), &[]);
    let cache = TempDir::new().unwrap();
    let mut fill = telewarp();
    fill.arg("translate")
        .arg(&program)
        .env("TELEWARP_CACHE", cache.path());
    assert_eq!(Finished::from(&mut fill).success().lines().count(), 5);

    let stats = cache.path().join("stats.json");
    let mut run = crate::run(&["--stats", stats.to_str().unwrap()], &program);
    run.args(["grid_stride_loop", "shuffle_and_atomic"]);
    Finished::from(run.env("TELEWARP_CACHE", cache.path())).success();
    let stats: serde_json::Value = serde_json::from_slice(&std::fs::read(stats).unwrap()).unwrap();
    assert_eq!(
        (&stats["launches"], &stats["kernels_translated"]),
        (&2.into(), &0.into())
    );
}
