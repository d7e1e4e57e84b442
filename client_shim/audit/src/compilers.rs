//! Stand-ins for the two functions that give NVRTC and nvJitLink their options.
//!
//! A cubin is NVIDIA's machine code, which cannot be translated, but one that is made with
//! `-lineinfo` keeps its PTX for debuggers. A stand-in adds that option and calls the real function.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{mem, ptr, slice};

/// `nvrtcCompileProgram` and `nvJitLinkCreate` both have this shape.
pub type Function = unsafe extern "C" fn(*mut c_void, c_int, *const *const c_char) -> c_int;

const KEEP_PTX: &CStr = c"-lineinfo";

/// With these the PTX is kept already, and `-lineinfo` beside the debugging ones draws a warning.
const KEEPING_PTX: [&[u8]; 5] = [
    b"-lineinfo",
    b"--generate-line-info",
    b"-G",
    b"--device-debug",
    b"-g",
];

/// How the names of architectures that have machine code start. For `compute_` there is no cubin.
const REAL_ARCHITECTURE: &[u8] = b"sm_";

/// A process can hold several copies of each library, and nvJitLink has a function for each
/// release, so every stand-in has a slot for the address of the function that it calls. Slots
/// are never freed: at exit the loader reports libraries closed while threads may still compile.
const SLOTS: usize = 64;
const FREE: usize = 0;

static REAL: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(FREE) }; SLOTS];

macro_rules! stand_ins {
    ($($row:literal)*) => {
        [$(
            stand_in_at::<{ 4 * $row }>,
            stand_in_at::<{ 4 * $row + 1 }>,
            stand_in_at::<{ 4 * $row + 2 }>,
            stand_in_at::<{ 4 * $row + 3 }>,
        )*]
    };
}

static STAND_INS: [Function; SLOTS] = stand_ins!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// Whether a library's file has a compiler's name. Wheels may add a hash to it.
pub fn is_library(path: &[u8]) -> bool {
    let file = crate::search::split(path).map_or(path, |(_, file)| file);
    file.starts_with(b"libnvrtc") || file.starts_with(b"libnvJitLink")
}

/// Whether the function of this name takes a compiler's options.
pub fn takes_options(name: &[u8]) -> bool {
    name == b"nvrtcCompileProgram"
        || name == b"nvJitLinkCreate"
        || name.starts_with(b"__nvJitLinkCreate_")
}

/// The address to hand out for the function at `real`: its own, if every slot is taken.
pub fn stand_in(real: usize) -> usize {
    let taken = REAL.iter().zip(&STAND_INS).find(|(slot, _)| {
        let swap = slot.compare_exchange(FREE, real, Ordering::AcqRel, Ordering::Acquire);
        swap.is_ok() || swap == Err(real)
    });
    taken.map_or(real, |(_, &function)| function as usize)
}

unsafe extern "C" fn stand_in_at<const SLOT: usize>(
    object: *mut c_void,
    count: c_int,
    options: *const *const c_char,
) -> c_int {
    // SAFETY: a stand-in is handed out only with its slot filled, and the rest is the caller's.
    unsafe { call(REAL[SLOT].load(Ordering::Acquire), object, count, options) }
}

/// Calls `real`, with one more option if its cubin would have no PTX. Bad arguments are passed on
/// as they are, for the compiler to report. It is `extern "C"` so that callers need no landing pad.
///
/// # Safety
/// `real` is a [`Function`], and `options` is null or holds `count` C strings or nulls.
#[inline(never)]
pub unsafe extern "C" fn call(
    real: usize,
    object: *mut c_void,
    count: c_int,
    options: *const *const c_char,
) -> c_int {
    // SAFETY: the caller's promises. The mapping is ours alone, and has room for one more pointer.
    unsafe {
        let real = mem::transmute::<usize, Function>(real);
        if options.is_null() || !(1..c_int::MAX).contains(&count) {
            return real(object, count, options);
        }
        let given = slice::from_raw_parts(options, count as usize);
        if !drops_ptx(given) {
            return real(object, count, options);
        }
        let bytes = size_of_val(given) + size_of::<*const c_char>();
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let room = libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0);
        if room == libc::MAP_FAILED {
            return real(object, count, options);
        }
        let longer = room.cast::<*const c_char>();
        longer.write(KEEP_PTX.as_ptr());
        longer.add(1).copy_from_nonoverlapping(options, given.len());
        let result = real(object, count + 1, longer);
        libc::munmap(room, bytes);
        result
    }
}

/// Whether these options ask for a cubin, and not for its PTX to be kept.
///
/// # Safety
/// Each option is a C string or null.
unsafe fn drops_ptx(options: &[*const c_char]) -> bool {
    let mut makes_cubin = false;
    for &option in options {
        if option.is_null() {
            return false;
        }
        // SAFETY: the caller's promise.
        let option = unsafe { CStr::from_ptr(option) }.to_bytes().trim_ascii();
        if KEEPING_PTX.contains(&option) {
            return false;
        }
        let mut words = option.split(|byte| b"= ".contains(byte));
        makes_cubin |= words.any(|word| word.starts_with(REAL_ARCHITECTURE));
    }
    makes_cubin
}
