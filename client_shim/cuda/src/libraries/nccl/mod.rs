//! `libnccl.so.2`: communicators and collectives, which workers run on RCCL.
//!
//! NCCL's device interface, one-sided operations and changes of a communicator's size are not
//! offered, because RCCL has none of them.

pub mod collectives;
pub mod communicators;
mod config;
pub mod system;

use telewarp_shim::nccl::{self, Communicator, Fault, Status};
use telewarp_shim::{Error, Handle};

use crate::abi::Out;

/// `ncclComm_t`.
type Comm = Handle<Communicator>;

/// A status whose fault has been reported.
pub struct Failed(Status);

impl super::Failure for Failed {
    const INTERNAL: Self = Self(Status::INTERNAL);

    fn status(self) -> crate::export::Status {
        self.0.0
    }
}

/// Like `functions!`, for bodies that give [`nccl::Result`], whose faults it reports by name.
macro_rules! reported {
    (
        $(plain!($($plain:ident),+);)?
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*
    ) => {
        $crate::libraries::functions!(
            type Failure = $crate::libraries::nccl::Failed;
            $(plain!($($plain),+);)?
            $(fn $name($($argument: $type),*) {
                $crate::libraries::nccl::run(stringify!($name), || $body)
            })*
        );
    };
}

use reported;

fn run(name: &str, body: impl FnOnce() -> nccl::Result) -> Result<(), Failed> {
    body().map_err(|fault| {
        nccl::report(name, &fault);
        Failed(fault.status)
    })
}

/// The function that a name of the profiling interface stands for, or else the name itself.
pub fn unprefixed(name: &str) -> &str {
    let plain = name.strip_prefix('p').filter(|it| it.starts_with("nccl"));
    plain.unwrap_or(name)
}

fn invalid(message: impl ToString) -> Fault {
    Status::INVALID_ARGUMENT.because(message)
}

/// The place for a result, unless it is null.
fn required<T>(out: Out<T>) -> nccl::Result<Out<T>> {
    (out.required()).map_err(|_| invalid("the pointer for the result is null"))
}

/// Writes a result, which is not made if there is no place for it.
fn set<T>(out: Out<T>, make: impl FnOnce() -> nccl::Result<T>) -> nccl::Result {
    required(out)?.offer(make()?);
    Ok(())
}

/// Starts the driver, which a program of NCCL's need not have done.
fn start() -> nccl::Result {
    crate::api::start().map_err(|error| match error {
        // Starting fails like this only in a forked child.
        Error::NotInitialized => Status::INVALID_USAGE.because(
            "this process was forked after its parent had used CUDA or called ncclGetUniqueId; \
             fork first, and pass the id through a pipe or a file",
        ),
        other => other.into(),
    })
}
