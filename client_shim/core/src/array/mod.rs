//! CUDA arrays, as ordinary device memory: rows, then slices, with no gaps.
//!
//! So a copy of a whole array is one run of bytes, and the worker knows nothing of arrays. The
//! levels of a mipmapped array, and the planes of a video frame, are arrays in one allocation.

mod description;
mod format;
pub mod limits;

use std::sync::Arc;

use telewarp_ptx::texture::Level;

pub use self::description::Description;
pub use self::format::Format;

use crate::context::{self, Context};
use crate::device::limits::ALIGNMENT;
use crate::handle::{Object, object};
use crate::host::Pointer;
use crate::memory::copy::Side;
use crate::memory::shape::Extent;
use crate::memory::{self, Kind};
use crate::{Address, Error, Handle, Result};

/// Elements in one, two or three dimensions.
pub struct Array {
    handle: Handle<Self>,
    /// What it was made from.
    pub description: Description,
    pub(crate) context: Arc<Context>,
    contents: Contents,
    /// Whether it is a level or a plane, which ends with its whole.
    is_part: bool,
}

enum Contents {
    Elements(Address, Format),
    Planes(Parts),
}

/// Arrays that share an allocation.
struct Parts {
    start: Address,
    arrays: Vec<Arc<Array>>,
}

/// An array in several resolutions.
pub struct Mipmapped {
    context: Arc<Context>,
    levels: Parts,
}

object!(Array, InvalidHandle);
object!(Mipmapped, InvalidHandle);

fn bytes(description: &Description) -> Result<u64> {
    let format = Format::new(description.format, description.channels)?;
    Ok(description.extent().iter().product::<u64>() * format.bytes())
}

impl Parts {
    fn allocate(context: &Arc<Context>, descriptions: &[Description]) -> Result<Self> {
        let room = |part| bytes(part).map(|bytes| bytes.next_multiple_of(ALIGNMENT));
        let total = descriptions.iter().map(room).sum::<Result<_>>()?;
        let start = memory::allocate(context.clone(), total, Kind::Variables)?;
        let (mut next, mut arrays) = (start, Vec::new());
        for part in descriptions {
            let contents = Contents::Elements(next, Format::new(part.format, part.channels)?);
            arrays.push(Array::register(context, *part, contents, true));
            next = next.offset(room(part)?);
        }
        Ok(Self { start, arrays })
    }

    fn get(&self, index: u32) -> Result<Handle<Array>> {
        let part = self.arrays.get(index as usize);
        Ok(part.ok_or(Error::InvalidValue)?.handle)
    }

    fn free(&self) -> Result {
        for part in &self.arrays {
            part.handle.take()?;
        }
        memory::free_later(self.start, Kind::Variables)
    }
}

impl Array {
    /// Makes an array in the current context.
    pub fn create(description: Description) -> Result<Handle<Self>> {
        let context = context::current()?;
        description.check(false)?;
        let contents = match Format::planes(description.format) {
            Some(planes) => Contents::Planes(Self::planes(&context, description, planes)?),
            None => {
                let format = Format::new(description.format, description.channels)?;
                let start =
                    memory::allocate(context.clone(), bytes(&description)?, Kind::Variables)?;
                Contents::Elements(start, format)
            }
        };
        Ok(Self::register(&context, description, contents, false).handle)
    }

    fn planes(
        context: &Arc<Context>,
        whole: Description,
        (format, [columns, rows]): (u32, [u64; 2]),
    ) -> Result<Parts> {
        let [width, height, depth] = whole.size;
        let even = width.is_multiple_of(columns) && height.is_multiple_of(rows);
        if !even || height == 0 || depth != 0 || whole.channels != 3 {
            return Err(Error::InvalidValue);
        }
        let plane = |size, channels| Description {
            size,
            format,
            channels,
            ..whole
        };
        let chroma = plane([width / columns, height / rows, 0], 2);
        Parts::allocate(context, &[plane(whole.size, 1), chroma])
    }

    fn register(
        context: &Arc<Context>,
        description: Description,
        contents: Contents,
        is_part: bool,
    ) -> Arc<Self> {
        let handle = Handle::fresh();
        handle.register(Self {
            handle,
            description,
            context: context.clone(),
            contents,
            is_part,
        })
    }

    /// Frees an array once earlier work is done, without waiting for that.
    pub fn destroy(handle: Handle<Self>) -> Result {
        if handle.get()?.is_part {
            // Programs destroy the levels that they have asked for, and then the whole.
            return Ok(());
        }
        match &handle.take()?.contents {
            Contents::Elements(start, _) => memory::free_later(*start, Kind::Variables),
            Contents::Planes(planes) => planes.free(),
        }
    }

    /// The handle that the program has.
    pub fn handle(&self) -> Handle<Self> {
        self.handle
    }

    /// One plane of a video frame.
    pub fn plane(&self, index: u32) -> Result<Handle<Self>> {
        match &self.contents {
            Contents::Planes(planes) => planes.get(index),
            Contents::Elements(..) => Err(Error::InvalidValue),
        }
    }

    /// The format of its elements. Of a video frame, only the planes have elements.
    pub fn format(&self) -> Result<Format> {
        self.elements().map(|(_, format)| format)
    }

    fn elements(&self) -> Result<(Address, Format)> {
        match self.contents {
            Contents::Elements(start, format) => Ok((start, format)),
            Contents::Planes(_) => Err(Error::InvalidValue),
        }
    }

    /// Where its elements are.
    pub(crate) fn layout(&self) -> Result<Level> {
        let ((start, format), size) = (self.elements()?, self.description.extent());
        let row_bytes = size[0] * format.bytes();
        Ok(Level {
            start: start.0,
            slice_bytes: row_bytes * size[1],
            row_bytes: row_bytes as u32,
            size: size.map(|axis| axis as u32),
        })
    }

    /// One side of a copy, which starts so many bytes, rows and slices into the array.
    pub fn side(&self, corner: [u64; 3], extent: Extent) -> Result<Side> {
        let ((start, format), [width, rows, slices]) =
            (self.elements()?, self.description.extent());
        let room = [width * format.bytes(), rows, slices];
        let wanted = [extent.row_bytes, extent.rows, extent.slices];
        let fits = |axis: usize| corner[axis].saturating_add(wanted[axis]) <= room[axis];
        if !(0..3).all(fits) || !(corner[0] | wanted[0]).is_multiple_of(format.bytes()) {
            return Err(Error::InvalidValue);
        }
        Side::device(Pointer::at(start)).pitched(room[0], rows, corner)
    }
}

impl Mipmapped {
    /// Makes one in the current context, with as near to so many levels as it can have.
    pub fn create(description: Description, levels: u32) -> Result<Handle<Self>> {
        let context = context::current()?;
        description.check(true)?;
        let levels = 0..levels.clamp(1, description.most_levels());
        let levels: Vec<_> = levels.map(|level| description.level(level)).collect();
        let (handle, levels) = (Handle::fresh(), Parts::allocate(&context, &levels)?);
        handle.register(Self { context, levels });
        Ok(handle)
    }

    /// Frees it and its levels once earlier work is done, without waiting for that.
    pub fn destroy(handle: Handle<Self>) -> Result {
        handle.take()?.levels.free()
    }

    /// The array that is one level.
    pub fn level(&self, index: u32) -> Result<Handle<Array>> {
        self.levels.get(index)
    }

    pub(crate) fn levels(&self) -> &[Arc<Array>] {
        &self.levels.arrays
    }
}

/// Makes the handles of an ended context's arrays stale.
pub(crate) fn forget_context(context: &Context) {
    Array::registry().take_if(|array| array.context.id == context.id);
    Mipmapped::registry().take_if(|array| array.context.id == context.id);
}
