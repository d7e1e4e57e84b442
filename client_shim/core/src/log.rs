//! What the shim tells the user: single lines on standard error that start with `telewarp: `.

pub mod journal;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;

use parking_lot::Mutex;

use crate::Error;

/// Past this many different messages, a program is looping over something.
const MOST_REMEMBERED: usize = 1024;

/// Writes one line. Control characters, which a program's own text may bring, become spaces.
pub fn say(message: impl Display) {
    journal::record(journal::Level::Warning, &message);
    let line = format!("telewarp: {message}").replace(char::is_control, " ") + "\n";
    // One write, so that threads do not interleave; a closed stderr is the program's business.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Writes one line in a forked child, where any lock may be held for good, even standard error's.
pub(crate) fn say_without_locks(message: &str) {
    let line = format!("telewarp: {message}\n");
    let stderr = std::io::stderr().as_fd().try_clone_to_owned();
    let _ = stderr.and_then(|stderr| File::from(stderr).write_all(line.as_bytes()));
}

/// Writes a line unless this process has written it before.
pub fn say_once(message: impl Display) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let message = message.to_string();
    // With a limit, because in a forked child the lock's holder may not exist.
    let fresh = SAID
        .try_lock_for(std::time::Duration::from_millis(100))
        .is_none_or(|mut said| said.len() < MOST_REMEMBERED && said.insert(message.clone()));
    if fresh {
        say(message);
    }
}

/// Refuses something that CUDA offers and Telewarp does not, and names it once.
pub fn unsupported(what: impl Display) -> Error {
    say_once(format_args!("{what} is not supported"));
    Error::NotSupported
}

/// Enters a call's failure in the [`journal`]. That work is not done yet is no failure.
#[cold]
pub fn failed(call: &str, error: Error) -> Error {
    if error == Error::NotInitialized {
        crate::process::explain_refusal();
    }
    // Once the process exits, its listeners may be destroyed.
    if !matches!(error, Error::NotReady | Error::Deinitialized) {
        let (level, code) = (journal::Level::Error, error as u32);
        journal::record(level, format_args!("{call} returned {code}: {error}"));
    }
    error
}
