//! What programs cost, in counts that no machine's speed changes.

use std::path::Path;

use serde_json::Value;
use telewarp_tests::{Finished, program};
use tempfile::TempDir;

use crate::run;

/// The statistics of a program that loads a kernel and then launches it `launches` times.
fn stats(launches: u64, cache: &Path) -> impl Fn(&str) -> u64 + use<> {
    let file = cache.join("stats.json");
    let mut command = run(&["--stats", file.to_str().unwrap()], program::probe());
    command.args(["launches", &launches.to_string()]);
    let finished = Finished::from(command.env("TELEWARP_CACHE", cache));
    assert_eq!(finished.success().trim(), launches.to_string());
    let stats: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    move |name| stats[name].as_u64().expect(name)
}

#[test]
fn a_thousand_launches_and_a_synchronise_cost_one_round_trip() {
    let cache = TempDir::new().unwrap();
    let (without, with) = (stats(0, cache.path()), stats(1000, cache.path()));
    let added = |name| with(name) - without(name);
    assert_eq!(added("launches"), 1000);
    assert_eq!(added("round_trips"), 1);
    assert!((1000..100_000).contains(&added("bytes_sent")));
    assert!(with("bytes_received") < 1000);
}

#[test]
fn only_the_kernel_that_runs_is_translated_and_only_once() {
    let cache = TempDir::new().unwrap();
    assert_eq!(stats(1, cache.path())("kernels_translated"), 1);
    assert_eq!(stats(1, cache.path())("kernels_translated"), 0);
}

#[test]
fn waits_on_idle_streams_and_on_uploads_cost_no_round_trip() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("stats.json");
    let [few, many] = ["ten_steps", "thirty_steps"].map(|case| {
        let program = program::cc(&program::named("driver_backlog.c"), &[]);
        Finished::from(run(&["--stats", file.to_str().unwrap()], program).arg(case)).success();
        let stats: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        stats["round_trips"].as_u64().unwrap()
    });
    // Each step waits 15 times.
    assert_eq!(many - few, 20);
}
