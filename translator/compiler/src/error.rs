//! Why a kernel could not be translated. An error concerns one kernel, never its whole module.

use telewarp_ptx::{Module, Pos};

use crate::toolchain;

/// The result of translating.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a kernel could not be translated.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The module has no such kernel.
    #[error("the module has no kernel named {0:?}")]
    NoSuchKernel(String),
    /// The PTX breaks the rules of the language.
    #[error("invalid PTX at line {line}: {message}")]
    Invalid {
        /// The line of the module, from 1.
        line: u32,
        /// What is wrong there.
        message: String,
    },
    /// The PTX may be valid, but uses something that Telewarp cannot translate.
    #[error("PTX line {line}: {what} is not supported")]
    Unsupported {
        /// The line of the module, from 1.
        line: u32,
        /// The instruction as written, and the part of it that was refused.
        what: String,
    },
    /// The kernel exceeds a limit of the GPU or of the translator.
    #[error("the kernel exceeds a limit: {0}")]
    Limit(String),
    /// LLVM could not be run, or failed.
    #[error(transparent)]
    Toolchain(#[from] toolchain::Error),
    /// A fault in the translator.
    #[error("internal error in the translator, please report it with the PTX: {0}")]
    Bug(String),
}

impl Error {
    pub(crate) fn invalid(line: u32, message: impl Into<String>) -> Self {
        Self::Invalid {
            line,
            message: message.into(),
        }
    }

    pub(crate) fn unsupported(module: &Module, pos: Pos, what: impl Into<String>) -> Self {
        Self::Unsupported {
            line: module.location(pos).line,
            what: what.into(),
        }
    }
}

impl From<telewarp_ptx::Error> for Error {
    fn from(error: telewarp_ptx::Error) -> Self {
        Self::invalid(error.location.line, error.message)
    }
}
