//! The `hipblasStatus_t` values that the emulator returns.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use telewarp_emulator_blas::HipError;

/// The outcome of a call.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// A `hipblasStatus_t`.
pub type Status = c_int;

/// A `hipblasStatus_t` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    NotInitialized = 1,
    InvalidValue = 3,
    Internal = 6,
    NotSupported = 7,
    InvalidEnum = 10,
}

impl From<HipError> for Error {
    fn from(_: HipError) -> Self {
        Self::Internal
    }
}

/// Fails with `HIPBLAS_STATUS_INVALID_VALUE` unless `condition` holds.
pub fn valid(condition: bool) -> Result {
    condition.then_some(()).ok_or(Error::InvalidValue)
}

/// Fails with `HIPBLAS_STATUS_NOT_SUPPORTED` unless `condition` holds.
pub fn supported(condition: bool) -> Result {
    condition.then_some(()).ok_or(Error::NotSupported)
}

/// Runs the body of an exported function.
pub fn of(body: impl FnOnce() -> Result) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Error::Internal));
    outcome.map_or_else(|error| error as Status, |()| 0)
}
