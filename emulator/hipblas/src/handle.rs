//! Handles and their settings. As in hipBLAS, a handle is a pointer, for one thread at a time.

#![allow(non_snake_case)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use telewarp_emulator_blas::Stream;

use crate::status::{self, Error, Result, Status, supported, valid};

const POINTER_MODE_DEVICE: c_int = 1;
const ATOMICS_ALLOWED: c_int = 1;
/// The last math mode that rocBLAS has.
const XF32_XDL_MATH: c_int = 1;
/// The last math mode that hipBLAS names.
const TENSOR_OP_MATH: c_int = 5;

/// What a `hipblasHandle_t` points to. Results are the same in every math and atomics mode.
pub struct Handle {
    pub stream: Stream,
    pointer_mode: c_int,
    math_mode: c_int,
    atomics_mode: c_int,
}

impl Handle {
    /// Whether scalars and results are in device memory.
    pub fn scalars_on_device(&self) -> bool {
        self.pointer_mode == POINTER_MODE_DEVICE
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipblasCreate(handle: Option<&mut MaybeUninit<Box<Handle>>>) -> Status {
    const HANDLE_IS_NULLPTR: Status = 9;
    let Some(handle) = handle else {
        return HANDLE_IS_NULLPTR;
    };
    status::of(|| {
        handle.write(Box::new(Handle {
            stream: Stream(0),
            pointer_mode: 0,
            math_mode: 0,
            atomics_mode: 0,
        }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipblasDestroy(handle: Option<Box<Handle>>) -> Status {
    status::of(|| handle.map(drop).ok_or(Error::NotInitialized))
}

/// The emulator needs no workspace, so it only checks the arguments.
#[unsafe(no_mangle)]
extern "C" fn hipblasSetWorkspace(handle: Option<&Handle>, at: *mut c_void, size: usize) -> Status {
    status::of(|| {
        handle.ok_or(Error::NotInitialized)?;
        valid(size == 0 || !at.is_null())
    })
}

fn known(value: c_int, last: c_int) -> Result {
    valid((0..=last).contains(&value)).or(Err(Error::InvalidEnum))
}

fn math_mode(mode: c_int) -> Result {
    known(mode, TENSOR_OP_MATH).and(supported(mode <= XF32_XDL_MATH))
}

macro_rules! settings {
    ($($set:ident, $get:ident, $field:ident: $type:ty, $check:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $set(handle: Option<&mut Handle>, value: $type) -> Status {
            status::of(|| {
                let handle = handle.ok_or(Error::NotInitialized)?;
                $check(value).map(|()| handle.$field = value)
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $get(handle: Option<&Handle>, out: Option<&mut MaybeUninit<$type>>) -> Status {
            status::of(|| {
                let handle = handle.ok_or(Error::NotInitialized)?;
                out.ok_or(Error::InvalidValue)?.write(handle.$field);
                Ok(())
            })
        }
    )*};
}

settings! {
    hipblasSetStream, hipblasGetStream, stream: Stream, |_| Ok(());
    hipblasSetPointerMode, hipblasGetPointerMode, pointer_mode: c_int,
        |mode| known(mode, POINTER_MODE_DEVICE);
    hipblasSetAtomicsMode, hipblasGetAtomicsMode, atomics_mode: c_int,
        |mode| known(mode, ATOMICS_ALLOWED);
    hipblasSetMathMode, hipblasGetMathMode, math_mode: c_int, math_mode;
}
