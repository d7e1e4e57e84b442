//! Settings from files, the environment and the command line.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use telewarp_tests::pool::{Pool, Server};
use telewarp_tests::{Finished, program, telewarp};
use tempfile::TempDir;

fn write(folder: &TempDir, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path
}

#[test]
fn flags_beat_variables_which_beat_files() {
    let folder = TempDir::new().unwrap();
    write(&folder, "telewarp/config.toml", "[run]\nmemory = '1M'\n");
    let named = write(&folder, "named.toml", "[run]\nmemory = '2M'\n");
    let typed = write(&folder, "typed.toml", "[run]\nmemory = '3M'\n");
    let memory = |options: &[&str], file: &str, variable: &str| {
        let mut command = crate::run(options, program::probe());
        command.arg("devices").env("XDG_CONFIG_HOME", folder.path());
        command
            .env("TELEWARP_CONFIG", file)
            .env("TELEWARP_RUN_MEMORY", variable);
        Finished::from(&mut command)
            .success()
            .trim()
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned()
    };
    let (named, typed) = (named.to_str().unwrap(), typed.to_str().unwrap());
    assert_eq!(memory(&[], "", ""), "1");
    assert_eq!(memory(&[], named, ""), "2");
    assert_eq!(memory(&["--config", typed], named, ""), "3");
    assert_eq!(memory(&["--config", typed], named, " 4M\r"), "4");
    assert_eq!(memory(&["--memory", "5M"], named, "4M"), "5");
}

#[test]
fn one_file_as_windows_saves_it_serves_every_command() {
    let (pool, folder) = (Pool::init(), TempDir::new().unwrap());
    let admin = pool.admin().token;
    write(&folder, "token", format!("\u{feff}{admin} \r\n"));
    let sections = format!(
        "[scheduler]\nkeys = {:?}\nlisten = '127.0.0.1:0'\netcd = ['127.0.0.1:1']\n\
         [ node ] \n\tname = ' a '\nemulate = 2\nlisten = '127.0.0.1:0'\nworker_ports = '0'\n\
         label = ['zone=east', 'rack = 4']\n[run]\ngpus = 2\nspread = true\n",
        pool.keys()
    );
    let command = |text: &str, arguments: &[&str]| {
        let file = write(
            &folder,
            "config.toml",
            format!("\u{feff}{text}").replace('\n', " \r\n"),
        );
        let mut command = telewarp();
        command.arg("--config").arg(file).args(arguments);
        command
    };
    let scheduler = Server::start(&mut command(&sections, &["scheduler", "--in-memory"]));
    let address = &scheduler.address;
    let text = format!("version = 1\npool = ['{address}']\ntoken-file = 'token'\n{sections}");
    let _node = Server::start(&mut command(&text, &["node"]));

    let status = Finished::from(&mut command(&text, &["status", "--json"]));
    let status: serde_json::Value = serde_json::from_str(status.success()).unwrap();
    assert_eq!(status["nodes"][0]["name"], "a");
    assert_eq!(
        status["nodes"][0]["labels"],
        json!({"zone": "east", "rack": "4"})
    );
    let mut run = command(&text, &["run"]);
    let devices = Finished::from(run.arg(program::probe()).arg("devices"));
    assert_eq!(
        (devices.success().lines().count(), &*devices.stderr),
        (2, "")
    );

    // A token in the environment beats a token file in the file, and loses to a typed one.
    let added = Finished::from(&mut command(&text, &["tenant", "add", "team"]));
    let mut list = command(&text, &["tenant", "list"]);
    Finished::from(list.env("TELEWARP_TOKEN", added.success())).failure(&["admin"]);
    let listed = Finished::from(list.arg("--token-file").arg(folder.path().join("token")));
    assert!(listed.success().contains("team"));
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line() {
    let folder = TempDir::new().unwrap();
    for (text, words) in [
        (
            "\npol = 'a'",
            ":2: unknown key `pol`; the nearest known key is `pool`",
        ),
        (
            "[node]\n\nworker-port = '0'",
            ":3: unknown key `worker-port` in [node]; the nearest known key is `worker-ports`",
        ),
        (
            "[nod]\nname = 'a'",
            ":1: unknown key `nod`; the nearest known key is `node`",
        ),
        ("emulate = 1", "`emulate`, in [node]"),
        ("[run]\npool = 'a'", "`pool`, before the first section"),
        ("[run]\ngpus = 'two'", ":2: `gpus` must be a whole number"),
        ("[run]\nwait = 1", ":2: `wait` must be true or false"),
        ("[run]\ngpus = 0", ":2: invalid value for `gpus`"),
        ("[node]\nlisten = 'here'", ":2: invalid value for `listen`"),
        ("pool = ''", ":1: `pool` is empty"),
        ("colour = 1\nversion = 2", ":2: the file is of version 2"),
        ("token = 'tw1_secret'\ntoken-file = 't'", ":2) are both set"),
        ("\ntoken = tw1_secret", ":2: not valid TOML"),
    ] {
        let file = write(&folder, "bad.toml", text);
        let finished = Finished::from(telewarp().arg("status").env("TELEWARP_CONFIG", &file));
        finished.failure(&[file.to_str().unwrap(), words]);
        assert!(!finished.stderr.contains("secret"), "{}", finished.stderr);
    }
}

#[test]
fn other_mistakes_name_their_source() {
    let mut command = crate::run(&[], "true");
    let finished = Finished::from(command.env("TELEWARP_RUN_COMPUTE", "0"));
    finished.failure(&["TELEWARP_RUN_COMPUTE", "1 to 100"]);
    assert_eq!(finished.status.code(), Some(125));
    for (arguments, words) in [
        (
            &["status", "--config", "absent.toml"][..],
            "cannot read absent.toml",
        ),
        (&["status", "--config", "/dev/zero"], "over 1048576 bytes"),
        (
            &["status", "--pool", "127.0.0.1:1", "--token-file", "absent"],
            "cannot read absent",
        ),
        (&["tenant", "list", "--token", "t"], "TELEWARP_TOKEN"),
        (
            &["scheduler", "--etcd-password", "p"],
            "TELEWARP_SCHEDULER_ETCD_PASSWORD",
        ),
    ] {
        Finished::from(telewarp().args(arguments)).failure(&[words]);
    }
}
