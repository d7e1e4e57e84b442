//! Starting and watching processes. Every wait is bounded, and nothing started outlives its test.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::paths::{installed, kept};

/// The longest that anything in a test may take. It guards against hangs, and measures nothing.
const PATIENCE: Duration = Duration::from_secs(180);

/// The installed `telewarp`, with none of the caller's settings and the tests' own cache.
pub fn telewarp() -> Command {
    let mut command = Command::new(installed("bin/telewarp"));
    for (name, _) in std::env::vars_os() {
        let is_in = |family| name.to_string_lossy().starts_with(family);
        let is_setting = ["TELEWARP_", "OTEL_", "TRACEPARENT"].into_iter().any(is_in);
        if is_setting && name != "TELEWARP_LLVM" {
            command.env_remove(name);
        }
    }
    // Cargo points this at its own build folders, where there is another libamdhip64.so.
    command.env_remove("LD_LIBRARY_PATH");
    command.env("TELEWARP_CACHE", kept("kernels"));
    // What a program sends must not depend on what earlier tests sent.
    command.env("TELEWARP_UPLOAD_CACHE", "0");
    command.env("TELEWARP_CONFIG", "/dev/null");
    command
}

/// Waits until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Every process below `pid`, with its name.
pub fn descendants(pid: u32) -> Vec<(u32, String)> {
    let entries = std::fs::read_dir("/proc").expect("/proc is mounted");
    let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let children = pids.filter_map(|child| {
        let (name, _, parent) = status(child)?;
        (parent == pid).then_some((child, name))
    });
    let with_theirs = |child: (u32, String)| [descendants(child.0), vec![child]].concat();
    children.flat_map(with_theirs).collect()
}

/// Whether a process exists and is more than a zombie.
pub fn is_alive(pid: u32) -> bool {
    status(pid).is_some_and(|(_, state, _)| state != "Z")
}

/// A process's name, state and parent.
fn status(pid: u32) -> Option<(String, String, u32)> {
    let line = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, rest) = line.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_whitespace();
    Some((
        name.into(),
        fields.next()?.into(),
        fields.next()?.parse().ok()?,
    ))
}

/// A process under a test's control, which is killed when this is dropped.
pub struct Running {
    child: Child,
    lines: Receiver<String>,
    errors: Arc<Mutex<Vec<u8>>>,
    error_reader: Option<JoinHandle<()>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = (command.stderr(Stdio::piped()).spawn()).expect("the program starts");
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|l| sender.send(l))
        });
        let errors = Arc::<Mutex<Vec<u8>>>::default();
        let (mut source, sink) = (child.stderr.take().expect("it is piped"), errors.clone());
        let error_reader = thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = source.read(&mut chunk) {
                sink.lock()
                    .expect("no holder panics")
                    .extend(&chunk[..count]);
            }
        });
        Self {
            child,
            lines,
            errors,
            error_reader: Some(error_reader),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its next line of output.
    #[track_caller]
    pub fn line(&self) -> String {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => line,
            Err(error) => panic!("no line came ({error}); standard error:\n{}", self.stderr()),
        }
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.errors.lock().expect("no holder panics")).into()
    }

    /// Writes a line to its input.
    pub fn say(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("it is piped");
        writeln!(input, "{line}").expect("it reads its input");
    }

    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: the process is ours and has not been reaped, so the id is still its own.
        unsafe { libc::kill(self.pid() as libc::pid_t, signal) };
    }

    /// Closes its input, and waits for it to end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let mut status = None;
        eventually("the process ended", || {
            status = self.child.try_wait().expect("it is our child");
            status.is_some()
        });
        let error_reader = self.error_reader.take().expect("it is taken once");
        eventually("its children ended", || error_reader.is_finished());
        let lines = std::iter::from_fn(|| self.lines.recv_timeout(PATIENCE).ok());
        Finished {
            status: status.expect("it has ended"),
            stdout: lines.map(|line| line + "\n").collect(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

/// What a process left.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Runs `command` to its end, with no input.
    #[track_caller]
    pub fn from(command: &mut Command) -> Self {
        Running::start(command).finish()
    }

    /// Its output. It must have succeeded.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert!(
            self.status.success(),
            "{}\n{}{}",
            self.status,
            self.stdout,
            self.stderr
        );
        &self.stdout
    }

    /// Checks that it failed, and that standard error has each of `words`.
    #[track_caller]
    pub fn failure(&self, words: &[&str]) -> &Self {
        assert!(
            !self.status.success(),
            "it succeeded:\n{}{}",
            self.stdout,
            self.stderr
        );
        for word in words {
            assert!(
                self.stderr.contains(word),
                "{word:?} is not in:\n{}",
                self.stderr
            );
        }
        self
    }
}
