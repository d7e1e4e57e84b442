//! Initialisation, versions, and what there is to count.

use std::ffi::c_char;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use telewarp_shim::DRIVER_VERSION;
use telewarp_shim::inventory::Inventory;

use super::{Error, Result, USERS, inventory, set, set_text};
use crate::abi::Out;
use crate::export::Status;
use crate::libraries::functions;

/// `NVML_INIT_FLAG_*`: each spares work on devices that is not done here anyway.
const INIT_FLAGS: u32 = 0b111;

/// Programs compare a driver's release with the least that a CUDA version needs. This one is
/// new enough for [`DRIVER_VERSION`].
const DRIVER_RELEASE: &str = "620.00.00";

functions!(
    type Failure = Error;
    plain!(nvmlErrorString);

    #[also(nvmlInit_v2)]
    fn nvmlInit() {
        initialise()
    }

    fn nvmlInitWithFlags(flags: u32) {
        if flags & !INIT_FLAGS != 0 {
            return Err(Error::InvalidArgument);
        }
        initialise()
    }

    fn nvmlShutdown() {
        let left = USERS.fetch_update(AcqRel, Acquire, |users| users.checked_sub(1));
        left.map(drop).map_err(|_| Error::Uninitialized)
    }

    fn nvmlSystemGetDriverVersion(text: Out<u8>, room: u32) {
        inventory()?;
        set_text(text, room, DRIVER_RELEASE)
    }

    fn nvmlSystemGetNVMLVersion(text: Out<u8>, room: u32) {
        let major = DRIVER_VERSION / 1000;
        set_text(text, room, &format!("{major}.{DRIVER_RELEASE}"))
    }

    #[also(nvmlSystemGetCudaDriverVersion_v2)]
    fn nvmlSystemGetCudaDriverVersion(version: Out<i32>) {
        set(version, DRIVER_VERSION)
    }

    #[also(nvmlDeviceGetCount_v2)]
    fn nvmlDeviceGetCount(count: Out<u32>) {
        set(count, inventory()?.devices().len() as u32)
    }

    // A session has no enclosures, and no devices that are hidden from it.
    #[also(nvmlGetExcludedDeviceCount)]
    fn nvmlUnitGetCount(count: Out<u32>) {
        inventory()?;
        set(count, 0)
    }
);

fn initialise() -> Result {
    Inventory::take(crate::api::start).map_err(|_| Error::DriverNotLoaded)?;
    USERS.fetch_add(1, AcqRel);
    Ok(())
}

#[allow(non_snake_case)]
extern "C" fn nvmlErrorString(status: Status) -> *const c_char {
    let known = Error::ALL.iter().find(|row| row.0 as Status == status);
    let other = if status == 0 {
        c"Success"
    } else {
        c"Unknown Error"
    };
    known.map_or(other, |row| row.1).as_ptr()
}
