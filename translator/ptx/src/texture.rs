//! What a texture or surface handle points to: a [`Descriptor`] in device memory.
//!
//! The client writes it and translated code reads it. A `.texref` or `.surfref` variable is one
//! itself. All zeros describes nothing, and every place is then out of range.

use std::mem::offset_of;

/// The mipmap levels of the largest array that can have any.
pub const MAX_LEVELS: usize = 16;

/// What a descriptor is for. The values are unlikely in other memory, for `istypep`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Role {
    /// It is sampled.
    Texture = 0x7e1e_7e87,
    /// It is loaded from and stored to.
    Surface = 0x7e1e_5afc,
}

/// What a kernel makes of a channel's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Number {
    /// An unsigned integer.
    Unsigned,
    /// A signed integer.
    Signed,
    /// An f16 or an f32.
    Float,
    /// An unsigned integer, scaled to 0..=1.
    UnsignedFraction,
    /// A signed integer, scaled to -1..=1.
    SignedFraction,
}

/// What lies beyond an edge. The values are those of `CUaddress_mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Beyond {
    /// The texture again.
    Wrap,
    /// The texel at the edge.
    Clamp,
    /// The texture's mirror image.
    Mirror,
    /// The border colour.
    Border,
}

/// The bits of [`Descriptor::flags`].
pub mod flag {
    /// Coordinates run from 0 to 1.
    pub const NORMALIZED: u32 = 1;
    /// Neighbouring texels are blended.
    pub const LINEAR: u32 = 2;
    /// Neighbouring levels are blended.
    pub const LINEAR_LEVELS: u32 = 4;
    /// The colour channels are in sRGB.
    pub const SRGB: u32 = 8;
    /// A cube's face goes on in its neighbours.
    pub const SEAMLESS: u32 = 16;
}

/// Where the texels of one mipmap level are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Level {
    /// The first texel's address, which is aligned to a texel's size.
    pub start: u64,
    /// The bytes from one slice, layer or face to the next.
    pub slice_bytes: u64,
    /// The bytes from one row to the next.
    pub row_bytes: u32,
    /// Texels in a row, rows, and slices. An axis that the texture lacks has 1.
    pub size: [u32; 3],
}

/// A texture or a surface.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, align(32))]
pub struct Descriptor {
    /// What it is for.
    pub role: Role,
    /// The `CUarray_format`, for queries.
    pub format: u32,
    /// How channels are read.
    pub number: Number,
    /// 1, 2 or 4.
    pub channel_bytes: u32,
    /// 1, 2 or 4.
    pub channels: u32,
    /// Any of [`flag`].
    pub flags: u32,
    /// For each axis. Only normalised coordinates wrap or mirror.
    pub beyond: [Beyond; 3],
    /// How many layers or cubes a layered array has, and otherwise 0.
    pub layers: u32,
    /// The last of `levels` that is in use.
    pub last_level: u32,
    /// What is added to the level that a kernel asks for.
    pub level_bias: f32,
    /// The least and the greatest level after that.
    pub level_range: [f32; 2],
    /// The bits that each channel has in the border.
    pub border: [u32; 4],
    /// From the most detailed.
    pub levels: [Level; MAX_LEVELS],
}

impl Descriptor {
    /// Its size in memory.
    pub const BYTES: u64 = size_of::<Self>() as u64;
    /// Its alignment in memory.
    pub const ALIGN: u64 = align_of::<Self>() as u64;

    /// What goes into device memory, up to the end of the last level in use.
    pub fn to_bytes(&self) -> Vec<u8> {
        let head = [
            self.role as u32,
            self.format,
            self.number as u32,
            self.channel_bytes,
            self.channels,
            self.flags,
        ];
        let words = (head.into_iter())
            .chain(self.beyond.map(|beyond| beyond as u32))
            .chain([self.layers, self.last_level, self.level_bias.to_bits()])
            .chain(self.level_range.map(f32::to_bits))
            .chain(self.border);
        let mut bytes: Vec<_> = words.flat_map(u32::to_le_bytes).collect();
        debug_assert_eq!(bytes.len(), offset_of!(Self, levels));
        for level in self.levels.iter().take(self.last_level as usize + 1) {
            bytes.extend(level.start.to_le_bytes());
            bytes.extend(level.slice_bytes.to_le_bytes());
            bytes.extend(level.row_bytes.to_le_bytes());
            bytes.extend(level.size.map(u32::to_le_bytes).as_flattened());
        }
        bytes
    }
}
