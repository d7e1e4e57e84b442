//! The shapes that arrays may have.

use super::limits::*;
use crate::{Error, Result, log};

const LAYERED: u32 = 0x01;
const SURFACE: u32 = 0x02;
const CUBEMAP: u32 = 0x04;
const GATHERED: u32 = 0x08;
/// Sparse and deferred mapping.
const UNMAPPED: u32 = 0x40 | 0x80;
const KNOWN_FLAGS: u32 = 0x1ff;
const FACES: u64 = 6;

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Description {
    /// Width, height, and depth or layers. An axis that the array lacks has 0.
    pub size: [u64; 3],
    /// The `CUarray_format`.
    pub format: u32,
    /// The channels of an element.
    pub channels: u32,
    /// Any of `CUDA_ARRAY3D_*`.
    pub flags: u32,
}

impl Description {
    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn is_cube(&self) -> bool {
        self.has(CUBEMAP)
    }

    pub(crate) fn allows_surfaces(&self) -> bool {
        self.has(SURFACE)
    }

    /// The slices that one layer takes.
    pub(crate) fn faces(&self) -> u64 {
        if self.is_cube() { FACES } else { 1 }
    }

    /// How many layers or cubes it has, if it is layered.
    pub(crate) fn layers(&self) -> Option<u64> {
        self.has(LAYERED).then_some(self.size[2] / self.faces())
    }

    /// Texels in a row, rows, and slices, each at least 1.
    pub(crate) fn extent(&self) -> [u64; 3] {
        self.size.map(|axis| axis.max(1))
    }

    /// The axes that are halved from one mipmap level to the next.
    fn spatial_axes(&self) -> usize {
        if self.has(LAYERED | CUBEMAP) { 2 } else { 3 }
    }

    /// The levels down to a single texel.
    pub(super) fn most_levels(&self) -> u32 {
        let axes = self.extent().into_iter().take(self.spatial_axes());
        axes.fold(1, u64::max).ilog2() + 1
    }

    /// The shape of a mipmap level.
    pub(super) fn level(mut self, level: u32) -> Self {
        let axes = self.spatial_axes();
        for axis in self.size[..axes].iter_mut().filter(|axis| **axis > 0) {
            *axis = (*axis >> level).max(1);
        }
        self
    }

    pub(super) fn check(&self, mipmapped: bool) -> Result {
        let size @ [width, height, depth] = self.size;
        let cubes = width == height && depth.is_multiple_of(FACES);
        let (texture, surface) = match (self.has(CUBEMAP), self.has(LAYERED), height, depth) {
            (false, false, 0, 0) if mipmapped => (MIPMAPPED_1D, SURFACE_1D),
            (false, false, 0, 0) => (TEXTURE_1D, SURFACE_1D),
            (false, false, _, 0) if mipmapped => (MIPMAPPED_2D, SURFACE_2D),
            (false, false, _, 0) => (TEXTURE_2D, SURFACE_2D),
            (false, false, 1.., _) if allow(TEXTURE_3D, size) => (TEXTURE_3D, SURFACE_3D),
            (false, false, 1.., _) => (TEXTURE_3D_DEEP, SURFACE_3D),
            (false, true, 0, 1..) => (TEXTURE_1D_LAYERED, SURFACE_1D_LAYERED),
            (false, true, _, 1..) => (TEXTURE_2D_LAYERED, SURFACE_2D_LAYERED),
            (true, false, _, FACES) if cubes => (TEXTURE_CUBE, SURFACE_CUBE),
            (true, true, _, 1..) if cubes => (TEXTURE_CUBE_LAYERED, SURFACE_CUBE_LAYERED),
            _ => return Err(Error::InvalidValue),
        };
        let gathers = height > 0 && depth == 0 && allow(GATHER, size);
        if width == 0
            || self.has(!KNOWN_FLAGS)
            || !allow(texture, size)
            || self.has(SURFACE) && !allow(surface, size)
            || self.has(GATHERED) && !gathers
        {
            return Err(Error::InvalidValue);
        }
        if self.has(UNMAPPED) {
            return Err(log::unsupported("an array that is sparse or mapped later"));
        }
        Ok(())
    }
}
