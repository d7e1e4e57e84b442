//! The pointers that C passes, as types that check for null.
//!
//! Rust code cannot make one of these from an address: they come only as arguments of exported
//! functions, whose callers promise that they are null or valid. So their methods are safe.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use telewarp_shim::{Error, Result};

/// Where a result goes.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Out<T> {
    /// A result that an older version of a call does not have.
    pub const NULL: Self = Self(std::ptr::null_mut());

    /// The place of the result's first fields.
    pub fn start<U>(self) -> Out<U> {
        const { assert!(size_of::<U>() <= size_of::<T>()) };
        Out(self.0.cast())
    }

    /// Fails on null, for use before work that should not be done in vain.
    pub fn required(self) -> Result<Self> {
        if self.0.is_null() {
            return Err(Error::InvalidValue);
        }
        Ok(self)
    }

    /// Writes a result that the program must take.
    pub fn set(self, value: T) -> Result {
        self.required()?.offer(value);
        Ok(())
    }

    /// Writes a result if the program asked for it.
    pub fn offer(self, value: T) {
        if !self.0.is_null() {
            // SAFETY: see the module's comment.
            unsafe { self.0.write_unaligned(value) };
        }
    }

    /// Writes an array with room for `room` values, as far as they go.
    pub fn set_all(self, room: usize, values: impl IntoIterator<Item = T>) -> Result {
        self.required()?;
        for (index, value) in values.into_iter().take(room).enumerate() {
            Out(self.0.wrapping_add(index)).offer(value);
        }
        Ok(())
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `room` bytes with its NUL, and says how much that was.
    pub fn set_text(self, room: usize, text: &str) -> Result<usize> {
        let length = text
            .len()
            .min(room.checked_sub(1).ok_or(Error::InvalidValue)?);
        self.set_all(room, text.bytes().take(length).chain([0]))?;
        Ok(length)
    }
}

impl Out<c_void> {
    /// The pointer's own value, where the API passes a number in its place.
    pub fn number(self) -> usize {
        self.0.addr()
    }

    /// The same place, for a result whose type depends on another argument.
    ///
    /// # Safety
    /// The API must say that the program passes room for a `T`.
    pub unsafe fn cast<T>(self) -> Out<T> {
        Out(self.0.cast())
    }
}

/// A structure or an array that the program passes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    /// An argument that an older version of a call does not have.
    pub const NULL: Self = Self(std::ptr::null());

    /// An array of the shim's, in a structure that is given to the program and not read here.
    pub fn lent(values: &[T]) -> Self {
        values.first().map_or(Self::NULL, |_| Self(values.as_ptr()))
    }

    /// Whether the program passed nothing.
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Reads the value.
    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    /// Reads an element; the count must come from the program too.
    pub fn at(self, index: usize) -> Result<T> {
        if self.is_null() {
            return Err(Error::InvalidValue);
        }
        // SAFETY: see the module's comment.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    /// The place of an element that the API both reads and writes, as a `U` of the same size.
    pub fn rewrite<U>(self, index: usize) -> Out<U> {
        const { assert!(size_of::<T>() == size_of::<U>()) };
        Out(self.0.wrapping_add(index).cast_mut().cast())
    }
}

/// A C string.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    fn bytes(&self) -> Result<&[u8]> {
        if self.0.is_null() {
            return Err(Error::InvalidValue);
        }
        // SAFETY: see the module's comment.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// The string as the name of something; every name that exists is UTF-8.
    pub fn name(&self) -> Result<&str> {
        str::from_utf8(self.bytes()?).map_err(|_| Error::NotFound)
    }

    /// The string as a path.
    pub fn path(&self) -> Result<&Path> {
        Ok(Path::new(OsStr::from_bytes(self.bytes()?)))
    }
}
