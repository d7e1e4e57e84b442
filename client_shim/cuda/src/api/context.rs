//! Contexts.

use std::ffi::c_void;

use telewarp_shim::context::{self, Context};
use telewarp_shim::device::{Ordinal, limits};
use telewarp_shim::event::Event;
use telewarp_shim::{Error, Handle, Result, log};

use crate::abi::{In, Out};
use crate::export::exports;

/// What CUDA reports for every context made since its version 3.2.
const API_VERSION: u32 = 3020;
/// The last value of `CUfunc_cache`.
const LAST_CACHE_PREFERENCE: u32 = 3;
/// `CUsharedconfig`: the only bank size of 8.6, and the last value.
const FOUR_BYTE_BANKS: u32 = 1;
const LAST_BANK_SIZE: u32 = 2;

/// `CUctxCreateParams`.
#[derive(Clone, Copy)]
#[repr(C)]
struct CreateParameters {
    affinities: *const c_void,
    affinity_count: i32,
    graphics: *const c_void,
}

type New = Out<Handle<Context>>;

exports!(
    #[since(3020 = "_v2")]
    fn cuCtxCreate(new: New, flags: u32, device: Ordinal) {
        create(new, false, flags, device)
    }

    #[since(11040 = "_v3")]
    fn cuCtxCreate(new: New, _affinities: usize, count: i32, flags: u32, device: Ordinal) {
        create(new, count != 0, flags, device)
    }

    #[since(12050 = "_v4")]
    fn cuCtxCreate(new: New, parameters: In<CreateParameters>, flags: u32, device: Ordinal) {
        let special = |it: CreateParameters| it.affinity_count != 0 || !it.graphics.is_null();
        create(new, parameters.get().is_ok_and(special), flags, device)
    }

    #[since(2000 = "", 4000 = "_v2")]
    fn cuCtxDestroy(context: Handle<Context>) {
        Context::destroy(non_null(context)?)
    }

    #[since(2000 = "")]
    fn cuCtxAttach(context: New, flags: u32) {
        if flags != 0 {
            return Err(Error::InvalidValue);
        }
        context.required()?.set(Context::attach()?)
    }

    #[since(2000 = "")]
    fn cuCtxDetach(context: Handle<Context>) {
        Context::detach(context)
    }

    #[since(2000 = "", 4000 = "_v2")]
    fn cuCtxPushCurrent(context: Handle<Context>) {
        context::push(non_null(context)?)
    }

    #[since(2000 = "", 4000 = "_v2")]
    fn cuCtxPopCurrent(context: Out<Handle<Context>>) {
        context::pop().map(|popped| context.offer(popped))
    }

    #[since(4000 = "")]
    fn cuCtxSetCurrent(context: Handle<Context>) {
        context::set_current(context)
    }

    #[since(4000 = "")]
    fn cuCtxGetCurrent(context: Out<Handle<Context>>) {
        context.set(context::current_handle()?)
    }

    #[since(2000 = "")]
    fn cuCtxGetDevice(device: Out<Ordinal>) {
        device.set(context::device_of(Handle::NULL)?.ordinal)
    }

    #[since(13000 = "_v2")]
    fn cuCtxGetDevice(device: Out<Ordinal>, context: Handle<Context>) {
        device.set(context::device_of(context)?.ordinal)
    }

    #[since(2000 = "")]
    fn cuCtxSynchronize() {
        synchronize(&*context::current()?)
    }

    #[since(13000 = "_v2")]
    fn cuCtxSynchronize(context: Handle<Context>) {
        synchronize(&*context::given_or_current(context)?)
    }

    #[since(12050 = "")]
    fn cuCtxRecordEvent(context: Handle<Context>, event: Handle<Event>) {
        context::given_or_current(context)?.record(&*event.get()?)
    }

    #[since(12050 = "")]
    fn cuCtxWaitEvent(context: Handle<Context>, event: Handle<Event>) {
        context::given_or_current(context)?.wait_for(&*event.get()?)
    }

    // No line of the cache ever persists, so there is none to reset.
    #[since(11000 = "")]
    fn cuCtxResetPersistingL2Cache() {
        context::current()?.worker.check()
    }

    #[since(12000 = "")]
    fn cuCtxGetId(context: Handle<Context>, id: Out<u64>) {
        id.set(context::given_or_current(context)?.id.0)
    }

    #[since(3020 = "")]
    fn cuCtxGetApiVersion(context: Handle<Context>, version: Out<u32>) {
        context::given_or_current(context)?;
        version.set(API_VERSION)
    }

    #[since(7000 = "")]
    fn cuCtxGetFlags(flags: Out<u32>) {
        flags.set(context::current()?.settings.lock().flags())
    }

    #[since(12010 = "")]
    fn cuCtxSetFlags(flags: u32) {
        context::current()?.settings.lock().set_flags(flags)
    }

    #[since(3010 = "")]
    fn cuCtxGetLimit(value: Out<u64>, limit: u32) {
        value.set(*context::current()?.settings.lock().limit(limit)?)
    }

    #[since(3010 = "")]
    fn cuCtxSetLimit(limit: u32, value: u64) {
        context::current()?.set_limit(limit, value)
    }

    #[since(3020 = "")]
    fn cuCtxGetCacheConfig(preference: Out<u32>) {
        preference.set(context::current()?.settings.lock().cache_preference)
    }

    #[since(3020 = "")]
    fn cuCtxSetCacheConfig(preference: u32) {
        context::current()?.settings.lock().cache_preference = cache_preference(preference)?;
        Ok(())
    }

    #[since(4020 = "")]
    fn cuCtxGetSharedMemConfig(size: Out<u32>) {
        context::current()?;
        size.set(FOUR_BYTE_BANKS)
    }

    #[since(4020 = "")]
    fn cuCtxSetSharedMemConfig(size: u32) {
        context::current()?;
        check_bank_size(size)
    }

    #[since(5050 = "")]
    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        context::current()?;
        least.offer(*limits::PRIORITIES.end());
        greatest.offer(*limits::PRIORITIES.start());
        Ok(())
    }

    #[since(4000 = "")]
    fn cuCtxEnablePeerAccess(peer: Handle<Context>, flags: u32) {
        if flags != 0 {
            return Err(Error::InvalidValue);
        }
        context::current()?.enable_peer(&*peer.get()?)
    }

    #[since(4000 = "")]
    fn cuCtxDisablePeerAccess(peer: Handle<Context>) {
        context::current()?.disable_peer(&*peer.get()?)
    }
);

fn create(new: New, special: bool, flags: u32, device: Ordinal) -> Result {
    let device = device.get()?;
    if special {
        return Err(log::unsupported("a context with an affinity or graphics"));
    }
    new.required()?.set(Context::create(device, flags)?)
}

fn non_null(context: Handle<Context>) -> Result<Handle<Context>> {
    if context == Handle::NULL {
        return Err(Error::InvalidValue);
    }
    Ok(context)
}

/// Checks a `CUfunc_cache`. CUDA defines it to do nothing where, as here, the split is fixed.
pub fn cache_preference(preference: u32) -> Result<u32> {
    match preference {
        ..=LAST_CACHE_PREFERENCE => Ok(preference),
        _ => Err(Error::InvalidValue),
    }
}

/// Checks a `CUsharedconfig`. CUDA defines it to do nothing where the bank size is fixed.
pub fn check_bank_size(size: u32) -> Result {
    match size {
        ..=LAST_BANK_SIZE => Ok(()),
        _ => Err(Error::InvalidValue),
    }
}

fn synchronize(context: &Context) -> Result {
    telewarp_shim::graph::capture::check_context(context)?;
    context.synchronize()
}
