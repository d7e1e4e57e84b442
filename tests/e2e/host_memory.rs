//! Host memory that is a network away from the kernels that use it.

use serde_json::Value;
use telewarp_tests::Finished;
use telewarp_tests::pool::Up;
use telewarp_tests::program::{Toolkit, cc, named, nvcc};
use tempfile::TempDir;

use crate::run;

/// The round trips, bytes sent and bytes received of `pinned.c`.
fn costs(arguments: [&str; 3]) -> [i64; 3] {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("stats.json");
    let options = ["--stats", file.to_str().unwrap()];
    Finished::from(run(&options, cc(&named("pinned.c"), &[])).args(arguments)).success();
    let stats: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    ["round_trips", "bytes_sent", "bytes_received"].map(|name| stats[name].as_i64().expect(name))
}

/// What a hundred more rounds cost.
fn added(kind: &str, mebibytes: &str) -> [i64; 3] {
    let [few, many] = ["2", "102"].map(|rounds| costs([rounds, kind, mebibytes]));
    std::array::from_fn(|index| many[index] - few[index])
}

#[test]
fn programs_that_depend_on_the_order_of_host_accesses() {
    let program = nvcc(Toolkit::Cuda13, &named("host_memory.cu"), &[]);
    let finished = Finished::from(&mut run(&[], program));
    assert!(finished.success().ends_with("8 passed, 0 failed\n"));
}

#[test]
fn idle_pinned_memory_adds_nothing_to_the_traffic() {
    let [with, without] = ["64", "0"].map(|mebibytes| costs(["100", "idle", mebibytes]));
    assert_eq!(with[0], without[0]);
    // A notice that the kernel was translated, or an answer during the exit, may reach only one.
    assert!((1..3).all(|bytes| (with[bytes] - without[bytes]).abs() <= 64));
}

#[test]
fn only_changed_words_of_managed_memory_travel_and_in_the_same_round_trip() {
    let [round_trips, sent, received] = added("managed", "1");
    assert_eq!(round_trips, 100);
    assert!(
        sent < 100 * 300 && received < 100 * 100,
        "{sent} {received}"
    );
}

#[test]
fn mirrors_on_two_nodes_agree() {
    let up = Up::start(2, 1);
    let program = cc(&named("driver_mirror.c"), &[]);
    let mut command = up.admin.run(&["--gpus", "2"], program);
    let finished = Finished::from(command.arg("devices_take_turns"));
    assert!(finished.success().ends_with("1 passed, 0 failed\n"));
}
