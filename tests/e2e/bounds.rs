//! Neither side's memory grows with a program's demands, and a node serves many at once.

use telewarp_tests::load::{MEMORY_BOUND, Site, finish_sessions};
use tempfile::TempDir;

fn site() -> Site {
    Site::start(|pool| pool.node_command("only"))
}

fn assert_copy_is_not_buffered(site: &Site) {
    let growth = site.growth("copy", 3 * MEMORY_BOUND);
    assert_eq!(growth.report, "right");
    assert!(growth.client.max(growth.node) < MEMORY_BOUND, "{growth:?}");
}

#[test]
fn a_large_copy_is_not_buffered() {
    assert_copy_is_not_buffered(&site());
}

#[test]
fn a_large_copy_into_the_upload_cache_is_not_buffered() {
    let cache = TempDir::new().unwrap();
    let site = Site::start(|pool| {
        let mut node = pool.node_command("only");
        node.env_remove("TELEWARP_UPLOAD_CACHE");
        node.env("TELEWARP_CACHE", cache.path());
        node
    });
    assert_copy_is_not_buffered(&site);
}

#[test]
fn a_program_that_outruns_its_device_is_slowed_down() {
    const LAUNCHES: u64 = 3_000_000;
    let growth = site().growth("queue", LAUNCHES);
    let queued_while_held: u64 = growth.report.parse().unwrap();
    assert!((1000..LAUNCHES).contains(&queued_while_held), "{growth:?}");
    assert!(growth.client.max(growth.node) < MEMORY_BOUND, "{growth:?}");
}

#[test]
fn one_node_serves_a_hundred_sessions_at_once() {
    let site = site();
    let sessions = site.open_sessions(100);
    let status = site.user.status();
    assert_eq!(status["sessions"].as_array().unwrap().len(), 100);
    finish_sessions(sessions);
}
