//! Data that a node's upload cache may hold, or is to hold.
//!
//! Such data is cut into *parts*. A part gets its bytes from the cache ([`RecallPart`]) or from the
//! client ([`PartData`], then [`KeepPart`]), and is used once ([`WritePart`] or [`TextPart`]). A
//! client keeps a copy until its recall is answered, so a miss delays a stream and fails nothing.

use rkyv::{Archive, Deserialize, Serialize};

use crate::handle::{Address, ModuleId, StreamId};

/// The smallest part. Less is not worth a file.
pub const MIN_PART_BYTES: usize = 32 << 10;

/// The largest part.
pub const MAX_PART_BYTES: usize = 4 << 20;

/// Names a part within its link.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PartId(pub u64);

/// A hash of some data's length and of a few samples. It costs the same for any size, and only
/// says whether the whole is worth hashing.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mark(pub u64);

impl Mark {
    pub fn of(data: &[u8]) -> Self {
        const SAMPLES: usize = 8;
        const SAMPLE_BYTES: usize = 120;
        let mut hasher = blake3::Hasher::new();
        hasher.update(&(data.len() as u64).to_le_bytes());
        let bytes = SAMPLE_BYTES.min(data.len());
        for sample in 0..SAMPLES {
            let start = (data.len() - bytes) * sample / (SAMPLES - 1);
            hasher.update(&data[start..][..bytes]);
        }
        let mut mark = [0; 8];
        hasher.finalize_xof().fill(&mut mark);
        Self(u64::from_le_bytes(mark))
    }
}

/// What a cache knows some data by.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentKey {
    pub mark: Mark,
    /// The BLAKE3 hash of all of it.
    pub digest: [u8; 32],
}

impl ContentKey {
    pub fn of(data: &[u8]) -> Self {
        Self {
            mark: Mark::of(data),
            digest: blake3::hash(data).into(),
        }
    }
}

/// A tenant's upload cache on a node, as it was when a worker started.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct CacheIndex {
    /// How much the cache can hold. It is 0 if the node keeps none.
    pub capacity: u64,
    /// Those of the parts that were used last.
    pub marks: Vec<Mark>,
}

/// Fills a part from the cache. It is answered in no stream's order. After `NOT_FOUND`, the client
/// must send the bytes.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct RecallPart {
    pub part: PartId,
    pub key: ContentKey,
}

/// The next bytes of a part.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct PartData {
    pub part: PartId,
    pub data: Vec<u8>,
}

/// Fills a part with the bytes sent so far, and offers them to the cache. It is answered in no
/// stream's order, whether or not the cache took them.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct KeepPart {
    pub part: PartId,
}

/// Copies a part to the device. The stream waits until the part is filled, and the answer says that
/// the worker holds it no longer.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct WritePart {
    pub part: PartId,
    pub stream: StreamId,
    pub address: Address,
    pub bytes: u32,
}

/// Does what [`ModuleText`](super::ModuleText) does, with a part whose filling has been answered.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct TextPart {
    pub part: PartId,
    pub module: ModuleId,
}
