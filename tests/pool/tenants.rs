//! Tenants at work in a healthy pool.

use std::path::Path;

use serde_json::json;
use telewarp_tests::Running;
use telewarp_tests::pool::User;
use telewarp_tests::program::{Toolkit, cc, named, nvcc};

use crate::cluster::{Cluster, column, status_when};

/// Opens a session, in which `program` starts after a line of input.
fn ready(user: &User, gpus: &str, program: &Path) -> Running {
    let mut command = user.run(&["--gpus", gpus], "sh");
    command.args(["-c", r#"echo ready && read -r _ && exec "$0""#]);
    let running = Running::start(command.arg(program));
    assert_eq!(running.line(), "ready");
    running
}

#[test]
fn two_tenants_run_at_once_and_one_spans_two_nodes() {
    // Among its cases are copies and events between the first device and the last.
    let spanning = cc(&named("driver_memory.c"), &[]);
    let single = nvcc(Toolkit::Cuda13, &named("first_light.cu"), &[]);
    let cluster = Cluster::start();
    let through = |user: &User, scheduler: usize| User {
        pool: cluster.admin_at_each_scheduler().remove(scheduler).pool,
        token: user.token.clone(),
    };
    let mut programs = [
        ready(&through(&cluster.alpha, 0), "2", &spanning),
        ready(&through(&cluster.beta, 1), "1", &single),
    ];

    let status = cluster.admin.status();
    assert_eq!(column(&status["nodes"], "sessions"), [1, 1, 1]);
    let sessions = status["sessions"].as_array().unwrap().iter();
    let spans = sessions.map(|s| (s["tenant"].as_str(), s["nodes"].as_array().map(Vec::len)));
    let mut spans: Vec<_> = spans.collect();
    spans.sort();
    assert_eq!(spans, [(Some("alpha"), Some(2)), (Some("beta"), Some(1))]);
    let own = cluster.beta.status();
    assert_eq!(column(&own["sessions"], "tenant"), ["beta"]);
    for secret in ["west-", "east-", "127.0.0.1"] {
        assert!(!own.to_string().contains(secret), "{own}");
    }

    programs.iter_mut().for_each(|program| program.say(""));
    for finished in programs.map(Running::finish) {
        let output = finished.success();
        assert!(output.ends_with(" passed, 0 failed\n"), "{output}");
        assert!(!output.ends_with("\n0 passed, 0 failed\n"), "{output}");
    }
    let freed = status_when(&cluster.admin, "the GPUs were free", |status| {
        status["sessions"] == json!([])
    });
    assert_eq!(column(&freed["nodes"], "sessions"), [0, 0, 0]);
}
