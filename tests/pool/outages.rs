//! Schedulers and etcd die under a pool that has programs running and requests queued.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use telewarp_tests::{Running, is_alive, program};

use crate::cluster::{Cluster, Counter, EAST, WEST, column, runs_a_program, status_when};

/// Longer than a node's lease, and than a silent connection lasts.
const OUTAGE: Duration = Duration::from_secs(9);

/// A pool whose western GPUs are taken, with two requests waiting for them.
struct Busy {
    counters: [Counter; 2],
    waiting: Vec<Running>,
    /// The pool's status before anything failed.
    status: Value,
    tenants: Value,
    cluster: Cluster,
}

impl Busy {
    fn start() -> Self {
        let cluster = Cluster::start();
        let counters = [&cluster.alpha, &cluster.beta].map(|user| Counter::start(user, &[WEST]));
        let mut waiting = Vec::new();
        let mut status = Value::Null;
        for length in 1..=2 {
            let mut command = cluster.beta.run(&[WEST, "--wait"], program::probe());
            waiting.push(Running::start(command.args(["launches", "3"])));
            status = status_when(&cluster.admin, "the request was queued", |status| {
                column(&status["queue"], "id").len() == length
            });
        }
        Self {
            counters,
            waiting,
            status,
            tenants: cluster.admin.json(&["tenant", "list"]),
            cluster,
        }
    }

    /// Checks all through an outage that programs work, and that requests go on waiting.
    #[track_caller]
    fn endures(&mut self) {
        let started = Instant::now();
        while started.elapsed() < OUTAGE {
            self.counters.iter_mut().for_each(Counter::counts);
            for request in &self.waiting {
                assert!(is_alive(request.pid()), "{}", request.stderr());
            }
            sleep(Duration::from_millis(250));
        }
    }

    /// Checks that every living scheduler has every record, and that placement works.
    #[track_caller]
    fn is_intact(&mut self) {
        let queued = column(&self.status["queue"], "id");
        for admin in self.cluster.admin_at_each_scheduler() {
            let status = status_when(&admin, "nodes and requests were back", |status| {
                let queue = column(&status["queue"], "id");
                column(&status["nodes"], "state") == ["ready"; 3]
                    && column(&status["nodes"], "sessions")[0] == 0
                    && queued.iter().all(|id| queue.contains(id))
            });
            assert_eq!(status["sessions"], self.status["sessions"]);
            assert_eq!(status["nodes"], self.status["nodes"]);
            assert_eq!(column(&status["queue"], "id"), queued);
            assert_eq!(admin.json(&["tenant", "list"]), self.tenants);
        }
        runs_a_program(&self.cluster.alpha, &[EAST]);
        // That program's usage is one more record that the next failure must leave alone.
        status_when(&self.cluster.admin, "its end was stored", |status| {
            status["sessions"] == self.status["sessions"]
        });
        self.tenants = self.cluster.admin.json(&["tenant", "list"]);
        self.counters.iter_mut().for_each(Counter::counts);
    }

    /// Ends the programs. The queued requests must then run, and nothing stay reserved.
    #[track_caller]
    fn finishes(self) {
        for counter in self.counters {
            counter.process.finish().success();
        }
        for request in self.waiting {
            assert_eq!(request.finish().success(), "3\n");
        }
        let status = status_when(&self.cluster.admin, "the GPUs were free", |status| {
            column(&status["nodes"], "sessions") == [0, 0, 0]
        });
        assert!(column(&status["queue"], "id").is_empty(), "{status}");
    }
}

#[test]
fn either_scheduler_can_die() {
    let mut busy = Busy::start();
    // By the second round, every node and request is with the one that dies.
    for scheduler in 0..2 {
        busy.cluster.kill_scheduler(scheduler);
        busy.endures();
        busy.is_intact();
        busy.cluster.restart_schedulers();
    }
    busy.finishes();
}

#[test]
fn the_leader_of_etcd_can_die_and_then_all_of_it() {
    let mut busy = Busy::start();
    let leader = busy.cluster.etcd.leader();
    busy.cluster.etcd.kill(leader);
    busy.endures();
    busy.is_intact();

    busy.cluster.etcd.kill_all();
    busy.endures();
    busy.cluster.etcd.restart();
    busy.is_intact();
    busy.finishes();
}

#[test]
fn all_schedulers_can_die_until_leases_expire_and_etcd_after_them() {
    let mut busy = Busy::start();
    (0..2).for_each(|scheduler| busy.cluster.kill_scheduler(scheduler));
    busy.endures();
    busy.cluster.etcd.kill_all();
    busy.cluster.etcd.restart();
    busy.cluster.restart_schedulers();
    busy.is_intact();
    busy.finishes();
}
