//! Calling HIP: its errors as failures, and its objects as owned values.

use std::cell::Cell;
use std::ffi::CStr;

pub use hip_sys::hiprt::*;
use telewarp_protocol::{Failure, FailureKind};

/// Makes a HIP call, and turns its status into a `Result` that names it. It needs `unsafe`.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::hip::check(stringify!($function), $crate::hip::$function($($argument),*))
    };
}
pub(crate) use call;

pub fn check(function: &str, status: hipError_t) -> Result<(), Failure> {
    let kind = match status {
        hipError_t::hipSuccess => return Ok(()),
        hipError_t::hipErrorNotReady => FailureKind::NOT_READY,
        hipError_t::hipErrorOutOfMemory => FailureKind::OUT_OF_MEMORY,
        hipError_t::hipErrorNoDevice => FailureKind::NO_DEVICE,
        hipError_t::hipErrorInvalidValue => FailureKind::INVALID,
        hipError_t::hipErrorIllegalAddress => FailureKind::ILLEGAL_ADDRESS,
        hipError_t::hipErrorLaunchFailure => FailureKind::LAUNCH_FAILED,
        hipError_t::hipErrorLaunchOutOfResources => FailureKind::OUT_OF_RESOURCES,
        _ => FailureKind::INTERNAL,
    };
    // SAFETY: HIP returns a static string for every status.
    let name = unsafe { CStr::from_ptr(hipGetErrorName(status)) }.to_string_lossy();
    Err(kind.because(format_args!("{function} failed with {name}")))
}

/// Reads the status of a query about whether work is done. A no makes no message: callers poll.
pub fn is_done(function: &str, status: hipError_t) -> Result<bool, Failure> {
    match status {
        hipError_t::hipErrorNotReady => Ok(false),
        _ => check(function, status).map(|()| true),
    }
}

/// Makes `device` this thread's current one, which is where HIP creates objects.
pub fn use_device(device: u32) -> Result<(), Failure> {
    thread_local!(static CURRENT: Cell<Option<u32>> = const { Cell::new(None) });
    if CURRENT.get() != Some(device) {
        // SAFETY: HIP checks the index.
        unsafe { call!(hipSetDevice(device as i32)) }?;
        CURRENT.set(Some(device));
    }
    Ok(())
}

/// A HIP object, which is destroyed when this is dropped.
pub struct Owned<T> {
    raw: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> hipError_t,
}

// SAFETY: HIP's objects may be used from any thread, and HIP does its own locking.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Owns what `create` stores through its argument.
    ///
    /// # Safety
    /// `destroy` must be the function that frees what `create` makes.
    pub unsafe fn new(
        create: impl FnOnce(&mut *mut T) -> Result<(), Failure>,
        destroy: unsafe extern "C" fn(*mut T) -> hipError_t,
    ) -> Result<Self, Failure> {
        let mut raw = std::ptr::null_mut();
        create(&mut raw)?;
        Ok(Self { raw, destroy })
    }

    pub fn raw(&self) -> *mut T {
        self.raw
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new`'s caller vouched for `destroy`, and this runs once.
        unsafe { (self.destroy)(self.raw) };
    }
}
