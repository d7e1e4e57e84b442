//! Under `LD_PRELOAD`: stands in for the compilers' functions by name, and for `dlsym`.
//!
//! No hook tells a preloaded library that another is being loaded. So programs that link a compiler
//! bind to the namesakes here, and those that look it up get a stand-in from `dlsym`. As an auditor
//! this library is in a namespace of its own, where nothing calls any of this.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::compilers;

type Lookup = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// `NVRTC_ERROR_INTERNAL_ERROR` and `NVJITLINK_ERROR_INTERNAL`.
const NVRTC_INTERNAL_ERROR: c_int = 11;
const NVJITLINK_INTERNAL_ERROR: c_int = 6;

/// The version that `dlsym` has had on x86-64 from the start.
const DLSYM_VERSION: &CStr = c"GLIBC_2.2.5";

/// Exports namesakes that tell [`forward`] their name, their error and who called them.
macro_rules! namesakes {
    ($error:ident: $($name:ident)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            const TEXT: &str = concat!(stringify!($name), "\0");
            static NAME: [u8; TEXT.len()] = *TEXT.as_bytes().first_chunk().unwrap();
            naked_asm!(
                "lea rcx, [rip + {name}]",
                "mov r8d, {error}",
                "mov r9, [rsp]",
                "jmp {forward}",
                name = sym NAME,
                error = const $error,
                forward = sym forward,
            )
        }
    )*};
}

namesakes!(NVRTC_INTERNAL_ERROR: nvrtcCompileProgram);
namesakes!(NVJITLINK_INTERNAL_ERROR:
    nvJitLinkCreate
    __nvJitLinkCreate_12_0 __nvJitLinkCreate_12_1 __nvJitLinkCreate_12_2 __nvJitLinkCreate_12_3
    __nvJitLinkCreate_12_4 __nvJitLinkCreate_12_5 __nvJitLinkCreate_12_6 __nvJitLinkCreate_12_7
    __nvJitLinkCreate_12_8 __nvJitLinkCreate_12_9
    __nvJitLinkCreate_13_0 __nvJitLinkCreate_13_1 __nvJitLinkCreate_13_2 __nvJitLinkCreate_13_3
    __nvJitLinkCreate_13_4 __nvJitLinkCreate_13_5 __nvJitLinkCreate_13_6 __nvJitLinkCreate_13_7
    __nvJitLinkCreate_13_8 __nvJitLinkCreate_13_9
);

unsafe extern "C" fn forward(
    object: *mut c_void,
    count: c_int,
    options: *const *const c_char,
    name: *const c_char,
    error: c_int,
    caller: *const c_void,
) -> c_int {
    // SAFETY: `name` is a C string that names a `compilers::Function`; the rest is the caller's.
    unsafe {
        match hidden_function(name, caller) as usize {
            0 => error,
            real => compilers::call(real, object, count, options),
        }
    }
}

/// The C library's `dlsym` finds out who called it from its return address, so every name that is
/// not a compiler's reaches it by a jump. Sanitizers come here before they have started.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax", // Aligns the stack.
        "call {choose}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "mov rdx, [rsp]",
        "jmp rax",
        choose = sym choose_lookup,
    )
}

unsafe extern "C" fn choose_lookup(_handle: *mut c_void, name: *const c_char) -> *const () {
    if name.is_null() {
        return system_lookup() as *const ();
    }
    // SAFETY: `dlsym` takes a C string. Volatile, or this would become a call of `strlen`, which a
    // sanitizer may be looking up just now.
    let starts_with = |prefix: &[u8]| unsafe {
        let mut bytes = prefix.iter().enumerate();
        bytes.all(|(index, &byte)| name.add(index).read_volatile() as u8 == byte)
    };
    let is_compiler = (starts_with(b"nv") || starts_with(b"__nv"))
        // SAFETY: as above.
        && compilers::takes_options(unsafe { CStr::from_ptr(name) }.to_bytes());
    if is_compiler {
        look_up_stand_in as *const ()
    } else {
        system_lookup() as *const ()
    }
}

unsafe extern "C" fn look_up_stand_in(
    handle: *mut c_void,
    name: *const c_char,
    caller: *const c_void,
) -> usize {
    // SAFETY: the arguments are those of a call of `dlsym`.
    unsafe {
        let mut real = system_lookup()(handle, name);
        // A namesake is no answer: programs ask in order to learn whether a compiler is loaded.
        if is_ours(real) {
            real = hidden_function(name, caller);
        }
        if real.is_null() {
            0
        } else {
            compilers::stand_in(real as usize)
        }
    }
}

/// What `name` means to the code at `caller` without the namesakes: a function of its own
/// dependencies, since another major version may be loaded too, or else the next in the global scope.
unsafe extern "C" fn hidden_function(name: *const c_char, caller: *const c_void) -> *mut c_void {
    // SAFETY: `name` is a C string, and the caller's library stays loaded while it calls.
    unsafe {
        if let Some(library) = library_at(caller) {
            let handle = libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if !handle.is_null() {
                let own = system_lookup()(handle, name);
                libc::dlclose(handle);
                if !own.is_null() && !is_ours(own) {
                    return own;
                }
            }
        }
        // Not a tail call, which would make the lookup start after the caller.
        std::hint::black_box(system_lookup()(libc::RTLD_NEXT, name))
    }
}

fn is_ours(address: *const c_void) -> bool {
    let base = |address| library_at(address).map(|library| library.dli_fbase);
    base(address) == base(forward as *const c_void)
}

/// The library that holds `address`.
pub fn library_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills `info` when it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

/// The `dlsym` that ours hides.
fn system_lookup() -> Lookup {
    static FOUND: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let mut found = FOUND.load(Ordering::Relaxed);
    // SAFETY: glibc has this version of `dlsym`, which is a `Lookup`.
    unsafe {
        if found.is_null() {
            found = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), DLSYM_VERSION.as_ptr());
            FOUND.store(found, Ordering::Relaxed);
        }
        mem::transmute::<*mut c_void, Lookup>(found)
    }
}
