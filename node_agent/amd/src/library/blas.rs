//! Calls to hipBLAS, made from the catalogue.
//!
//! hipBLAS takes cuBLAS's arguments in cuBLAS's order. What differs is the numbering of the
//! enumerations, and in ROCm 6 some names.

use std::ffi::c_int;

use parking_lot::Mutex;
use telewarp_blas::{Argument, Call, Diagonal, Fill, Operation, Side, Type};
use telewarp_protocol::{Failure, FailureKind};
use telewarp_worker::Library;

use super::Shared;
use crate::stream::Stream;

/// `HIPBLAS_GEMM_DEFAULT`.
const DEFAULT_ALGORITHM: u64 = 160;

/// Handles that no stream uses, with their devices. None is ever destroyed: that frees its
/// workspace, which waits for the whole device, and a new one takes long to make.
static SPARE: Mutex<Vec<(u32, u64)>> = Mutex::new(Vec::new());

/// A `hipblasHandle_t`, bound to one stream, since its workspace serves one call at a time.
pub(super) struct Handle {
    library: &'static Shared,
    device: u32,
    raw: u64,
    /// In ROCm 6 the plain names of the `Ex` routines take an older enumeration of types.
    has_old_types: bool,
}

/// Room in host memory for what an argument points to: at most five doubles.
#[derive(Clone, Copy)]
#[repr(align(16))]
struct Cell([u8; 48]);

/// Queues a call on a stream. It may first wait for the stream, or load kernels for seconds.
pub fn call_blas(stream: &Stream, call: &Call) -> Result<(), Failure> {
    let queue = stream.enter()?;
    match &mut stream.handles().blas {
        Some(handle) => handle.call(call),
        none => none
            .insert(Handle::new(stream.device(), queue as u64)?)
            .call(call),
    }
}

impl Handle {
    /// `device` must be current.
    fn new(device: u32, stream: u64) -> Result<Self, Failure> {
        let library = Shared::get(Library::Blas)?;
        let spare = SPARE
            .lock()
            .extract_if(.., |spare| spare.0 == device)
            .next();
        let mut raw = spare.map_or(0, |(_, raw)| raw);
        if spare.is_none() {
            // SAFETY: it stores a handle through its argument.
            unsafe { library.call("hipblasCreate", &[&raw mut raw as u64]) }?;
        }
        let handle = Self {
            library,
            device,
            raw,
            has_old_types: library.find("hipblasGemmEx_v2").is_ok(),
        };
        handle.set("hipblasSetStream", stream)?;
        Ok(handle)
    }

    fn set(&self, setter: &str, value: u64) -> Result<(), Failure> {
        // SAFETY: each setter takes the handle and one value. A stream outlives its handle's use.
        unsafe { self.library.call(setter, &[self.raw, value]) }
    }

    fn call(&self, call: &Call) -> Result<(), Failure> {
        self.set("hipblasSetPointerMode", (!call.has_host_scalars).into())?;
        // The default changed in ROCm 7.
        self.set("hipblasSetAtomicsMode", call.allows_atomics.into())?;
        let is_renamed = self.has_old_types && call.routine.precision.is_none();
        let version = if is_renamed { "_v2" } else { "" };
        let width = if call.is_wide { "_64" } else { "" };
        let name = format!("hipblas{}{version}{width}", call.routine.name);

        let mut cells = vec![Cell([0; _]); call.arguments.len()];
        let arguments = (call.arguments.iter().zip(&mut cells)).map(|(one, cell)| word(one, cell));
        let words: Result<Vec<_>, _> = [Ok(self.raw)].into_iter().chain(arguments).collect();
        // SAFETY: the catalogue has checked the arguments, and the worker their memory. hipBLAS is
        // done with host memory when it returns, since no result goes there.
        unsafe { self.library.call(&name, &words?) }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // Its stream is about to be destroyed.
        if self.set("hipblasSetStream", 0).is_ok() {
            SPARE.lock().push((self.device, self.raw));
        }
    }
}

/// An argument as hipBLAS takes it. What it points to in host memory goes into `cell`.
fn word(argument: &Argument, cell: &mut Cell) -> Result<u64, Failure> {
    let mut on_host = |bytes: &[u8]| {
        let too_large = || FailureKind::INTERNAL.because("a scalar is larger than any known");
        (cell.0.get_mut(..bytes.len()).ok_or_else(too_large)?).copy_from_slice(bytes);
        Ok::<_, Failure>(cell.0.as_mut_ptr() as u64)
    };
    Ok(match *argument {
        Argument::Operation(operation) => operation_number(operation),
        Argument::Fill(Fill::Upper) => 121,
        Argument::Fill(Fill::Lower) => 122,
        Argument::Diagonal(Diagonal::NonUnit) => 131,
        Argument::Diagonal(Diagonal::Unit) => 132,
        Argument::Side(Side::Left) => 141,
        Argument::Side(Side::Right) => 142,
        Argument::Integer(value) => value as u64,
        Argument::Device(address) => address.0,
        Argument::Host(ref bytes) => on_host(bytes)?,
        Argument::Type(element) => element as u64,
        Argument::Compute(real) => compute_number(real)?,
        Argument::Algorithm => DEFAULT_ALGORITHM,
        Argument::Info => on_host(&c_int::to_ne_bytes(0))?,
    })
}

/// A `hipblasOperation_t`.
pub(super) fn operation_number(operation: Operation) -> u64 {
    match operation {
        Operation::None => 111,
        Operation::Transpose => 112,
        Operation::ConjugateTranspose => 113,
    }
}

/// The `hipblasComputeType_t` that computes in a real type.
pub(super) fn compute_number(real: Type) -> Result<u64, Failure> {
    match real {
        Type::F16 => Ok(0),
        Type::F32 => Ok(2),
        Type::F64 => Ok(7),
        Type::I32 => Ok(9),
        _ => Err(FailureKind::UNSUPPORTED.because(format_args!("nothing computes in {real:?}"))),
    }
}
