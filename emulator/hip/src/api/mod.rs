//! The exported functions. Each converts its arguments, calls safe Rust, and converts the result.
//!
//! What they do, and what a caller must guarantee of each pointer, is in `hip_runtime_api.h`. A
//! pointer to one value is taken as an optional reference. A function that is missing here is not
//! exported at all, so a program that needs it fails to link.

#![allow(non_snake_case)]

mod device;
mod event;
mod library;
mod memory;
mod module;
mod properties;
mod stream;
mod transfer;
mod virtual_memory;

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, Result, describe, valid};
use crate::runtime::Runtime;

/// HIP 7.1, whose rules are followed where they differ from those of HIP 6.
const VERSION: c_int = 70_100_000;

/// A `hipError_t`.
type Status = c_int;
const SUCCESS: Status = 0;

/// Where a function puts a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

thread_local! {
    static LAST_ERROR: Cell<Status> = const { Cell::new(SUCCESS) };
}

/// Runs the body of an exported function, starting the runtime if this is the first.
fn call(body: impl FnOnce(&'static Runtime) -> Result) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(|| body(Runtime::get()?)));
    let Err(error) = outcome.unwrap_or(Err(Error::Unknown)) else {
        return SUCCESS;
    };
    if error != Error::NotReady {
        LAST_ERROR.set(error as Status);
    }
    error as Status
}

/// Like [`call`], for a function with one result. The body does not run if `out` is null.
fn answer<T>(out: Out<T>, body: impl FnOnce(&'static Runtime) -> Result<T>) -> Status {
    call(|hip| {
        out.ok_or(Error::InvalidValue)?.write(body(hip)?);
        Ok(())
    })
}

/// Stores a result that the caller need not ask for.
fn offer<T>(out: Out<T>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipInit(flags: c_uint) -> Status {
    call(|_| valid(flags == 0))
}

#[unsafe(no_mangle)]
extern "C" fn hipDriverGetVersion(version: Out<c_int>) -> Status {
    hipRuntimeGetVersion(version)
}

#[unsafe(no_mangle)]
extern "C" fn hipRuntimeGetVersion(version: Out<c_int>) -> Status {
    answer(version, |_| Ok(VERSION))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> Status {
    LAST_ERROR.replace(SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn hipPeekAtLastError() -> Status {
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(status: Status) -> *const c_char {
    describe(status).0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(status: Status) -> *const c_char {
    describe(status).1.as_ptr()
}
