//! cuBLASLt, and the emulator's hipBLASLt under it.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use telewarp_tests::Finished;
use telewarp_tests::paths::{installed, source, tool};
use telewarp_tests::program::{cc, named};
use tempfile::TempDir;

use crate::run;

/// `blaslt.c`, linked with NVIDIA's stub of one version.
fn program(toolkit: &str) -> PathBuf {
    let root = tool(toolkit).join("targets/x86_64-linux");
    let include = format!("-I{}", root.join("include").display());
    let stub = root.join("lib/stubs/libcublasLt.so").display().to_string();
    cc(&named("blaslt.c"), &[&include, &stub])
}

fn passes_with(toolkit: &str) {
    let finished = Finished::from(&mut run(&[], program(toolkit)));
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
fn handles_heuristics_and_multiplications_wait_for_nothing() {
    let costs = |repeats: &str| {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("stats.json");
        let mut command = run(&["--stats", file.to_str().unwrap()], program("cublas13"));
        Finished::from(command.arg("repeated").env("REPEATS", repeats)).success();
        let stats: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        ["round_trips", "bytes_sent"].map(|name| stats[name].as_u64().expect(name))
    };
    let (once, often) = (costs("1"), costs("101"));
    assert_eq!(often[0], once[0]);
    assert!((100..100 * 300).contains(&(often[1] - once[1])));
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
