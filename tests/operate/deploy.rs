//! The deployment files in `infra`, and the manual.
//!
//! No service manager or container runtime is started. Each file is checked by its own tool, and the
//! commands that it would run are then run here, against real etcd and the emulator.

mod cloud_init;
mod compose;
mod helm;
mod launch;
mod manual;
mod systemd;

use std::fs;

use telewarp_tests::paths::source;

fn read(name: &str) -> String {
    fs::read_to_string(source(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}
