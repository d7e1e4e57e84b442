//! What graphs cost on the network.

use serde_json::Value;
use telewarp_tests::Finished;
use telewarp_tests::program::{cc, named};
use tempfile::TempDir;

use crate::run;

/// What one launch of the graph adds, before any update.
const SUM: u64 = 1000 * 100;

/// The bytes sent and the round trips of a program with a graph of a thousand kernels.
fn costs(launches: u64, updates: u64) -> [u64; 2] {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("stats.json");
    let program = cc(&named("graph_costs.c"), &[]);
    let mut command = run(&["--stats", file.to_str().unwrap()], program);
    let finished = Finished::from(command.args([launches, updates].map(|n| n.to_string())));
    let sum = launches * (SUM + updates);
    assert_eq!(finished.success().trim(), sum.to_string());
    let stats: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    ["bytes_sent", "round_trips"].map(|name| stats[name].as_u64().expect(name))
}

#[test]
fn a_launch_is_one_small_message_and_an_update_sends_what_changed() {
    let [bytes, round_trips] = costs(1, 0);
    assert_eq!(costs(4, 0), [bytes + 3 * 40, round_trips]);
    let [updated_bytes, updated_round_trips] = costs(1, 10);
    assert!((10..10 * 150).contains(&(updated_bytes - bytes)));
    assert_eq!(updated_round_trips, round_trips);
}
