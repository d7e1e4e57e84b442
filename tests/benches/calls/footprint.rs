//! What heavy use, and no use at all, cost a program's other calls and each side's machine.

use std::time::Duration;

use telewarp_tests::load::{Family, MEMORY_BOUND, finish_sessions};

use crate::machine::{Figures, Side, near, time, verdict, with_site};

const SESSIONS: u32 = 100;
const IDLE_TIME: Duration = Duration::from_secs(5);

pub fn beside() {
    let figures = with_site(near, |site| {
        Figures::of(Side::Client, &mut site.load("1GiB", "beside", 512 << 20))
    });
    let title = "Launch + synchronise, once a millisecond";
    println!("\n{title:<44}{:>11}{:>11}{:>11}", "median", "worst", "for");
    for (name, title) in [
        ("nothing", "baseline: alone"),
        ("upload", "while another stream copies 512 MiB up"),
        ("download", "while another stream copies 512 MiB down"),
    ] {
        let times = ["median", "worst", "whole"].map(|it| figures.get(&format!("{name}_{it}")));
        let [median, worst, whole] = times.map(time);
        println!("{title:<44}{median:>11}{worst:>11}{whole:>11}");
    }
}

pub fn memory() {
    let title = "Memory added, at the peak";
    println!(
        "\n{title:<44}{:>11}{:>11}{:>13}",
        "client", "node", "target"
    );
    for (mode, amount, title) in [
        ("copy", 4 << 30, "4 GiB, up and down"),
        (
            "queue",
            10_000_000,
            "ten million launches behind a held stream",
        ),
    ] {
        let growth = with_site(near, |site| site.growth(mode, amount));
        let verdict = verdict(growth.client.max(growth.node) < MEMORY_BOUND);
        let [client, node] = [growth.client, growth.node].map(size);
        let target = format!("< {}", size(MEMORY_BOUND));
        println!("{title:<44}{client:>11}{node:>11}{target:>13}  {verdict}");
    }
}

pub fn sessions() {
    with_site(near, |site| {
        let alone = Family::of(&site.node.process).private_bytes();
        let sessions = site.open_sessions(SESSIONS.into());
        let node = Family::of(&site.node.process);
        let clients: Vec<_> = sessions.iter().map(Family::of).collect();
        let spent = || -> [Duration; 2] {
            let clients = clients.iter().map(Family::processor_time);
            [clients.sum(), node.processor_time()]
        };
        std::thread::sleep(Duration::from_secs(1));
        let before = spent();
        std::thread::sleep(IDLE_TIME);
        let after = spent();
        let [client_load, node_load] = [0, 1].map(|side| {
            let part = (after[side] - before[side]).div_duration_f64(IDLE_TIME * SESSIONS);
            format!("{:.3}%", 100.0 * part)
        });
        let bytes = [
            clients.iter().map(Family::private_bytes).sum(),
            node.private_bytes() - alone,
        ];
        let [client_bytes, node_bytes] = bytes.map(|bytes| size(bytes / u64::from(SESSIONS)));
        finish_sessions(sessions);

        let row = |title: &str, a: &str, b: &str| println!("{title:<44}{a:>11}{b:>11}");
        println!();
        row(&format!("Each of {SESSIONS} sessions"), "client", "node");
        row("private memory", &client_bytes, &node_bytes);
        row("part of a core, when idle", &client_load, &node_load);
    });
}

fn size(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
