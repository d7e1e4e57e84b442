//! Streams, and host functions in them.

use std::ffi::{c_int, c_uint};

use super::{Out, SUCCESS, Status, answer, call, offer};
use crate::error::{Error, require, valid};
use crate::event::Event;
use crate::handle::Handle;
use crate::memory::Address;
use crate::queue::Command;
use crate::stream::{HIGH_PRIORITY, Kind, LOW_PRIORITY, Stream};

const BLOCKING: c_uint = 0;
const NON_BLOCKING: c_uint = 1;

/// `hipHostFn_t`.
type HostFunction = extern "C" fn(data: Address);
/// `hipStreamCallback_t`.
type Callback = extern "C" fn(stream: Handle<Stream>, status: Status, data: Address);

fn call_back(stream: Handle<Stream>, work: Option<impl FnOnce() + Send + 'static>) -> Status {
    call(|hip| {
        let work = work.ok_or(Error::InvalidValue)?;
        hip.stream(stream)?.submit(Command::Host(Box::new(work)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreate(stream: Out<Handle<Stream>>) -> Status {
    hipStreamCreateWithFlags(stream, BLOCKING)
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreateWithFlags(stream: Out<Handle<Stream>>, flags: c_uint) -> Status {
    hipStreamCreateWithPriority(stream, flags, 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreateWithPriority(
    stream: Out<Handle<Stream>>,
    flags: c_uint,
    priority: c_int,
) -> Status {
    answer(stream, |hip| {
        let kind = match flags {
            BLOCKING => Kind::Blocking,
            NON_BLOCKING => Kind::NonBlocking,
            _ => return Err(Error::InvalidValue),
        };
        let stream = Stream::create(hip.current(), kind, priority, None)?;
        Ok(hip.streams.insert(stream))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipExtStreamCreateWithCUMask(
    stream: Out<Handle<Stream>>,
    words: u32,
    mask: *const u32,
) -> Status {
    answer(stream, |hip| {
        valid(words > 0 && !mask.is_null())?;
        // SAFETY: the caller passes that many words.
        let mask = unsafe { std::slice::from_raw_parts(mask, words as usize) };
        let device = hip.current();
        let stream = Stream::create(device, Kind::Blocking, 0, Some(device.units_in(mask)?))?;
        Ok(hip.streams.insert(stream))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipExtStreamGetCUMask(
    stream: Handle<Stream>,
    words: u32,
    mask: *mut u32,
) -> Status {
    call(|hip| {
        let stream = hip.stream(stream)?;
        let needed = stream.device.processor.compute_units().div_ceil(u32::BITS);
        valid(!mask.is_null() && words >= needed)?;
        for word in 0..needed {
            let units = (stream.units.0 >> (word * u32::BITS)) as u32;
            // SAFETY: the caller has room for `words` words.
            unsafe { mask.add(word as usize).write(units) };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamDestroy(stream: Handle<Stream>) -> Status {
    call(|hip| hip.destroy_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) -> Status {
    call(|_| {
        offer(least, LOW_PRIORITY);
        offer(greatest, HIGH_PRIORITY);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamGetFlags(stream: Handle<Stream>, flags: Out<c_uint>) -> Status {
    answer(flags, |hip| match hip.stream(stream)?.kind {
        Kind::Null => Err(Error::InvalidValue),
        Kind::Blocking => Ok(BLOCKING),
        Kind::NonBlocking => Ok(NON_BLOCKING),
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamGetPriority(stream: Handle<Stream>, priority: Out<c_int>) -> Status {
    answer(priority, |hip| Ok(hip.stream(stream)?.priority))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamGetDevice(stream: Handle<Stream>, device: Out<c_int>) -> Status {
    answer(device, |hip| Ok(hip.stream(stream)?.device.id as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamQuery(stream: Handle<Stream>) -> Status {
    call(|hip| require(hip.stream(stream)?.query(), Error::NotReady))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamSynchronize(stream: Handle<Stream>) -> Status {
    call(|hip| hip.stream(stream).map(|stream| stream.synchronize()))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamWaitEvent(
    stream: Handle<Stream>,
    event: Handle<Event>,
    flags: c_uint,
) -> Status {
    call(|hip| {
        let (event, stream) = (hip.event(event)?, hip.stream(stream)?);
        valid(flags == 0)?;
        if let Some(fence) = event.fence() {
            stream.wait_for(fence);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipLaunchHostFunc(
    stream: Handle<Stream>,
    function: Option<HostFunction>,
    data: Address,
) -> Status {
    call_back(stream, function.map(|function| move || function(data)))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamAddCallback(
    stream: Handle<Stream>,
    callback: Option<Callback>,
    data: Address,
    flags: c_uint,
) -> Status {
    let callback = callback.filter(|_| flags == 0);
    call_back(
        stream,
        callback.map(|callback| move || callback(stream, SUCCESS, data)),
    )
}
