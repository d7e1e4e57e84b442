//! Device memory across nodes and sessions, and what pools cost.

use serde_json::Value;
use telewarp_tests::pool::Up;
use telewarp_tests::program::{cc, named};
use telewarp_tests::{Finished, Running};
use tempfile::NamedTempFile;

use crate::run;

#[test]
fn virtual_memory_pools_and_peer_copies_work_on_two_nodes() {
    let pool = Up::start(2, 1);
    let programs: [(_, &[&str]); 3] = [
        ("driver_virtual_memory.c", &[]),
        ("driver_pools.c", &[]),
        ("memory_probe.c", &["relay"]),
    ];
    for (name, arguments) in programs {
        let mut command = pool.admin.run(&["--gpus", "2"], cc(&named(name), &[]));
        Finished::from(command.args(arguments)).success();
    }
}

#[test]
fn another_session_cannot_open_shared_memory() {
    let (pool, probe) = (Up::start(1, 1), cc(&named("memory_probe.c"), &[]));
    let in_a_session = || pool.admin.run(&["--memory", "256MiB"], &probe);
    let owner = Running::start(in_a_session().arg("offer"));
    let stranger = Finished::from(in_a_session().args(["open", owner.line().trim()]));
    assert_eq!(stranger.success(), "CUDA_ERROR_INVALID_HANDLE\n");
}

#[test]
fn reuse_within_a_stream_sends_nothing() {
    let probe = cc(&named("memory_probe.c"), &[]);
    let [once, often] = ["1", "10000"].map(|times| {
        let file = NamedTempFile::new().unwrap();
        let mut command = run(&["--stats", file.path().to_str().unwrap()], &probe);
        Finished::from(command.args(["reuse", times])).success();
        let stats: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        ["round_trips", "bytes_sent"].map(|name| stats[name].as_u64().expect(name))
    });
    assert_eq!(often[0], once[0]);
    assert!(often[1] < once[1] + 1000, "{often:?} against {once:?}");
}
