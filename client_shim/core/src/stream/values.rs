//! Stream memory operations: writing a word, and waiting for one.

use telewarp_protocol::command::{Comparison, Until, WaitValue, Write};

use super::Stream;
use crate::memory::Allocation;
use crate::{Address, Error, Result, log};

/// `CUstreamBatchMemOpType`.
pub const WAIT_32: u32 = 1;
pub const WRITE_32: u32 = 2;
const FLUSH_REMOTE_WRITES: u32 = 3;
pub const WAIT_64: u32 = 4;
pub const WRITE_64: u32 = 5;
const BARRIER: u32 = 6;
const ATOMIC_REDUCTION: u32 = 8;

const WAIT_FLUSH: u32 = 1 << 30;
const WRITE_NO_MEMORY_BARRIER: u32 = 1;
const LAST_BARRIER_TYPE: u32 = 1;

/// The most operations in a batch.
pub const MOST: usize = 256;

/// `CUstreamBatchMemOpParams`, as its variants for waits and writes have it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Parameters {
    kind: u32,
    /// Padding in a wait or a write.
    barrier_type: u32,
    address: u64,
    value: u64,
    flags: u32,
    rest: [u32; 5],
}

#[derive(Clone, Copy)]
enum Operation {
    Wait(Until),
    Write { value: u64, bytes: usize },
}

/// Operations that have been checked.
#[derive(Clone)]
pub struct Batch {
    parameters: Vec<Parameters>,
    operations: Vec<(Address, Operation)>,
}

impl Parameters {
    /// A wait or a write.
    pub fn new(kind: u32, address: Address, value: u64, flags: u32) -> Self {
        Self {
            kind,
            address: address.0,
            value,
            flags,
            ..Self::default()
        }
    }

    /// What has to be done. A barrier needs nothing: each operation ends before the next begins.
    fn check(self) -> Result<Option<(Address, Operation)>> {
        let Self { value, flags, .. } = self;
        let wide = matches!(self.kind, WAIT_64 | WRITE_64);
        let bytes = if wide { 8 } else { 4 };
        let operation = match self.kind {
            WAIT_32 | WAIT_64 if flags & WAIT_FLUSH == 0 => {
                let comparison = u8::try_from(flags).ok().map(Comparison);
                let comparison = comparison.filter(|it| it.is_known());
                Operation::Wait(Until {
                    wide,
                    comparison: comparison.ok_or(Error::InvalidValue)?,
                    value,
                })
            }
            WRITE_32 | WRITE_64 if flags <= WRITE_NO_MEMORY_BARRIER => {
                Operation::Write { value, bytes }
            }
            BARRIER if self.barrier_type <= LAST_BARRIER_TYPE => return Ok(None),
            WAIT_32 | WAIT_64 | FLUSH_REMOTE_WRITES => {
                return Err(log::unsupported("flushing remote writes"));
            }
            ATOMIC_REDUCTION => return Err(log::unsupported("a stream's atomic reduction")),
            _ => return Err(Error::InvalidValue),
        };
        let address = Address(self.address);
        let found = Allocation::at(address)?.ok_or(Error::InvalidValue)?;
        let fits = address.offset(bytes as u64) <= found.start.offset(found.bytes);
        if !fits || !address.0.is_multiple_of(bytes as u64) {
            return Err(Error::InvalidValue);
        }
        if !found.on_device() {
            return Err(log::unsupported("a stream operation on host memory"));
        }
        Ok(Some((address, operation)))
    }
}

impl Batch {
    /// Checks all the operations, so that none runs if one is wrong.
    pub fn new(parameters: &[Parameters]) -> Result<Self> {
        if !(1..=MOST).contains(&parameters.len()) {
            return Err(Error::InvalidValue);
        }
        let checked = parameters.iter().filter_map(|it| it.check().transpose());
        Ok(Self {
            operations: checked.collect::<Result<_>>()?,
            parameters: parameters.to_vec(),
        })
    }

    /// What it was made from.
    pub fn parameters(&self) -> &[Parameters] {
        &self.parameters
    }

    /// Whether any operation is on host memory, so that this process takes part in it.
    pub fn needs_client(&self) -> bool {
        let on_host = |found: std::sync::Arc<Allocation>| !found.on_device();
        let mut places = self.operations.iter().map(|(at, _)| Allocation::at(*at));
        places.any(|found| found.ok().flatten().is_some_and(on_host))
    }

    /// Adds the operations to a stream.
    pub fn run(&self, stream: &Stream) -> Result {
        for (address, _) in &self.operations {
            let found = Allocation::at(*address)?.ok_or(Error::InvalidValue)?;
            if found.context.device.node != stream.context.device.node {
                return Err(Error::InvalidValue);
            }
        }
        for &(address, operation) in &self.operations {
            match operation {
                Operation::Wait(until) => stream.enqueue(|stream| WaitValue {
                    stream,
                    address,
                    until,
                })?,
                Operation::Write { value, bytes } => stream.enqueue(|stream| Write {
                    stream,
                    address,
                    data: value.to_le_bytes()[..bytes].to_vec(),
                })?,
            }
        }
        Ok(())
    }
}
