//! How a call on a communicator fails.

use rkyv::{Archive, Deserialize, Serialize};

/// `ncclResult_t`, which RCCL numbers as NCCL does.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

impl Status {
    /// No error.
    pub const SUCCESS: Self = Self(0);
    /// A call of the device's runtime failed.
    pub const DEVICE: Self = Self(1);
    /// A call of the operating system failed.
    pub const SYSTEM: Self = Self(2);
    /// A fault in the library or in Telewarp.
    pub const INTERNAL: Self = Self(3);
    /// One argument is wrong.
    pub const INVALID_ARGUMENT: Self = Self(4);
    /// The calls do not fit together.
    pub const INVALID_USAGE: Self = Self(5);
    /// Another rank has gone, or cannot be reached.
    pub const REMOTE: Self = Self(6);
    /// No error: a non-blocking communicator is still at work.
    pub const IN_PROGRESS: Self = Self(7);
    /// Another rank did not take part in time. Only recent releases of NCCL define it.
    pub const TIMEOUT: Self = Self(8);

    /// A fault with this status.
    pub fn because(self, message: impl ToString) -> Fault {
        Fault {
            status: self,
            message: message.to_string(),
        }
    }
}

/// A status for the program, and a sentence for the user.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub status: Status,
    pub message: String,
}
