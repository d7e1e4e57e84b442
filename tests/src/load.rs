//! Running `tests/programs/load.c` against one node, and reading what that costs each side.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::pool::{Pool, Server, User};
use crate::{Running, descendants, program};

/// The most that a large copy or a long queue may add to either side's memory.
pub const MEMORY_BOUND: u64 = 256 << 20;

/// A scheduler, and a node with one emulated GPU.
pub struct Site {
    pub user: User,
    pub node: Server,
    _scheduler: Server,
    _pool: Pool,
}

impl Site {
    /// Starts both. `node` gives the node's command, from [`Pool::node_command`] or its own.
    pub fn start(node: impl FnOnce(&Pool) -> Command) -> Self {
        let mut pool = Pool::init();
        let scheduler = pool.scheduler(&["--in-memory"]);
        Self {
            node: Server::start(node(&pool).args(["--emulate", "1"])),
            user: pool.admin(),
            _scheduler: scheduler,
            _pool: pool,
        }
    }

    /// `load MODE AMOUNT` in a session of its own, with `memory` of the GPU.
    pub fn load(&self, memory: &str, mode: &str, amount: u64) -> Command {
        let program = program::cc(&program::named("load.c"), &[]);
        let mut command = self.user.run(&["--memory", memory], program);
        command.args([mode, &amount.to_string()]);
        command
    }

    /// What one of `load`'s modes adds to each side's memory, at its peak.
    pub fn growth(&self, mode: &str, amount: u64) -> Growth {
        let mut running = Running::start(&mut self.load("8GiB", mode, amount));
        await_ready(&running);
        let sides = [Family::of(&running), Family::of(&self.node.process)];
        let before = sides.each_ref().map(Family::resident_bytes);
        running.say("go");
        let report = running.line();
        await_ready(&running);
        let [client, node] = [0, 1].map(|i| sides[i].peak_bytes().saturating_sub(before[i]));
        running.finish().success();
        Growth {
            client,
            node,
            report,
        }
    }

    /// Opens `count` sessions. When this returns, each has had a right result and is idle.
    pub fn open_sessions(&self, count: u64) -> Vec<Running> {
        // In small groups, so that a small machine starts each within its time-outs.
        const AT_ONCE: usize = 10;
        let mut sessions = Vec::new();
        for seeds in (1..=count).collect::<Vec<_>>().chunks(AT_ONCE) {
            let start = |seed: &u64| Running::start(&mut self.load("64MiB", "session", *seed));
            let group: Vec<_> = seeds.iter().map(start).collect();
            group.iter().for_each(await_ready);
            sessions.extend(group);
        }
        sessions
    }
}

/// Has every session work at once, and checks that each gets a right result.
pub fn finish_sessions(mut sessions: Vec<Running>) {
    sessions.iter_mut().for_each(|session| session.say("go"));
    for session in &sessions {
        assert_eq!(session.line(), "right", "{}", session.stderr());
    }
    for session in sessions {
        session.finish().success();
    }
}

#[track_caller]
fn await_ready(load: &Running) {
    assert_eq!(load.line(), "ready", "{}", load.stderr());
}

/// Bytes of resident memory gained, and the line that the program printed.
#[derive(Debug)]
pub struct Growth {
    pub client: u64,
    pub node: u64,
    pub report: String,
}

/// A process, and those that were below it when this was made.
pub struct Family(Vec<u32>);

impl Family {
    pub fn of(head: &Running) -> Self {
        let below = descendants(head.pid()).into_iter().map(|(pid, _)| pid);
        Self(below.chain([head.pid()]).collect())
    }

    pub fn resident_bytes(&self) -> u64 {
        self.sum("VmRSS:")
    }

    /// The sum of the processes' peaks, which is at least the peak of their sum.
    pub fn peak_bytes(&self) -> u64 {
        self.sum("VmHWM:")
    }

    /// Resident memory that is not the pages of executables and other files.
    pub fn private_bytes(&self) -> u64 {
        self.sum("RssAnon:") + self.sum("RssShmem:")
    }

    pub fn processor_time(&self) -> Duration {
        let time = |&pid: &u32| {
            let mut clock = 0;
            let mut time = libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            };
            // SAFETY: both calls write only to the variables that they are given.
            let read = unsafe {
                libc::clock_getcpuclockid(pid as _, &mut clock) == 0
                    && libc::clock_gettime(clock, &mut time) == 0
            };
            assert!(read, "process {pid} has ended");
            Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
        };
        self.0.iter().map(time).sum()
    }

    /// One field of `/proc/PID/status`, over the processes that are still there.
    fn sum(&self, field: &str) -> u64 {
        let kib = |pid: &u32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            let value = status.lines().find_map(|line| line.strip_prefix(field))?;
            value.split_whitespace().next()?.parse::<u64>().ok()
        };
        let total: u64 = self.0.iter().filter_map(kib).sum();
        assert!(total > 0 || field == "RssShmem:", "no process has {field}");
        total << 10
    }
}
