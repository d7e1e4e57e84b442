//! A progress bar on standard error, shown only on a terminal.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::terminal::counted;

/// Each module is this many steps, shared among its kernels: how many kernels a file has is not
/// known until all of it has been decompressed.
const STEPS_PER_MODULE: u64 = 1 << 20;

/// How often the bar is redrawn, so that its clock runs while one kernel takes minutes.
const TICK: Duration = Duration::from_millis(500);

pub struct Progress {
    bar: ProgressBar,
    kernels: AtomicU64,
}

impl Progress {
    pub fn new() -> Self {
        let template = "{wide_bar} {percent:>3}%  {msg}, {elapsed}";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style);
        let bar = bar.with_message(counted(0, "kernel"));
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            kernels: AtomicU64::new(0),
        }
    }

    pub(super) fn expect_modules(&self, modules: usize) {
        self.bar.set_length(modules as u64 * STEPS_PER_MODULE);
        self.bar.enable_steady_tick(TICK);
    }

    pub(super) fn begin_module(&self, index: usize) {
        self.bar.set_position(index as u64 * STEPS_PER_MODULE);
    }

    pub(super) fn finish_one_of(&self, kernels_in_module: usize) {
        let done = self.kernels.fetch_add(1, Ordering::Relaxed) + 1;
        self.bar.inc(STEPS_PER_MODULE / kernels_in_module as u64);
        self.bar.set_message(counted(done as usize, "kernel"));
    }

    /// Takes the bar off the screen while `write` runs.
    pub fn aside<R>(&self, write: impl FnOnce() -> R) -> R {
        self.bar.suspend(write)
    }
}
