//! The buffer that `printf` and `assert` write to: counters of 8 bytes, then a ring of records.
//!
//! A thread adds its record's size to [`CLAIMED`]. If the ring cannot hold that much beyond
//! [`READ`], the thread takes it off again and the record is lost. Otherwise it gets its place from
//! [`PLACED`]. So no thread waits, and the host can read while kernels run. The host zeroes what it
//! has read.
//!
//! A record starts with a `u32`: its whole size, a multiple of 4, plus its [`Kind`].

/// The bytes that threads have asked room for.
pub const CLAIMED: usize = 0;
/// The bytes that threads have been given.
pub const PLACED: usize = 8;
/// How many calls of `printf` found no room.
pub const LOST_PRINTS: usize = 16;
/// How many failed assertions found no room.
pub const LOST_ASSERTIONS: usize = 24;
/// The bytes that the host is done with. Only the host writes it.
pub const READ: usize = 128;
/// Where the ring starts. Its size is a power of two.
pub const RING: usize = 256;

/// The size of a record's first field, and what sizes are multiples of.
pub const HEAD_BYTES: u64 = 4;
/// The part of the ring that is kept for assertions.
pub const ASSERTION_BYTES: u64 = 64 << 10;
/// Each of an assertion's strings is cut to this length.
pub const MAX_ASSERTION_TEXT: u64 = 16 << 10;
/// The most arguments that CUDA's `printf` takes.
pub const MAX_ARGUMENTS: u64 = 32;

/// A conversion's flags. It goes on through these, [`LONG`], digits and `h.*`, to one more letter.
pub const FLAGS: &[u8] = b"-+ #'";
/// The sizes that make an integer 64 bits wide.
pub const LONG: &[u8] = b"lLjzt";
/// The conversions of an integer. `c` and `*` always take one of 32 bits.
pub const INTEGERS: &[u8] = b"diouxX";
/// The conversions of a double.
pub const FLOATS: &[u8] = b"eEfFgGaA";
/// The conversions of a pointer.
pub const POINTERS: &[u8] = b"psn";

/// What a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Its thread is still writing it.
    Unfinished = 0,
    /// A format up to its NUL, with an [`Argument`] after each letter that takes one.
    Print = 1,
    /// Eight `u32` (block, thread, line, zero), then a file, a function and an expression, each
    /// with its NUL. A trap follows.
    Assertion = 2,
}

impl Kind {
    /// How much of the ring such a record must leave free.
    pub(crate) fn must_leave(self) -> u64 {
        match self {
            Self::Assertion => 0,
            _ => ASSERTION_BYTES,
        }
    }

    /// The counter of such records that found no room.
    pub(crate) fn losses(self) -> usize {
        match self {
            Self::Assertion => LOST_ASSERTIONS,
            _ => LOST_PRINTS,
        }
    }
}

/// The byte that an argument starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// The call had no more arguments. Nothing follows.
    Missing = 0,
    /// Eight bytes follow. Of a 32-bit argument, only the first four count.
    Number = 1,
    /// A string follows, with its NUL.
    Text = 2,
}
