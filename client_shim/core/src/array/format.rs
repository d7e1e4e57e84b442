//! `CUarray_format`: what an element is made of.

use telewarp_ptx::texture::Number::{
    self, Float, Signed, SignedFraction, Unsigned, UnsignedFraction,
};

use crate::{Error, Result, log};

const UNSIGNED_8: u32 = 0x01;
const UNSIGNED_16: u32 = 0x02;
const FLOAT: u32 = 0x20;
/// The counts that an element may have.
const CHANNELS: [u32; 3] = [1, 2, 4];

/// The formats that leave the count of channels open, with a channel's bytes. They are in the order
/// of `CUresourceViewFormat`.
const PLAIN: [(u32, Number, u32); 8] = [
    (UNSIGNED_8, Unsigned, 1),
    (0x08, Signed, 1),
    (UNSIGNED_16, Unsigned, 2),
    (0x09, Signed, 2),
    (0x03, Unsigned, 4),
    (0x0a, Signed, 4),
    (0x10, Float, 2),
    (FLOAT, Float, 4),
];

/// Each is the first of three formats, one for each of [`CHANNELS`].
const NORMALIZED: [(u32, Number, u32); 4] = [
    (0xc0, UnsignedFraction, 1),
    (0xc3, UnsignedFraction, 2),
    (0xc6, SignedFraction, 1),
    (0xc9, SignedFraction, 2),
];

/// The video formats with a plane of luma and a plane of chroma pairs: a channel's format, and how
/// many columns and rows share a pair.
const TWO_PLANES: [(u32, u32, [u64; 2]); 8] = [
    (0xb0, UNSIGNED_8, [2, 2]),  // NV12
    (0x9f, UNSIGNED_16, [2, 2]), // P010
    (0xa1, UNSIGNED_16, [2, 2]), // P016
    (0xa2, UNSIGNED_8, [2, 1]),  // NV16
    (0xa3, UNSIGNED_16, [2, 1]), // P210
    (0xa4, UNSIGNED_16, [2, 1]), // P216
    (0xb4, UNSIGNED_8, [1, 1]),  // YUV444_8bit_SemiPlanar
    (0xb5, UNSIGNED_16, [1, 1]), // YUV444_16bit_SemiPlanar
];

/// The format of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// Its `CUarray_format`.
    pub code: u32,
    /// How many channels it has.
    pub channels: u32,
    pub(crate) number: Number,
    pub(crate) channel_bytes: u32,
}

impl Format {
    pub(crate) const ONE_FLOAT: Self = Self {
        code: FLOAT,
        channels: 1,
        number: Float,
        channel_bytes: 4,
    };

    /// The format of a `CUarray_format` and a count of channels.
    pub fn new(code: u32, channels: u32) -> Result<Self> {
        let count = CHANNELS.iter().position(|&count| count == channels);
        let found = count.and_then(|count| {
            let normalized = NORMALIZED.iter().find(|row| row.0 + count as u32 == code);
            normalized.or(PLAIN.iter().find(|row| row.0 == code))
        });
        match found {
            Some(&(_, number, channel_bytes)) => Ok(Self {
                code,
                channels,
                number,
                channel_bytes,
            }),
            None if matches!(code, 0x50..=0x5e | 0x91..=0x9f | 0xa1..=0xa9 | 0xb0..=0xb5) => {
                Err(log::unsupported(format_args!("the array format {code:#x}")))
            }
            None => Err(Error::InvalidValue),
        }
    }

    /// The format that a `CUresourceViewFormat` makes of this one.
    pub(crate) fn viewed_as(self, view: u32) -> Result<Self> {
        let Some(index) = (view as usize).checked_sub(1) else {
            return Ok(self);
        };
        let format = match PLAIN.get(index / CHANNELS.len()) {
            Some(row) => Self::new(row.0, CHANNELS[index % CHANNELS.len()])?,
            None if view <= 0x22 => return Err(log::unsupported("a block-compressed view")),
            None => return Err(Error::InvalidValue),
        };
        (format.bytes() == self.bytes())
            .then_some(format)
            .ok_or(Error::InvalidValue)
    }

    /// For a format of two planes: a channel's format, and the columns and rows that share chroma.
    pub(super) fn planes(code: u32) -> Option<(u32, [u64; 2])> {
        let &(_, channel, shared) = TWO_PLANES.iter().find(|row| row.0 == code)?;
        Some((channel, shared))
    }

    /// The size of an element.
    pub fn bytes(self) -> u64 {
        (self.channel_bytes * self.channels).into()
    }
}
