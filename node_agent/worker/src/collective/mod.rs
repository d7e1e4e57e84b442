//! Communicators, on a vendor's collective library.
//!
//! The library is used only in its non-blocking form, so a thread that waits for other ranks does
//! so here, where a time limit or an abort can end the wait.
//!
//! A failed communicator is announced at once, but its unfinished operations stay in their streams
//! until the program gives it up. If the program does not, the worker fails. So no stream ever
//! reports success for an operation that did not happen, unless the program knows.

mod calls;
mod member;
mod roster;
mod seal;
#[cfg(test)]
mod tests;

use telewarp_collective::{Answer, Operation, Place};

pub use self::seal::NativeId;

pub(crate) use self::calls::Submission;
pub(crate) use self::member::{Member, Phase};
pub(crate) use self::roster::Roster;
pub(crate) use self::seal::Seal;

/// One rank's non-blocking communicator in a vendor's library.
///
/// [`join`](Self::join), [`split`](Self::split) and [`enqueue`](Self::enqueue) only begin their
/// work. The thread that began it polls [`is_ready`](Self::is_ready) and then calls
/// [`settle`](Self::settle), or else begins nothing more until the communicator is aborted. Apart
/// from `is_ready`, the worker makes one call on a communicator at a time.
pub trait Communicator: Sized + Send + Sync + 'static {
    /// The back end's stream.
    type Stream;

    /// Makes an id, and listens for the ranks that will join by it.
    fn new_id() -> Answer<NativeId>;
    /// Begins to join the other ranks that have the id.
    fn join(device: u32, id: &NativeId, place: Place) -> Answer<Self>;
    /// Begins to make a communicator of the ranks that give the same colour.
    fn split(&self, color: Option<i32>, key: i32) -> Answer<()>;
    /// What the latest split made, once that has settled.
    fn take_child(&self) -> Option<Self>;
    /// Begins to queue checked operations on the stream's device, which make progress together.
    fn enqueue(stream: &Self::Stream, group: &[(&Self, &Operation)]) -> Answer<()>;

    /// Whether what was begun is done, or why the communicator has failed.
    fn is_ready(&self) -> Answer<bool>;
    /// Concludes what was begun and is done.
    fn settle(&self) -> Answer<Place>;

    /// Frees a communicator whose operations have finished.
    fn destroy(self) -> Answer<()>;
    /// Frees a communicator, and ends its operations wherever they are.
    fn abort(self) -> Answer<()>;
}
