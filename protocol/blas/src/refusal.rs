//! Why a call is not made.

/// What is wrong with a call. Positions count from 1, after the handle, as BLAS's messages do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// `CUBLAS_STATUS_INVALID_VALUE`.
    #[error("parameter {position} {fault}")]
    Invalid {
        position: usize,
        fault: &'static str,
    },
    /// `CUBLAS_STATUS_NOT_SUPPORTED`. The text completes the routine's name.
    #[error("it is not supported {0}")]
    Unsupported(String),
    /// A message that no client of this version sends.
    #[error("the request names no known routine, or does not fit its parameters")]
    Malformed,
}

impl Refusal {
    /// The refusal of the argument with this index.
    pub fn invalid(index: usize, fault: &'static str) -> Self {
        Self::Invalid {
            position: index + 1,
            fault,
        }
    }
}
