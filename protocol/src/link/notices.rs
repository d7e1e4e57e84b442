//! What the worker's libraries find out by themselves, passed on as it arrives.

use super::{Link, Shared};
use crate::command::LibraryNotice;

pub(super) type OnNotice = Box<dyn Fn(LibraryNotice) + Send + Sync>;

impl Link {
    /// Has `take` receive the libraries' notices, unless an earlier call has named another. It
    /// runs on the thread that drives the wire, so it must neither block nor use the link.
    pub fn on_library_notice(&self, take: impl Fn(LibraryNotice) + Send + Sync + 'static) {
        self.shared.on_notice.get_or_init(|| Box::new(take));
    }
}

impl Shared {
    pub(super) fn take_library_notice(&self, notice: LibraryNotice) {
        if let Some(take) = self.on_notice.get() {
            take(notice);
        }
    }
}
