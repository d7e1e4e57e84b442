//! Batches of copies, and copies with attributes. A batch is its copies, one after another; all are
//! read before any is started. Hints are ignored.

use telewarp_shim::array::Array;
use telewarp_shim::host::Pointer;
use telewarp_shim::memory::copy::{Side, Timing, Transfer};
use telewarp_shim::memory::shape::Extent;
use telewarp_shim::stream::Stream;
use telewarp_shim::{Error, Handle, Result};

use super::virtual_memory::{Location, no_flags};
use crate::abi::{In, Out};
use crate::export::exports;

/// `CUmemcpySrcAccessOrder`.
const IN_STREAM_ORDER: u32 = 1;
const DURING_CALL: u32 = 2;
const ANY_TIME: u32 = 3;

/// `CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE`, the only flag.
const PREFER_OVERLAP: u32 = 1;

/// `CUmemcpy3DOperandType`.
const POINTER: u32 = 1;
const ARRAY: u32 = 2;

type Step = (Transfer, Timing);

fn timing(order: u32, flags: u32) -> Result<Timing> {
    match (order, flags) {
        (IN_STREAM_ORDER | ANY_TIME, ..=PREFER_OVERLAP) => Ok(Timing::Asynchronous),
        (DURING_CALL, ..=PREFER_OVERLAP) => Ok(Timing::Synchronous),
        _ => Err(Error::InvalidValue),
    }
}

/// `CUmemcpyAttributes`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Attributes {
    order: u32,
    hints: [Location; 2],
    flags: u32,
}

impl Attributes {
    fn step(self, to: Pointer, from: Pointer, bytes: u64) -> Result<Step> {
        let transfer = Transfer::linear(Side::any(to), Side::any(from), bytes);
        Ok((transfer, timing(self.order, self.flags)?))
    }
}

/// A batch's attributes, each with the index of the first copy that it is for.
struct Ranges(In<Attributes>, In<usize>, usize);

impl Ranges {
    fn for_copies(self, copies: usize) -> Result<impl Fn(usize) -> Result<Attributes>> {
        let Self(attributes, firsts, count) = self;
        let firsts = (0..count.min(copies)).map(|index| firsts.at(index));
        let firsts = firsts.collect::<Result<Vec<_>>>()?;
        let rising = firsts.is_sorted_by(|a, b| a < b) && firsts.last() < Some(&copies);
        if count > copies || firsts.first() != Some(&0) || !rising {
            return Err(Error::InvalidValue);
        }
        Ok(move |copy| attributes.at(firsts.partition_point(|&first| first <= copy) - 1))
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
union Start {
    pointer: Pointer,
    array: Handle<Array>,
}

/// `CUmemcpy3DOperand`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Operand {
    kind: u32,
    start: Start,
    /// The length of a row and the rows of a layer, or an array's corner.
    numbers: [u64; 3],
}

impl Operand {
    fn array(self) -> Option<Handle<Array>> {
        // SAFETY: both are plain words, and `kind` says which of them the union holds.
        (self.kind == ARRAY).then_some(unsafe { self.start.array })
    }

    /// The size of its elements, if it is an array.
    fn element_bytes(self) -> Result<Option<u64>> {
        let bytes = |array: Handle<Array>| Ok(array.get()?.format()?.bytes());
        self.array().map(bytes).transpose()
    }

    fn side(self, extent: Extent, element: u64) -> Result<Side> {
        let at_least = |given, least| match given {
            0 => Ok(least),
            _ if given < least => Err(Error::InvalidValue),
            _ => Ok(given),
        };
        let [x, y, z] = self.numbers;
        let x = x.checked_mul(element).ok_or(Error::InvalidValue)?;
        match self.array() {
            Some(array) => array.get()?.side([x, y, z], extent),
            None if self.kind == POINTER => {
                // SAFETY: as in `array`.
                let side = Side::any(unsafe { self.start.pointer });
                side.pitched(
                    at_least(x, extent.row_bytes)?,
                    at_least(y, extent.rows)?,
                    [0; 3],
                )
            }
            None => Err(Error::InvalidValue),
        }
    }
}

/// `CUDA_MEMCPY3D_BATCH_OP`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Operation {
    from: Operand,
    to: Operand,
    size: [u64; 3],
    order: u32,
    flags: u32,
}

impl Operation {
    fn step(self) -> Result<Step> {
        if self.size.contains(&0) {
            return Err(Error::InvalidValue);
        }
        let element = match (self.to.element_bytes()?, self.from.element_bytes()?) {
            (Some(to), Some(from)) if to != from => return Err(Error::InvalidValue),
            (to, from) => to.or(from).unwrap_or(1),
        };
        let [width, rows, slices] = self.size;
        let row_bytes = width.checked_mul(element).ok_or(Error::InvalidValue)?;
        let extent = Extent {
            row_bytes,
            rows,
            slices,
        };
        let (to, from) = (
            self.to.side(extent, element)?,
            self.from.side(extent, element)?,
        );
        Ok((
            Transfer { to, from, extent },
            timing(self.order, self.flags)?,
        ))
    }
}

/// Runs a batch, and tells `failed` which copy an error is about.
fn run(
    stream: Stream,
    count: usize,
    failed: impl Fn(usize),
    step: impl Fn(usize) -> Result<Step>,
) -> Result {
    if count == 0 {
        return Err(Error::InvalidValue);
    }
    let steps = (0..count).map(|index| step(index).inspect_err(|_| failed(index)));
    let mut steps = steps.collect::<Result<Vec<_>>>()?.into_iter().enumerate();
    steps.try_for_each(|(index, (transfer, timing))| {
        transfer.run(&stream, timing).inspect_err(|_| failed(index))
    })
}

/// Exports a batch as CUDA 12.8 has it, with a place for the index of a copy that fails, and as
/// CUDA 13 has it, without.
macro_rules! batches {
    ($(
        fn $name:ident($($before:ident: $first:ty),*; $($after:ident: $second:ty),*)
        => $count:expr, $step:expr;
    )*) => {
        exports!($(
            #[since(12080 = "")]
            #[per_thread("_ptsz", default)]
            fn $name($($before: $first,)* failed: Out<usize>, $($after: $second,)* stream: Handle<Stream>) {
                failed.offer(usize::MAX);
                run(default.or(stream)?, $count, |index| failed.offer(index), $step)
            }

            #[since(13000 = "_v2")]
            #[per_thread("_ptsz", default)]
            fn $name($($before: $first,)* $($after: $second,)* stream: Handle<Stream>) {
                run(default.or(stream)?, $count, drop, $step)
            }
        )*

        #[since(13020 = "")]
        #[per_thread("_ptsz", default)]
        fn cuMemcpyWithAttributesAsync(
            to: Pointer, from: Pointer, bytes: u64, how: In<Attributes>, stream: Handle<Stream>
        ) {
            run(default.or(stream)?, 1, drop, |_| how.get()?.step(to, from, bytes))
        }

        #[since(13020 = "")]
        #[per_thread("_ptsz", default)]
        fn cuMemcpy3DWithAttributesAsync(copy: In<Operation>, flags: u64, stream: Handle<Stream>) {
            no_flags(flags)?;
            run(default.or(stream)?, 1, drop, |_| copy.get()?.step())
        });
    };
}

batches! {
    fn cuMemcpyBatchAsync(
        to: In<Pointer>, from: In<Pointer>, bytes: In<u64>, count: usize,
        attributes: In<Attributes>, firsts: In<usize>, ranges: usize;
    ) => count, {
        let of = Ranges(attributes, firsts, ranges).for_copies(count)?;
        move |index| of(index)?.step(to.at(index)?, from.at(index)?, bytes.at(index)?)
    };
    fn cuMemcpy3DBatchAsync(count: usize, copies: In<Operation>; flags: u64) => count, {
        no_flags(flags)?;
        |index| copies.at(index)?.step()
    };
}
