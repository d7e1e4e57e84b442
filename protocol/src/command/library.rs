//! Messages for the device's libraries. Each carries one frame of a message that the library's own
//! crate defines, so a new library changes nothing here.

use rkyv::{Archive, Deserialize, Serialize};

use crate::handle::StreamId;

/// Calls a routine, in a stream's order.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct CallLibrary {
    pub stream: StreamId,
    pub request: Vec<u8>,
}

/// Asks something that belongs to no stream. The answer may take long, and holds nothing up.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct AskLibrary {
    pub request: Vec<u8>,
}

/// Answers [`AskLibrary`].
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct LibraryAnswer {
    pub answer: Vec<u8>,
}

/// The worker's notice of something that a library found out by itself, such as a peer's death.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct LibraryNotice {
    pub notice: Vec<u8>,
}
