//! `libnvidia-ml.so.1`: what programs ask NVML in order to choose and size their devices.
//!
//! It describes the session's share of the pool. Sensors, counters and settings are not offered.

pub mod device;
pub mod system;

use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering};

use telewarp_shim::inventory::Inventory;

use crate::abi::Out;
use crate::export::Status;

macro_rules! errors {
    ($($name:ident = $number:literal $text:literal,)*) => {
        /// `nvmlReturn_t`, but for success.
        #[derive(Clone, Copy)]
        pub enum Error {
            $($name = $number,)*
        }

        impl Error {
            const ALL: &[(Self, &CStr)] = &[$((Self::$name, $text)),*];
        }
    };
}

errors! {
    Uninitialized = 1 c"Uninitialized",
    InvalidArgument = 2 c"Invalid Argument",
    NotSupported = 3 c"Not Supported",
    NoPermission = 4 c"Insufficient Permissions",
    AlreadyInitialized = 5 c"Already Initialized",
    NotFound = 6 c"Not Found",
    InsufficientSize = 7 c"Insufficient Size",
    DriverNotLoaded = 9 c"Driver Not Loaded",
    Timeout = 10 c"Timeout",
    LibraryNotFound = 12 c"Library Not Found",
    FunctionNotFound = 13 c"Function Not Found",
    GpuIsLost = 15 c"GPU is lost",
    VersionMismatch = 25 c"Argument Version Mismatch",
    Unknown = 999 c"Unknown Error",
}

type Result<T = ()> = std::result::Result<T, Error>;

impl super::Failure for Error {
    const INTERNAL: Self = Self::Unknown;

    fn status(self) -> Status {
        self as Status
    }
}

impl From<telewarp_shim::Error> for Error {
    fn from(error: telewarp_shim::Error) -> Self {
        use telewarp_shim::Error as Cuda;
        match error {
            Cuda::InvalidValue | Cuda::InvalidDevice => Self::InvalidArgument,
            Cuda::NotFound => Self::NotFound,
            Cuda::NotSupported => Self::NotSupported,
            Cuda::NotPermitted => Self::NoPermission,
            Cuda::DeviceUnavailable => Self::GpuIsLost,
            _ => Self::Unknown,
        }
    }
}

/// How many initialisations have not been shut down.
static USERS: AtomicU32 = AtomicU32::new(0);

/// The devices, while the library is initialised.
fn inventory() -> Result<&'static Inventory> {
    let inventory = Inventory::taken().filter(|_| USERS.load(Ordering::Acquire) > 0);
    inventory.ok_or(Error::Uninitialized)
}

/// Writes a result.
fn set<T>(out: Out<T>, value: T) -> Result {
    Ok(out.set(value)?)
}

/// Writes text, which unlike the driver's is never cut short.
fn set_text(out: Out<u8>, room: u32, text: &str) -> Result {
    out.required()?;
    if text.len() >= room as usize {
        return Err(Error::InsufficientSize);
    }
    Ok(out.set_text(room as usize, text).map(drop)?)
}
