//! Framing: a fixed header, then one rkyv struct that is validated before it is read.
//!
//! | Bytes | Little-endian field |
//! |---|---|
//! | 0..4 | length of the payload |
//! | 4..6 | opcode, which names the payload's struct |
//! | 6..8 | zero |
//! | 8..16 | the [`Number`] of the command that the frame is or answers |

mod scratch;

use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor;
use rkyv::vec::{ArchivedVec, VecResolver};
use rkyv::{Archive, Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use self::scratch::Scratch;
use crate::command::Write;
use crate::handle::{Address, Number, StreamId};
use crate::{Failure, FailureKind};

/// The size of a frame's header.
pub const HEADER_BYTES: usize = 16;

/// The largest payload that a peer accepts.
pub const MAX_PAYLOAD_BYTES: usize = 1 << 20;

/// How much a [`FrameReader`] asks its source for at a time.
const READ_BYTES: usize = 16 << 10;

type Serializer<'a> = HighSerializer<&'a mut Vec<u8>, Scratch, rancor::Error>;

/// A struct that rkyv can write and safely read back.
pub trait Payload:
    Archive<
        Archived: for<'a> CheckBytes<HighValidator<'a, rancor::Error>>
                      + Deserialize<Self, HighDeserializer<rancor::Error>>,
    > + for<'a> Serialize<Serializer<'a>>
    + Sized
    + Send
    + Sync
    + 'static
{
    /// Names the struct on the wire.
    const OPCODE: u16;
}

/// A message that is answered, by its reply or by a [`Failure`].
pub trait Call: Payload {
    type Reply: Payload;
}

/// Gives structs their opcodes and replies, and optionally gathers them in an enum that a
/// receiver decodes to. The enum itself never travels, so it can grow.
#[macro_export]
macro_rules! messages {
    (
        $(#[$doc:meta])*
        $vis:vis enum $set:ident { $($opcode:literal => $name:ident $(-> $reply:ty)?,)* }
    ) => {
        $crate::messages! { $($opcode => $name $(-> $reply)?,)* }

        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        $vis enum $set {
            $($name($name),)*
        }

        impl $set {
            /// Every opcode of the set.
            pub const OPCODES: &[u16] = &[$($opcode),*];

            /// Validates and reads whichever message of the set the frame holds.
            pub fn decode(frame: &$crate::frame::Frame<'_>) -> Result<Self, $crate::Failure> {
                match frame.opcode {
                    $($opcode => frame.decode().map(Self::$name),)*
                    _ => Err(frame.unexpected()),
                }
            }
        }
    };
    ($($opcode:literal => $name:ident $(-> $reply:ty)?,)*) => {$(
        impl $crate::frame::Payload for $name {
            const OPCODE: u16 = $opcode;
        }
        $(impl $crate::frame::Call for $name {
            type Reply = $reply;
        })?
    )*};
}

/// The reply that says only that the call succeeded.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Done;

messages! {
    0x0001 => Done,
    0x0002 => Failure,
}

/// Appends `message` to `out` as one frame. Unless it has a list of structs, only `out` allocates.
pub fn encode<M: Payload>(number: Number, message: &M, out: &mut Vec<u8>) {
    encode_as(M::OPCODE, number, message, out);
}

/// Appends the frame of a [`Write`], from data that need not be copied into one first.
pub fn encode_write(
    number: Number,
    stream: StreamId,
    address: Address,
    data: &[u8],
    out: &mut Vec<u8>,
) {
    #[derive(Archive, Serialize)]
    struct Borrowed<'a>(StreamId, Address, Bytes<'a>);
    encode_as(
        Write::OPCODE,
        number,
        &Borrowed(stream, address, Bytes(data)),
        out,
    );
}

/// Is written as a `Vec<u8>` is, by one copy.
struct Bytes<'a>(&'a [u8]);

impl Archive for Bytes<'_> {
    type Archived = ArchivedVec<u8>;
    type Resolver = VecResolver;

    fn resolve(&self, resolver: VecResolver, out: rkyv::Place<Self::Archived>) {
        ArchivedVec::resolve_from_slice(self.0, resolver, out);
    }
}

impl<'a> Serialize<Serializer<'a>> for Bytes<'_> {
    fn serialize(&self, serializer: &mut Serializer<'a>) -> Result<VecResolver, rancor::Error> {
        ArchivedVec::serialize_from_slice(self.0, serializer)
    }
}

#[inline]
fn encode_as<M>(opcode: u16, number: Number, message: &M, out: &mut Vec<u8>)
where
    M: for<'a> Serialize<Serializer<'a>>,
{
    let start = out.len();
    let header = u128::from(opcode) << 32 | u128::from(number.0) << 64;
    out.extend_from_slice(&header.to_le_bytes());
    // Pointers in an archive are relative and unaligned, so it can start anywhere in a buffer.
    rkyv::api::high::to_bytes_in_with_alloc(message, &mut *out, Scratch)
        .expect("writing to a vector cannot fail");
    let length = (out.len() - start - HEADER_BYTES) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Appends the outcome of a call to `out` as one frame.
pub fn encode_reply<R: Payload>(number: Number, reply: &Result<R, Failure>, out: &mut Vec<u8>) {
    match reply {
        Ok(reply) => encode(number, reply, out),
        Err(failure) => encode(number, failure, out),
    }
}

/// `message` as a frame of its own, with no number.
pub fn to_bytes<M: Payload>(message: &M) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(Number::NONE, message, &mut bytes);
    bytes
}

/// Reads back what [`to_bytes`] wrote.
pub fn from_bytes<M: Payload>(bytes: &[u8]) -> Result<M, Failure> {
    match Frame::parse(bytes)? {
        Some(frame) if frame.size() == bytes.len() => frame.decode(),
        _ => Err(FailureKind::PROTOCOL.because("a frame's length does not match its header")),
    }
}

/// Writes `message` as a frame with no number.
pub async fn write<M: Payload>(
    sink: &mut (impl AsyncWrite + Unpin),
    message: &M,
) -> Result<(), Failure> {
    sink.write_all(&to_bytes(message)).await.map_err(lost)
}

/// The failure of a connection that broke.
pub fn lost(error: impl std::error::Error) -> Failure {
    let mut cause: &dyn std::error::Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    FailureKind::UNREACHABLE.because(format_args!("the connection was lost ({cause})"))
}

/// A received frame whose payload has not been validated yet.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub opcode: u16,
    pub number: Number,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `bytes`, or `None` if it is not all there yet. A header that is
    /// wrong fails at once, before its payload is waited for.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>, Failure> {
        let Some((header, rest)) = bytes.split_first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let [l0, l1, l2, l3, o0, o1, 0, 0, number @ ..] = *header else {
            return Err(FailureKind::PROTOCOL.because("a frame's header is malformed"));
        };
        let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        if length > MAX_PAYLOAD_BYTES {
            return Err(FailureKind::PROTOCOL.because(format_args!(
                "a message of {length} bytes is over the limit of {MAX_PAYLOAD_BYTES}"
            )));
        }
        Ok(rest.get(..length).map(|payload| Self {
            opcode: u16::from_le_bytes([o0, o1]),
            number: Number(u64::from_le_bytes(number)),
            payload,
        }))
    }

    /// The bytes that the frame takes, header included.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.payload.len()
    }

    /// Whether the frame claims to hold an `M`.
    pub fn is<M: Payload>(&self) -> bool {
        self.opcode == M::OPCODE
    }

    /// Validates the payload as an `M`, and reads it.
    pub fn decode<M: Payload>(&self) -> Result<M, Failure> {
        if !self.is::<M>() {
            return Err(self.unexpected());
        }
        rkyv::from_bytes::<M, rancor::Error>(self.payload).map_err(|_| {
            FailureKind::PROTOCOL.because(format_args!("message {:#06x} is malformed", self.opcode))
        })
    }

    /// Reads the outcome of a call: its reply, or the failure sent in its place.
    pub fn decode_reply<R: Payload>(&self) -> Result<R, Failure> {
        if self.is::<Failure>() {
            return Err(self.decode()?);
        }
        self.decode()
    }

    /// The failure for a frame that has no place where it arrived.
    pub fn unexpected(&self) -> Failure {
        let opcode = self.opcode;
        FailureKind::PROTOCOL.because(format_args!("message {opcode:#06x} is not expected here"))
    }
}

/// Cuts a byte stream into frames.
pub struct FrameReader<R> {
    source: R,
    buffer: Vec<u8>,
    consumed: usize,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(source: R) -> Self {
        Self {
            source,
            buffer: Vec::new(),
            consumed: 0,
        }
    }

    /// The next frame, or `None` if the stream ended cleanly. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Result<Option<Frame<'_>>, Failure> {
        while Frame::parse(&self.buffer[self.consumed..])?.is_none() {
            self.buffer.drain(..std::mem::take(&mut self.consumed));
            self.buffer.reserve(READ_BYTES);
            if self.source.read_buf(&mut self.buffer).await.map_err(lost)? > 0 {
                continue;
            }
            if self.buffer.is_empty() {
                return Ok(None);
            }
            return Err(FailureKind::PROTOCOL.because("the stream ended inside a message"));
        }
        let frame = Frame::parse(&self.buffer[self.consumed..])?;
        self.consumed += frame.map_or(0, |frame| frame.size());
        Ok(frame)
    }

    /// The next frame, of a stream that must not end here.
    pub async fn expect(&mut self) -> Result<Frame<'_>, Failure> {
        let ended = || FailureKind::UNREACHABLE.because("the peer closed the connection");
        self.next().await?.ok_or_else(ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_borrowed_write_has_the_bytes_of_an_owned_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut owned, mut borrowed) = (Vec::new(), Vec::new());
        for length in 0..100 {
            let (number, stream) = (Number(rng.u64(..)), StreamId(rng.u64(..)));
            let address = Address(rng.u64(..));
            let data: Vec<_> = (0..length).map(|_| rng.u8(..)).collect();
            encode_write(number, stream, address, &data, &mut borrowed);
            let write = Write {
                stream,
                address,
                data,
            };
            encode(number, &write, &mut owned);
        }
        assert_eq!(owned, borrowed);
    }
}
