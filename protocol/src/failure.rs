//! The one error that crosses the wire.

use rkyv::{Archive, Deserialize, Serialize};

/// Why a request failed: a kind for programs, and a sentence for the user.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

/// A class of failure. It is a number, not an enum, so that an older peer can still show the
/// message of a kind that it does not know.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailureKind(pub u16);

impl FailureKind {
    /// A fault in Telewarp, or an error of the device's runtime that has no better kind.
    pub const INTERNAL: Self = Self(1);
    /// The peer broke the protocol: a malformed frame, a made-up handle.
    pub const PROTOCOL: Self = Self(2);
    /// The peer cannot be reached, or the connection to it was lost.
    pub const UNREACHABLE: Self = Self(3);
    /// A token, ticket or secret was not accepted.
    pub const DENIED: Self = Self(4);
    /// No pool is configured, or it has no device to offer.
    pub const NO_DEVICE: Self = Self(5);
    /// The request makes no sense as given.
    pub const INVALID: Self = Self(6);
    /// The device's memory, or the session's share of it, is used up.
    pub const OUT_OF_MEMORY: Self = Self(7);
    /// The PTX is not valid.
    pub const INVALID_PTX: Self = Self(8);
    /// The request is valid, but Telewarp cannot serve it.
    pub const UNSUPPORTED: Self = Self(9);
    /// The thing named does not exist.
    pub const NOT_FOUND: Self = Self(10);
    /// A kernel touched memory that it must not.
    pub const ILLEGAL_ADDRESS: Self = Self(11);
    /// A kernel trapped, or the worker died for another reason.
    pub const LAUNCH_FAILED: Self = Self(12);
    /// A kernel needs more registers or shared memory than the device has.
    pub const OUT_OF_RESOURCES: Self = Self(13);
    /// The work asked about has not finished.
    pub const NOT_READY: Self = Self(14);
    /// The worker cannot reserve the range of addresses that the client chose.
    pub const ADDRESSES_TAKEN: Self = Self(15);

    /// The scheduler cannot serve the call now: its store is down, or the caller is too quick.
    pub const UNAVAILABLE: Self = Self(16);
    /// The request would fit an empty pool and an unused quota, but not now.
    pub const NO_ROOM: Self = Self(17);
    /// An `assert` failed in a kernel.
    pub const ASSERTION: Self = Self(18);

    /// Whether the same call may well succeed in a moment, or at another server.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::UNREACHABLE | Self::UNAVAILABLE)
    }

    /// A failure of this kind.
    pub fn because(self, message: impl ToString) -> Failure {
        Failure {
            kind: self,
            message: message.to_string(),
        }
    }
}

impl Failure {
    /// The same failure, with what was being done in front.
    #[must_use]
    pub fn context(self, doing: impl std::fmt::Display) -> Self {
        self.kind.because(format_args!("{doing}: {}", self.message))
    }
}
