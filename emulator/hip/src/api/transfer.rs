//! Copies and fills. Each comes in a form that takes a stream, and one that uses the null stream.

use std::ffi::c_int;
use std::sync::Arc;

use super::{Status, call};
use crate::error::Result;
use crate::handle::Handle;
use crate::memory::Address;
use crate::runtime::Runtime;
use crate::stream::Stream;
use crate::transfer::{self, Direction, Mode, Rows};

/// The stream of an `Async` form, or `None` for the other.
type On = Option<Handle<Stream>>;

fn resolve(hip: &'static Runtime, on: On) -> Result<(Arc<Stream>, Mode)> {
    Ok(match on {
        Some(stream) => (hip.stream(stream)?, Mode::Async),
        None => (hip.null_stream()?, Mode::Sync),
    })
}

/// Defines both forms of each transfer from one body, in which the first name is an [`On`].
macro_rules! both_forms {
    ($on:ident; $($sync:ident, $async:ident($($name:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $sync($($name: $type),*) -> Status {
            let $on = None;
            $body
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $async($($name: $type,)* stream: Handle<Stream>) -> Status {
            let $on = Some(stream);
            $body
        }
    )*};
}

both_forms! {
    on;
    hipMemcpy, hipMemcpyAsync(to: Address, from: Address, len: u64, direction: Direction) {
        copy(on, linear([to, from], len), direction, &[])
    }
    hipMemcpyHtoD, hipMemcpyHtoDAsync(to: Address, from: Address, len: u64) {
        copy(on, linear([to, from], len), Direction::HOST_TO_DEVICE, &[])
    }
    hipMemcpyDtoH, hipMemcpyDtoHAsync(to: Address, from: Address, len: u64) {
        copy(on, linear([to, from], len), Direction::DEVICE_TO_HOST, &[])
    }
    hipMemcpyDtoD, hipMemcpyDtoDAsync(to: Address, from: Address, len: u64) {
        copy(on, linear([to, from], len), Direction::DEVICE_TO_DEVICE, &[])
    }
    hipMemcpyPeer, hipMemcpyPeerAsync(
        to: Address,
        to_device: c_int,
        from: Address,
        from_device: c_int,
        len: u64,
    ) {
        let devices = [to_device, from_device];
        copy(on, linear([to, from], len), Direction::DEVICE_TO_DEVICE, &devices)
    }
    hipMemcpy2D, hipMemcpy2DAsync(
        to: Address,
        to_pitch: u64,
        from: Address,
        from_pitch: u64,
        width: u64,
        height: u64,
        direction: Direction,
    ) {
        let rows = |start, pitch| Rows { start, pitch, width, height };
        copy(on, [rows(to, to_pitch), rows(from, from_pitch)], direction, &[])
    }
    hipMemset, hipMemsetAsync(to: Address, value: c_int, len: u64) {
        fill_linear(on, to, [value as u8], len)
    }
    hipMemsetD8, hipMemsetD8Async(to: Address, value: u8, count: u64) {
        fill_linear(on, to, [value], count)
    }
    hipMemsetD16, hipMemsetD16Async(to: Address, value: u16, count: u64) {
        fill_linear(on, to, value.to_le_bytes(), count)
    }
    hipMemsetD32, hipMemsetD32Async(to: Address, value: c_int, count: u64) {
        fill_linear(on, to, value.to_le_bytes(), count)
    }
    hipMemset2D, hipMemset2DAsync(
        start: Address,
        pitch: u64,
        value: c_int,
        width: u64,
        height: u64,
    ) {
        fill(on, Rows { start, pitch, width, height }, [value as u8])
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemcpyWithStream(
    to: Address,
    from: Address,
    len: u64,
    direction: Direction,
    stream: Handle<Stream>,
) -> Status {
    call(|hip| {
        let [to, from] = linear([to, from], len);
        // SAFETY: as in `copy`.
        unsafe { transfer::copy(hip, &*hip.stream(stream)?, to, from, direction, Mode::Sync) }
    })
}

fn linear(ends: [Address; 2], len: u64) -> [Rows; 2] {
    ends.map(|start| Rows::linear(start, len))
}

/// `devices` are ordinals that the call names, which need only exist.
fn copy(on: On, [to, from]: [Rows; 2], direction: Direction, devices: &[c_int]) -> Status {
    call(|hip| {
        devices
            .iter()
            .try_for_each(|&ordinal| hip.device(ordinal).map(drop))?;
        let (stream, mode) = resolve(hip, on)?;
        // SAFETY: only exported functions come here, whose callers vouch for pageable memory.
        unsafe { transfer::copy(hip, &stream, to, from, direction, mode) }
    })
}

fn fill<const N: usize>(on: On, target: Rows, pattern: [u8; N]) -> Status {
    call(|hip| {
        let (stream, mode) = resolve(hip, on)?;
        transfer::fill(hip, &stream, target, pattern, mode)
    })
}

fn fill_linear<const N: usize>(on: On, start: Address, pattern: [u8; N], count: u64) -> Status {
    fill(
        on,
        Rows::linear(start, count.saturating_mul(N as u64)),
        pattern,
    )
}
