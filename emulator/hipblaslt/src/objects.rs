//! Handles and descriptors. Each is a number that is looked up, with a table of attributes.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Error, Result, give, status};

/// An attribute's number in `hipblaslt.h`, and its size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attribute(c_int, usize);

pub const BATCH_COUNT: Attribute = Attribute(0, 4);
pub const BATCH_OFFSET: Attribute = Attribute(1, 8);
pub const TYPE: Attribute = Attribute(2, 4);
pub const ORDER: Attribute = Attribute(3, 4);
pub const ROWS: Attribute = Attribute(4, 8);
pub const COLUMNS: Attribute = Attribute(5, 8);
pub const LEADING: Attribute = Attribute(6, 8);

pub const TRANSA: Attribute = Attribute(0, 4);
pub const TRANSB: Attribute = Attribute(1, 4);
pub const EPILOGUE: Attribute = Attribute(2, 4);
pub const BIAS_POINTER: Attribute = Attribute(3, 8);
pub const BIAS_TYPE: Attribute = Attribute(4, 4);
pub const POINTER_MODE: Attribute = Attribute(13, 4);
/// Fixed at creation: these two have no number in the header.
pub const COMPUTE_TYPE: Attribute = Attribute(-1, 4);
pub const SCALE_TYPE: Attribute = Attribute(-2, 4);

const SEARCH_MODE: Attribute = Attribute(0, 4);
const MAX_WORKSPACE_BYTES: Attribute = Attribute(1, 8);

const OP_N: i64 = 111;
/// `HIPBLASLT_DATATYPE_INVALID`, which for a bias means D's type.
pub const NO_TYPE: i64 = 255;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Handle,
    Layout,
    Operation,
    Preference,
}

/// What the caller has of an object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Name(u64);

/// An object's attributes.
pub type Values = BTreeMap<Attribute, i64>;

fn all() -> MutexGuard<'static, BTreeMap<(Kind, Name), Values>> {
    static ALL: Mutex<BTreeMap<(Kind, Name), Values>> = Mutex::new(BTreeMap::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Kind {
    fn create(self, to: Option<&mut Name>, values: &[(Attribute, i64)]) -> c_int {
        static NEXT: AtomicU64 = AtomicU64::new(0x1000);
        status(|| {
            let name = Name(NEXT.fetch_add(16, Ordering::Relaxed));
            give(to, name)?;
            all().insert((self, name), values.iter().copied().collect());
            Ok(())
        })
    }

    fn destroy(self, name: Name) -> c_int {
        status(|| (all().remove(&(self, name)).map(drop)).ok_or(Error::NotInitialized))
    }

    /// A copy of an object's attributes.
    pub fn values(self, name: Name) -> Result<Values> {
        let values = all().get(&(self, name)).cloned();
        values.ok_or(Error::NotInitialized)
    }

    /// Has `access` use an attribute's value, given its size, which must fit in `room`.
    fn with(self, name: Name, number: c_int, room: usize, access: impl Access) -> Result {
        let mut all = all();
        let values = all.get_mut(&(self, name)).ok_or(Error::NotInitialized)?;
        let found = values.iter_mut().find(|it| it.0.0 == number && number >= 0);
        let (&Attribute(_, size), value) = found.ok_or(Error::NotSupported)?;
        (size <= room)
            .then(|| access(value, size))
            .ok_or(Error::InvalidValue)
    }
}

trait Access: FnOnce(&mut i64, usize) {}

impl<F: FnOnce(&mut i64, usize)> Access for F {}

/// Defines the functions that all descriptors have.
macro_rules! descriptors {
    ($($kind:ident: $destroy:ident, $set:ident, $get:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $destroy(name: Name) -> c_int {
            Kind::$kind.destroy(name)
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $set(name: Name, number: c_int, from: *const u8, room: usize) -> c_int {
            let read = |value: &mut i64, size: usize| {
                let mut word = [0; 8];
                // SAFETY: the caller's buffer has `room` bytes, and `size` is no more.
                unsafe { from.copy_to(word[8 - size..].as_mut_ptr(), size) };
                *value = i64::from_le_bytes(word) >> (64 - 8 * size);
            };
            let room = if from.is_null() { 0 } else { room };
            status(|| Kind::$kind.with(name, number, room, read))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $get(
            name: Name,
            number: c_int,
            to: *mut u8,
            room: usize,
            written: Option<&mut usize>,
        ) -> c_int {
            let write = |value: &mut i64, size: usize| {
                // SAFETY: the caller's buffer has `room` bytes, and `size` is no more.
                unsafe { to.copy_from(value.to_le_bytes().as_ptr(), size) };
                let _ = give(written, size);
            };
            let room = if to.is_null() { 0 } else { room };
            status(|| Kind::$kind.with(name, number, room, write))
        }
    )*};
}

descriptors! {
    Layout: hipblasLtMatrixLayoutDestroy,
        hipblasLtMatrixLayoutSetAttribute, hipblasLtMatrixLayoutGetAttribute;
    Operation: hipblasLtMatmulDescDestroy,
        hipblasLtMatmulDescSetAttribute, hipblasLtMatmulDescGetAttribute;
    Preference: hipblasLtMatmulPreferenceDestroy,
        hipblasLtMatmulPreferenceSetAttribute, hipblasLtMatmulPreferenceGetAttribute;
}

#[unsafe(no_mangle)]
extern "C" fn hipblasLtCreate(to: Option<&mut Name>) -> c_int {
    Kind::Handle.create(to, &[])
}

#[unsafe(no_mangle)]
extern "C" fn hipblasLtDestroy(handle: Name) -> c_int {
    Kind::Handle.destroy(handle)
}

#[unsafe(no_mangle)]
extern "C" fn hipblasLtMatrixLayoutCreate(
    to: Option<&mut Name>,
    element: c_int,
    rows: i64,
    columns: i64,
    leading: i64,
) -> c_int {
    let values = [
        (BATCH_COUNT, 1),
        (BATCH_OFFSET, 0),
        (TYPE, element.into()),
        (ORDER, 0),
        (ROWS, rows),
        (COLUMNS, columns),
        (LEADING, leading),
    ];
    Kind::Layout.create(to, &values)
}

#[unsafe(no_mangle)]
extern "C" fn hipblasLtMatmulDescCreate(
    to: Option<&mut Name>,
    compute: c_int,
    scale: c_int,
) -> c_int {
    let values = [
        (TRANSA, OP_N),
        (TRANSB, OP_N),
        (EPILOGUE, 1),
        (BIAS_POINTER, 0),
        (BIAS_TYPE, NO_TYPE),
        (POINTER_MODE, 0),
        (COMPUTE_TYPE, compute.into()),
        (SCALE_TYPE, scale.into()),
    ];
    Kind::Operation.create(to, &values)
}

#[unsafe(no_mangle)]
extern "C" fn hipblasLtMatmulPreferenceCreate(to: Option<&mut Name>) -> c_int {
    Kind::Preference.create(to, &[(SEARCH_MODE, 0), (MAX_WORKSPACE_BYTES, 0)])
}
