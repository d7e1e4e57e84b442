//! The few HIP calls that RCCL makes.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::sync::OnceLock;

use telewarp_emulator_blas::Stream;

use crate::error::{Error, Result};

fn find(name: &str) -> Option<usize> {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
    // SAFETY: both names end in a zero, and the library is never closed.
    unsafe {
        let library = libc::dlopen(c"libamdhip64.so".as_ptr(), libc::RTLD_NOW);
        let found = (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr()))?;
        (!found.is_null()).then(|| found.expose_provenance())
    }
}

macro_rules! imports {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[allow(non_snake_case)]
        pub fn $name($($argument: $type),*) -> Result {
            const NAME: &str = stringify!($name);
            static ADDRESS: OnceLock<Option<usize>> = OnceLock::new();
            let address = ADDRESS.get_or_init(|| find(concat!(stringify!($name), "\0")));
            let missing = || Error::Hip.because(format_args!("libamdhip64.so has no {NAME}"));
            let function = std::ptr::with_exposed_provenance(address.ok_or_else(missing)?);
            type Function = extern "C" fn($($type),*) -> c_int;
            // SAFETY: this is the function's type. Pointers that HIP writes through are references
            // here, and it checks the handles.
            let function = unsafe { std::mem::transmute::<*const c_void, Function>(function) };
            match function($($argument),*) {
                0 => Ok(()),
                code => Err(Error::Hip.because(format_args!("{NAME} failed with {code}"))),
            }
        }
    )*};
}

imports! {
    fn hipGetDevice(device: &mut Device);
    fn hipSetDevice(device: Device);
    fn hipDeviceGetUuid(uuid: &mut [u8; 16], device: Device);
    fn hipMalloc(address: &mut u64, bytes: usize);
    fn hipFree(address: u64);
    fn hipEventCreateWithFlags(event: &mut usize, flags: c_uint);
    fn hipEventDestroy(event: usize);
    fn hipEventRecord(event: usize, stream: Stream);
    fn hipEventSynchronize(event: usize);
    fn hipStreamWaitEvent(stream: Stream, event: usize, flags: c_uint);
}

/// A device's ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Device(pub c_int);

impl Device {
    /// The calling thread's device.
    pub fn current() -> Result<Self> {
        let mut device = Self(0);
        hipGetDevice(&mut device).map(|()| device)
    }

    pub fn uuid(self) -> Result<[u8; 16]> {
        let mut uuid = [0; 16];
        hipDeviceGetUuid(&mut uuid, self).map(|()| uuid)
    }

    /// Runs `work` with this device current.
    pub fn with<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let before = Self::current()?;
        hipSetDevice(self)?;
        let outcome = work();
        hipSetDevice(before).and(outcome)
    }
}

/// A `hipEvent_t`.
pub struct Event(usize);

impl Event {
    /// An event of the current device.
    pub fn new() -> Result<Self> {
        const DISABLE_TIMING: c_uint = 2;
        let mut event = 0;
        hipEventCreateWithFlags(&mut event, DISABLE_TIMING).map(|()| Self(event))
    }

    pub fn record(&self, stream: Stream) -> Result {
        hipEventRecord(self.0, stream)
    }

    /// Puts the later work of `stream` behind the latest record.
    pub fn precede(&self, stream: Stream) -> Result {
        hipStreamWaitEvent(stream, self.0, 0)
    }

    pub fn synchronize(&self) -> Result {
        hipEventSynchronize(self.0)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // The handle is ours, so this cannot fail.
        let _ = hipEventDestroy(self.0);
    }
}
