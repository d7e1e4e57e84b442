//! What a worker and its agent say to each other, over the socket that is the worker's standard
//! input. Both come from one build, so these messages may change freely.
//!
//! The agent speaks first, and the worker answers under no number. After that the worker makes
//! numbered calls. What is too large for a frame goes ahead of its message, as [`Piece`]s with
//! the same number.

use std::net::IpAddr;

use rkyv::{Archive, Deserialize, Serialize};
use telewarp_protocol::command::{ContentKey, MAX_INLINE_BYTES};
use telewarp_protocol::credentials::Secret;
use telewarp_protocol::device::DeviceInfo;
use telewarp_protocol::frame::{self, Done};
use telewarp_protocol::handle::Number;

/// Asks the worker only to list the devices that it finds, and to end.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Probe;

/// Answers [`Probe`].
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Devices {
    pub devices: Vec<DeviceInfo>,
    /// Why each library that they lack could not be loaded.
    pub load_errors: Vec<String>,
}

/// Has the worker try a little work on each device that it finds, and end.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Check;

/// What has passed between the worker and its client so far. It has no answer.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// Answers and downloads.
    pub round_trips: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

/// Has the worker listen for the one client that knows `secret`.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Serve {
    pub secret: Secret,
    /// What the ids of the tenant's communicators are sealed with.
    pub tenant_key: Secret,
    pub host: IpAddr,
    /// The first and last port to try. Port 0 is any port.
    pub ports: [u16; 2],
    /// How many devices the worker must find.
    pub devices: u32,
}

/// Answers [`Serve`].
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Listening {
    pub port: u16,
    pub fingerprint: telewarp_protocol::credentials::Fingerprint,
}

/// Part of the attachment of the next message with this frame's number.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Piece(pub Vec<u8>);

/// Takes device memory from the session's share.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Charge {
    pub device: u32,
    pub bytes: u64,
}

/// Gives back what a [`Charge`] took.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Refund {
    pub device: u32,
    pub bytes: u64,
}

/// Asks how much of the session's share of a device is left.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Balance {
    pub device: u32,
}

/// Answers [`Balance`].
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Remaining(pub u64);

/// Asks for a kernel of the attached PTX. Only the agent translates, and writes the cache.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Translate {
    pub kernel: String,
    /// The translator's options, as JSON.
    pub options: String,
}

/// Asks for a kernel that is in the cache, by its module's digest, since the text can be many
/// megabytes. It fails with `NOT_FOUND` for one that is not.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Recall {
    pub digest: [u8; 32],
    pub request: Translate,
}

/// Answers [`Translate`] and [`Recall`], with the code object attached.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Translation {
    /// What the translator says about the kernel, as JSON.
    pub info: String,
    pub cached: bool,
}

/// Offers the attached bytes to the tenant's upload cache.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct KeepUpload;

/// Asks for bytes of that cache, which come attached to the answer. It fails with `NOT_FOUND`.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct FetchUpload(pub ContentKey);

telewarp_protocol::messages! {
    /// The agent's first message.
    pub enum Order {
        0xf000 => Probe -> Devices,
        0xf001 => Serve -> Listening,
        0xf002 => Check -> Done,
    }
}

telewarp_protocol::messages! {
    /// Anything that a worker asks of its agent.
    pub enum WorkerCall {
        0xf100 => Piece,
        0xf101 => Charge -> Done,
        0xf102 => Refund -> Done,
        0xf103 => Balance -> Remaining,
        0xf104 => Translate -> Translation,
        0xf105 => Recall -> Translation,
        0xf106 => KeepUpload -> Done,
        0xf107 => FetchUpload -> Done,
        0xf108 => Totals,
    }
}

telewarp_protocol::messages! {
    0xf200 => Devices,
    0xf201 => Listening,
    0xf202 => Remaining,
    0xf203 => Translation,
}

/// Appends to `out` the frames that attach `bytes` to the next message under `number`.
pub fn attach(number: Number, bytes: &[u8], out: &mut Vec<u8>) {
    for piece in bytes.chunks(MAX_INLINE_BYTES) {
        frame::encode(number, &Piece(piece.to_vec()), out);
    }
}
