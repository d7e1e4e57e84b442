//! Creating, querying and ending communicators.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Out, Status, answer, call, present, rank_among};
use crate::bootstrap::{self, MAX_RANKS, UniqueId};
use crate::communicator::{Communicator, Handle};
use crate::error::{self, Error, Result, invalid};
use crate::group::{self, Group};
use crate::hip::Device;

/// The start of every version of `ncclConfig_t`. The later fields only tune a GPU's kernels.
#[repr(C)]
struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
}

impl Config {
    fn blocking(&self) -> Result<bool> {
        const MAGIC: c_uint = 0xcafe_beef;
        const UNDEFINED: c_int = c_int::MIN;
        if self.magic != MAGIC || self.size < size_of::<Self>() {
            return Err(invalid(
                "the configuration is not from NCCL_CONFIG_INITIALIZER",
            ));
        }
        match self.blocking {
            0 => Ok(false),
            1 | UNDEFINED => Ok(true),
            other => Err(invalid(format_args!(
                "blocking must be 0 or 1, not {other}"
            ))),
        }
    }
}

/// A `ncclComm_t*`. Another thread may read it while the call goes on, in order to abort.
type Slot = &'static AtomicUsize;

fn rank_count(ranks: c_int) -> Result<usize> {
    (usize::try_from(ranks)
        .ok()
        .filter(|it| (1..=MAX_RANKS).contains(it)))
    .ok_or_else(|| invalid(format_args!("{ranks} ranks is not from 1 to {MAX_RANKS}")))
}

fn join(
    group: &mut Group,
    id: UniqueId,
    (rank, ranks): (usize, usize),
    device: Device,
    blocking: bool,
) -> Result<Handle> {
    let new = Communicator::create(device, blocking)?;
    let part = group.part(&new).inspect_err(|_| new.close())?;
    part.job(move |it| {
        id.join(rank, ranks, device, &it.abort)
            .map(|endpoint| it.attach(endpoint))
    });
    Ok(new.handle)
}

/// Makes a call that fills `slots` with new communicators, and takes them back if it fails.
fn create(slots: &[AtomicUsize], add: impl FnOnce(&mut Group) -> Result) -> Result {
    slots.iter().for_each(|it| it.store(0, Ordering::Release));
    let outcome = group::call(add);
    if outcome.is_err_and(|error| error != Error::InProgress) {
        for slot in slots {
            Handle(slot.swap(0, Ordering::AcqRel)).abort();
        }
    }
    outcome
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: Out<UniqueId>) -> Status {
    answer(id, UniqueId::new)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(
    slot: Option<Slot>,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
) -> Status {
    ncclCommInitRankConfig(slot, ranks, id, rank, None)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankConfig(
    slot: Option<Slot>,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
    config: Option<&Config>,
) -> Status {
    call(|| {
        let slot = present(slot)?;
        create(std::slice::from_ref(slot), |group| {
            let ranks = rank_count(ranks)?;
            let place = (rank_among(rank, ranks)?, ranks);
            let blocking = config.map_or(Ok(true), Config::blocking)?;
            let handle = join(group, id, place, Device::current()?, blocking)?;
            slot.store(handle.0, Ordering::Release);
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitAll(
    slots: *const AtomicUsize,
    ranks: c_int,
    devices: *const Device,
) -> Status {
    call(|| {
        let ranks = rank_count(ranks)?;
        present((!slots.is_null()).then_some(()))?;
        // SAFETY: the caller gives arrays of this length.
        let (slots, devices) = unsafe {
            let devices = match devices.is_null() {
                true => (0..ranks as c_int).map(Device).collect(),
                false => std::slice::from_raw_parts(devices, ranks).to_vec(),
            };
            (std::slice::from_raw_parts(slots, ranks), devices)
        };
        for (rank, device) in devices.iter().enumerate() {
            device.uuid()?;
            if devices[..rank].contains(device) {
                let reason = format!("device {} is listed twice", device.0);
                return Err(Error::InvalidUsage.because(reason));
            }
        }
        create(slots, |group| {
            let id = UniqueId::new()?;
            for (rank, (slot, device)) in slots.iter().zip(devices).enumerate() {
                slot.store(
                    join(group, id, (rank, ranks), device, true)?.0,
                    Ordering::Release,
                );
            }
            Ok(())
        })
    })
}

/// As in RCCL, it is the parent that is in progress, and `slot` is filled only at the end.
#[unsafe(no_mangle)]
extern "C" fn ncclCommSplit(
    parent: Handle,
    color: c_int,
    key: c_int,
    slot: Option<Slot>,
    config: Option<&Config>,
) -> Status {
    call(|| {
        group::call(|group| {
            let (parent, slot) = (parent.ready()?, present(slot)?);
            let blocking = config.map_or(Ok(parent.blocking), Config::blocking)?;
            slot.store(0, Ordering::Release);
            group.part(&parent)?.job(move |parent| {
                let (endpoint, device) = (parent.endpoint()?, parent.device);
                if let Some(endpoint) =
                    bootstrap::split(endpoint, color, key, device, &parent.abort)?
                {
                    let child = Communicator::create(device, blocking)?;
                    child.attach(endpoint);
                    slot.store(child.handle.0, Ordering::Release);
                }
                Ok(())
            });
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommFinalize(handle: Handle) -> Status {
    call(|| {
        group::call(|group| {
            if handle == Handle::NULL {
                return Ok(());
            }
            let communicator = handle.ready()?;
            if std::mem::replace(&mut communicator.state.lock().finalized, true) {
                return Err(invalid("the communicator is already finalized"));
            }
            group.part(&communicator)?.job(Communicator::drain);
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(handle: Handle) -> Status {
    call(|| {
        if handle != Handle::NULL {
            handle.ready()?.drain()?;
            handle.abort();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(handle: Handle) -> Status {
    call(|| {
        if handle != Handle::NULL {
            handle.find()?.close();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(handle: Handle, status: Out<Status>) -> Status {
    answer(status, || Ok(error::code(handle.find()?.status())))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommCount(handle: Handle, ranks: Out<c_int>) -> Status {
    answer(ranks, || Ok(handle.ready()?.endpoint()?.ranks() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommUserRank(handle: Handle, rank: Out<c_int>) -> Status {
    answer(rank, || Ok(handle.ready()?.endpoint()?.rank as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommCuDevice(handle: Handle, device: Out<Device>) -> Status {
    answer(device, || Ok(handle.ready()?.device))
}
