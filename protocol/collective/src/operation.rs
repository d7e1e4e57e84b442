//! Collectives and transfers between two ranks, and the memory that each covers.

use rkyv::{Archive, Deserialize, Serialize};
use telewarp_protocol::handle::Address;

use crate::{CommunicatorId, Place};

/// The most operations in one device's part of a group. So many fit in a frame.
pub const MAX_GROUP_OPERATIONS: usize = 16 << 10;

/// Operations on one device that make progress together.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub operations: Vec<Operation>,
}

/// One rank's share of a collective, or one end of a transfer.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub communicator: CommunicatorId,
    pub kind: Kind,
    pub data_type: DataType,
    /// Elements, as NCCL's function counts them: one rank's, where a buffer holds every rank's.
    pub count: u64,
    /// Not read where the rank has nothing to send.
    pub send: Address,
    /// Not written where the rank has nothing to receive.
    pub receive: Address,
}

/// What an operation does, as NCCL's function of the same name.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    AllReduce(Reduction),
    ReduceScatter(Reduction),
    Reduce { reduction: Reduction, root: u32 },
    Broadcast { root: u32 },
    AllGather,
    AllToAll,
    Gather { root: u32 },
    Scatter { root: u32 },
    Send { peer: u32 },
    Receive { peer: u32 },
}

/// How the ranks' elements are combined.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
    Average,
    /// The sum, after each rank has multiplied its elements by its scalar. The operator is no
    /// object of the worker's, so a graph may outlive the program's handle of it.
    PreMulSum(Scalar),
}

/// One element of the operation's type.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    /// Its bytes, and then zeros.
    Value([u8; 8]),
    /// Where the device reads it while the operation runs.
    At(Address),
}

/// The values of `ncclDataType_t` that mean the same to NCCL and RCCL. Their 8-bit floats differ.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataType {
    I8 = 0,
    U8 = 1,
    I32 = 2,
    U32 = 3,
    I64 = 4,
    U64 = 5,
    F16 = 6,
    F32 = 7,
    F64 = 8,
    Bf16 = 9,
}

impl DataType {
    /// Every type, at the index of its number.
    pub const ALL: [Self; 10] = {
        use DataType::*;
        [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16]
    };

    /// The size of an element.
    pub fn bytes(self) -> u64 {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

/// Device memory that an operation uses. It is not empty, and does not wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// What the user knows it as.
    pub name: &'static str,
    pub address: Address,
    pub bytes: u64,
    pub is_written: bool,
}

/// Why an operation is invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no rank {} among the communicator's {ranks}", *rank as i32)]
    NoSuchRank { rank: u32, ranks: u32 },
    #[error("the {0} is null")]
    Null(&'static str),
    #[error("the {0} reaches past the last address; check the count")]
    TooLong(&'static str),
}

impl Kind {
    /// The reduction, if there is one.
    pub fn reduction(self) -> Option<Reduction> {
        match self {
            Self::AllReduce(reduction)
            | Self::ReduceScatter(reduction)
            | Self::Reduce { reduction, .. } => Some(reduction),
            _ => None,
        }
    }

    /// The root or the peer, if there is one.
    pub fn named_rank(self) -> Option<u32> {
        match self {
            Self::Reduce { root, .. }
            | Self::Broadcast { root }
            | Self::Gather { root }
            | Self::Scatter { root } => Some(root),
            Self::Send { peer } | Self::Receive { peer } => Some(peer),
            _ => None,
        }
    }

    /// How many times the count a rank's send and receive buffers hold.
    fn multiples(self, Place { rank, ranks }: Place) -> (u32, u32) {
        let at = |root: u32| u32::from(root == rank);
        match self {
            Self::AllReduce(_) => (1, 1),
            Self::ReduceScatter(_) => (ranks, 1),
            Self::Reduce { root, .. } => (1, at(root)),
            Self::Broadcast { root } => (at(root), 1),
            Self::AllGather => (1, ranks),
            Self::AllToAll => (ranks, ranks),
            Self::Gather { root } => (1, at(root) * ranks),
            Self::Scatter { root } => (at(root) * ranks, 1),
            Self::Send { .. } => (1, 0),
            Self::Receive { .. } => (0, 1),
        }
    }
}

impl Operation {
    /// Checks the operation as the rank at `place` would make it, and lists the memory it uses.
    pub fn extents(&self, place: Place) -> Result<Vec<Extent>, Refusal> {
        let ranks = place.ranks;
        if let Some(rank) = self.kind.named_rank().filter(|&rank| rank >= ranks) {
            return Err(Refusal::NoSuchRank { rank, ranks });
        }
        let (sent, received) = self.kind.multiples(place);
        let elements = |multiple| u128::from(self.count) * u128::from(multiple);
        let scalar = match self.kind.reduction() {
            Some(Reduction::PreMulSum(Scalar::At(address))) => Some(("scalar", address, 1, false)),
            _ => None,
        };
        let buffers = [
            ("send buffer", self.send, elements(sent), false),
            ("receive buffer", self.receive, elements(received), true),
        ];
        let extent = |(name, address, elements, is_written): (_, Address, u128, _)| {
            let bytes = u64::try_from(elements * u128::from(self.data_type.bytes())).ok();
            match bytes.filter(|&bytes| address.0.checked_add(bytes).is_some()) {
                _ if address.0 == 0 => Err(Refusal::Null(name)),
                None => Err(Refusal::TooLong(name)),
                Some(bytes) => Ok(Extent {
                    name,
                    address,
                    bytes,
                    is_written,
                }),
            }
        };
        let used = buffers.into_iter().chain(scalar).filter(|it| it.2 > 0);
        used.map(extent).collect()
    }
}
