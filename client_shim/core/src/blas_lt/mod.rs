//! cuBLASLt. Descriptors and heuristics are local, and a multiplication is sent without waiting.

mod algorithm;
mod complex;
mod descriptor;
mod epilogue;
mod kinds;
mod matmul;
mod plan;

use std::fmt::Display;

pub use self::algorithm::{ALGORITHM_ID, Choice, check_types};
pub use self::descriptor::Descriptor;
pub use self::kinds::{Algorithm, Layout, Operation, Preference};
pub use self::matmul::Operands;
pub use self::plan::Plan;

use crate::blas::{self, Blas, Result, Status};
use crate::stream::{DefaultStream, Stream};
use crate::{Handle, log};

/// The name that refusals are reported under.
const MATMUL: &str = "cublasLtMatmul";

/// The stream of a call. The null stream is that of the current device, not of the handle's.
pub fn stream(handle: Handle<Blas>, stream: Handle<Stream>) -> Result<Stream> {
    handle.get()?;
    blas::context_in_use()?;
    Ok(DefaultStream::Legacy.or(stream)?)
}

/// Refuses a kind of multiplication, and says which once.
fn unsupported<T>(case: impl Display) -> Result<T> {
    log::unsupported(format_args!("{MATMUL} {case}"));
    Err(Status::NotSupported)
}

/// Refuses arguments, and says once what `fault` they have.
fn invalid(fault: impl Display) -> Status {
    log::say_once(format_args!("{MATMUL}: {fault}"));
    Status::InvalidValue
}

/// Refuses arguments unless they are valid.
fn require(is_valid: bool, fault: &str) -> Result {
    is_valid.then_some(()).ok_or_else(|| invalid(fault))
}

/// Gives a check's refusal as cuBLAS's status.
fn accepted<T>(checked: std::result::Result<T, telewarp_blas::Refusal>) -> Result<T> {
    checked.or_else(|refusal| {
        if let telewarp_blas::Refusal::Unsupported(case) = &refusal {
            return unsupported(case);
        }
        Err(invalid(refusal))
    })
}
