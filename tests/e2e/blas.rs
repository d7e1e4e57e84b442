//! cuBLAS: its results, and what its calls cost on the network.

use serde_json::Value;
use telewarp_tests::Finished;
use telewarp_tests::program::{Toolkit, named, with_cublas};
use tempfile::TempDir;

use crate::run;

fn matches_the_host(toolkit: Toolkit) {
    let program = with_cublas(toolkit, &named("blas.cpp"));
    let finished = Finished::from(&mut run(&["--gpus", "2"], program));
    assert!(finished.success().ends_with(" passed, 0 failed\n"));
}

#[test]
fn version_12_matches_the_host() {
    matches_the_host(Toolkit::Cuda12);
}

#[test]
fn version_13_matches_the_host() {
    matches_the_host(Toolkit::Cuda13);
}

/// How often each kind of call is repeated.
const CALLS: u64 = 100;

/// What [`CALLS`] more calls of one kind add to a program that makes one.
struct Added {
    bytes_sent: u64,
    round_trips: u64,
    /// The longer run.
    finished: Finished,
}

fn added_by(kind: &str) -> Added {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("stats.json");
    let program = with_cublas(Toolkit::Cuda13, &named("blas_costs.cpp"));
    let [(few, _), (many, finished)] = [1, 1 + CALLS].map(|count| {
        let mut command = run(&["--stats", file.to_str().unwrap()], &program);
        let finished = Finished::from(command.args([kind, &count.to_string()]));
        finished.success();
        let stats: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        (stats, finished)
    });
    let added = |name: &str| many[name].as_u64().expect(name) - few[name].as_u64().expect(name);
    Added {
        bytes_sent: added("bytes_sent"),
        round_trips: added("round_trips"),
        finished,
    }
}

#[test]
fn handles_modes_and_wrong_arguments_send_nothing() {
    for kind in ["handles", "refused"] {
        let added = added_by(kind);
        assert_eq!((added.bytes_sent, added.round_trips), (0, 0), "{kind}");
    }
}

#[test]
fn an_unsupported_type_sends_nothing_and_is_named_once() {
    let added = added_by("unsupported");
    assert_eq!((added.bytes_sent, added.round_trips), (0, 0));
    let log = added.finished.stderr;
    assert_eq!(log.matches("cublasGemmEx").count(), 1, "{log}");
}

#[test]
fn a_product_is_one_small_message_and_does_not_wait() {
    let added = added_by("gemm");
    assert_eq!(added.finished.stdout.trim(), (1 + CALLS).to_string());
    assert!((CALLS..CALLS * 256).contains(&added.bytes_sent));
    assert_eq!(added.round_trips, 0);
}

#[test]
fn only_a_result_for_the_host_waits() {
    let on_device = added_by("device_result");
    assert_eq!(on_device.finished.stdout.trim(), "1");
    assert_eq!(on_device.round_trips, 0);
    assert_eq!(added_by("host_result").round_trips, CALLS);
}
