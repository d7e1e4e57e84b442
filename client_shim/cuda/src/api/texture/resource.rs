//! `CUDA_RESOURCE_DESC`, which holds a union.

use telewarp_shim::array::Format;
use telewarp_shim::texture::Resource;
use telewarp_shim::{Address, Error, Handle, Result};

/// `CUresourcetype`.
const ARRAY: u32 = 0;
const MIPMAPPED: u32 = 1;
const LINEAR: u32 = 2;
const PITCHED: u32 = 3;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Description {
    kind: u32,
    /// A handle or an address. Only linear memory has the fields that follow.
    what: u64,
    format: u32,
    channels: u32,
    /// Bytes; or width, height and pitch.
    size: [u64; 3],
    reserved: [u32; 22],
    flags: u32,
}

const _: () = assert!(std::mem::offset_of!(Description, flags) == 136);

impl Description {
    pub fn resource(self) -> Result<Resource> {
        let (start, format) = (Address(self.what), || {
            Format::new(self.format, self.channels)
        });
        Ok(match (self.kind, self.flags) {
            (ARRAY, 0) => Resource::Array(Handle::new(self.what)),
            (MIPMAPPED, 0) => Resource::Mipmapped(Handle::new(self.what)),
            (LINEAR, 0) => Resource::Linear {
                start,
                format: format()?,
                bytes: self.size[0],
            },
            (PITCHED, 0) => Resource::Pitched {
                start,
                format: format()?,
                size: [self.size[0], self.size[1]],
                pitch: self.size[2],
            },
            _ => return Err(Error::InvalidValue),
        })
    }
}

impl From<Resource> for Description {
    fn from(resource: Resource) -> Self {
        let (kind, what, format, size) = match resource {
            Resource::Array(array) => (ARRAY, array.0, None, [0; 3]),
            Resource::Mipmapped(array) => (MIPMAPPED, array.0, None, [0; 3]),
            Resource::Linear {
                start,
                format,
                bytes,
            } => (LINEAR, start.0, Some(format), [bytes, 0, 0]),
            Resource::Pitched {
                start,
                format,
                size: [width, height],
                pitch,
            } => (PITCHED, start.0, Some(format), [width, height, pitch]),
        };
        Self {
            kind,
            what,
            format: format.map_or(0, |format| format.code),
            channels: format.map_or(0, |format| format.channels),
            size,
            ..Self::default()
        }
    }
}
