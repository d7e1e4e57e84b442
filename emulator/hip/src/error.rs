//! The `hipError_t` values that the emulator returns, with HIP's names and texts.

use std::ffi::CStr;

/// The outcome of a HIP call.
pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! errors {
    ($($variant:ident = $code:literal, $text:literal;)*) => {
        /// A `hipError_t` other than `hipSuccess`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Error {
            $($variant = $code,)*
        }

        /// The name and the text of a `hipError_t`.
        pub fn describe(code: i32) -> (&'static CStr, &'static CStr) {
            match code {
                0 => (c"hipSuccess", c"no error"),
                $($code => (c_name(concat!("hipError", stringify!($variant), "\0")), $text),)*
                _ => describe(Error::Unknown as i32),
            }
        }
    };
}

errors! {
    InvalidValue = 1, c"invalid argument";
    OutOfMemory = 2, c"out of memory";
    NotInitialized = 3, c"initialization error";
    InvalidConfiguration = 9, c"invalid configuration argument";
    InvalidPitchValue = 12, c"invalid pitch argument";
    InvalidMemcpyDirection = 21, c"invalid copy direction for memcpy";
    NoDevice = 100, c"no ROCm-capable device is detected";
    InvalidDevice = 101, c"invalid device ordinal";
    InvalidImage = 200, c"device kernel image is invalid";
    NoBinaryForGpu = 209, c"no kernel image is available for execution on the device";
    UnsupportedLimit = 215, c"limit is not supported on this architecture";
    InvalidHandle = 400, c"invalid resource handle";
    NotFound = 500, c"named symbol not found";
    NotReady = 600, c"device not ready";
    PeerAccessAlreadyEnabled = 704, c"peer access is already enabled";
    PeerAccessNotEnabled = 705, c"peer access has not been enabled";
    ContextIsDestroyed = 709, c"context is destroyed";
    HostMemoryAlreadyRegistered = 712,
        c"part or all of the requested memory range is already mapped";
    HostMemoryNotRegistered = 713, c"pointer does not correspond to a registered memory region";
    LaunchFailure = 719, c"unspecified launch failure";
    CooperativeLaunchTooLarge = 720, c"too many blocks in cooperative launch";
    NotSupported = 801, c"operation not supported";
    Unknown = 999, c"unknown error";
}

fn c_name(terminated: &'static str) -> &'static CStr {
    CStr::from_bytes_until_nul(terminated.as_bytes()).unwrap_or_default()
}

/// Fails with `error` unless `condition` holds.
pub fn require(condition: bool, error: Error) -> Result {
    if condition { Ok(()) } else { Err(error) }
}

/// Fails with `hipErrorInvalidValue` unless `condition` holds.
pub fn valid(condition: bool) -> Result {
    require(condition, Error::InvalidValue)
}
