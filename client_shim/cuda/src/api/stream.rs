//! Streams and host functions.

use telewarp_shim::context::Context;
use telewarp_shim::device::Ordinal;
use telewarp_shim::error::SUCCESS;
use telewarp_shim::graph::work::Work;
use telewarp_shim::stream::Stream;
use telewarp_shim::{Error, Handle, Result};

use crate::abi::Out;
use crate::export::{Status, exports};

/// The last value of `CUhostTaskSyncMode`.
const LAST_SYNC_MODE: u32 = 1;

type HostFunction = Option<extern "C" fn(usize)>;
type Callback = Option<extern "C" fn(Handle<Stream>, Status, usize)>;

exports!(
    #[since(2000 = "")]
    fn cuStreamCreate(stream: Out<Handle<Stream>>, flags: u32) {
        stream.required()?.set(Stream::create(flags, 0)?)
    }

    #[since(5050 = "")]
    fn cuStreamCreateWithPriority(stream: Out<Handle<Stream>>, flags: u32, priority: i32) {
        stream.required()?.set(Stream::create(flags, priority)?)
    }

    #[since(2000 = "", 4000 = "_v2")]
    fn cuStreamDestroy(stream: Handle<Stream>) {
        Stream::destroy(stream)
    }

    #[since(2000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamSynchronize(stream: Handle<Stream>) {
        default.with(stream, Stream::finish)
    }

    #[since(2000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamQuery(stream: Handle<Stream>) {
        default.with(stream, Stream::query)
    }

    #[since(5050 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetFlags(stream: Handle<Stream>, flags: Out<u32>) {
        flags.set(default.or(stream)?.flags())
    }

    #[since(5050 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetPriority(stream: Handle<Stream>, priority: Out<i32>) {
        priority.set(default.or(stream)?.priority())
    }

    #[since(12000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetId(stream: Handle<Stream>, id: Out<u64>) {
        id.set(default.or(stream)?.id().0)
    }

    #[since(12080 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetDevice(stream: Handle<Stream>, device: Out<Ordinal>) {
        device.set(default.or(stream)?.context.device.ordinal)
    }

    #[since(9020 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetCtx(stream: Handle<Stream>, context: Out<Handle<Context>>) {
        context.set(default.or(stream)?.context.handle())
    }

    #[since(12050 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetCtx(stream: Handle<Stream>, context: Out<Handle<Context>>, green: Out<usize>) {
        context.offer(default.or(stream)?.context.handle());
        green.offer(0);
        Ok(())
    }

    #[since(10000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuLaunchHostFunc(stream: Handle<Stream>, function: HostFunction, data: usize) {
        call_host(&default.or(stream)?, function, data)
    }

    #[since(13010 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuLaunchHostFunc(stream: Handle<Stream>, function: HostFunction, data: usize, mode: u32) {
        if mode > LAST_SYNC_MODE {
            return Err(Error::InvalidValue);
        }
        call_host(&default.or(stream)?, function, data)
    }

    #[since(5000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamAddCallback(stream: Handle<Stream>, callback: Callback, data: usize, flags: u32) {
        let callback = callback.filter(|_| flags == 0).ok_or(Error::InvalidValue)?;
        default.or(stream)?.call_host(move |turn| {
            let status = turn.map_or_else(|error| error as Status, |()| SUCCESS);
            callback(stream, status, data);
        })
    }
);

/// Unlike a callback, a host function is not called after an error.
fn call_host(stream: &Stream, function: HostFunction, data: usize) -> Result {
    let function = function.ok_or(Error::InvalidValue)?;
    if stream.is_capturing() {
        return stream.capture(Work::Host(function, data));
    }
    stream.call_host(move |turn| {
        if turn.is_ok() {
            function(data);
        }
    })
}
