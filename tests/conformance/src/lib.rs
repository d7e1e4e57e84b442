//! Checks the PTX instructions of a CUDA driver, ours or NVIDIA's, against the specification.
//!
//! Case files list instruction forms. Each form runs on edge values and seeded random ones, and is
//! compared with a reference. This crate depends on nothing else of Telewarp, so no expected value
//! can come from the code under test.

mod cases;
mod driver;
mod expect;
mod form;
mod format;
mod inputs;
mod kernel;
mod reference;
mod report;
mod runner;

use std::path::PathBuf;

pub use cases::{Error as CaseError, Suite};
pub use driver::{Device, Error as DriverError};
pub use kernel::Lowering;
pub use report::{Progress, Report};

/// What to run.
#[derive(clap::Args)]
pub struct Selection {
    /// Only the forms whose text or file name has this in it, such as cvt.rzi or video
    #[arg(long, value_name = "TEXT")]
    pub filter: Option<String>,

    /// A folder of .cases files to run in place of the built-in ones
    #[arg(long, value_name = "DIR")]
    pub cases: Option<PathBuf>,
}

impl Selection {
    /// The forms selected, of which there is at least one.
    pub fn suite(&self) -> Result<Suite, CaseError> {
        let suite = match &self.cases {
            Some(folder) => Suite::load(folder),
            None => Suite::built_in(),
        };
        suite?.only(self.filter.as_deref().unwrap_or_default())
    }
}
