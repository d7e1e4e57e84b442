//! Says what a slow first run is waiting for, be that one long translation or many short ones.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use telewarp_protocol::stats::{Counter, Counters};

use crate::log;

/// How long translations take, in all, before the first line; and then between lines.
const FIRST_SILENCE: Duration = Duration::from_secs(2);
const LATER_SILENCE: Duration = Duration::from_secs(10);

/// How much of a kernel's name is shown. A C++ template's can fill a screen.
const NAME_CHARACTERS: usize = 100;

/// How much longer this process may wait for translations without saying so.
static SILENCE_LEFT: Mutex<Duration> = Mutex::new(FIRST_SILENCE);

/// Runs `load`, which waits for the node to load `kernel`.
pub(super) fn while_loading<T>(kernel: &str, load: impl FnOnce() -> T) -> T {
    let translated = || Counters::of_this_process().get(Counter::KernelsTranslated);
    let (before, start, silence) = (translated(), Instant::now(), *SILENCE_LEFT.lock());
    let (loading, loaded) = mpsc::channel::<()>();
    let name: String = kernel.chars().take(NAME_CHARACTERS).collect();
    // With no thread to be had, the load goes on in silence.
    let _ = std::thread::Builder::new().spawn(move || {
        let mut silence = silence;
        while loaded.recv_timeout(silence) == Err(RecvTimeoutError::Timeout) {
            let count = before + 1;
            log::say(format_args!(
                "compiling kernel {count}, {name}; later runs use the cache"
            ));
            silence = LATER_SILENCE;
        }
    });
    let outcome = load();
    drop(loading);
    let left = silence.checked_sub(start.elapsed());
    if left.is_none() || translated() > before {
        *SILENCE_LEFT.lock() = left.unwrap_or(LATER_SILENCE);
    }
    outcome
}
