//! Communicators and collectives, described once for the client and the worker.
//!
//! Each message is one frame inside a library command of the protocol: a [`Group`] in
//! `CallLibrary`, a [`Question`] in `AskLibrary`, an [`Answer`] in `LibraryAnswer`, and [`Broken`]
//! in `LibraryNotice`. Both ends run [`Operation::extents`], so a worker refuses only what no
//! client sends.

mod communicator;
mod operation;
mod status;

pub use communicator::{
    Abort, Broken, CommunicatorId, Destroy, Finalize, ID_BYTES, Join, MAX_RANKS, NewId, Place,
    Split, UniqueId,
};
pub use operation::{
    DataType, Extent, Group, Kind, MAX_GROUP_OPERATIONS, Operation, Reduction, Refusal, Scalar,
};
pub use status::{Fault, Status};
pub use telewarp_protocol::frame::Done;
use telewarp_protocol::{Failure, frame, messages};

/// The name of the library among a device's.
pub const LIBRARY: &str = "collective";

messages! {
    0x0a00 => Group,
    0x0a20 => UniqueId,
    0x0a21 => Place,
    0x0a22 => Fault,
    0x0a30 => Broken,
}

messages! {
    /// What a client asks outside any stream. Each is answered by its reply or by a [`Fault`].
    pub enum Question {
        0x0a10 => NewId -> UniqueId,
        0x0a11 => Join -> Place,
        0x0a12 => Split -> Place,
        0x0a13 => Finalize -> Done,
        0x0a14 => Destroy -> Done,
        0x0a15 => Abort -> Done,
    }
}

/// The outcome of a [`Question`].
pub type Answer<R> = Result<R, Fault>;

/// The bytes of a `LibraryAnswer`.
pub fn encode_answer<R: frame::Payload>(answer: &Answer<R>) -> Vec<u8> {
    match answer {
        Ok(reply) => frame::to_bytes(reply),
        Err(fault) => frame::to_bytes(fault),
    }
}

/// Reads back what [`encode_answer`] wrote.
pub fn decode_answer<R: frame::Payload>(bytes: &[u8]) -> Result<Answer<R>, Failure> {
    match frame::from_bytes::<Fault>(bytes) {
        Ok(fault) => Ok(Err(fault)),
        Err(_) => frame::from_bytes(bytes).map(Ok),
    }
}
