//! cuBLASLt, and the emulator's hipBLASLt under it.

use std::process::Command;

use telewarp_tests::Finished;
use telewarp_tests::paths::{installed, source, tool};
use telewarp_tests::program::{cc, named};

use crate::run;

/// Runs `blaslt.c`, linked with NVIDIA's stub of one version.
fn passes_with(toolkit: &str) {
    let root = tool(toolkit).join("targets/x86_64-linux");
    let include = format!("-I{}", root.join("include").display());
    let stub = root.join("lib/stubs/libcublasLt.so").display().to_string();
    let program = cc(&named("blaslt.c"), &[&include, &stub]);
    let finished = Finished::from(&mut run(&[], program));
    assert!(finished.success().ends_with(" passed, 0 failed\n"));
}

#[test]
fn version_12_matches_the_host() {
    passes_with("cublas12");
}

#[test]
fn version_13_matches_the_host() {
    passes_with("cublas13");
}

#[test]
fn amds_python_bindings_multiply_on_the_emulator() {
    let mut python = Command::new(tool("python/bin/python"));
    python.arg(source("emulator/hipblaslt/tests/bindings.py"));
    python.env_clear();
    python.env("LD_LIBRARY_PATH", installed("lib/telewarp/emulator"));
    assert_eq!(
        Finished::from(&mut python).success(),
        "180 elements match\n"
    );
}
