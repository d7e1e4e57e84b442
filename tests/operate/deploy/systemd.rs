//! The units in `infra/systemd`.

use std::fs;
use std::process::Command;

use telewarp_tests::Finished;
use telewarp_tests::paths::{installed, tool};
use telewarp_tests::pool::Pool;
use tempfile::TempDir;

use super::launch::{Launch, Site};
use super::read;

const CREDENTIALS: &str = "/run/credentials";

/// The values of `key` in a service's unit.
fn values(service: &str, key: &str) -> Vec<String> {
    let unit = read(&format!("infra/systemd/telewarp-{service}.service"));
    let values = (unit.lines()).filter_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    values.map(Into::into).collect()
}

/// What the unit starts, with `settings` as its environment file.
pub fn launch(service: &str, settings: &str) -> Launch {
    let start = values(service, "ExecStart").concat();
    let start = start.replace(" ${CREDENTIALS_DIRECTORY}", &format!("={CREDENTIALS}"));
    let defaults = values(service, "Environment");
    let lines = defaults.iter().map(String::as_str).chain(settings.lines());
    let pairs = (lines.filter(|line| !line.starts_with('#'))).filter_map(|l| l.split_once('='));
    Launch {
        arguments: start.split(' ').skip(1).map(Into::into).collect(),
        environment: pairs.map(|(k, v)| (k.into(), v.into())).collect(),
    }
}

/// Leaves root only the unit's capabilities. Other users have none to lose.
fn bounded(command: Command) -> Command {
    // SAFETY: the call has no arguments and cannot fail.
    if unsafe { libc::geteuid() } != 0 {
        return command;
    }
    let kept = values("node", "CapabilityBoundingSet").concat();
    let kept = kept.to_lowercase().replace("cap_", ",+").replace(' ', "");
    let mut bounded = Command::new("setpriv");
    bounded.args(["--no-new-privs", "--inh-caps=-all"]);
    bounded.arg(format!("--bounding-set=-all{kept}"));
    bounded.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => bounded.env(name, value),
            None => bounded.env_remove(name),
        };
    }
    bounded
}

#[test]
fn systemd_accepts_the_units_and_finds_them_confined() {
    let folder = TempDir::new().unwrap();
    let program = installed("bin/telewarp").display().to_string();
    // The most exposure allowed, in tenths of systemd's scale.
    for (service, exposure) in [("scheduler", 15), ("node", 45)] {
        let name = format!("telewarp-{service}.service");
        let (unit, text) = (
            folder.path().join(&name),
            read(&format!("infra/systemd/{name}")),
        );
        fs::write(&unit, text.replace("/usr/bin/telewarp", &program)).unwrap();
        let analyze = |arguments: &[&str]| {
            let mut command = Command::new(tool("systemd/bin/systemd-analyze"));
            Finished::from(command.args(arguments).arg(&unit))
        };
        let verified = analyze(&["verify", "--man=no"]);
        verified.success();
        // A key that it does not know is only a warning.
        assert!(!verified.stderr.contains(&name), "{}", verified.stderr);
        let threshold = format!("--threshold={exposure}");
        analyze(&["security", "--offline=true", &threshold]).success();
    }
}

#[test]
fn the_settings_in_comments_exist() {
    for service in ["scheduler", "node"] {
        let settings = read(&format!("infra/systemd/{service}.env"));
        launch(service, &settings.replace("#TELEWARP_", "TELEWARP_")).check_names();
    }
}

#[test]
fn the_units_commands_serve_a_team() {
    let site = Site::new();
    for credential in values("scheduler", "LoadCredential") {
        let (name, path) = credential.split_once(':').unwrap();
        let file = path.strip_prefix("/etc/telewarp/keys/").unwrap();
        site.give(file, &format!("{CREDENTIALS}/{name}"));
    }
    site.give("join.token", "/etc/telewarp/join.token");
    let scheduler = launch("scheduler", &read("infra/systemd/scheduler.env"));
    let settings = read("infra/systemd/node.env").replace("#TELEWARP_POOL", "TELEWARP_POOL");
    let log = site.serves_a_team(&scheduler, &launch("node", &settings), bounded);

    // A node that lacks a capability still works, but confines its workers less.
    let mut pool = Pool::init();
    let _scheduler = pool.scheduler(&["--in-memory"]);
    let unbounded = pool.node("unbounded", 1, &[]).process;
    unbounded.signal(libc::SIGTERM);
    assert_eq!(gaps(&log), gaps(&unbounded.finish().stderr));
}

/// What a node's log says that it cannot confine.
fn gaps(log: &str) -> Option<&str> {
    log.split_once("confined only in part")?.1.lines().next()
}
