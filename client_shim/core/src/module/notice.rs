//! Says what a slow first run is waiting for, be that one long translation or many short ones.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use telewarp_protocol::stats::{Counter, Counters};
use telewarp_protocol::trace::{self, Activity};

use crate::log;

/// How long translations take, in all, before the first line; and then between lines.
const FIRST_SILENCE: Duration = Duration::from_secs(2);
const LATER_SILENCE: Duration = Duration::from_secs(10);

/// How much of a kernel's name is shown. A C++ template's can fill a screen.
const NAME_CHARACTERS: usize = 100;

/// Runs `load`, which waits for the node to load `kernel`.
pub(super) fn while_loading<T>(kernel: &str, load: impl FnOnce() -> T) -> T {
    static SILENCE: Silence = Silence(Mutex::new(FIRST_SILENCE));
    let _span = trace::begin(Activity::LoadKernel, kernel, 0);
    SILENCE.during(kernel, Counters::of_this_process(), log::say, load)
}

/// How much longer a process may wait for translations without saying so.
struct Silence(Mutex<Duration>);

impl Silence {
    fn during<T>(
        &self,
        kernel: &str,
        counters: &Counters,
        say: impl Fn(String) + Send + 'static,
        load: impl FnOnce() -> T,
    ) -> T {
        let translated = || counters.get(Counter::KernelsTranslated);
        let (before, start, silence) = (translated(), Instant::now(), *self.0.lock());
        let (loading, loaded) = mpsc::channel::<()>();
        let name: String = kernel.chars().take(NAME_CHARACTERS).collect();
        // With no thread to be had, the load goes on in silence.
        let _ = std::thread::Builder::new().spawn(move || {
            let (mut silence, count) = (silence, before + 1);
            while loaded.recv_timeout(silence) == Err(RecvTimeoutError::Timeout) {
                say(format!(
                    "compiling kernel {count}, {name}; later runs use the cache"
                ));
                silence = LATER_SILENCE;
            }
        });
        let outcome = load();
        drop(loading);
        let left = silence.checked_sub(start.elapsed());
        if left.is_none() || translated() > before {
            *self.0.lock() = left.unwrap_or(LATER_SILENCE);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_load_that_outlasts_the_silence_is_named_and_numbered() {
        let (silence, counters) = (Silence(Duration::ZERO.into()), Counters::default());
        counters.add(Counter::KernelsTranslated, 2);
        let (sender, lines) = mpsc::channel();
        let say = move |line| sender.send(line).unwrap();
        let load = || lines.recv_timeout(Duration::from_secs(60));
        let line = silence.during(&"k".repeat(500), &counters, say, load);
        let name = "k".repeat(NAME_CHARACTERS);
        let expected = format!("compiling kernel 3, {name}; later runs use the cache");
        assert_eq!(line, Ok(expected));
        assert_eq!(*silence.0.lock(), LATER_SILENCE);
    }

    #[test]
    fn short_translations_use_up_the_silence_and_cache_hits_do_not() {
        let (silence, counters) = (Silence(HOUR.into()), Counters::default());
        let left_after = |translations| {
            let (sender, lines) = mpsc::channel();
            let say = move |line| sender.send(line).unwrap();
            let load = || counters.add(Counter::KernelsTranslated, translations);
            silence.during("k", &counters, say, load);
            assert_eq!(lines.recv().ok(), None);
            *silence.0.lock()
        };
        assert_eq!(left_after(0), HOUR);
        let (first, second) = (left_after(1), left_after(1));
        assert!(HOUR > first && first > second);
    }
}
