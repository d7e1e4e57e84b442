//! `libcublas.so`: handles and helpers by hand, and every computing function from the catalogue.

pub mod helpers;
pub mod routines;

use telewarp_shim::blas::Status;

impl super::Failure for Status {
    const INTERNAL: Self = Self::InternalError;

    fn status(self) -> crate::export::Status {
        self as crate::export::Status
    }
}
