//! Times what a program's thread waits for. With no tray, that costs one test and reads no clock.
//!
//! The thread-local cells have no destructors, so they work in exit handlers too.

use std::cell::Cell;
use std::time::{Instant, SystemTime};

use super::{Activity, Record, Tray};

thread_local! {
    static FUNCTION: Cell<&'static str> = const { Cell::new("") };
    static IS_IN_SPAN: Cell<bool> = const { Cell::new(false) };
}

/// Gives this thread's spans the name of the function that the program called, until the result
/// is dropped.
#[inline]
pub fn in_function(name: &'static str) -> Option<impl Drop> {
    struct Outer(&'static str);
    impl Drop for Outer {
        fn drop(&mut self) {
            FUNCTION.set(self.0);
        }
    }
    Tray::of_this_process().map(|_| Outer(FUNCTION.replace(name)))
}

/// Begins a span, which ends when the result is dropped. One inside another is not recorded.
#[inline]
pub fn begin(activity: Activity, subject: &str, bytes: usize) -> Option<impl Drop> {
    let tray = Tray::of_this_process()?;
    (!IS_IN_SPAN.replace(true)).then(|| Span {
        tray,
        activity,
        subject,
        bytes,
        start: Instant::now(),
    })
}

struct Span<'a> {
    tray: &'static Tray,
    activity: Activity,
    subject: &'a str,
    bytes: usize,
    start: Instant,
}

impl Drop for Span<'_> {
    fn drop(&mut self) {
        IS_IN_SPAN.set(false);
        let time = self.start.elapsed();
        self.tray.offer(time, || Record {
            activity: self.activity,
            function: FUNCTION.get().into(),
            subject: self.subject.into(),
            bytes: self.bytes as u64,
            process: std::process::id(),
            // SAFETY: the call has no arguments and cannot fail.
            thread: unsafe { libc::syscall(libc::SYS_gettid) } as u32,
            start: SystemTime::now() - time,
            time,
        });
    }
}
