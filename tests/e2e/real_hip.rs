//! The worker against AMD's own HIP runtime, as far as that goes with no GPU.

use std::process::Command;

use telewarp_tests::Finished;
use telewarp_tests::paths::{installed, tool};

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

#[test]
fn with_rocm_and_no_gpu_the_node_says_that_it_found_none() {
    let mut command = crate::run(&[], "true");
    // No device is visible even on a machine that has one.
    command
        .env("ROCM_PATH", tool("rocm6"))
        .env("ROCR_VISIBLE_DEVICES", "");
    let finished = Finished::from(&mut command);
    finished.success();
    for words in [
        "found no GPU",
        "rocm6/lib reports no device",
        "hipInit",
        "emulator",
    ] {
        assert!(finished.stderr.contains(words), "{}", finished.stderr);
    }
}
