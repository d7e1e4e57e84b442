//! Sends a search for a library that has a namesake in `lib/`, by bare name or by path, to that
//! copy, whatever the program's `RPATH` says.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_uint};

/// `LA_SER_ORIG`: the name as the program gave it, before any folder is tried.
const ORIGINAL_NAME: c_uint = 1;
const PATH_MAX: usize = libc::PATH_MAX as usize;

struct Answer(UnsafeCell<[u8; PATH_MAX]>);

// SAFETY: the loader searches under its own lock, and copies the answer before it searches again.
unsafe impl Sync for Answer {}

static ANSWER: Answer = Answer(UnsafeCell::new([0; PATH_MAX]));

/// Says what to load for `name`.
///
/// # Safety
/// Only the dynamic loader calls this, with a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _cookie: *mut usize,
    stage: c_uint,
) -> *const c_char {
    if stage != ORIGINAL_NAME {
        return name;
    }
    // SAFETY: `name` is a C string, and see `Answer`.
    let (wanted, answer) = unsafe { (CStr::from_ptr(name), &mut *ANSWER.0.get()) };
    let built = own_path().and_then(|own| namesake(own, wanted.to_bytes(), answer));
    // SAFETY: `namesake` ended the path with a NUL.
    if built.is_some() && unsafe { libc::access(answer.as_ptr().cast(), libc::R_OK) } == 0 {
        answer.as_ptr().cast()
    } else {
        name
    }
}

fn own_path() -> Option<&'static [u8]> {
    let library = crate::preload::library_at(ANSWER.0.get().cast())?;
    // SAFETY: the name is a C string, and this library is never unloaded.
    Some(unsafe { CStr::from_ptr(library.dli_fname) }.to_bytes())
}

/// Writes the path that `wanted` would have in the parent of the folder that holds `own`.
fn namesake(own: &[u8], wanted: &[u8], path: &mut [u8]) -> Option<()> {
    let file = split(wanted).map_or(wanted, |(_, file)| file);
    if !file.starts_with(b"lib") {
        return None;
    }
    let (libraries, _) = split(split(own)?.0)?;
    let mut room = path.iter_mut();
    for part in [libraries, b"/", file, b"\0"] {
        for &byte in part {
            *room.next()? = byte;
        }
    }
    Some(())
}

/// What comes before and after a path's last slash.
pub fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let slash = path.iter().rposition(|&byte| byte == b'/')?;
    Some((path.get(..slash)?, path.get(slash + 1..)?))
}
