//! The memory that a texture reads, and views of it.

use std::sync::Arc;

use telewarp_ptx::texture::Level;

use crate::array::limits::{self, LINEAR, PITCH_ALIGNMENT, PITCHED};
use crate::array::{Array, Description, Format, Mipmapped};
use crate::device::limits::ALIGNMENT;
use crate::memory::{Allocation, mirror};
use crate::{Address, Error, Handle, Result};

/// What `CUDA_RESOURCE_DESC` describes.
#[derive(Clone, Copy)]
pub enum Resource {
    Array(Handle<Array>),
    Mipmapped(Handle<Mipmapped>),
    /// One row in linear memory.
    Linear {
        start: Address,
        format: Format,
        bytes: u64,
    },
    /// Rows in linear memory.
    Pitched {
        start: Address,
        format: Format,
        size: [u64; 2],
        pitch: u64,
    },
}

/// `CUDA_RESOURCE_VIEW_DESC`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct View {
    format: u32,
    size: [u64; 3],
    levels: [u32; 2],
    layers: [u32; 2],
    reserved: [u32; 16],
}

/// Where a resource's texels are.
pub(super) struct Texels {
    pub format: Format,
    pub levels: Vec<Level>,
    /// How many layers or cubes there are, or 0.
    pub layers: u32,
    /// The first level's shape, if it is an array.
    pub array: Option<Description>,
}

impl Resource {
    pub(super) fn texels(self) -> Result<Texels> {
        match self {
            Self::Array(array) => Texels::in_arrays(&[array.get()?]),
            Self::Mipmapped(array) => Texels::in_arrays(array.get()?.levels()),
            Self::Linear {
                start,
                format,
                bytes,
            } => {
                let width = bytes / format.bytes();
                let valid = limits::allow(LINEAR, [width, 0, 0]);
                Texels::in_memory(start, format, [width, 1], 0, valid)
            }
            Self::Pitched {
                start,
                format,
                size: size @ [width, height],
                pitch,
            } => {
                let valid = limits::allow(PITCHED, [width, height, pitch])
                    && pitch.is_multiple_of(PITCH_ALIGNMENT.into())
                    && (1..=pitch).contains(&(width * format.bytes()))
                    && height > 0;
                Texels::in_memory(start, format, size, pitch, valid)
            }
        }
    }
}

impl Texels {
    fn in_arrays(levels: &[Arc<Array>]) -> Result<Self> {
        let first = &levels[0];
        Ok(Self {
            format: first.format()?,
            levels: levels.iter().map(|it| it.layout()).collect::<Result<_>>()?,
            layers: first.description.layers().unwrap_or(0) as u32,
            array: Some(first.description),
        })
    }

    fn in_memory(
        start: Address,
        format: Format,
        [width, height]: [u64; 2],
        pitch: u64,
        valid: bool,
    ) -> Result<Self> {
        if !valid || !start.0.is_multiple_of(ALIGNMENT) || Allocation::at(start)?.is_none() {
            return Err(Error::InvalidValue);
        }
        // Kernels get the descriptor's address, and never this one.
        mirror::expose(&start.0.to_ne_bytes());
        let level = Level {
            start: start.0,
            slice_bytes: 0,
            row_bytes: pitch as u32,
            size: [width as u32, height as u32, 1],
        };
        Ok(Self {
            format,
            levels: vec![level],
            layers: 0,
            array: None,
        })
    }

    /// Some of an array's levels and layers, perhaps in another format.
    pub fn through(mut self, view: &View) -> Result<Self> {
        let array = self.array.ok_or(Error::InvalidValue)?;
        self.format = self.format.viewed_as(view.format)?;
        let ([first_level, last_level], [first_layer, last_layer]) = (view.levels, view.layers);
        if view.size.map(|axis| axis.max(1)) != array.extent()
            || !(first_level..self.levels.len() as u32).contains(&last_level)
            || !(first_layer..self.layers.max(1)).contains(&last_layer)
        {
            return Err(Error::InvalidValue);
        }
        self.levels = self.levels[first_level as usize..=last_level as usize].into();
        if self.layers > 0 {
            self.layers = last_layer - first_layer + 1;
            for level in &mut self.levels {
                level.start += u64::from(first_layer) * array.faces() * level.slice_bytes;
                level.size[2] = self.layers * array.faces() as u32;
            }
        }
        Ok(self)
    }
}
