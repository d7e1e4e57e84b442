//! Communicators on RCCL, using only what its release 2.21 (ROCm 6.3) has.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use telewarp_collective::{Answer, ID_BYTES, Kind, Operation, Place, Reduction, Scalar, Status};
use telewarp_protocol::Failure;
use telewarp_worker::Library;
use telewarp_worker::collective::{Communicator, NativeId};

use super::Shared;
use crate::hip::{self, hipStream_t};
use crate::memory::pointer;
use crate::stream::Stream;

/// `ncclComm_t`.
type Handle = *mut c_void;
type Buffer = *mut c_void;

/// `NCCL_CONFIG_UNDEF_INT`.
const UNDEFINED: c_int = c_int::MIN;
/// `NCCL_SPLIT_NOCOLOR`.
const NO_COLOR: c_int = -1;
/// The values of `ncclScalarResidence_t`.
const SCALAR_ON_DEVICE: c_int = 0;
const SCALAR_ON_HOST: c_int = 1;

/// `ncclConfig_t` as 2.21 has it. Later releases read as much as `size` says.
#[repr(C)]
struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    cluster_size: c_int,
    min_blocks: c_int,
    max_blocks: c_int,
    network: *const c_char,
    split_share: c_int,
}

impl Config {
    fn non_blocking() -> Self {
        Self {
            size: size_of::<Self>(),
            magic: 0xcafe_beef,
            version: 22105,
            blocking: 0,
            cluster_size: UNDEFINED,
            min_blocks: UNDEFINED,
            max_blocks: UNDEFINED,
            network: ptr::null(),
            split_share: UNDEFINED,
        }
    }
}

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        /// RCCL's functions.
        #[allow(non_snake_case)]
        struct Rccl {
            $($name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Rccl {
            fn load() -> Result<Self, Failure> {
                let library = Shared::get(Library::Collective)?;
                // SAFETY: each function has the type that `rccl.h` gives it.
                unsafe { Ok(Self { $($name: cast(library.find(stringify!($name))?),)* }) }
            }
        }
    };
}

functions! {
    ncclGetErrorString(u32) -> *const c_char;
    ncclGetLastError(Handle) -> *const c_char;
    ncclGetUniqueId(*mut NativeId) -> u32;
    ncclCommInitRankConfig(*mut Handle, c_int, NativeId, c_int, *mut Config) -> u32;
    ncclCommSplit(Handle, c_int, c_int, *mut Handle, *mut Config) -> u32;
    ncclCommGetAsyncError(Handle, *mut u32) -> u32;
    ncclCommCount(Handle, *mut c_int) -> u32;
    ncclCommUserRank(Handle, *mut c_int) -> u32;
    ncclCommDestroy(Handle) -> u32;
    ncclCommAbort(Handle) -> u32;
    ncclGroupStart() -> u32;
    ncclGroupEnd() -> u32;
    ncclRedOpCreatePreMulSum(*mut c_int, Buffer, c_int, c_int, Handle) -> u32;
    ncclRedOpDestroy(c_int, Handle) -> u32;
    ncclAllReduce(Buffer, Buffer, usize, c_int, c_int, Handle, hipStream_t) -> u32;
    ncclReduceScatter(Buffer, Buffer, usize, c_int, c_int, Handle, hipStream_t) -> u32;
    ncclReduce(Buffer, Buffer, usize, c_int, c_int, c_int, Handle, hipStream_t) -> u32;
    ncclBroadcast(Buffer, Buffer, usize, c_int, c_int, Handle, hipStream_t) -> u32;
    ncclGather(Buffer, Buffer, usize, c_int, c_int, Handle, hipStream_t) -> u32;
    ncclScatter(Buffer, Buffer, usize, c_int, c_int, Handle, hipStream_t) -> u32;
    ncclAllGather(Buffer, Buffer, usize, c_int, Handle, hipStream_t) -> u32;
    ncclAllToAll(Buffer, Buffer, usize, c_int, Handle, hipStream_t) -> u32;
    ncclSend(Buffer, usize, c_int, c_int, Handle, hipStream_t) -> u32;
    ncclRecv(Buffer, usize, c_int, c_int, Handle, hipStream_t) -> u32;
}

/// # Safety
/// `F` is the type of a pointer to the function at `address`.
unsafe fn cast<F>(address: NonNull<c_void>) -> F {
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&address) }
}

/// Calls RCCL, and turns its status into an `Answer` that names the function. It needs `unsafe`.
macro_rules! call {
    ($rccl:expr, $name:ident($($argument:expr),*)) => {
        $rccl.check(stringify!($name), ($rccl.$name)($($argument),*))
    };
}

impl Rccl {
    /// The library, which is loaded at the first call.
    fn get() -> Answer<&'static Self> {
        static LOADED: OnceLock<Result<Rccl, Failure>> = OnceLock::new();
        LOADED.get_or_init(Self::load).as_ref().map_err(|failure| {
            Status::SYSTEM.because(format_args!("NCCL needs RCCL on the node: {failure}"))
        })
    }

    /// Work that is still in progress is no error.
    fn check(&self, doing: &str, status: u32) -> Answer<()> {
        if matches!(Status(status), Status::SUCCESS | Status::IN_PROGRESS) {
            return Ok(());
        }
        // SAFETY: both functions return null or text in static memory, and need no communicator.
        let texts = unsafe {
            let kind = (self.ncclGetErrorString)(status);
            [kind, (self.ncclGetLastError)(ptr::null_mut())]
                .map(|text| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy()))
        };
        let texts = texts.iter().flatten().map(|text| text.trim());
        let cause = Vec::from_iter(texts.filter(|text| !text.is_empty())).join(": ");
        Err(Status(status).because(format_args!("{doing} failed in RCCL: {cause}")))
    }
}

/// One rank's communicator.
pub struct Rank {
    rccl: &'static Rccl,
    device: u32,
    handle: Handle,
    /// Where a thread of RCCL's puts what a split makes.
    child: Box<AtomicPtr<c_void>>,
}

// SAFETY: a communicator may pass between threads, and the trait's rules keep its calls apart.
unsafe impl Send for Rank {}
// SAFETY: as for `Send`. `ncclCommGetAsyncError` may be called at any time.
unsafe impl Sync for Rank {}

/// RCCL works on the thread's current device, and leaves that as it found it.
fn use_device(device: u32) -> Answer<()> {
    hip::use_device(device).map_err(|failure| Status::DEVICE.because(failure))
}

impl Communicator for Rank {
    type Stream = Stream;

    fn new_id() -> Answer<NativeId> {
        let (rccl, mut id) = (Rccl::get()?, NativeId([0; ID_BYTES]));
        // SAFETY: the id has the size of `ncclUniqueId`.
        unsafe { call!(rccl, ncclGetUniqueId(&mut id)) }?;
        Ok(id)
    }

    fn join(device: u32, id: &NativeId, place: Place) -> Answer<Self> {
        let (rccl, mut handle) = (Rccl::get()?, ptr::null_mut());
        let (rank, ranks) = (place.rank as c_int, place.ranks as c_int);
        let config = &mut Config::non_blocking();
        use_device(device)?;
        // SAFETY: the id is RCCL's own, and the handle is stored before the call returns.
        unsafe {
            call!(
                rccl,
                ncclCommInitRankConfig(&mut handle, ranks, *id, rank, config)
            )
        }?;
        let nothing = || Status::INTERNAL.because("RCCL made no communicator");
        Self::own(rccl, device, handle).ok_or_else(nothing)
    }

    fn split(&self, color: Option<i32>, key: i32) -> Answer<()> {
        let (color, child) = (color.unwrap_or(NO_COLOR), self.child.as_ptr());
        let config = &mut Config::non_blocking();
        use_device(self.device)?;
        // SAFETY: the communicator is alive, and the place for its child lives as long.
        unsafe {
            call!(
                self.rccl,
                ncclCommSplit(self.handle, color, key, child, config)
            )
        }
    }

    fn take_child(&self) -> Option<Self> {
        let handle = self.child.swap(ptr::null_mut(), Ordering::Acquire);
        Self::own(self.rccl, self.device, handle)
    }

    fn enqueue(stream: &Stream, group: &[(&Self, &Operation)]) -> Answer<()> {
        let rccl = Rccl::get()?;
        let stream = stream.enter().map_err(|e| Status::DEVICE.because(e))?;
        // SAFETY: the stream is alive, the worker has checked the operations, and the group is
        // ended whatever happens inside it.
        unsafe {
            call!(rccl, ncclGroupStart())?;
            let added = (group.iter()).try_for_each(|(rank, it)| rank.add(it, stream));
            added.and(call!(rccl, ncclGroupEnd()))
        }
    }

    fn is_ready(&self) -> Answer<bool> {
        let mut status = 0;
        // SAFETY: the communicator is alive, and `status` outlives the call.
        unsafe { call!(self.rccl, ncclCommGetAsyncError(self.handle, &mut status)) }?;
        self.rccl.check("the communicator", status)?;
        Ok(Status(status) == Status::SUCCESS)
    }

    /// A query also joins RCCL's helper thread, whose state lies in the calling thread's storage.
    fn settle(&self) -> Answer<Place> {
        let (mut rank, mut ranks) = (0, 0);
        // SAFETY: the communicator is alive, and both numbers outlive the calls.
        unsafe {
            call!(self.rccl, ncclCommCount(self.handle, &mut ranks))?;
            call!(self.rccl, ncclCommUserRank(self.handle, &mut rank))?;
        }
        let (rank, ranks) = (rank as u32, ranks as u32);
        Ok(Place { rank, ranks })
    }

    fn destroy(self) -> Answer<()> {
        use_device(self.device)?;
        // SAFETY: the communicator is alive, and this is its last use.
        unsafe { call!(self.rccl, ncclCommDestroy(self.handle)) }
    }

    fn abort(self) -> Answer<()> {
        // An unfinished split must be stopped even if the device cannot be made current.
        let entered = use_device(self.device);
        // SAFETY: the communicator is alive, and this is its last use.
        let aborted = unsafe { call!(self.rccl, ncclCommAbort(self.handle)) };
        let orphan = self.take_child().map_or(Ok(()), Self::abort);
        // RCCL does not promise that a split's thread has stopped by now.
        Box::leak(self.child);
        entered.and(aborted).and(orphan)
    }
}

impl Rank {
    fn own(rccl: &'static Rccl, device: u32, handle: Handle) -> Option<Self> {
        (!handle.is_null()).then(|| Self {
            rccl,
            device,
            handle,
            child: Box::default(),
        })
    }

    /// Adds an operation to the thread's group.
    ///
    /// # Safety
    /// The stream is alive, and the operation's extents are mapped.
    unsafe fn add(&self, operation: &Operation, stream: hipStream_t) -> Answer<()> {
        let (rccl, comm) = (self.rccl, self.handle);
        let (from, to) = (pointer(operation.send), pointer(operation.receive));
        let (n, ty) = (operation.count as usize, operation.data_type as c_int);
        let reduction = operation.kind.reduction();
        let op = reduction.map_or(Ok(0), |reduction| self.operator(reduction, ty))?;
        let rank = operation.kind.named_rank().unwrap_or(0) as c_int;
        // SAFETY: the caller's promise. An operator may be freed once its last call has returned.
        unsafe {
            let added = match operation.kind {
                Kind::AllReduce(_) => call!(rccl, ncclAllReduce(from, to, n, ty, op, comm, stream)),
                Kind::ReduceScatter(_) => {
                    call!(rccl, ncclReduceScatter(from, to, n, ty, op, comm, stream))
                }
                Kind::Reduce { .. } => {
                    call!(rccl, ncclReduce(from, to, n, ty, op, rank, comm, stream))
                }
                Kind::Broadcast { .. } => {
                    call!(rccl, ncclBroadcast(from, to, n, ty, rank, comm, stream))
                }
                Kind::Gather { .. } => call!(rccl, ncclGather(from, to, n, ty, rank, comm, stream)),
                Kind::Scatter { .. } => {
                    call!(rccl, ncclScatter(from, to, n, ty, rank, comm, stream))
                }
                Kind::AllGather => call!(rccl, ncclAllGather(from, to, n, ty, comm, stream)),
                Kind::AllToAll => call!(rccl, ncclAllToAll(from, to, n, ty, comm, stream)),
                Kind::Send { .. } => call!(rccl, ncclSend(from, n, ty, rank, comm, stream)),
                Kind::Receive { .. } => call!(rccl, ncclRecv(to, n, ty, rank, comm, stream)),
            };
            match reduction {
                Some(Reduction::PreMulSum(_)) => added.and(call!(rccl, ncclRedOpDestroy(op, comm))),
                _ => added,
            }
        }
    }

    /// A reduction's `ncclRedOp_t`. The caller frees that of a `PreMulSum`.
    fn operator(&self, reduction: Reduction, ty: c_int) -> Answer<c_int> {
        let mut value;
        let (scalar, residence) = match reduction {
            Reduction::Sum => return Ok(0),
            Reduction::Product => return Ok(1),
            Reduction::Max => return Ok(2),
            Reduction::Min => return Ok(3),
            Reduction::Average => return Ok(4),
            Reduction::PreMulSum(Scalar::At(address)) => (pointer(address), SCALAR_ON_DEVICE),
            Reduction::PreMulSum(Scalar::Value(bytes)) => {
                value = u64::from_le_bytes(bytes);
                ((&raw mut value).cast(), SCALAR_ON_HOST)
            }
        };
        let mut op = 0;
        // SAFETY: the communicator is alive, and a scalar on the host is read during the call.
        unsafe {
            call!(
                self.rccl,
                ncclRedOpCreatePreMulSum(&mut op, scalar, ty, residence, self.handle)
            )
        }?;
        Ok(op)
    }
}
