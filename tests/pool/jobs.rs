//! Jobs, which several `telewarp run` join by name.

use std::collections::BTreeSet;

use serde_json::json;
use telewarp_tests::pool::{Up, User};
use telewarp_tests::program::{cc, named, probe};
use telewarp_tests::{Finished, Running, eventually};

use crate::cluster::{Cluster, Counter, column, status_when};

/// Prints a member's number and its devices, and ends when its input does.
fn member(user: &User, options: &[&str]) -> Running {
    let script = r#"echo "$TELEWARP_MEMBER/$TELEWARP_MEMBERS" $("$0" devices | cut -c-32); cat"#;
    Running::start(user.run(options, "sh").args(["-c", script]).arg(probe()))
}

/// A member's number, and its devices' UUIDs.
fn view(member: &Running) -> (String, Vec<String>) {
    let line = member.line();
    let mut words = line.split(' ').map(String::from);
    (words.next().unwrap(), words.collect())
}

#[track_caller]
fn refused(user: &User, options: &[&str], words: &str) {
    let finished = Finished::from(&mut user.run(options, "true"));
    assert_eq!(finished.failure(&[words]).status.code(), Some(125));
}

#[test]
fn members_wait_together_at_any_scheduler_and_each_gets_its_own_gpu() {
    let cluster = Cluster::start();
    let blocker = cluster.beta.hold(&[]);
    let job = ["--job=train", "--members=3"];
    refused(&cluster.alpha, &job, "no room now");
    let queue = |index: usize, more: &[&str]| {
        let user = User {
            pool: cluster.admin_at_each_scheduler().remove(index % 2).pool,
            token: cluster.alpha.token.clone(),
        };
        let running = member(&user, &[&job, more].concat());
        eventually("it was queued", || running.stderr().contains("position 1"));
        running
    };
    // The one that queued the job leaves, and the job keeps waiting.
    let first = queue(0, &["--wait"]);
    let members = [queue(1, &["--wait"]), queue(2, &[]), queue(3, &[])];
    refused(&cluster.alpha, &["--job=train"], "`--gpus 1 --members 3`");
    let status = cluster.alpha.status();
    assert_eq!(column(&status["queue"], "gpus"), [3]);
    drop(first);
    status_when(&cluster.alpha, "the first had left the queue", |now| {
        now["queue"][0]["id"] != status["queue"][0]["id"]
    });

    blocker.finish().success();
    let (numbers, devices): (BTreeSet<_>, Vec<_>) = members.iter().map(view).unzip();
    assert_eq!(Vec::from_iter(numbers), ["0/3", "1/3", "2/3"]);
    assert!(devices.iter().all(|own| own.len() == 1));
    assert_eq!(BTreeSet::from_iter(devices).len(), 3);
    let status = cluster.alpha.status();
    let shown = json!({"name": "train", "members": 3, "arrived": 3});
    assert_eq!(column(&status["sessions"], "job"), [&shown]);
    assert_eq!(status["queue"], json!([]));
    refused(&cluster.alpha, &job, "all of its 3 members");
    // The name means nothing to another tenant, which is left to find GPUs of its own.
    refused(&cluster.beta, &job, "no room now");

    for member in members {
        member.finish().success();
    }
    status_when(&cluster.admin, "the GPUs were free", |status| {
        status["sessions"] == json!([])
    });
}

#[test]
fn a_job_without_numbered_members_shares_its_gpus_and_outlives_its_first() {
    let pool = Up::start(2, 1);
    let job = ["--job=shared", "--gpus=2"];
    let (first, second) = (member(&pool.admin, &job), member(&pool.admin, &job));
    let seen = view(&first);
    assert_eq!((seen.0.as_str(), seen.1.len()), ("/", 2));
    assert_eq!(view(&second), seen);
    let mut survivor = Counter::start(&pool.admin, &job);
    first.finish().success();
    second.finish().success();
    survivor.counts();
    assert!(pool.admin.call(&["status"]).success().contains("shared"));
    survivor.process.finish().success();
    assert_eq!(pool.admin.status()["sessions"], json!([]));
    // The name is free again, for a job of any size.
    Finished::from(&mut pool.admin.run(&["--job=shared"], "true")).success();
}

#[test]
fn a_member_that_dies_takes_only_its_workers_and_can_be_replaced() {
    let pool = Up::start(1, 2);
    let job = |member| ["--job=j", "--members=2", "--member", member];
    let workers = || {
        let all = telewarp_tests::descendants(pool.process.pid());
        all.iter()
            .filter(|(_, name)| name.contains("worker"))
            .count()
    };
    let victim = Counter::start(&pool.admin, &job("1"));
    let mut survivor = Counter::start(&pool.admin, &job("0"));
    assert_eq!(workers(), 2);
    refused(&pool.admin, &job("1"), "member 1 of the job is running");
    victim.process.signal(libc::SIGKILL);
    eventually("its place was free", || {
        let replacement = Finished::from(&mut pool.admin.run(&job("1"), "true"));
        replacement.status.success()
    });
    assert_eq!(workers(), 1);
    survivor.counts();
    survivor.process.finish().success();
    assert_eq!(pool.admin.status()["sessions"], json!([]));
}

#[test]
fn members_that_come_one_after_another_each_see_their_own_in_nvml() {
    // It expects three devices, the same in CUDA and NVML. The last member's are on both nodes.
    let program = cc(&named("nvml.c"), &["-lnvidia-ml"]);
    let pool = Up::start(2, 5);
    for arrived in 1..=3 {
        let job = ["--job=j", "--members=3", "--gpus=3"];
        Finished::from(&mut pool.admin.run(&job, &program)).success();
        let counted = pool.admin.status()["sessions"][0]["job"]["arrived"].as_u64();
        assert_eq!(counted, (arrived < 3).then_some(arrived));
    }
}

#[test]
fn bad_requests_for_jobs_are_told_why() {
    let pool = Up::start(1, 2);
    let cases: [(&[&str], _); 6] = [
        (&["--members=2"], "need --job"),
        (&["--job=j", "--member=0"], "needs --members"),
        (&["--job=j", "--members=2", "--member=2"], "from 0 to 1"),
        (&["--job=a/b"], "a job's name"),
        (&["--job=j", "--members=3"], "never fit"),
        (&["--job=j", "--members=70000", "--gpus=70000"], "more GPUs"),
    ];
    for (options, words) in cases {
        refused(&pool.admin, options, words);
    }
    assert_eq!(pool.admin.status()["sessions"], json!([]));
    let mut alone = telewarp_tests::telewarp();
    Finished::from(alone.args(["run", "--job=j", "--", "true"])).failure(&["needs a pool"]);
}
