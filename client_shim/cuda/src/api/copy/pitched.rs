//! The structures that describe copies in two and three dimensions.

use telewarp_shim::array::Array;
use telewarp_shim::host::Pointer;
use telewarp_shim::memory::copy::{Side, Transfer};
use telewarp_shim::memory::shape::Extent;
use telewarp_shim::{Error, Handle, Result};

/// `CUmemorytype`.
const HOST: u32 = 1;
const DEVICE: u32 = 2;
const ARRAY: u32 = 3;
const UNIFIED: u32 = 4;

/// The fields that say where one side is.
#[derive(Clone, Copy)]
#[repr(C)]
struct Memory {
    kind: u32,
    host: Pointer,
    device: Pointer,
    array: Handle<Array>,
}

impl Memory {
    /// An array has its own pitch and rows, and ignores those given.
    fn side(self, [pitch, rows]: [u64; 2], corner: [u64; 3], extent: Extent) -> Result<Side> {
        let whole = match self.kind {
            HOST => Side::any(self.host),
            DEVICE => Side::device(self.device),
            UNIFIED => Side::any(self.device),
            ARRAY => return self.array.get()?.side(corner, extent),
            _ => return Err(Error::InvalidValue),
        };
        whole.pitched(pitch, rows, corner)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Side2D {
    x: u64,
    y: u64,
    memory: Memory,
    pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy2D {
    from: Side2D,
    to: Side2D,
    row_bytes: u64,
    rows: u64,
}

impl Copy2D {
    pub fn transfer(self) -> Result<Transfer> {
        let extent = Extent {
            rows: self.rows,
            ..Extent::linear(self.row_bytes)
        };
        let side = |it: Side2D| it.memory.side([it.pitch, 0], [it.x, it.y, 0], extent);
        Ok(Transfer {
            to: side(self.to)?,
            from: side(self.from)?,
            extent,
        })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Side3D {
    corner: [u64; 3],
    level: u64,
    memory: Memory,
    /// Reserved, or a peer's context, which the address tells anyway.
    context: usize,
    pitch: u64,
    rows: u64,
}

/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy3D {
    from: Side3D,
    to: Side3D,
    size: [u64; 3],
}

impl Copy3D {
    pub fn transfer(self) -> Result<Transfer> {
        let [row_bytes, rows, slices] = self.size;
        let extent = Extent {
            row_bytes,
            rows,
            slices,
        };
        let side = |it: Side3D| it.memory.side([it.pitch, it.rows], it.corner, extent);
        Ok(Transfer {
            to: side(self.to)?,
            from: side(self.from)?,
            extent,
        })
    }
}
