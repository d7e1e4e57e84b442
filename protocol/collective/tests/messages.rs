//! The messages' bytes, and the memory that operations cover.

use telewarp_collective::*;
use telewarp_protocol::frame::{self, to_bytes};
use telewarp_protocol::handle::{Address, ContextId};

const PLACE: Place = Place { rank: 1, ranks: 3 };
const SCALED: Reduction = Reduction::PreMulSum(Scalar::At(Address(0x3000)));

/// Each kind, and the bytes that it reads and writes at `PLACE` for five floats.
const KINDS: [(Kind, u64, u64); 14] = [
    (Kind::AllReduce(SCALED), 24, 20),
    (
        Kind::ReduceScatter(Reduction::PreMulSum(Scalar::Value([7; 8]))),
        60,
        20,
    ),
    (
        Kind::Reduce {
            reduction: Reduction::Max,
            root: 1,
        },
        20,
        20,
    ),
    (
        Kind::Reduce {
            reduction: Reduction::Average,
            root: 2,
        },
        20,
        0,
    ),
    (Kind::Broadcast { root: 1 }, 20, 20),
    (Kind::Broadcast { root: 0 }, 0, 20),
    (Kind::AllGather, 20, 60),
    (Kind::AllToAll, 60, 60),
    (Kind::Gather { root: 1 }, 20, 60),
    (Kind::Gather { root: 0 }, 20, 0),
    (Kind::Scatter { root: 1 }, 60, 20),
    (Kind::Scatter { root: 0 }, 0, 20),
    (Kind::Send { peer: 2 }, 20, 0),
    (Kind::Receive { peer: 2 }, 0, 20),
];

fn operation(kind: Kind) -> Operation {
    Operation {
        communicator: CommunicatorId(9),
        kind,
        data_type: DataType::F32,
        count: 5,
        send: Address(0x1000),
        receive: Address(0x2000),
    }
}

fn group() -> Vec<u8> {
    let operations = KINDS.map(|row| operation(row.0)).into();
    to_bytes(&Group { operations })
}

#[test]
fn each_kind_covers_what_its_rank_uses() {
    for (kind, read, written) in KINDS {
        let extents = operation(kind).extents(PLACE).unwrap();
        let bytes = |is_written| {
            extents
                .iter()
                .filter(|it| it.is_written == is_written)
                .map(|it| it.bytes)
                .sum::<u64>()
        };
        assert_eq!((bytes(false), bytes(true)), (read, written), "{kind:?}");
    }
}

#[test]
fn bad_ranks_pointers_and_counts_are_refused() {
    let stray = operation(Kind::Send { peer: 3 }).extents(PLACE);
    assert_eq!(stray, Err(Refusal::NoSuchRank { rank: 3, ranks: 3 }));
    let with = |send, count| {
        Operation {
            send: Address(send),
            count,
            ..operation(Kind::AllGather)
        }
        .extents(PLACE)
    };
    assert_eq!(with(0, 1), Err(Refusal::Null("send buffer")));
    assert_eq!(with(0, 0), Ok(Vec::new()));
    assert_eq!(with(8, 1 << 61), Err(Refusal::TooLong("receive buffer")));
}

#[test]
fn the_largest_group_fits_a_frame() {
    let operations = vec![operation(KINDS[0].0); MAX_GROUP_OPERATIONS];
    assert!(to_bytes(&Group { operations }).len() + 1024 < frame::MAX_PAYLOAD_BYTES);
}

#[test]
fn no_damaged_group_gives_an_extent_that_is_empty_or_wraps() {
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..2000 {
        let mut bytes = group();
        for _ in 0..4 {
            let at = random.usize(frame::HEADER_BYTES..bytes.len());
            bytes[at] = random.choice([0, 1, 0x7f, 0xff]).unwrap();
        }
        let operations = frame::from_bytes::<Group>(&bytes).map_or(Vec::new(), |it| it.operations);
        for it in operations.iter().flat_map(|it| it.extents(PLACE)).flatten() {
            assert!(it.bytes > 0 && it.address.0.checked_add(it.bytes).is_some());
            accepted += 1;
        }
    }
    assert!(accepted > 1000);
}

#[test]
fn the_bytes_on_the_wire_stay_the_same() {
    let (communicator, id) = (CommunicatorId(1), UniqueId([2; ID_BYTES]));
    let fault = Status::REMOTE.because("a rank has gone");
    let messages = [
        group(),
        to_bytes(&NewId),
        to_bytes(&Join {
            communicator,
            context: ContextId(3),
            id,
            place: PLACE,
            timeout_ms: 4,
        }),
        to_bytes(&Split {
            parent: CommunicatorId(5),
            communicator,
            color: Some(6),
            key: -7,
        }),
        to_bytes(&Finalize { communicator }),
        to_bytes(&Destroy { communicator }),
        to_bytes(&Abort { communicator }),
        encode_answer(&Ok(id)),
        encode_answer(&Ok(PLACE)),
        encode_answer::<Place>(&Err(fault.clone())),
        to_bytes(&Broken {
            communicator,
            fault,
        }),
    ];
    let hex = |bytes: Vec<u8>| String::from_iter(bytes.iter().map(|it| format!("{it:02x}"))) + "\n";
    let text = messages.map(hex).concat();
    assert_eq!(text, include_str!("golden.txt"));
}
