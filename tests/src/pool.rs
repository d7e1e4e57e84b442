//! Pools of real processes on loopback, set up with the commands that an operator types.

use std::ffi::OsStr;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::relay::{BACK, FRONT};
use crate::{Finished, Running, eventually, program, telewarp};

/// Has the kernel choose a free port.
const ANY_PORT: &str = "127.0.0.1:0";

/// A scheduler or a node that is ready. It is killed when this is dropped.
pub struct Server {
    pub process: Running,
    /// Where it listens.
    pub address: String,
}

impl Server {
    /// Starts a server, and waits for its one line of output, which ends with its address.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let process = Running::start(command);
        let line = process.line();
        let address = line.rsplit(' ').next().unwrap_or_default().into();
        Self { process, address }
    }
}

/// Someone who holds a token of a pool.
#[derive(Clone)]
pub struct User {
    /// The schedulers' addresses, parted by commas.
    pub pool: String,
    pub token: String,
}

impl User {
    /// `telewarp ARGUMENTS`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = telewarp();
        command.env("TELEWARP_POOL", &self.pool);
        command.env("TELEWARP_TOKEN", &self.token).args(arguments);
        command
    }

    /// Runs `telewarp ARGUMENTS` to its end.
    #[track_caller]
    pub fn call(&self, arguments: &[&str]) -> Finished {
        Finished::from(&mut self.command(arguments))
    }

    /// `telewarp run OPTIONS -- PROGRAM`.
    pub fn run(&self, options: &[&str], program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(&["run"]);
        command.args(options).arg("--").arg(program);
        command
    }

    /// Starts `probe hold 1`, and waits until it has its memory.
    #[track_caller]
    pub fn hold(&self, options: &[&str]) -> Running {
        let running = Running::start(self.run(options, program::probe()).args(["hold", "1"]));
        assert_eq!(running.line(), "holding", "{}", running.stderr());
        running
    }

    /// What `telewarp ARGUMENTS --json` prints.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let finished = Finished::from(self.command(arguments).arg("--json"));
        serde_json::from_str(finished.success()).expect("--json prints JSON")
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.json(&["status"])
    }

    /// Adds a tenant with `telewarp tenant add NAME OPTIONS`.
    #[track_caller]
    pub fn add_tenant(&self, name: &str, options: &[&str]) -> Self {
        self.with_token_from(&[&["tenant", "add", name], options].concat())
    }

    /// The holder of the token that `telewarp ARGUMENTS` prints.
    #[track_caller]
    pub fn with_token_from(&self, arguments: &[&str]) -> Self {
        Self {
            pool: self.pool.clone(),
            token: self.call(arguments).success().trim_end().into(),
        }
    }
}

/// A pool's keys, and the addresses of the schedulers that were started with them.
pub struct Pool {
    folder: TempDir,
    schedulers: Vec<String>,
}

impl Pool {
    /// Runs `telewarp init`.
    pub fn init() -> Self {
        let pool = Self {
            folder: TempDir::new().expect("there is a temporary folder"),
            schedulers: Vec::new(),
        };
        Finished::from(telewarp().arg("init").arg(pool.keys())).success();
        pool
    }

    /// The folder that `init` made.
    pub fn keys(&self) -> PathBuf {
        self.folder.path().join("keys")
    }

    /// Starts a scheduler on a free port. `options` has `--in-memory`, or `--etcd` and endpoints.
    /// Users and nodes know of the schedulers that were started before them.
    #[track_caller]
    pub fn scheduler(&mut self, options: &[&str]) -> Server {
        let server = self.scheduler_at(ANY_PORT, options);
        self.schedulers.push(server.address.clone());
        server
    }

    /// Starts a scheduler at the address of one that has ended.
    #[track_caller]
    pub fn scheduler_at(&self, address: &str, options: &[&str]) -> Server {
        let mut command = telewarp();
        command.args(["scheduler", "--listen", address, "--keys"]);
        Server::start(command.arg(self.keys()).args(options))
    }

    /// Starts a node with this many emulated GPUs.
    #[track_caller]
    pub fn node(&self, name: &str, gpus: u32, options: &[&str]) -> Server {
        let gpus = gpus.to_string();
        Server::start(
            self.node_command(name)
                .args(["--emulate", &gpus])
                .args(options),
        )
    }

    /// `telewarp node`, with the join token and on free ports.
    pub fn node_command(&self, name: &str) -> Command {
        let ports = ["--listen", ANY_PORT, "--worker-ports", "0"];
        let mut command = self.joiner().command(&["node", "--name", name]);
        command.args(ports);
        command
    }

    /// `telewarp node` on these ports, which clients reach only through a relay.
    pub fn relayed_node_command(&self, agent: u16, workers: RangeInclusive<u16>) -> Command {
        let (first, last) = workers.into_inner();
        let mut command = self.joiner().command(&["node", "--name", "relayed"]);
        command.arg(format!("--listen={BACK}:{agent}"));
        command.arg(format!("--worker-ports={first}-{last}"));
        command.arg(format!("--advertise={FRONT}"));
        command
    }

    pub fn admin(&self) -> User {
        self.user("admin.token")
    }

    /// The holder of the token that nodes join with.
    pub fn joiner(&self) -> User {
        self.user("join.token")
    }

    fn user(&self, file: &str) -> User {
        let token = fs::read_to_string(self.keys().join(file)).expect("init wrote the token");
        User {
            pool: self.schedulers.join(","),
            token: token.trim_end().into(),
        }
    }
}

/// `telewarp up`, once it is ready.
pub struct Up {
    pub process: Running,
    pub admin: User,
    pub env_file: PathBuf,
    _folder: TempDir,
}

impl Up {
    /// Starts a pool of `nodes` nodes, each with `gpus` emulated GPUs.
    #[track_caller]
    pub fn start(nodes: u32, gpus: u32) -> Self {
        let folder = TempDir::new().expect("there is a temporary folder");
        let env_file = folder.path().join("env");
        let (nodes, gpus) = (nodes.to_string(), gpus.to_string());
        let mut command = telewarp();
        command.args(["up", "--nodes", &nodes, "--gpus", &gpus, "--env-file"]);
        let process = Running::start(command.arg(&env_file));
        eventually("the pool is up", || {
            assert!(crate::is_alive(process.pid()), "{}", process.stderr());
            env_file.exists()
        });
        let admin = User {
            pool: exported(&env_file, "TELEWARP_POOL"),
            token: exported(&env_file, "TELEWARP_TOKEN"),
        };
        Self {
            process,
            admin,
            env_file,
            _folder: folder,
        }
    }
}

/// What the children of a shell that has read `file` find in `variable`.
fn exported(file: &Path, variable: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#". "$0" && printenv "$1""#]).arg(file);
    Finished::from(shell.arg(variable))
        .success()
        .trim_end()
        .into()
}
