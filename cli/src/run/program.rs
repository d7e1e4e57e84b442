//! Runs the program as if nothing stood between it and the caller: it gets the same standard
//! streams and signals, and `telewarp` ends as it did.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::{Arc, Mutex};
use std::{fmt, io, mem, ptr};

use anyhow::Result;
use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int, pid_t, sigset_t};

const FORWARDED: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// The signals that are passed on to the program.
pub struct Signals {
    /// The program's process, while it runs.
    program: Arc<Mutex<Option<pid_t>>>,
    original_mask: sigset_t,
}

impl Signals {
    /// Gives the signals to a thread of their own. It must be called before any other starts.
    pub fn take_over() -> io::Result<Self> {
        let forwarded = set_of(&FORWARDED);
        let original_mask = change_mask(libc::SIG_BLOCK, &forwarded);
        let program = Arc::<Mutex<Option<pid_t>>>::default();
        let target = program.clone();
        std::thread::Builder::new().spawn(move || {
            loop {
                let (signal, from_terminal) = next_signal(&forwarded);
                match *target.lock().expect("nothing panics under this lock") {
                    // The terminal signals its whole foreground group, the program included.
                    Some(_) if from_terminal => (),
                    // SAFETY: `kill` has no preconditions.
                    Some(pid) => drop(unsafe { libc::kill(pid, signal) }),
                    None => raise(signal),
                }
            }
        })?;
        Ok(Self {
            program,
            original_mask,
        })
    }

    /// Runs `command` to its end. It must be called on the main thread.
    pub fn run(&self, mut command: Command) -> Result<ExitStatus> {
        let mask = self.original_mask;
        // SAFETY: both calls are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                change_mask(libc::SIG_SETMASK, &mask);
                // The one signal that cannot be passed on: the session dies with this process.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        let lock = || self.program.lock().expect("nothing panics under this lock");
        let mut program = lock();
        let mut child = command.spawn().map_err(|error| CannotStart {
            program: command.get_program().into(),
            error,
        })?;
        *program = Some(child.id() as pid_t);
        drop(program);
        let status = child.wait();
        *lock() = None;
        Ok(status?)
    }
}

/// Ends this process by the signal that ended the program, or returns the program's exit status.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return (status.code().unwrap_or(1) as u8).into();
    };
    // SAFETY: these only change how this process meets the signal: by default, and with no core
    // dump to be taken for the program's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
    }
    raise(signal);
    (128 + signal as u8).into()
}

/// Meets `signal` as if it had never been blocked.
fn raise(signal: c_int) {
    let mask = change_mask(libc::SIG_UNBLOCK, &set_of(&[signal]));
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(signal) };
    change_mask(libc::SIG_SETMASK, &mask);
}

/// Waits for one of `signals`, and says whether a key at the terminal caused it.
fn next_signal(signals: &sigset_t) -> (c_int, bool) {
    loop {
        // SAFETY: zeros are a valid `siginfo_t`, and both arguments outlive the call.
        let (signal, info) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            (libc::sigwaitinfo(signals, &mut info), info)
        };
        if signal > 0 {
            let is_key = matches!(signal, SIGINT | SIGQUIT);
            return (signal, is_key && info.si_code == libc::SI_KERNEL);
        }
    }
}

fn set_of(signals: &[c_int]) -> sigset_t {
    // SAFETY: the set is initialised by `sigemptyset` before anything is added.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Changes this thread's signal mask, and returns the one before.
fn change_mask(how: c_int, signals: &sigset_t) -> sigset_t {
    let mut before = set_of(&[]);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(how, signals, ptr::from_mut(&mut before)) };
    before
}

/// The program could not be started.
#[derive(Debug)]
pub struct CannotStart {
    program: OsString,
    error: io::Error,
}

impl CannotStart {
    /// What a shell would exit with.
    pub fn exit_status(&self) -> u8 {
        match self.error.kind() {
            io::ErrorKind::NotFound => 127,
            _ => 126,
        }
    }
}

impl fmt::Display for CannotStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {}: {}", self.program.display(), self.error)
    }
}

impl std::error::Error for CannotStart {}
