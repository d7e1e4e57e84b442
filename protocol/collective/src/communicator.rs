//! The life of a communicator: one rank's membership of a set of ranks.

use std::fmt;

use rkyv::{Archive, Deserialize, Serialize};
use telewarp_protocol::handle::ContextId;

use crate::Fault;

/// The size of `ncclUniqueId`.
pub const ID_BYTES: usize = 128;

/// The most ranks that a communicator may have.
pub const MAX_RANKS: u32 = 1 << 16;

/// One rank's communicator. The client picks the number, and never uses it again.
#[derive(
    Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash,
)]
pub struct CommunicatorId(pub u64);

impl fmt::Display for CommunicatorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "communicator {:#x}", self.0)
    }
}

/// Asks for an id that ranks can meet by. This worker hosts the meeting.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct NewId;

/// The library's id, sealed so that only workers of the same tenant can read it.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct UniqueId(pub [u8; ID_BYTES]);

/// Makes a communicator on a context's device. It is answered when all ranks have arrived.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Join {
    pub communicator: CommunicatorId,
    pub context: ContextId,
    pub id: UniqueId,
    pub place: Place,
    /// How long this, and every later operation of the communicator, may wait for other ranks.
    pub timeout_ms: u64,
}

/// A rank, and how many there are.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub rank: u32,
    pub ranks: u32,
}

impl Place {
    /// The reply to a [`Split`] with no colour.
    pub const NOWHERE: Self = Self { rank: 0, ranks: 0 };

    /// Whether a communicator can have this rank.
    pub fn is_valid(self) -> bool {
        self.rank < self.ranks && self.ranks <= MAX_RANKS
    }
}

/// Makes a communicator of the parent's ranks that give the same colour, in the order of their
/// keys. It has the parent's context and time limit. A client asks for one split of a parent at a
/// time.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Split {
    pub parent: CommunicatorId,
    /// The new communicator, which is made only if there is a colour.
    pub communicator: CommunicatorId,
    /// Not negative.
    pub color: Option<i32>,
    pub key: i32,
}

/// Is answered when the communicator's operations so far have finished. It takes no more.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Finalize {
    pub communicator: CommunicatorId,
}

/// Frees a communicator once its operations so far have finished. One that has failed is freed too,
/// and its fault is the answer if any of them did not finish.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Destroy {
    pub communicator: CommunicatorId,
}

/// Frees a communicator at once, and ends whatever waits on it: its operations, and the question
/// that makes, splits or finalizes it. A communicator that does not exist is no error.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Abort {
    pub communicator: CommunicatorId,
}

/// The worker's notice that a communicator has failed for good.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Broken {
    pub communicator: CommunicatorId,
    pub fault: Fault,
}
