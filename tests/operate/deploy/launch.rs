//! The `telewarp` commands of a deployment, moved into a temporary folder and onto loopback.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use telewarp_tests::etcd::Etcd;
use telewarp_tests::pool::{Pool, Server, User};
use telewarp_tests::{Finished, telewarp};
use tempfile::TempDir;

const ANY_PORT: &str = "127.0.0.1:0";

/// A subcommand, with options as `--key=value`, and its environment.
pub struct Launch {
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

/// The strings of a JSON array.
pub fn strings(array: &Value) -> Vec<String> {
    serde_json::from_value(array.clone()).expect("it is an array of strings")
}

impl Launch {
    /// The option that one of Telewarp's variables stands for.
    fn key_of(&self, variable: &str) -> Option<String> {
        let key = variable.strip_prefix("TELEWARP_")?;
        let key = key.to_lowercase().replace('_', "-");
        let section = format!("{}-", self.arguments[0]);
        Some(key.strip_prefix(&section).unwrap_or(&key).into())
    }

    /// Checks that `telewarp` has each option and variable. It would pass over a misspelt variable.
    pub fn check_names(&self) {
        let help = |subcommand: &str| Finished::from(telewarp().args([subcommand, "--help"]));
        let (own, client) = (help(&self.arguments[0]), help("status"));
        let lists = |help: &Finished, key: &str| {
            let option = format!("--{key}");
            (help.success().lines()).any(|line| line.split_whitespace().next() == Some(&option))
        };
        for option in self.arguments.iter().filter_map(|a| a.strip_prefix("--")) {
            let key = option.split('=').next().unwrap();
            assert!(lists(&own, key), "there is no option --{key}");
        }
        let section = format!("TELEWARP_{}_", self.arguments[0].to_uppercase());
        for variable in self.environment.keys() {
            let Some(key) = self.key_of(variable) else {
                continue;
            };
            let shared = ["token", "cache"].contains(&&*key) || lists(&client, &key);
            let known = match variable.starts_with(&section) {
                true => lists(&own, &key) && !shared,
                false => shared,
            };
            assert!(known, "there is no variable {variable}");
        }
    }

    /// The command, with `place` giving each setting its value here.
    fn command(&self, place: impl Fn(&str, &str) -> String) -> Command {
        let mut command = telewarp();
        for argument in &self.arguments {
            command.arg(match argument.split_once('=') {
                Some((option, value)) => format!("{option}={}", place(&option[2..], value)),
                None => argument.clone(),
            });
        }
        for (variable, value) in &self.environment {
            if let Some(key) = self.key_of(variable) {
                command.env(variable, place(&key, value));
            }
        }
        command
    }

    /// The value of an option, from the command line or else the environment.
    pub fn setting(&self, key: &str) -> &str {
        let option = format!("--{key}=");
        let given = self.arguments.iter().find_map(|a| a.strip_prefix(&option));
        let mut variables = self.environment.iter();
        let set = variables.find(|(name, _)| self.key_of(name).as_deref() == Some(key));
        (given.or(set.map(|(_, value)| value.as_str()))).unwrap_or_else(|| panic!("no {key}"))
    }
}

/// A folder that stands for a machine's root, and a new pool's keys.
pub struct Site {
    root: TempDir,
    pub pool: Pool,
}

impl Site {
    pub fn new() -> Self {
        Self {
            root: TempDir::new().unwrap(),
            pool: Pool::init(),
        }
    }

    /// Where an absolute path is here. Its parent exists.
    pub fn path(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Puts one of the files of `telewarp init` at `path`.
    pub fn give(&self, file: &str, path: &str) {
        fs::copy(self.pool.keys().join(file), self.path(path)).unwrap();
    }

    /// Starts both, and has a new tenant compute on the node, whose command passes through `wrap`.
    /// Returns the node's log.
    pub fn serves_a_team(
        &self,
        scheduler: &Launch,
        node: &Launch,
        wrap: fn(Command) -> Command,
    ) -> String {
        scheduler.check_names();
        node.check_names();
        let etcd = Etcd::start(1);
        let place = |pool: &str, key: &str, value: &str| match key {
            "http" => ANY_PORT.into(),
            "etcd" => etcd.endpoints().join(","),
            "advertise" => "127.0.0.1".into(),
            "pool" => pool.into(),
            _ if value.starts_with('/') => self.path(value).display().to_string(),
            _ => value.into(),
        };
        let mut command = scheduler.command(|key, value| place("", key, value));
        let scheduler = Server::start(command.args(["--listen", ANY_PORT]));

        let mut command = node.command(|key, value| place(&scheduler.address, key, value));
        command.args(["--listen", ANY_PORT, "--worker-ports", "0"]);
        command.env("TELEWARP_NODE_EMULATE", "1");
        let node = Server::start(&mut wrap(command));

        let admin = User {
            pool: scheduler.address.clone(),
            ..self.pool.admin()
        };
        let team = admin.add_tenant("team", &[]);
        team.call(&["doctor"]).success();
        node.process.signal(libc::SIGTERM);
        let finished = node.process.finish();
        finished.success();
        finished.stderr
    }
}

#[test]
#[should_panic(expected = "there is no variable TELEWARP_WORKER_PORTS")]
fn a_variable_outside_its_section_is_noticed() {
    let launch = Launch {
        arguments: vec!["node".into()],
        environment: [("TELEWARP_WORKER_PORTS".into(), "0".into())].into(),
    };
    launch.check_names();
}
