//! Events.

use std::ffi::c_uint;

use super::{Out, Status, answer, call};
use crate::error::{Error, require};
use crate::event::Event;
use crate::handle::Handle;
use crate::queue::Fence;
use crate::stream::Stream;

#[unsafe(no_mangle)]
extern "C" fn hipEventCreate(event: Out<Handle<Event>>) -> Status {
    hipEventCreateWithFlags(event, 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipEventCreateWithFlags(event: Out<Handle<Event>>, flags: c_uint) -> Status {
    answer(event, |hip| {
        Ok(hip.events.insert(Event::new(hip.current(), flags)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventDestroy(event: Handle<Event>) -> Status {
    call(|hip| {
        hip.events
            .remove(event)
            .map(drop)
            .ok_or(Error::InvalidHandle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventRecord(event: Handle<Event>, stream: Handle<Stream>) -> Status {
    call(|hip| hip.event(event)?.record(&*hip.stream(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventQuery(event: Handle<Event>) -> Status {
    call(|hip| {
        require(
            hip.event(event)?.fence().iter().all(Fence::poll),
            Error::NotReady,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventSynchronize(event: Handle<Event>) -> Status {
    call(|hip| {
        hip.event(event)?.fence().iter().for_each(Fence::wait);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventElapsedTime(
    milliseconds: Out<f32>,
    start: Handle<Event>,
    stop: Handle<Event>,
) -> Status {
    answer(milliseconds, |hip| {
        hip.event(start)?.elapsed(&*hip.event(stop)?)
    })
}
