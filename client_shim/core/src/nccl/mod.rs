//! NCCL. Communicators are handles of the client's, which checks every call and answers every query
//! itself. Only making and ending a communicator waits for a worker, and data never passes here.

mod communicator;
mod creation;
mod group;
mod launch;
mod operation;
mod report;

pub use telewarp_collective::{Fault, ID_BYTES, Status, UniqueId};

pub use self::communicator::Communicator;
pub use self::creation::{Blocking, new_id};
pub use self::group::{discard_group, end_group, in_group, start_group};
pub(crate) use self::launch::Meeting;
pub use self::operation::{Call, Function, Residence};
pub use self::report::{describe, last_error, report};

use crate::blas::context_in_use;
use crate::graph::capture;
use crate::memory::{self, Kind};
use crate::{Address, Error};

/// What a call of NCCL comes to. [`Status::IN_PROGRESS`] travels as a fault, and is none.
pub type Result<T = ()> = std::result::Result<T, Fault>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidValue => Status::INVALID_ARGUMENT,
            Error::NotSupported => Status::INVALID_USAGE,
            _ => Status::DEVICE,
        };
        status.because(error)
    }
}

/// Allocates on the calling thread's device. No bytes give the null address.
pub fn allocate(bytes: u64) -> Result<Address> {
    if bytes == 0 {
        return Ok(Address(0));
    }
    capture::check_unrepeatable()?;
    Ok(memory::allocate(context_in_use()?, bytes, Kind::Device)?)
}

/// Frees what [`allocate`] gave.
pub fn free(start: Address) -> Result {
    if start == Address(0) {
        return Ok(());
    }
    capture::check_unrepeatable()?;
    Ok(memory::free(start)?)
}
