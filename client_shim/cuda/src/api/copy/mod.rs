//! Copies and fills. All are one of two operations, [`Transfer`] and [`Filling`].

pub mod pitched;

use telewarp_shim::array::Array;
use telewarp_shim::context::Context;
use telewarp_shim::host::Pointer;
use telewarp_shim::memory::copy::{Filling, Side, Timing, Transfer};
use telewarp_shim::memory::shape::Extent;
use telewarp_shim::stream::Stream;
use telewarp_shim::{Handle, Result};

use self::pitched::{Copy2D, Copy3D};
use crate::abi::In;
use crate::export::exports;

/// Exports each operation as synchronous in the default stream, and if it has a second name, as
/// asynchronous in any.
macro_rules! operations {
    (
        $($now:ident $now_since:tt, $later:ident $later_since:tt
        ($($argument:ident: $type:ty),*) => $operation:expr;)*
        @synchronous
        $($only:ident $only_since:tt $parameters:tt => $only_operation:expr;)*
    ) => {
        exports!($(
            #[since $now_since]
            #[per_thread("_ptds", default)]
            fn $now($($argument: $type),*) {
                $operation.run(&default.get()?, Timing::Synchronous)
            }

            #[since $later_since]
            #[per_thread("_ptsz", default)]
            fn $later($($argument: $type,)* stream: Handle<Stream>) {
                $operation.run(&default.or(stream)?, Timing::Asynchronous)
            }
        )* $(
            #[since $only_since]
            #[per_thread("_ptds", default)]
            fn $only $parameters {
                $only_operation.run(&default.get()?, Timing::Synchronous)
            }
        )*);
    };
}

operations! {
    cuMemcpy(4000 = ""), cuMemcpyAsync(4000 = "")
    (to: Pointer, from: Pointer, bytes: u64)
        => Transfer::linear(Side::any(to), Side::any(from), bytes);
    cuMemcpyHtoD(3020 = "_v2"), cuMemcpyHtoDAsync(3020 = "_v2")
    (to: Pointer, from: Pointer, bytes: u64)
        => Transfer::linear(Side::device(to), Side::any(from), bytes);
    cuMemcpyDtoH(3020 = "_v2"), cuMemcpyDtoHAsync(3020 = "_v2")
    (to: Pointer, from: Pointer, bytes: u64)
        => Transfer::linear(Side::any(to), Side::device(from), bytes);
    cuMemcpyDtoD(3020 = "_v2"), cuMemcpyDtoDAsync(3020 = "_v2")
    (to: Pointer, from: Pointer, bytes: u64)
        => Transfer::linear(Side::device(to), Side::device(from), bytes);
    cuMemcpyPeer(4000 = ""), cuMemcpyPeerAsync(4000 = "")
    (to: Pointer, to_owner: Handle<Context>, from: Pointer, from_owner: Handle<Context>, bytes: u64)
        => Transfer::linear(peer(to, to_owner)?, peer(from, from_owner)?, bytes);
    cuMemcpyHtoA(3020 = "_v2"), cuMemcpyHtoAAsync(3020 = "_v2")
    (to: Handle<Array>, at: u64, from: Pointer, bytes: u64)
        => Transfer::linear(row(to, at, bytes)?, Side::any(from), bytes);
    cuMemcpyAtoH(3020 = "_v2"), cuMemcpyAtoHAsync(3020 = "_v2")
    (to: Pointer, from: Handle<Array>, at: u64, bytes: u64)
        => Transfer::linear(Side::any(to), row(from, at, bytes)?, bytes);
    cuMemcpy2D(3020 = "_v2"), cuMemcpy2DAsync(3020 = "_v2")
    (copy: In<Copy2D>)
        => copy.get()?.transfer()?;
    cuMemcpy3D(3020 = "_v2"), cuMemcpy3DAsync(3020 = "_v2")
    (copy: In<Copy3D>)
        => copy.get()?.transfer()?;
    cuMemcpy3DPeer(4000 = ""), cuMemcpy3DPeerAsync(4000 = "")
    (copy: In<Copy3D>)
        => copy.get()?.transfer()?;
    cuMemsetD8(3020 = "_v2"), cuMemsetD8Async(3020 = "")
    (start: Pointer, value: u8, count: u64)
        => Filling::new(start, value, count);
    cuMemsetD16(3020 = "_v2"), cuMemsetD16Async(3020 = "")
    (start: Pointer, value: u16, count: u64)
        => Filling::new(start, value, count);
    cuMemsetD32(3020 = "_v2"), cuMemsetD32Async(3020 = "")
    (start: Pointer, value: u32, count: u64)
        => Filling::new(start, value, count);
    cuMemsetD2D8(3020 = "_v2"), cuMemsetD2D8Async(3020 = "")
    (start: Pointer, pitch: u64, value: u8, count: u64, rows: u64)
        => Filling::new(start, value, count).rows(rows, pitch);
    cuMemsetD2D16(3020 = "_v2"), cuMemsetD2D16Async(3020 = "")
    (start: Pointer, pitch: u64, value: u16, count: u64, rows: u64)
        => Filling::new(start, value, count).rows(rows, pitch);
    cuMemsetD2D32(3020 = "_v2"), cuMemsetD2D32Async(3020 = "")
    (start: Pointer, pitch: u64, value: u32, count: u64, rows: u64)
        => Filling::new(start, value, count).rows(rows, pitch);

    @synchronous
    cuMemcpy2DUnaligned(3020 = "_v2")
    (copy: In<Copy2D>)
        => copy.get()?.transfer()?;
    cuMemcpyDtoA(3020 = "_v2")
    (to: Handle<Array>, at: u64, from: Pointer, bytes: u64)
        => Transfer::linear(row(to, at, bytes)?, Side::device(from), bytes);
    cuMemcpyAtoD(3020 = "_v2")
    (to: Pointer, from: Handle<Array>, at: u64, bytes: u64)
        => Transfer::linear(Side::device(to), row(from, at, bytes)?, bytes);
    cuMemcpyAtoA(3020 = "_v2")
    (to: Handle<Array>, to_at: u64, from: Handle<Array>, from_at: u64, bytes: u64)
        => Transfer::linear(row(to, to_at, bytes)?, row(from, from_at, bytes)?, bytes);
}

/// Bytes of an array's first row.
fn row(array: Handle<Array>, offset: u64, bytes: u64) -> Result<Side> {
    array.get()?.side([offset, 0, 0], Extent::linear(bytes))
}

fn peer(start: Pointer, owner: Handle<Context>) -> Result<Side> {
    owner.get()?;
    Ok(Side::device(start))
}
