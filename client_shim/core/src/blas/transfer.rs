//! `cublasSetMatrix` and its relatives, which are pitched copies.

use super::handle::context_in_use;
use super::{Result, Status};
use crate::host::Pointer;
use crate::memory::copy::{Side, Timing, Transfer};
use crate::memory::shape::Extent;
use crate::stream::{DefaultStream, Stream};
use crate::{Error, Handle};

/// Two matrices of one shape. A vector is one row, whose leading dimension is its increment.
pub struct Matrices {
    pub rows: i64,
    pub columns: i64,
    pub element_bytes: i64,
    /// The source, and its leading dimension.
    pub from: (Pointer, i64),
    /// The destination, and its leading dimension.
    pub to: (Pointer, i64),
}

impl Matrices {
    /// Copies one to the other: in a stream, or else as `cudaMemcpy2D` does.
    pub fn copy(self, stream: Option<Handle<Stream>>) -> Result {
        let (rows, columns) = (self.rows, self.columns);
        if rows.min(columns) < 0 || self.element_bytes.min(self.from.1).min(self.to.1) <= 0 {
            return Err(Status::InvalidValue);
        }
        if rows == 0 || columns == 0 {
            return Ok(());
        }
        if columns > 1 && self.from.1.min(self.to.1) < rows {
            return Err(Status::InvalidValue);
        }
        let bytes = |elements: i64| {
            let bytes = elements.checked_mul(self.element_bytes);
            bytes.map(|bytes| bytes as u64).ok_or(Error::InvalidValue)
        };
        let side = |(start, leading)| {
            Side::any(start).pitched(bytes(rows.max(leading))?, columns as u64, [0; 3])
        };
        let transfer = Transfer {
            to: side(self.to)?,
            from: side(self.from)?,
            extent: Extent {
                row_bytes: bytes(rows)?,
                rows: columns as u64,
                slices: 1,
            },
        };
        context_in_use()?;
        let timing = stream.map_or(Timing::Synchronous, |_| Timing::Asynchronous);
        let stream = DefaultStream::Legacy.or(stream.unwrap_or(Handle::NULL))?;
        transfer
            .run(&stream, timing)
            .map_err(|_| Status::MappingError)
    }
}
