//! How a function becomes exported symbols and rows in the table of `cuGetProcAddress`.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use telewarp_shim::{Counters, Error, Result, error::SUCCESS, in_function, log};

/// `CUresult`.
pub type Status = u32;

/// The address of a function, whatever its signature.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Code(pub *const c_void);

// SAFETY: it points to code, or is a plain number.
unsafe impl Sync for Code {}

/// One version of one function.
pub struct Entry {
    /// The name without suffixes.
    pub name: &'static str,
    /// The CUDA version that brought this signature.
    pub since: i32,
    /// Whether a null stream means the calling thread's own.
    pub per_thread: bool,
    /// The function.
    pub code: Code,
}

/// Runs a call's body so that no panic leaves it, and times it for `--stats` and traces.
#[inline]
pub fn guard(name: &'static str, body: impl FnOnce() -> Result) -> Status {
    let _timer = Counters::of_this_process().time(name);
    // The name is a constant, so a launch, which has no span of its own, pays nothing.
    let _function = (!name.starts_with("cuLaunch")).then(|| in_function(name));
    let body = || crate::api::admit(name).and_then(|()| body());
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SUCCESS,
        Ok(Err(error)) => log::failed(name, error) as Status,
        Err(_) => {
            report_bug(name);
            Error::Unknown as Status
        }
    }
}

/// Tells the user that a call has panicked.
pub fn report_bug(name: &str) {
    log::say(format_args!(
        "{name} hit a bug in Telewarp; please report it"
    ));
}

/// Exports functions, and lists them in `ENTRIES`.
///
/// `#[since(2000 = "", 4000 = "_v2")]` gives the CUDA versions that have the signature, each with
/// its symbol's suffix. `#[per_thread("_ptsz", default)]` adds the forms in which a null stream is
/// the thread's own, and tells the body which form was called, in a `DefaultStream` of that name.
macro_rules! exports {
    ($(
        #[since $versions:tt]
        $(#[per_thread $per_thread:tt])?
        fn $name:ident $parameters:tt $body:block
    )*) => {
        pub const ENTRIES: &[&[$crate::export::Entry]] = &[$(
            exports!(@function $name $versions ($($per_thread)?) $parameters $body)
        ),*];
    };
    (
        @function $name:ident ($($since:literal = $suffix:literal),+) ()
        $parameters:tt $body:block
    ) => {
        &[$(exports!(@symbol $name $since [$suffix] false $parameters $body)),+]
    };
    (
        @function $name:ident ($($since:literal = $suffix:literal),+)
        (($form:literal, $default:ident)) $parameters:tt $body:block
    ) => {
        &[$(
            exports!(@symbol $name $since [$suffix] false $parameters {
                let $default = telewarp_shim::stream::DefaultStream::Legacy;
                $body
            }),
            exports!(@symbol $name $since [$suffix, $form] true $parameters {
                let $default = telewarp_shim::stream::DefaultStream::PerThread;
                $body
            })
        ),+]
    };
    (
        @symbol $name:ident $since:literal [$($suffix:literal),+] $per_thread:literal
        ($($argument:ident: $type:ty),* $(,)?) $body:block
    ) => {{
        #[unsafe(export_name = concat!(stringify!($name), $($suffix),+))]
        extern "C" fn symbol($($argument: $type),*) -> $crate::export::Status {
            $crate::export::guard(stringify!($name), || $body)
        }
        $crate::export::Entry {
            name: stringify!($name),
            since: $since,
            per_thread: $per_thread,
            code: $crate::export::Code(symbol as *const _),
        }
    }};
}

pub(crate) use exports;
