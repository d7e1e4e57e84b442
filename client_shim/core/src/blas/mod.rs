//! cuBLAS. Handles and their modes are local, and a routine is checked here and then sent without
//! waiting, unless it returns a result to host memory.

mod call;
mod function;
mod handle;
mod transfer;
mod variants;

use std::ffi::CStr;

pub use self::function::Function;
pub(crate) use self::handle::context_in_use;
pub use self::handle::{Blas, Mode};
pub use self::transfer::Matrices;

use crate::Error;

/// What a call of cuBLAS or cuBLASLt comes to.
pub type Result<T = ()> = std::result::Result<T, Status>;

macro_rules! statuses {
    ($($variant:ident = $number:literal $name:literal $text:literal,)*) => {
        /// `cublasStatus_t`, but for success.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Status {
            $($variant = $number,)*
        }

        impl Status {
            /// The name and the description of any status's number.
            pub fn describe(number: u32) -> (&'static CStr, &'static CStr) {
                match number {
                    0 => (c"CUBLAS_STATUS_SUCCESS", c"success"),
                    $($number => ($name, $text),)*
                    _ => (c"<unknown>", c"unknown status"),
                }
            }
        }
    };
}

statuses! {
    NotInitialized = 1 c"CUBLAS_STATUS_NOT_INITIALIZED" c"the library is not initialised",
    AllocFailed = 3 c"CUBLAS_STATUS_ALLOC_FAILED" c"out of memory",
    InvalidValue = 7 c"CUBLAS_STATUS_INVALID_VALUE" c"invalid argument",
    ArchMismatch = 8 c"CUBLAS_STATUS_ARCH_MISMATCH" c"the device lacks a feature",
    MappingError = 11 c"CUBLAS_STATUS_MAPPING_ERROR" c"device memory could not be accessed",
    ExecutionFailed = 13 c"CUBLAS_STATUS_EXECUTION_FAILED" c"the work failed on the device",
    InternalError = 14 c"CUBLAS_STATUS_INTERNAL_ERROR" c"internal error",
    NotSupported = 15 c"CUBLAS_STATUS_NOT_SUPPORTED" c"operation not supported",
    LicenseError = 16 c"CUBLAS_STATUS_LICENSE_ERROR" c"a licence is missing",
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::InvalidValue => Self::InvalidValue,
            Error::OutOfMemory => Self::AllocFailed,
            Error::NotSupported => Self::NotSupported,
            Error::NotInitialized
            | Error::Deinitialized
            | Error::NoDevice
            | Error::InvalidContext
            | Error::ContextIsDestroyed => Self::NotInitialized,
            _ => Self::ExecutionFailed,
        }
    }
}
