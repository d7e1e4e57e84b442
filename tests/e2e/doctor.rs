//! What `telewarp doctor` finds out about the way to a pool.

use std::net::UdpSocket;
use std::time::Duration;

use telewarp_tests::load::Site;
use telewarp_tests::pool::User;
use telewarp_tests::relay::{BACK, FRONT, Relay};

/// A node whose clients are sent to the relay's address, with its agent's and its workers' ports.
fn behind_a_relay() -> (Site, [u16; 3]) {
    let bind = |port| UdpSocket::bind(("0.0.0.0", port));
    // A worker may keep its port for a moment after its client has gone, so there are two.
    let three_in_a_row = |_| {
        let first = fastrand::u16(20_000..30_000);
        let ports = [first, first + 1, first + 2];
        ports
            .iter()
            .all(|&port| bind(port).is_ok())
            .then_some(ports)
    };
    let ports @ [agent, first, last] = (0..100).find_map(three_in_a_row).unwrap();
    let site = Site::start(|pool| pool.relayed_node_command(agent, first..=last));
    (site, ports)
}

/// The text after `what` in the report's line about it.
#[track_caller]
fn state<'a>(report: &'a str, what: &str) -> &'a str {
    let state = report.lines().find_map(|line| line.strip_prefix(what));
    state.expect(report).trim_start()
}

/// The first number in that line.
#[track_caller]
fn figure(report: &str, what: &str) -> f64 {
    let mut words = state(report, what).split(' ');
    words.find_map(|word| word.parse().ok()).expect(report)
}

#[test]
fn a_distant_node_is_measured() {
    let (site, ports) = behind_a_relay();
    let _relay = Relay::start(ports, Duration::from_millis(5));
    let finished = site.user.call(&["doctor"]);
    let report = finished.success();
    assert_eq!(state(report, "node"), format!("{FRONT}:{}", ports[0]));
    assert!(figure(report, "round trip") >= 5.0, "{report}");
    assert!(figure(report, "bandwidth") > 0.0, "{report}");
    assert!(figure(report, "MTU") > 1500.0, "{report}");
    assert!(report.contains("distance: "), "{report}");
    assert!(report.contains("ran correctly on"), "{report}");
}

#[test]
fn a_blocked_scheduler_is_named() {
    let site = Site::start(|pool| pool.node_command("only"));
    let deaf = UdpSocket::bind((BACK, 0)).unwrap();
    let pool = deaf.local_addr().unwrap().to_string();
    let token = site.user.token.clone();
    let user = User { pool, token };
    (user.call(&["doctor"])).failure(&["no scheduler answers", "UDP", &user.pool]);
}

#[test]
fn a_blocked_agent_is_named() {
    let (site, [agent, ..]) = behind_a_relay();
    let _deaf = UdpSocket::bind((FRONT, agent)).unwrap();
    let words = ["not the node's agent", "--listen", &format!(":{agent}")];
    site.user.call(&["doctor"]).failure(&words);
}

#[test]
fn blocked_workers_are_named() {
    let (site, [agent, workers @ ..]) = behind_a_relay();
    let _relay = Relay::start([agent], Duration::ZERO);
    let _deaf = workers.map(|port| UdpSocket::bind((FRONT, port)).unwrap());
    (site.user.call(&["doctor"])).failure(&["not its worker", "--worker-ports"]);
}

#[test]
fn a_full_pool_is_measured_as_far_as_its_scheduler() {
    let site = Site::start(|pool| pool.node_command("only"));
    let _all_of_it = site.user.hold(&[]);
    let report = site.user.call(&["doctor"]).stdout;
    assert!(state(&report, "scheduler").contains(" ms away"), "{report}");
    assert!(state(&report, "node").contains("not measured"), "{report}");
}
