//! libhipblaslt.so: hipBLASLt's C interface, computed on the host.
//!
//! It offers what ROCm 6 and 7 both do on an MI300X, and no more, so that a caller which works
//! here does not rely on a later version. What ROCm 6 would silently get wrong, such as row order
//! or scalars on the device, is refused.

#![allow(non_snake_case)]

mod matmul;
mod objects;

use std::ffi::c_int;

/// `hipblasStatus_t`, but for success.
#[derive(Clone, Copy, Debug)]
enum Error {
    NotInitialized = 1,
    InvalidValue = 3,
    ExecutionFailed = 5,
    NotSupported = 7,
}

type Result<T = ()> = std::result::Result<T, Error>;

/// Runs a call's body, and gives its `hipblasStatus_t`.
fn status(body: impl FnOnce() -> Result) -> c_int {
    body().map_or_else(|error| error as c_int, |()| 0)
}

/// Writes a result through the caller's pointer.
fn give<T>(to: Option<&mut T>, value: T) -> Result {
    *to.ok_or(Error::InvalidValue)? = value;
    Ok(())
}
