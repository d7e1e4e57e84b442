//! What `telewarp run` adds to the dynamic loader: it picks Telewarp's libraries over NVIDIA's, and
//! has NVIDIA's run-time compilers keep the PTX in what they make.
//!
//! It lives in `lib/telewarp/`, and is named in `LD_AUDIT`, or else in `LD_PRELOAD`, where only the
//! second job can be done.
//!
//! The loader gives an auditor its own copy of every library that it needs, and charges their
//! thread-local storage to the program. So nothing here allocates or can panic, which lets the
//! linker drop all of `std`.

mod compilers;
mod preload;
mod search;
mod symbols;

use std::ffi::c_uint;

/// The first version of the auditing interface has all that is needed.
const INTERFACE_VERSION: c_uint = 1;

/// Agrees on the version of the auditing interface.
#[unsafe(no_mangle)]
pub extern "C" fn la_version(_offered: c_uint) -> c_uint {
    INTERFACE_VERSION
}
