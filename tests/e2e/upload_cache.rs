//! What a node's upload cache saves, in counts. The program checks every byte that arrives.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use telewarp_tests::pool::{Pool, Server, User};
use telewarp_tests::{Finished, program};
use tempfile::TempDir;

/// A pool with one tenant, whose nodes keep their caches in one fresh folder.
struct Site {
    pool: Pool,
    tenant: User,
    folder: TempDir,
    _scheduler: Server,
}

/// What one run cost.
struct Cost {
    /// The bytes sent, as a percentage of those uploaded.
    percent: u64,
    round_trips: u64,
}

impl Site {
    fn start() -> Self {
        let mut pool = Pool::init();
        Self {
            _scheduler: pool.scheduler(&["--in-memory"]),
            tenant: pool.admin().add_tenant("a", &[]),
            folder: TempDir::new().unwrap(),
            pool,
        }
    }

    fn node(&self, size: &str) -> Server {
        let mut node = self.pool.node_command("node");
        node.args(["--emulate", "1", "--upload-cache", size]);
        Server::start(node.env("TELEWARP_CACHE", self.folder.path()))
    }

    fn run_as(&self, user: &User, what: &str, number: &str) -> Cost {
        cost(user.command(&["run"]), [what, number])
    }

    fn run(&self, what: &str, number: &str) -> Cost {
        self.run_as(&self.tenant, what, number)
    }

    fn files(&self) -> Vec<PathBuf> {
        let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten();
        let tenants = list(self.folder.path().join("uploads-v1"));
        let files = tenants.flat_map(|tenant| list(tenant.unwrap().path()));
        files.map(|file| file.unwrap().path()).collect()
    }
}

/// Has a `telewarp run` start the program.
fn cost(mut run: Command, arguments: [&str; 2]) -> Cost {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("stats.json");
    let program = program::cc(&program::named("uploads.c"), &[]);
    run.arg("--stats").arg(&file).arg("--").arg(program);
    let finished = Finished::from(run.args(arguments));
    let uploaded: u64 = finished.success().trim().parse().unwrap();
    let stats: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    Cost {
        percent: 100 * stats["bytes_sent"].as_u64().unwrap() / uploaded,
        round_trips: stats["round_trips"].as_u64().unwrap(),
    }
}

fn stop(node: Server) {
    node.process.signal(libc::SIGTERM);
    node.process.finish().success();
}

#[test]
fn a_second_load_sends_almost_nothing_unless_it_is_another_tenants_or_the_cache_is_off() {
    let site = Site::start();
    let node = site.node("1GiB");
    let first = site.run("model", "1");
    assert_eq!(first.percent, 100);
    stop(node);

    let node = site.node("1GiB");
    let second = site.run("model", "1");
    assert_eq!((second.percent, second.round_trips), (0, first.round_trips));
    let other = site.pool.admin().add_tenant("b", &[]);
    assert_eq!(site.run_as(&other, "model", "1").percent, 100);
    stop(node);

    let _node = site.node("0");
    let plain = site.run("model", "1");
    // The cache costs the module one round trip, and the tensors none.
    assert_eq!(
        (plain.percent, plain.round_trips + 1),
        (100, first.round_trips)
    );
}

#[test]
fn damaged_files_and_data_that_only_looks_known_are_sent_again() {
    let site = Site::start();
    let _node = site.node("1GiB");
    site.run("model", "1");
    for (index, file) in site.files().iter().enumerate() {
        let mut bytes = fs::read(file).unwrap();
        match index % 3 {
            0 => bytes[1000] ^= 1,
            1 => bytes.truncate(1000),
            _ => bytes.clear(),
        }
        fs::write(file, bytes).unwrap();
    }
    assert_eq!(site.run("model", "1").percent, 100);
    assert_eq!(site.run("model", "1").percent, 0);
    assert!(site.run("model", "2").percent > 50);
    assert_eq!(site.run("model", "2").percent, 0);
}

#[test]
fn kept_found_and_missed_parts_all_keep_their_place_in_a_stream() {
    let site = Site::start();
    let _node = site.node("1GiB");
    for what in ["held", "threads"] {
        let [kept, found, missed] = ["1", "1", "2"].map(|seed| site.run(what, seed).percent);
        assert_eq!(kept, 100, "{what}");
        assert!(found < missed, "{what}: {found} and {missed}");
    }
}

#[test]
fn batches_gain_no_round_trips_and_do_not_fill_the_cache() {
    let site = Site::start();
    let _node = site.node("1GiB");
    let (few, many) = (site.run("batches", "2"), site.run("batches", "30"));
    assert_eq!(few.round_trips, many.round_trips);
    assert_eq!(site.files().len(), 2, "one from each run");
}

#[test]
fn a_small_cache_stays_within_its_bound_and_still_hits() {
    let site = Site::start();
    let _node = site.node("8MiB");
    for seed in ["1", "2"] {
        site.run("model", seed);
        let sizes = site
            .files()
            .into_iter()
            .map(|f| f.metadata().unwrap().len());
        assert!((5 << 20..=8 << 20).contains(&sizes.sum::<u64>()));
    }
    assert!((40..70).contains(&site.run("model", "2").percent));
}

#[test]
fn a_private_pool_has_a_cache_unless_told_otherwise() {
    let folder = TempDir::new().unwrap();
    let percent = |options: &[&str]| {
        let mut run = telewarp_tests::telewarp();
        run.env_remove("TELEWARP_UPLOAD_CACHE")
            .env("TELEWARP_CACHE", folder.path());
        run.arg("run").args(options);
        cost(run, ["model", "1"]).percent
    };
    assert_eq!(
        [&[][..], &[], &["--upload-cache", "0"]].map(percent),
        [100, 0, 100]
    );
}
