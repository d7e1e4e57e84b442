//! Nodes and clients die: killed, or frozen, which is how a lost machine looks from outside.

use std::time::{Duration, Instant};

use telewarp_tests::{Running, descendants, eventually, is_alive, program};

use crate::cluster::{Cluster, Counter, EAST, WEST, column, runs_a_program, status_when};

/// The promise to the programs of a dead node.
const ERROR_WITHIN: Duration = Duration::from_secs(10);

/// The promise to those who wait for a dead client's GPUs.
const FREED_WITHIN: Duration = Duration::from_secs(15);

/// Nothing tells a frozen machine from a cut, so it is waited for this long.
const SHORT_OUTAGE: &str = "--outage=2s";

/// A process and all below it, stopped until this is dropped.
struct Frozen(Vec<u32>);

impl Frozen {
    fn new(process: &Running) -> Self {
        let below = descendants(process.pid()).into_iter().map(|(pid, _)| pid);
        let frozen = Self([process.pid()].into_iter().chain(below).collect());
        frozen.signal(libc::SIGSTOP);
        frozen
    }

    fn signal(&self, signal: libc::c_int) {
        for pid in &self.0 {
            // SAFETY: these are our descendants, and a stopped parent reaps no child, so no id
            // has passed to another process.
            unsafe { libc::kill(*pid as libc::pid_t, signal) };
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.signal(libc::SIGCONT);
    }
}

/// Has `end` do away with the eastern node, under one program that waits for a kernel and one
/// that calls afterwards. Returns what `end` did, once the pool knows.
fn lose_a_node<T>(cluster: &Cluster, options: &[&str], end: impl FnOnce(&Running) -> T) -> T {
    let share = [&[EAST, "--memory", "1GiB"], options].concat();
    let mut bystander = Counter::start(&cluster.beta, &[WEST]);
    let mut calling = Counter::start(&cluster.alpha, &share).process;
    let waiting = Running::start(cluster.beta.run(&share, program::probe()).arg("spin"));
    assert_eq!(waiting.line(), "spinning");

    let since = Instant::now();
    let ended = end(&cluster.nodes[0].process);
    calling.say("");
    for program in [&calling, &waiting] {
        let line = program.line();
        assert!(line.starts_with("CUDA_ERROR_"), "{line}");
    }
    assert!(since.elapsed() < ERROR_WITHIN, "{:?}", since.elapsed());
    for program in [calling, waiting] {
        assert_eq!(program.finish().status.code(), Some(1));
    }

    status_when(&cluster.admin, "the node was down", |status| {
        column(&status["nodes"], "state") == ["down", "ready", "ready"]
    });
    runs_a_program(&cluster.alpha, &[]);
    bystander.counts();
    bystander.process.finish().success();
    ended
}

#[track_caller]
fn the_node_serves_again(cluster: &Cluster) {
    status_when(&cluster.admin, "the node was ready and empty", |status| {
        status["nodes"][0]["state"] == "ready" && status["nodes"][0]["sessions"] == 0
    });
    runs_a_program(&cluster.alpha, &[EAST]);
}

#[test]
fn a_killed_node_fails_its_programs_and_can_be_replaced() {
    let mut cluster = Cluster::start();
    lose_a_node(&cluster, &[], |node| {
        let below = descendants(node.pid());
        node.signal(libc::SIGKILL);
        eventually("its workers died with it", || {
            !below.iter().any(|(pid, _)| is_alive(*pid))
        });
    });
    cluster.nodes[0] = cluster.pool.node("east-1", 1, &[EAST]);
    the_node_serves_again(&cluster);
}

#[test]
fn a_frozen_node_fails_its_programs_and_can_come_back() {
    let cluster = Cluster::start();
    drop(lose_a_node(&cluster, &[SHORT_OUTAGE], Frozen::new));
    the_node_serves_again(&cluster);
}

#[test]
fn dead_clients_give_up_their_gpus_and_their_places_in_the_queue() {
    let cluster = Cluster::start();
    let killed = cluster.alpha.hold(&[WEST, "--gpus", "2"]);
    let frozen = cluster.beta.hold(&[EAST, SHORT_OUTAGE]);
    let queued = Running::start(&mut cluster.beta.run(&["--wait", "--gpus", "3"], "true"));
    status_when(&cluster.admin, "the request was queued", |status| {
        column(&status["queue"], "id").len() == 1
    });

    // The dead request is likely to be granted the GPUs, and then never claims them.
    let _frozen = Frozen::new(&frozen);
    killed.signal(libc::SIGKILL);
    queued.signal(libc::SIGKILL);
    let since = Instant::now();
    status_when(&cluster.admin, "nothing was held", |status| {
        column(&status["sessions"], "id").is_empty() && column(&status["queue"], "id").is_empty()
    });
    assert!(since.elapsed() < FREED_WITHIN, "{:?}", since.elapsed());
    runs_a_program(&cluster.beta, &["--gpus", "3"]);
}
