//! What nodes report of their links, how placement follows that, and the network's settings.

use serde_json::{Value, json};
use telewarp_tests::Finished;
use telewarp_tests::pool::{Pool, Server};

/// One field of each of a node's GPUs.
fn of_gpus(node: &Value, field: &str) -> Value {
    let gpus = node["gpus"].as_array().unwrap();
    gpus.iter().map(|gpu| gpu[field].clone()).collect()
}

#[test]
fn hives_reach_the_scheduler_and_a_session_stays_in_one() {
    let mut pool = Pool::init();
    let _scheduler = pool.scheduler(&["--in-memory"]);
    let mut node = pool.node_command("node");
    node.env("TELEWARP_EMULATOR_HIVE_GPUS", "2");
    let _node = Server::start(node.args(["--emulate", "5", "--collective-interface", "lo"]));
    let admin = pool.admin();
    let _sessions = ["1", "1", "2"].map(|gpus| admin.hold(&["--gpus", gpus]));
    let node = &admin.status()["nodes"][0];
    assert_eq!(of_gpus(node, "hive"), json!([1, 1, 3, 3, null]));
    assert_eq!(of_gpus(node, "sessions"), json!([1, 0, 1, 1, 1]));
}

#[test]
fn a_session_stays_on_one_fabric() {
    let mut pool = Pool::init();
    let _scheduler = pool.scheduler(&["--in-memory"]);
    let nodes = [("a", "fabric=x"), ("b", "fabric=y"), ("c", "fabric=x")];
    let _nodes = nodes.map(|(name, label)| pool.node(name, 1, &["--label", label]));
    let admin = pool.admin();
    let _session = admin.hold(&["--gpus", "2"]);
    assert_eq!(admin.status()["sessions"][0]["nodes"], json!(["a", "c"]));
}

#[test]
fn a_node_refuses_an_interface_that_the_machine_lacks() {
    let mut node = Pool::init().node_command("node");
    node.args(["--emulate", "1", "--collective-interface", "absent0"]);
    Finished::from(&mut node).failure(&["--collective-interface", "\"absent0\"", "lo"]);
}
