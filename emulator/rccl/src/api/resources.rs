//! What a program creates beside communicators: memory, registrations and reductions.

use std::ffi::c_int;
use std::ptr::NonNull;

use super::{Out, Status, answer, call, present};
use crate::communicator::{Handle, fresh};
use crate::error::{Error, invalid};
use crate::hip;
use crate::reduction::{DataType, Factor, Reduction, Scalar};

#[unsafe(no_mangle)]
extern "C" fn ncclMemAlloc(address: Out<u64>, bytes: usize) -> Status {
    call(|| hip::hipMalloc(present(address)?, bytes))
}

#[unsafe(no_mangle)]
extern "C" fn ncclMemFree(address: u64) -> Status {
    call(|| hip::hipFree(address))
}

/// Registration is a hint. Every transfer here is staged, so only the handle is kept.
#[unsafe(no_mangle)]
extern "C" fn ncclCommRegister(
    handle: Handle,
    _start: u64,
    _bytes: usize,
    out: Out<usize>,
) -> Status {
    answer(out, || {
        let registration = fresh();
        handle
            .ready()?
            .state
            .lock()
            .registrations
            .insert(registration);
        Ok(registration)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDeregister(handle: Handle, registration: usize) -> Status {
    call(|| {
        let known = handle
            .find()?
            .state
            .lock()
            .registrations
            .remove(&registration);
        (known.then_some(())).ok_or_else(|| Error::InvalidUsage.because("no such registration"))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclRedOpCreatePreMulSum(
    op: Out<c_int>,
    scalar: Option<NonNull<u8>>,
    data_type: c_int,
    residence: c_int,
    handle: Handle,
) -> Status {
    const DEVICE: c_int = 0;
    const HOST_IMMEDIATE: c_int = 1;
    answer(op, || {
        let (communicator, scalar) = (handle.ready()?, present(scalar)?.as_ptr());
        let data_type = DataType::new(data_type)?;
        let factor = Some(match residence {
            DEVICE => Factor::Device(scalar.expose_provenance() as u64),
            HOST_IMMEDIATE => {
                let mut value = Scalar::default();
                // SAFETY: the caller gives one element of this type.
                unsafe { scalar.copy_to(value.as_mut_ptr(), data_type.arithmetic().size) };
                Factor::Value(value)
            }
            other => return Err(invalid(format_args!("invalid scalar residence {other}"))),
        });
        // Values differ between communicators, so that one used with the wrong one is refused.
        let op = Reduction::BUILT_IN + (fresh() % (1 << 30)) as c_int;
        let reduction = Reduction {
            factor,
            ..Reduction::SUM
        };
        communicator
            .state
            .lock()
            .reductions
            .insert(op, (data_type, reduction));
        Ok(op)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclRedOpDestroy(op: c_int, handle: Handle) -> Status {
    call(
        || match handle.find()?.state.lock().reductions.remove(&op) {
            Some(_) => Ok(()),
            None => Err(invalid(format_args!(
                "reduction {op} was not created on this communicator"
            ))),
        },
    )
}
