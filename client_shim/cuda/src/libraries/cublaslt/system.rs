//! Handles, versions and settings of the library. A handle is the same as one of cuBLAS, which
//! programs also pass here.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use telewarp_shim::Handle;
use telewarp_shim::blas::{Blas, Result, Status};
use telewarp_shim::log;

use crate::abi::Out;
use crate::libraries::cublas::helpers::release_of;
use crate::libraries::functions;

/// A hint that is only remembered: the client's heuristic has nothing to cache.
static CACHE_CAPACITY: AtomicUsize = AtomicUsize::new(8192);

functions!(
    type Failure = Status;
    plain!(
        cublasLtGetStatusName,
        cublasLtGetStatusString,
        cublasLtGetVersion,
        cublasLtGetCudartVersion,
        cublasLtDisableCpuInstructionsSetMask
    );

    fn cublasLtCreate(handle: Out<Handle<Blas>>) {
        let handle = handle.required()?;
        let started = crate::api::start().or(Err(Status::NotInitialized));
        Ok(handle.set(started.and_then(|_| Blas::create())?)?)
    }

    fn cublasLtDestroy(handle: Handle<Blas>) {
        Blas::destroy(handle)
    }

    fn cublasLtGetProperty(property: u32, value: Out<i32>) {
        let mut parts = release().into_iter();
        Ok(value.set(parts.nth(property as usize).ok_or(Status::InvalidValue)?)?)
    }

    fn cublasLtHeuristicsCacheGetCapacity(capacity: Out<usize>) {
        Ok(capacity.set(CACHE_CAPACITY.load(Relaxed))?)
    }

    fn cublasLtHeuristicsCacheSetCapacity(capacity: usize) {
        CACHE_CAPACITY.store(capacity, Relaxed);
        Ok(())
    }

    #[also(cublasLtLoggerSetMask)]
    fn cublasLtLoggerSetLevel(level: i32) {
        log_nothing(level)
    }

    fn cublasLtLoggerForceDisable() {
        log_nothing(0)
    }
);

/// There is no log, so it can only be turned off.
fn log_nothing(level: i32) -> Result {
    match level {
        0 => Ok(()),
        _ => Err(log::unsupported("cuBLASLt's logger").into()),
    }
}

fn release() -> [i32; 3] {
    release_of(c"libcublasLt.so.12")
}

#[allow(non_snake_case)]
extern "C" fn cublasLtGetVersion() -> usize {
    (release().into_iter()).fold(0, |version, part| version * 100 + part as usize)
}

#[allow(non_snake_case)]
extern "C" fn cublasLtGetCudartVersion() -> usize {
    if release()[0] == 12 { 12_090 } else { 13_020 }
}

/// Gives the previous mask. No code here depends on it.
#[allow(non_snake_case)]
extern "C" fn cublasLtDisableCpuInstructionsSetMask(mask: u32) -> u32 {
    static MASK: AtomicU32 = AtomicU32::new(0);
    MASK.swap(mask, Relaxed)
}

#[allow(non_snake_case)]
extern "C" fn cublasLtGetStatusName(status: u32) -> *const c_char {
    Status::describe(status).0.as_ptr()
}

#[allow(non_snake_case)]
extern "C" fn cublasLtGetStatusString(status: u32) -> *const c_char {
    Status::describe(status).1.as_ptr()
}
