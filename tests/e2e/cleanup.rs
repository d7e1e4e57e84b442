//! What is left when a kernel faults or a client is killed.

use telewarp_tests::{Running, descendants, eventually, is_alive, program};

use crate::run;

/// A session of 256 MiB in which a shell runs `script`, with the probe as `$0`.
fn session(script: &str) -> Running {
    let mut command = run(&["--memory", "256M"], "sh");
    Running::start(command.args(["-c", script]).arg(program::probe()))
}

fn named(name: &str, under: &Running) -> Vec<u32> {
    let all = descendants(under.pid()).into_iter();
    all.filter(|(_, n)| n.starts_with(name))
        .map(|(pid, _)| pid)
        .collect()
}

#[test]
fn a_fault_ends_only_its_own_worker() {
    // The first probe holds on while the second faults, and then launches again.
    let session = session(r#"{ echo; "$0" fault >&2; echo; } | "$0" hold 1"#);
    let finished = session.finish();
    assert_eq!(finished.success(), "holding\n1\n2\n");
    assert!(
        finished.stderr.contains("CUDA_ERROR_ILLEGAL_ADDRESS"),
        "{finished:?}"
    );
}

#[test]
fn a_killed_process_gives_its_worker_and_memory_back() {
    let mut session =
        session(r#"exec 3<&0; "$0" hold 200 <&3; while read -r _; do "$0" free; done"#);
    assert_eq!(session.line(), "holding");
    let ([client], [worker]) = (
        &named("probe", &session)[..],
        &named("worker", &session)[..],
    ) else {
        panic!(
            "not one client and one worker: {:?}",
            descendants(session.pid())
        );
    };
    // SAFETY: the process is a descendant that was just seen alive, and waits for input.
    unsafe { libc::kill(*client as libc::pid_t, libc::SIGKILL) };
    eventually("the worker ended", || !is_alive(*worker));
    session.say("");
    assert_eq!(session.line(), "256");
}

#[test]
fn killing_run_leaves_no_process_even_in_mid_kernel() {
    let session = session(r#"exec "$0" spin"#);
    assert_eq!(session.line(), "spinning");
    assert_eq!(named("worker", &session).len(), 1);
    let processes = descendants(session.pid());
    session.signal(libc::SIGKILL);
    eventually("all ended", || {
        !processes.iter().any(|(pid, _)| is_alive(*pid))
    });
}

#[test]
fn run_returns_only_when_its_workers_are_gone() {
    let session = session(r#"exec "$0" spin"#);
    assert_eq!(session.line(), "spinning");
    let workers = named("worker", &session);
    session.signal(libc::SIGTERM);
    session.finish();
    assert_eq!(
        workers.into_iter().map(is_alive).collect::<Vec<_>>(),
        [false]
    );
}
