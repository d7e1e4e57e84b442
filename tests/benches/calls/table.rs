//! callbench's figures, each against a target that is a multiple of a floor.

use std::ops::RangeInclusive;
use std::process::Command;
use std::time::Duration;

use telewarp_tests::paths::kept;
use telewarp_tests::pool::Pool;
use telewarp_tests::program::{cc, named};
use telewarp_tests::relay::Relay;

use crate::machine::{Figures, Side, near, time, verdict, with_site};
use crate::{floors, plot};

/// The ports of a node behind the relay. In a network of our own they are free.
const AGENT_PORT: u16 = 7461;
const WORKER_PORTS: RangeInclusive<u16> = 7500..=7501;

/// One of callbench's times, and the most that it may take.
struct Call {
    figure: &'static str,
    title: &'static str,
    /// In round trips of the floor.
    near_target: f64,
    far_target: f64,
    /// Whether the device's own time for the same work is allowed on top.
    plus_device: bool,
}

const CALLS: [Call; 5] = [
    Call {
        figure: "launch_sync_median",
        title: "launch + synchronise",
        near_target: 0.6,
        // Only the wake-ups in a round trip can be saved, and not the distance.
        far_target: 1.1,
        plus_device: false,
    },
    Call {
        figure: "launch_async",
        title: "asynchronous launch",
        near_target: 0.02,
        far_target: 0.02,
        plus_device: true,
    },
    Call {
        figure: "alloc_free",
        title: "allocate + free",
        near_target: 0.05,
        far_target: 0.05,
        plus_device: false,
    },
    Call {
        figure: "event_cycle",
        title: "event create, record, destroy",
        near_target: 0.05,
        far_target: 0.05,
        plus_device: false,
    },
    Call {
        figure: "decode_step",
        title: "300 launches and a read-back",
        near_target: 10.0,
        far_target: 10.0,
        plus_device: true,
    },
];

const COPIES: [(&str, &str); 4] = [
    ("htod_pageable", "64 MiB up, pageable"),
    ("dtoh_pageable", "64 MiB down, pageable"),
    ("htod_pinned", "64 MiB up, pinned"),
    ("dtoh_pinned", "64 MiB down, pinned"),
];

/// The least that a copy may reach, as a part of each floor.
const OF_TLS: f64 = 0.8;
const OF_QUINN: f64 = 0.85;

pub fn loopback() {
    heading("Over loopback");
    let (round_trip, device) = (floors::tcp_round_trip(), floors::device());
    let bandwidth = floors::tls_bandwidth();
    let ours = callbench(near);
    floor("blocking TCP round trip", time(round_trip));
    for call in CALLS.iter().filter(|call| call.plus_device) {
        let title = format!("device, {}", call.title);
        floor(&title, time(device.get(call.figure)));
    }
    floor("TLS over TCP", rate(bandwidth));
    calls(&ours, round_trip, &device, |call| call.near_target);
    copies(&ours, bandwidth, OF_TLS);
    for (figure, title) in [
        ("launch_sync_p99", "launch + synchronise, 99th percentile"),
        ("dtoh_4b", "4 bytes down"),
        ("init", "first call"),
    ] {
        println!("{title:<44}{:>11}", time(ours.get(figure)));
    }
}

pub fn ethernet() {
    heading("At an MTU of 1500");
    let bandwidth = floors::quinn_bandwidth(None);
    floor("tuned bare quinn", rate(bandwidth));
    copies(&callbench(near), bandwidth, OF_QUINN);
}

pub fn distance(round_trips: &[u64]) {
    let device = floors::device();
    let mut measured = Vec::new();
    for &milliseconds in round_trips {
        heading(&format!("At {milliseconds} ms and an MTU of 1500"));
        let delay = Duration::from_millis(milliseconds);
        let round_trip = floors::relayed_round_trip(delay);
        floor("blocking UDP round trip", time(round_trip));
        let bandwidth = floors::quinn_bandwidth(Some(delay));
        floor("tuned bare quinn", rate(bandwidth));
        let _relay = Relay::start(WORKER_PORTS.chain([AGENT_PORT]), delay);
        let ours = callbench(|pool| pool.relayed_node_command(AGENT_PORT, WORKER_PORTS));
        calls(&ours, round_trip, &device, |call| call.far_target);
        copies(&ours, bandwidth, OF_QUINN);
        measured.push((round_trip, ours));
    }
    let line = |title, seconds: &dyn Fn(&Figures) -> f64| plot::Line {
        title,
        points: measured.iter().map(|(x, y)| (*x, seconds(y))).collect(),
    };
    let copy = |(figure, title)| line(title, &|y| floors::BULK_BYTES as f64 / y.get(figure));
    let mut lines = vec![copy(COPIES[2]), copy(COPIES[3])];
    let calls = [&CALLS[4], &CALLS[0], &CALLS[1], &CALLS[2]];
    lines.extend(calls.map(|call| line(call.title, &|y| y.get(call.figure))));
    let file = kept("plots").join("round-trip.svg");
    std::fs::write(&file, plot::svg(&lines)).expect("target is writable");
    println!("\nThe plot is {}", file.display());
}

fn callbench(node: fn(&Pool) -> Command) -> Figures {
    let program = cc(&named("callbench.c"), &[]);
    with_site(node, |site| {
        Figures::of(Side::Client, site.user.run(&[], program).arg("-k"))
    })
}

fn heading(title: &str) {
    let columns = format!("{:>11}{:>10}{:>14}", "measured", "of floor", "target");
    println!("\n{title:<44}{columns}");
}

fn floor(title: &str, value: String) {
    println!("floor: {title:<37}{value:>11}");
}

fn calls(ours: &Figures, round_trip: f64, device: &Figures, round_trips: fn(&Call) -> f64) {
    for call in &CALLS {
        let own = call.plus_device.then(|| device.get(call.figure));
        let most = round_trips(call) * round_trip + own.unwrap_or(0.0);
        let seconds = ours.get(call.figure);
        let (value, target) = (time(seconds), format!("≤ {}", time(most)));
        let ratio = seconds / round_trip;
        row(call.title, &value, ratio, &target, seconds <= most);
    }
}

fn copies(ours: &Figures, floor: f64, least: f64) {
    for (figure, title) in COPIES {
        let (speed, target) = (ours.get(figure), format!("≥ {}", rate(least * floor)));
        let ratio = speed / floor;
        row(title, &rate(speed), ratio, &target, ratio >= least);
    }
}

fn row(title: &str, value: &str, ratio: f64, target: &str, met: bool) {
    let verdict = verdict(met);
    println!("{title:<44}{value:>11}{ratio:>10.3}{target:>14}  {verdict}");
}

fn rate(bytes_a_second: f64) -> String {
    format!("{:.2} GB/s", bytes_a_second / 1e9)
}
