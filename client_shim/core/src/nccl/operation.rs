//! One collective or transfer: from the program's arguments to a checked operation in a group.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use telewarp_collective::{DataType, Kind, Operation, Reduction, Scalar};

use super::launch::Queued;
use super::{Communicator, Fault, Result, Status, group};
use crate::event::Event;
use crate::host::Pointer;
use crate::memory::{self, mirror};
use crate::stream::{DefaultStream, Stream};
use crate::{Address, Error, Handle, context};

/// `ncclRedOp_t`'s own values, in order.
const BUILT_IN: [Reduction; 5] = [
    Reduction::Sum,
    Reduction::Product,
    Reduction::Max,
    Reduction::Min,
    Reduction::Average,
];

/// `ncclFloat8e4m3` and `ncclFloat8e5m2`.
const FLOAT8: [i32; 2] = [10, 11];

/// One of NCCL's functions, with the arguments that not all of them have.
#[derive(Clone, Copy)]
pub enum Function {
    AllReduce { op: i32 },
    ReduceScatter { op: i32 },
    Reduce { op: i32, root: i32 },
    Broadcast { root: i32 },
    AllGather,
    AllToAll,
    Gather { root: i32 },
    Scatter { root: i32 },
    Send { peer: i32 },
    Receive { peer: i32 },
}

/// A call as the program made it.
#[derive(Clone, Copy)]
pub struct Call {
    pub function: Function,
    pub send: Address,
    pub receive: Address,
    pub count: u64,
    /// `ncclDataType_t`.
    pub data_type: i32,
    pub stream: Handle<Stream>,
    /// An event to record just ahead of the operation, or null.
    pub launched: Handle<Event>,
}

/// Where the scalar of a pre-multiplied sum is.
#[derive(Clone, Copy)]
pub enum Residence {
    Device,
    Host,
}

/// A reduction that the program made, for elements of one type.
#[derive(Clone, Copy)]
pub(super) struct Operator {
    data_type: DataType,
    scalar: Scalar,
}

fn invalid(message: impl ToString) -> Fault {
    Status::INVALID_ARGUMENT.because(message)
}

pub(super) fn out_of_reach(name: &str) -> Fault {
    invalid(format_args!(
        "the {name} is not in memory that the communicator's device can use, or runs past its \
         allocation"
    ))
}

/// The type of elements that are only moved.
fn moved_type(number: i32) -> Result<DataType> {
    let known = DataType::ALL.get(number as usize).copied();
    (known.or(FLOAT8.contains(&number).then_some(DataType::U8)))
        .ok_or_else(|| invalid(format_args!("there is no data type {number}")))
}

/// The type of elements that are computed with.
fn reduced_type(number: i32) -> Result<DataType> {
    if FLOAT8.contains(&number) {
        return Err(invalid(
            "reducing 8-bit floats is not supported, because RCCL may read them in other formats \
             than NVIDIA's; reduce in a wider type",
        ));
    }
    moved_type(number)
}

impl Communicator {
    /// Makes a sum that multiplies by a scalar first, and gives its `ncclRedOp_t`.
    pub fn create_operator(&self, scalar: Pointer, data_type: i32, at: Residence) -> Result<i32> {
        /// One series for all communicators, so that none takes another's operator for its own.
        static NEXT: AtomicI32 = AtomicI32::new(0);
        const FIRST: i32 = BUILT_IN.len() as i32;

        self.place()?;
        let data_type = reduced_type(data_type)?;
        let scalar = match at {
            _ if scalar.is_null() => return Err(invalid("the scalar is null")),
            Residence::Device => Scalar::At(scalar.address()),
            Residence::Host => {
                let (mut value, bytes) = ([0; 8], data_type.bytes() as usize);
                value[..bytes].copy_from_slice(scalar.bytes(bytes));
                Scalar::Value(value)
            }
        };
        let number = FIRST
            + NEXT
                .fetch_add(1, Ordering::Relaxed)
                .rem_euclid(i32::MAX - FIRST);
        let operator = Operator { data_type, scalar };
        self.state.lock().operators.insert(number, operator);
        Ok(number)
    }

    /// Destroys an operator. Operations that were given it keep their copies.
    pub fn destroy_operator(&self, op: i32) -> Result {
        let removed = self.state.lock().operators.remove(&op);
        let stranger = || {
            invalid(format_args!(
                "reduction {op} was not made for this communicator"
            ))
        };
        removed.map(drop).ok_or_else(stranger)
    }

    fn reduction(&self, op: i32, data_type: i32) -> Result<Reduction> {
        let data_type = reduced_type(data_type)?;
        if let Some(&reduction) = BUILT_IN.get(op as usize) {
            return Ok(reduction);
        }
        match self.state.lock().operators.get(&op) {
            Some(it) if it.data_type == data_type => Ok(Reduction::PreMulSum(it.scalar)),
            Some(_) => Err(invalid("the reduction was made for another data type")),
            None => Err(invalid(format_args!(
                "this communicator has no reduction {op}"
            ))),
        }
    }

    fn kind(&self, call: &Call) -> Result<Kind> {
        let reduction = |op| self.reduction(op, call.data_type);
        // A negative rank becomes one that is too high.
        Ok(match call.function {
            Function::AllReduce { op } => Kind::AllReduce(reduction(op)?),
            Function::ReduceScatter { op } => Kind::ReduceScatter(reduction(op)?),
            Function::Reduce { op, root } => Kind::Reduce {
                reduction: reduction(op)?,
                root: root as u32,
            },
            Function::Broadcast { root } => Kind::Broadcast { root: root as u32 },
            Function::AllGather => Kind::AllGather,
            Function::AllToAll => Kind::AllToAll,
            Function::Gather { root } => Kind::Gather { root: root as u32 },
            Function::Scatter { root } => Kind::Scatter { root: root as u32 },
            Function::Send { peer } => Kind::Send { peer: peer as u32 },
            Function::Receive { peer } => Kind::Receive { peer: peer as u32 },
        })
    }

    /// The stream of a handle. A default stream is that of its own device, whichever is current.
    fn stream(&self, handle: Handle<Stream>) -> Result<Stream> {
        let stream = match handle.get() {
            Ok(stream) => Ok(Stream::clone(&stream)),
            Err(_) => {
                context::push(self.context.handle())?;
                let stream = DefaultStream::Legacy.or(handle);
                context::pop()?;
                stream
            }
        };
        match stream {
            Ok(stream) if stream.context.id == self.context.id => Ok(stream),
            Ok(_) => Err(invalid(format_args!(
                "the stream is not of the communicator's context, which is on device {}",
                self.device().0
            ))),
            Err(Error::InvalidHandle) => Err(invalid("the stream does not exist")),
            Err(error) => Err(error.into()),
        }
    }

    /// Checks a call, and adds it to the calling thread's group or else to its stream.
    pub fn enqueue(self: Arc<Self>, call: Call) -> Result {
        let place = self.place_for_work()?;
        let operation = Operation {
            communicator: self.id,
            kind: self.kind(&call)?,
            data_type: moved_type(call.data_type)?,
            count: call.count,
            send: call.send,
            receive: call.receive,
        };
        let stream = self.stream(call.stream)?;
        for it in operation.extents(place).map_err(invalid)? {
            if !memory::is_operand(&self.context, it.address, it.bytes, it.is_written) {
                return Err(out_of_reach(it.name));
            }
            mirror::expose(&it.address.0.to_ne_bytes());
        }
        if call.launched != Handle::NULL {
            call.launched.get()?.record(&stream)?;
        }
        // The other ranks' counts are 0 too.
        if call.count == 0 {
            return Ok(());
        }
        group::add_operation(Queued {
            communicator: self,
            stream,
            operation,
        })
    }
}
