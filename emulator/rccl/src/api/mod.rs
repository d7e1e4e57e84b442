//! The exported functions. Each checks its arguments and leaves the work to the other modules.

mod collectives;
mod communicators;
mod resources;

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::communicator::Handle;
use crate::error::{self, Error, Result, invalid};
use crate::group;

/// 2.21.5, the RCCL of ROCm 6.3.
const VERSION: c_int = 22105;

/// A `ncclResult_t`.
type Status = c_int;
/// Where a result goes.
type Out<'a, T> = Option<&'a mut T>;

fn call(body: impl FnOnce() -> Result) -> Status {
    error::code(catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Error::Internal)))
}

fn present<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| invalid("a pointer argument is NULL"))
}

/// A call that only produces a value.
fn answer<T>(out: Out<T>, value: impl FnOnce() -> Result<T>) -> Status {
    call(|| {
        let out = present(out)?;
        value().map(|value| *out = value)
    })
}

/// `rank` as an index, if there is such a rank.
fn rank_among(rank: c_int, ranks: usize) -> Result<usize> {
    (usize::try_from(rank).ok().filter(|rank| *rank < ranks))
        .ok_or_else(|| invalid(format_args!("there is no rank {rank} among {ranks}")))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: Out<c_int>) -> Status {
    answer(version, || Ok(VERSION))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(status: Status) -> *const c_char {
    error::describe(status).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_: Handle) -> *const c_char {
    thread_local! {
        /// Keeps the text still while other threads fail.
        static COPY: RefCell<CString> = RefCell::default();
    }
    let copied = COPY.try_with(|copy| {
        copy.replace(error::last());
        copy.borrow().as_ptr()
    });
    copied.unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> Status {
    call(|| {
        group::start();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> Status {
    call(group::end)
}
