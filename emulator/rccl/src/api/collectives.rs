//! Collectives and transfers. As in RCCL, all-to-all, gather and scatter are sends and receives.

use std::ffi::c_int;

use telewarp_emulator_blas::Stream;

use super::{Status, call, present, rank_among};
use crate::communicator::{Communicator, Handle};
use crate::error::{Result, invalid};
use crate::group::{self, Part};
use crate::operation::{Kind, Operation};
use crate::reduction::{DataType, Reduction};

/// One call, on its way into the group.
struct Call<'a> {
    communicator: &'a Communicator,
    part: &'a mut Part,
    stream: Stream,
    data_type: DataType,
    rank: usize,
    ranks: usize,
}

fn enqueue(
    data_type: c_int,
    handle: Handle,
    stream: Stream,
    add: impl FnOnce(&mut Call) -> Result,
) -> Status {
    call(|| {
        group::call(|group| {
            let communicator = &handle.ready()?;
            if communicator.state.lock().finalized {
                return Err(invalid("the communicator is finalized"));
            }
            let endpoint = communicator.endpoint()?;
            add(&mut Call {
                communicator,
                part: group.part(communicator)?,
                stream,
                data_type: DataType::new(data_type)?,
                rank: endpoint.rank,
                ranks: endpoint.ranks(),
            })
        })
    })
}

impl Call<'_> {
    fn rank(&self, rank: c_int) -> Result<usize> {
        rank_among(rank, self.ranks)
    }

    fn collective(
        &mut self,
        kind: Kind,
        input: u64,
        output: u64,
        count: usize,
        op: Option<c_int>,
    ) -> Result {
        let data_type = self.data_type;
        let reduction = op.map_or(Ok(Reduction::SUM), |op| {
            self.communicator.reduction(op, data_type)
        })?;
        let bytes = data_type.bytes(count)?;
        if bytes > 0 {
            let operation = Operation {
                kind,
                input,
                output,
                bytes,
                data_type,
                reduction,
            };
            self.part.operation(operation, self.stream);
        }
        Ok(())
    }

    /// Sends or receives `count` elements, from element `first` of `buffer`.
    fn transfer(&mut self, kind: Kind, buffer: u64, first: usize, count: usize) -> Result {
        let at = buffer.saturating_add(self.data_type.bytes(first)? as u64);
        let operation = Operation::moving(kind, at, at, self.data_type.bytes(count)?);
        self.part.operation(operation, self.stream);
        Ok(())
    }

    /// Transfers one block of `buffer` with each rank.
    fn with_each(&mut self, kind: fn(usize) -> Kind, buffer: u64, count: usize) -> Result {
        (0..self.ranks).try_for_each(|peer| {
            self.transfer(kind(peer), buffer, peer.saturating_mul(count), count)
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    input: u64,
    output: u64,
    count: usize,
    data_type: c_int,
    op: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        call.collective(Kind::AllReduce, input, output, count, Some(op))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduceScatter(
    input: u64,
    output: u64,
    count: usize,
    data_type: c_int,
    op: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        call.collective(Kind::ReduceScatter, input, output, count, Some(op))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduce(
    input: u64,
    output: u64,
    count: usize,
    data_type: c_int,
    op: c_int,
    root: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        call.collective(
            Kind::Reduce(call.rank(root)?),
            input,
            output,
            count,
            Some(op),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    input: u64,
    output: u64,
    count: usize,
    data_type: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        call.collective(Kind::AllGather, input, output, count, None)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    input: u64,
    output: u64,
    count: usize,
    data_type: c_int,
    root: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        call.collective(
            Kind::Broadcast(call.rank(root)?),
            input,
            output,
            count,
            None,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclBcast(
    buffer: u64,
    count: usize,
    data_type: c_int,
    root: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    ncclBroadcast(buffer, buffer, count, data_type, root, handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(
    input: u64,
    count: usize,
    data_type: c_int,
    peer: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        call.transfer(Kind::Send(call.rank(peer)?), input, 0, count)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(
    output: u64,
    count: usize,
    data_type: c_int,
    peer: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        call.transfer(Kind::Receive(call.rank(peer)?), output, 0, count)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGather(
    input: u64,
    output: u64,
    count: usize,
    data_type: c_int,
    root: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        let root = call.rank(root)?;
        if call.rank == root {
            call.with_each(Kind::Receive, output, count)?;
        }
        call.transfer(Kind::Send(root), input, 0, count)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclScatter(
    input: u64,
    output: u64,
    count: usize,
    data_type: c_int,
    root: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        let root = call.rank(root)?;
        if call.rank == root {
            call.with_each(Kind::Send, input, count)?;
        }
        call.transfer(Kind::Receive(root), output, 0, count)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllToAll(
    input: u64,
    output: u64,
    count: usize,
    data_type: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        call.with_each(Kind::Send, input, count)?;
        call.with_each(Kind::Receive, output, count)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAllToAllv(
    input: u64,
    send_counts: *const usize,
    send_offsets: *const usize,
    output: u64,
    receive_counts: *const usize,
    receive_offsets: *const usize,
    data_type: c_int,
    handle: Handle,
    stream: Stream,
) -> Status {
    enqueue(data_type, handle, stream, |call| {
        for peer in 0..call.ranks {
            let entry = |array: *const usize| {
                // SAFETY: the caller's arrays have an entry for each rank.
                present((!array.is_null()).then(|| unsafe { *array.add(peer) }))
            };
            call.transfer(
                Kind::Send(peer),
                input,
                entry(send_offsets)?,
                entry(send_counts)?,
            )?;
            call.transfer(
                Kind::Receive(peer),
                output,
                entry(receive_offsets)?,
                entry(receive_counts)?,
            )?;
        }
        Ok(())
    })
}
