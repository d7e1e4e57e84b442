//! Starting workers on the agent's orders, killing them, and telling it how each ended.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::setsid;

use crate::access;
use crate::filter::Filter;

/// How each worker is started.
#[derive(Clone)]
pub struct Recipe {
    pub program: PathBuf,
    /// What is added to the keeper's own environment.
    pub environment: Vec<(String, OsString)>,
    pub filter: Option<Filter>,
    /// Whether the keeper needs protection from signals. A namespace's first process does not.
    pub shield_keeper: bool,
}

struct Worker {
    process: Child,
    line: UnixStream,
    killed: bool,
}

/// Serves the agent until it lets go, and returns when no worker is left.
pub fn keep(recipe: Recipe) -> Result<()> {
    let signals = SigSet::from(Signal::SIGCHLD);
    signals.thread_block()?;
    let deaths = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let (orders, mut workers) = (io::stdin(), Vec::<Worker>::new());
    loop {
        let lines = workers.iter().filter(|w| !w.killed).map(|w| w.line.as_fd());
        let watched = [orders.as_fd(), deaths.as_fd()].into_iter().chain(lines);
        let mut watched: Vec<_> = watched.map(|f| PollFd::new(f, PollFlags::POLLIN)).collect();
        match poll(&mut watched, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            outcome => outcome?,
        };
        let ready: Vec<_> = watched.iter().map(|f| f.any() != Some(false)).collect();
        for (worker, &unwanted) in workers.iter_mut().filter(|w| !w.killed).zip(&ready[2..]) {
            worker.killed = unwanted && worker.process.kill().is_ok();
        }
        if deaths.read_signal()?.is_some() {
            workers.retain_mut(|worker| !worker.reap());
        }
        if ready[0] {
            match next_order(orders.as_raw_fd()) {
                Some(files) => workers.extend(recipe.start(files)),
                None => break,
            }
        }
    }
    for worker in &mut workers {
        worker.process.kill()?;
    }
    for worker in &mut workers {
        worker.process.wait()?;
        worker.reap();
    }
    Ok(())
}

fn next_order(orders: RawFd) -> Option<[OwnedFd; 3]> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 3]));
    let mut data = [IoSliceMut::new(&mut byte)];
    let order = recvmsg::<()>(
        orders,
        &mut data,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    );
    let ControlMessageOwned::ScmRights(files) = order.ok()?.cmsgs().ok()?.next()? else {
        return None;
    };
    // SAFETY: the descriptors have just arrived, so nothing else owns them.
    let own = |file| unsafe { OwnedFd::from_raw_fd(file) };
    Vec::from_iter(files.into_iter().map(own)).try_into().ok()
}

impl Recipe {
    /// Starts a worker, or says on its standard error why not.
    fn start(&self, [input, errors, line]: [OwnedFd; 3]) -> Option<Worker> {
        let (mut errors, line) = (File::from(errors), UnixStream::from(line));
        let spawn = || {
            let mut command = Command::new(&self.program);
            command.envs(self.environment.iter().cloned());
            command.stdin(input).stdout(Stdio::null());
            let (recipe, line) = (self.clone(), line.try_clone()?);
            // SAFETY: the keeper has one thread, so its child may do anything before `exec`.
            unsafe { command.pre_exec(move || recipe.prepare(&line)) };
            command.stderr(errors.try_clone()?).spawn()
        };
        let process = spawn();
        let complain = |error: io::Error| {
            let program = self.program.display();
            drop(writeln!(errors, "cannot start {program}: {error}"));
        };
        Some(Worker {
            process: process.map_err(complain).ok()?,
            line,
            killed: false,
        })
    }

    /// The worker's last steps before it becomes the program.
    fn prepare(&self, mut line: &UnixStream) -> io::Result<()> {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        SigSet::empty().thread_set_mask()?;
        // This leaves the agent's terminal behind.
        setsid()?;
        line.write_all(&[0])?;
        if self.shield_keeper {
            access::confine_signals().map_err(io::Error::other)?;
        }
        self.filter.as_ref().map_or(Ok(()), Filter::apply)
    }
}

impl Worker {
    /// Tells the agent how the worker ended, if it has.
    fn reap(&mut self) -> bool {
        let Ok(Some(status)) = self.process.try_wait() else {
            return false;
        };
        // The agent may have stopped listening.
        drop(self.line.write_all(&status.into_raw().to_ne_bytes()));
        true
    }
}
