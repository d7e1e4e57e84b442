//! What kernels have printed. It waits here for a thread of the program, because writing it out
//! can block, and the network thread must not.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Link, Shared};
use crate::command::Printed;
use crate::handle::Number;

#[derive(Default)]
pub(super) struct Inbox {
    waiting: Mutex<Vec<Printed>>,
    /// Whether anything is waiting or being written.
    is_busy: AtomicBool,
    /// Held while writing, so that threads keep the order.
    writing: Mutex<()>,
    arrivals: watch::Sender<u64>,
}

impl Inbox {
    pub fn add(&self, printed: Printed) {
        let mut waiting = self.waiting.lock();
        waiting.push(printed);
        self.is_busy.store(true, Ordering::Release);
        self.count_notice();
    }

    /// Counts a notice that downloads must not overtake.
    pub fn count_notice(&self) {
        self.arrivals.send_modify(|count| *count += 1);
    }

    /// Waits until so many notices have arrived in all.
    pub async fn until(&self, count: u64) {
        let _ = self.arrivals.subscribe().wait_for(|&n| n >= count).await;
    }
}

impl Link {
    /// Passes on what kernels have printed. That includes the output of all work that an answer or
    /// a download has shown to be done.
    pub fn take_printed(&self, write: impl FnMut(Printed)) {
        let inbox = &self.shared.printed;
        if inbox.is_busy.load(Ordering::Acquire) {
            let _writing = inbox.writing.lock();
            let all = std::mem::take(&mut *inbox.waiting.lock());
            all.into_iter().for_each(write);
            let waiting = inbox.waiting.lock();
            inbox.is_busy.store(!waiting.is_empty(), Ordering::Release);
        }
    }
}

impl Shared {
    /// Answers [`Aborting`](crate::command::Aborting).
    pub(super) fn let_abort(&self) {
        let worker = self.worker.clone();
        self.runtime.spawn(async move {
            let mut stream = worker.open_uni().await.ok()?;
            stream.write_all(&Number::NONE.0.to_le_bytes()).await.ok()
        });
    }
}
