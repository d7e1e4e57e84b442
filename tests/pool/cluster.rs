//! The pool that every test here starts: three members of etcd, two schedulers and three nodes.

use serde_json::Value;
use telewarp_tests::etcd::Etcd;
use telewarp_tests::pool::{Pool, Server, User};
use telewarp_tests::{Finished, Running, eventually, program};

/// Asks for GPUs of the nodes `west-1` and `west-2`.
pub const WEST: &str = "--label=zone=west";

/// Asks for the GPU of the node `east-1`.
pub const EAST: &str = "--label=zone=east";

pub struct Cluster {
    /// `east-1`, `west-1` and `west-2`, with one emulated GPU each.
    pub nodes: Vec<Server>,
    /// Each one's address, and its process while it lives.
    schedulers: Vec<(String, Option<Running>)>,
    pub etcd: Etcd,
    pub pool: Pool,
    pub admin: User,
    pub alpha: User,
    pub beta: User,
}

impl Cluster {
    pub fn start() -> Self {
        let (etcd, mut pool) = (Etcd::start(3), Pool::init());
        let schedulers = [(); 2].map(|()| {
            let server = pool.scheduler(&["--etcd", &etcd.endpoints().join(",")]);
            (server.address, Some(server.process))
        });
        let nodes = [("east-1", EAST), ("west-1", WEST), ("west-2", WEST)];
        let admin = pool.admin();
        Self {
            nodes: (nodes.map(|(name, zone)| pool.node(name, 1, &[zone]))).into(),
            schedulers: schedulers.into(),
            alpha: admin.add_tenant("alpha", &["--gpus", "3"]),
            beta: admin.add_tenant("beta", &[]),
            admin,
            etcd,
            pool,
        }
    }

    pub fn kill_scheduler(&mut self, index: usize) {
        self.schedulers[index].1 = None;
    }

    /// Starts the schedulers that are dead, at their old addresses.
    pub fn restart_schedulers(&mut self) {
        let options = ["--etcd", &self.etcd.endpoints().join(",")];
        for (address, process) in &mut self.schedulers {
            process.get_or_insert_with(|| self.pool.scheduler_at(address, &options).process);
        }
    }

    /// The administrator, once for each living scheduler and knowing of no other.
    pub fn admin_at_each_scheduler(&self) -> Vec<User> {
        let living = self.schedulers.iter().filter(|(_, life)| life.is_some());
        let users = living.map(|(address, _)| User {
            pool: address.clone(),
            token: self.admin.token.clone(),
        });
        users.collect()
    }
}

/// Waits until the pool gives `user` a status for which `condition` holds, and returns that.
#[track_caller]
pub fn status_when(user: &User, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
    let mut status = None;
    eventually(what, || {
        status = serde_json::from_str(&user.call(&["status", "--json"]).stdout).ok();
        status.as_ref().is_some_and(&condition)
    });
    status.expect("the condition held for it")
}

/// One field of each row of a list.
pub fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a Value> {
    let rows = rows.as_array().expect("it is a list");
    rows.iter().map(|row| &row[field]).collect()
}

/// Checks that a new program is placed, and gets its result.
#[track_caller]
pub fn runs_a_program(user: &User, options: &[&str]) {
    let mut command = user.run(options, program::probe());
    let finished = Finished::from(command.args(["launches", "5"]));
    assert_eq!(finished.success(), "5\n");
}

/// A running program that counts in the memory of its GPU.
pub struct Counter {
    pub process: Running,
    count: u32,
}

impl Counter {
    #[track_caller]
    pub fn start(user: &User, options: &[&str]) -> Self {
        let process = user.hold(options);
        let mut counter = Self { process, count: 0 };
        counter.counts();
        counter
    }

    /// Checks that it can launch a kernel, and that its memory is as it left it.
    #[track_caller]
    pub fn counts(&mut self) {
        self.count += 1;
        self.process.say("");
        let (line, errors) = (self.process.line(), self.process.stderr());
        assert_eq!(line, self.count.to_string(), "{errors}");
    }
}
