//! Making, asking about and ending communicators, and what is registered with them.

use telewarp_shim::Address;
use telewarp_shim::device::Ordinal;
use telewarp_shim::host::Pointer;
use telewarp_shim::nccl::{self, Communicator, ID_BYTES, Residence, Result, Status, UniqueId};

use super::config::Versioned;
use super::{Comm, invalid, reported, required, set, start};
use crate::abi::{In, Out};

/// `ncclUniqueId`, which C passes by value.
#[derive(Clone, Copy)]
#[repr(C)]
struct Id([u8; ID_BYTES]);

reported!(
    fn ncclGetUniqueId(id: Out<Id>) {
        set(id, || start().and_then(|()| Ok(Id(nccl::new_id()?.0))))
    }

    fn ncclCommInitRank(comm: Out<Comm>, ranks: i32, id: Id, rank: i32) {
        nccl::in_group(|| join(comm, id, (rank, ranks), Versioned::NULL))
    }

    fn ncclCommInitRankConfig(comm: Out<Comm>, ranks: i32, id: Id, rank: i32, config: Versioned) {
        nccl::in_group(|| join(comm, id, (rank, ranks), config))
    }

    // Further ids only spread the load of meeting, and every rank has the same first one.
    fn ncclCommInitRankScalable(
        comm: Out<Comm>,
        ranks: i32,
        rank: i32,
        count: i32,
        ids: In<Id>,
        config: Versioned,
    ) {
        nccl::in_group(|| match ids.is_null() || !(1..=ranks).contains(&count) {
            true => Err(invalid(
                "there must be at least one id, and at most one for each rank",
            )),
            false => join(comm, ids.get()?, (rank, ranks), config),
        })
    }

    fn ncclCommInitAll(comms: In<Comm>, count: i32, devices: In<i32>) {
        let ordinal = |rank| match devices.is_null() {
            true => Ok(Ordinal(rank as i32)),
            false => Ok(Ordinal(devices.at(rank)?)),
        };
        nccl::in_group(|| {
            required(comms.rewrite::<Comm>(0))?;
            start()?;
            Communicator::join_all(count, ordinal, |rank, it| comms.rewrite(rank).offer(it))
        })
    }

    fn ncclCommSplit(parent: Comm, color: i32, key: i32, comm: Out<Comm>, config: Versioned) {
        nccl::in_group(|| {
            required(comm)?;
            Communicator::find(parent)?.split((color, key), config.blocking()?, |it| comm.offer(it))
        })
    }

    fn ncclCommFinalize(comm: Comm) {
        if comm == Comm::NULL {
            return Ok(());
        }
        nccl::in_group(|| Communicator::find(comm)?.finalize())
    }

    fn ncclCommDestroy(comm: Comm) {
        nccl::in_group(|| Communicator::destroy(comm))
    }

    fn ncclCommAbort(comm: Comm) {
        Communicator::abort(comm)
    }

    fn ncclCommGetAsyncError(comm: Comm, status: Out<u32>) {
        set(status, || {
            let fault = Communicator::find(comm)?.health().err();
            let fault = fault.inspect(|fault| nccl::report("ncclCommGetAsyncError", fault));
            Ok(fault.map_or(Status::SUCCESS, |fault| fault.status).0)
        })
    }

    fn ncclCommCount(comm: Comm, count: Out<u32>) {
        set(count, || Ok(Communicator::find(comm)?.place()?.ranks))
    }

    fn ncclCommUserRank(comm: Comm, rank: Out<u32>) {
        set(rank, || Ok(Communicator::find(comm)?.place()?.rank))
    }

    fn ncclCommCuDevice(comm: Comm, device: Out<i32>) {
        set(device, || Ok(Communicator::find(comm)?.device().0))
    }

    fn ncclCommQueryProperties(comm: Comm, properties: Versioned) {
        let comm = Communicator::find(comm)?;
        let place = comm.place()?;
        properties.set_properties(place.rank as i32, place.ranks as i32, comm.device().0)
    }

    fn ncclCommRegister(comm: Comm, start: Pointer, bytes: u64, handle: Out<u64>) {
        register(comm, start.address(), bytes, handle)
    }

    fn ncclCommDeregister(comm: Comm, handle: u64) {
        Communicator::find(comm)?.deregister_buffer(handle)
    }

    // Without symmetric memory, which the properties deny, a window is a registered buffer.
    fn ncclCommWindowRegister(
        comm: Comm,
        start: Pointer,
        bytes: u64,
        window: Out<u64>,
        _flags: i32,
    ) {
        register(comm, start.address(), bytes, window)
    }

    fn ncclCommWindowDeregister(comm: Comm, window: u64) {
        Communicator::find(comm)?.deregister_buffer(window)
    }

    fn ncclWinGetUserPtr(comm: Comm, window: u64, start: Out<u64>) {
        set(start, || {
            Ok(Communicator::find(comm)?.registered_buffer(window)?.0)
        })
    }

    fn ncclRedOpCreatePreMulSum(
        op: Out<i32>,
        scalar: Pointer,
        data_type: i32,
        residence: i32,
        comm: Comm,
    ) {
        let residence = match residence {
            0 => Residence::Device,
            1 => Residence::Host,
            other => {
                return Err(invalid(format_args!(
                    "there is no scalar residence {other}"
                )));
            }
        };
        set(op, || {
            Communicator::find(comm)?.create_operator(scalar, data_type, residence)
        })
    }

    fn ncclRedOpDestroy(op: i32, comm: Comm) {
        Communicator::find(comm)?.destroy_operator(op)
    }
);

fn join(comm: Out<Comm>, id: Id, place: (i32, i32), config: Versioned) -> Result {
    required(comm)?.offer(Comm::NULL);
    let blocking = config.blocking()?;
    start()?;
    Communicator::join(UniqueId(id.0), place, blocking, |it| comm.offer(it))
}

fn register(comm: Comm, start: Address, bytes: u64, handle: Out<u64>) -> Result {
    set(handle, || {
        Communicator::find(comm)?.register_buffer(start, bytes)
    })
}
