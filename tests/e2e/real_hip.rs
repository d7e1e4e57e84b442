//! The worker against AMD's own HIP runtime, as far as that goes with no GPU.

use std::process::Command;

use telewarp_tests::paths::{installed, tool};
use telewarp_tests::{Finished, telewarp};

#[test]
fn every_hip_symbol_of_the_worker_resolves_in_rocm_6() {
    let mut ldd = Command::new("ldd");
    ldd.arg("-r").arg(installed("lib/telewarp/worker-amd"));
    let finished = Finished::from(ldd.env("LD_LIBRARY_PATH", tool("rocm6/lib")));
    let report = format!("{}{}", finished.success(), finished.stderr);
    let loaded = format!("libamdhip64.so => {}", tool("rocm6/lib").display());
    assert!(report.contains(&loaded), "{report}");
    assert!(!report.contains("undefined symbol"), "{report}");
}

/// Runs `command` on real ROCm, with no device visible even on a machine that has one.
fn without_a_gpu(command: &mut Command) -> Finished {
    command.env("ROCM_PATH", tool("rocm6"));
    Finished::from(command.env("ROCR_VISIBLE_DEVICES", ""))
}

const NO_DEVICE: [&str; 3] = ["found no GPU", "rocm6/lib reports no device", "hipInit"];

#[test]
fn with_rocm_and_no_gpu_the_node_says_that_it_found_none() {
    without_a_gpu(telewarp().arg("node")).failure(&NO_DEVICE);
}

#[test]
fn with_rocm_and_no_gpu_a_private_pool_says_why_it_emulates() {
    let finished = without_a_gpu(&mut crate::run(&[], "true"));
    finished.success();
    for words in NO_DEVICE.into_iter().chain(["emulator"]) {
        assert!(finished.stderr.contains(words), "{}", finished.stderr);
    }
}
