//! The network between a program and its pool loses packets, reorders them, and is cut.

use std::thread::sleep;
use std::time::{Duration, Instant};

use telewarp_tests::pool::{Pool, Server, User};
use telewarp_tests::{Running, descendants, eventually, program};

use crate::cluster::{column, status_when};
use crate::network::{Faults, Network, POOL_HOST, Way};

/// A pool of one node on its own machine.
struct Remote {
    node: Server,
    _scheduler: Server,
    admin: User,
    _keys: Pool,
}

impl Remote {
    fn start(network: &Network, node_options: &[&str]) -> Self {
        let (keys, listen) = (Pool::init(), format!("{POOL_HOST}:0"));
        let scheduler = network.at_pool(|| keys.scheduler_at(&listen, &["--in-memory"]));
        let [admin, joiner] = [keys.admin(), keys.joiner()].map(|user| User {
            pool: scheduler.address.clone(),
            ..user
        });
        let mut node = joiner.command(&["node", "--name", "far", "--emulate", "1"]);
        Self {
            node: network.at_pool(|| Server::start(node.args(node_options))),
            _scheduler: scheduler,
            admin,
            _keys: keys,
        }
    }

    /// Starts `checksum.c` on the client's machine, and waits for its first round.
    fn checksum(&self, network: &Network, options: &[&str]) -> Checksum {
        let mut command = self.admin.run(options, checksum_program());
        let mut checksum = Checksum::new(network.at_client(|| Running::start(&mut command)));
        checksum.next_round();
        checksum
    }

    /// Waits until the pool has no session, and the node no process.
    fn is_freed(&self, network: &Network) {
        let admin = &self.admin;
        network.at_pool(|| {
            status_when(admin, "the session had ended", |status| {
                column(&status["sessions"], "id").is_empty()
            })
        });
        eventually("the workers were gone", || {
            descendants(self.node.process.pid()).is_empty()
        });
    }
}

fn checksum_program() -> std::path::PathBuf {
    program::cc(&program::named("checksum.c"), &[])
}

/// A running `checksum.c`.
struct Checksum {
    process: Running,
    rounds: u32,
}

impl Checksum {
    fn new(process: Running) -> Self {
        Self { process, rounds: 0 }
    }

    #[track_caller]
    fn next_round(&mut self) {
        self.rounds += 1;
        let (line, errors) = (self.process.line(), self.process.stderr());
        assert_eq!(line, self.rounds.to_string(), "{errors}");
    }

    /// Reads on to the first line that is not a round's number.
    fn next_word(&self) -> String {
        let mut lines = std::iter::repeat_with(|| self.process.line());
        lines.find(|line| line.parse::<u32>().is_err()).unwrap()
    }

    #[track_caller]
    fn ends_right(self) {
        let finished = self.process.finish();
        assert_eq!(finished.success().lines().last(), Some("right"));
    }
}

#[test]
fn a_checksum_survives_loss_reordering_new_addresses_and_twenty_cuts() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let faults = Faults {
        seed,
        loss: 0.02,
        reordering: 0.02,
    };
    Network::test(faults, |mut network| {
        let remote = Remote::start(&network, &[]);
        let mut checksum = remote.checksum(&network, &[]);
        let mut random = fastrand::Rng::with_seed(seed);
        for cut in 0..20 {
            match cut % 3 {
                0 => network.relay.cut_in_copy(Way::ToPool, random.u32(20..400)),
                1 => network
                    .relay
                    .cut_in_copy(Way::ToClient, random.u32(20..400)),
                _ => {
                    sleep(Duration::from_millis(random.u64(..200)));
                    network.relay.cut();
                }
            }
            let cut_off = network.relay.tally().cut_off;
            // One is longer than a connection to a scheduler lasts.
            let milliseconds = if cut == 9 { 8000 } else { random.u64(20..400) };
            sleep(Duration::from_millis(milliseconds));
            eventually("the cut was felt", || {
                network.relay.tally().cut_off > cut_off
            });
            if cut == 9 {
                network.change_client_address();
            }
            network.relay.mend();
            checksum.next_round();
            if cut == 14 {
                network.change_client_address();
            }
        }
        checksum.ends_right();
        let tally = network.relay.tally();
        assert!(
            tally.lost.min(tally.reordered) > tally.passed / 100,
            "{tally:?}"
        );
        remote.is_freed(&network);
    });
}

/// Cuts the link for good, under a program that is to give up after 2 s.
fn outlast(node_options: &[&str], run_options: &[&str]) {
    Network::test(Faults::default(), |network| {
        let remote = Remote::start(&network, node_options);
        let checksum = remote.checksum(&network, run_options);
        let since = Instant::now();
        network.relay.cut_in_copy(Way::ToPool, 50);
        let errors = [checksum.next_word(), checksum.next_word()];
        assert!(since.elapsed() > Duration::from_secs(2));
        assert!(
            errors[0].starts_with("CUDA_ERROR_") && errors[0] == errors[1],
            "{errors:?}"
        );
        remote.is_freed(&network);
        assert!(
            since.elapsed() < Duration::from_secs(40),
            "the default applied"
        );
        let finished = checksum.process.finish();
        assert_eq!(finished.status.code(), Some(1));
        let explanations = finished
            .stderr
            .lines()
            .filter(|line| line.contains("--outage"));
        assert_eq!(explanations.count(), 1, "{}", finished.stderr);

        network.relay.mend();
        remote.checksum(&network, &[]).ends_right();
    });
}

#[test]
fn a_cut_past_the_programs_limit_is_a_sticky_error_and_frees_the_node() {
    outlast(&[], &["--outage", "2s"]);
}

#[test]
fn a_nodes_limit_overrides_the_programs() {
    outlast(&["--max-outage", "2s"], &["--outage", "1h"]);
}

#[test]
fn a_process_that_starts_during_a_cut_waits_for_the_network() {
    Network::test(Faults::default(), |network| {
        let remote = Remote::start(&network, &[]);
        let mut command = remote.admin.run(&[], "sh");
        command.args(["-c", r#"echo placed; read _; exec "$0""#]);
        let mut process = network.at_client(|| Running::start(command.arg(checksum_program())));
        assert_eq!(process.line(), "placed");
        network.relay.cut();
        process.say("");
        // Longer than one attempt to connect.
        sleep(Duration::from_secs(4));
        network.relay.mend();
        let mut checksum = Checksum::new(process);
        checksum.next_round();
        checksum.ends_right();
    });
}

#[test]
fn a_killed_process_is_not_taken_for_a_cut() {
    Network::test(Faults::default(), |network| {
        let remote = Remote::start(&network, &[]);
        // Waiting this out would outlast the test's patience.
        let patient = ["--outage", "1h"];
        drop(remote.checksum(&network, &patient));
        remote.is_freed(&network);

        let checksum = remote.checksum(&network, &patient);
        drop(remote.node);
        let error = checksum.next_word();
        assert!(error.starts_with("CUDA_ERROR_"), "{error}");
    });
}

#[test]
#[ignore = "it takes over a minute"]
fn the_default_limit_covers_a_cut_of_sixty_seconds() {
    Network::test(Faults::default(), |mut network| {
        let remote = Remote::start(&network, &[]);
        let checksum = remote.checksum(&network, &[]);
        network.relay.cut_in_copy(Way::ToPool, 100);
        sleep(Duration::from_secs(60));
        network.change_client_address();
        network.relay.mend();
        // Whatever the cut has doomed would time out by now.
        sleep(Duration::from_secs(8));
        checksum.ends_right();
    });
}
