//! cuBLASLt's descriptors, each a table of attributes.
//!
//! Unlike the driver's handles, a descriptor is a pointer to a structure that the program may own
//! and copy. So all its state is in those bytes: a tag, then its attributes in their table's order.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use parking_lot::Mutex;

use crate::Address;
use crate::blas::{Result, Status};
use crate::host::Pointer;

const TAG_BYTES: usize = 4;

/// The descriptors whose storage is the library's.
static CREATED: Mutex<BTreeMap<Address, Vec<u64>>> = Mutex::new(BTreeMap::new());

/// One attribute of descriptors of kind `K`.
pub struct Attribute<K> {
    /// Its number in `cublasLt.h`.
    pub number: u32,
    /// The size of its value.
    pub bytes: usize,
    /// Its value in a new descriptor.
    pub default: i64,
    kind: PhantomData<K>,
}

impl<K> Attribute<K> {
    pub(super) const fn new(number: u32, bytes: usize, default: i64) -> Self {
        Self {
            number,
            bytes,
            default,
            kind: PhantomData,
        }
    }
}

/// A kind of descriptor.
pub trait Kind: Sized + 'static {
    /// Tells an initialised descriptor of this kind from other memory.
    const TAG: [u8; TAG_BYTES];
    /// The size of its opaque structure, in the version where that is smallest.
    const BYTES: usize;
    /// All its attributes.
    const ATTRIBUTES: &[Attribute<Self>];
}

/// A pointer to a descriptor, as the program passes it.
#[repr(transparent)]
pub struct Descriptor<K>(Pointer, PhantomData<K>);

impl<K: Kind> Descriptor<K> {
    /// Makes a descriptor in storage of the library's, and has `init` fill it.
    pub fn create(init: impl FnOnce(&Self, usize) -> Result) -> Result<Self> {
        // Programs may copy the structure of any version, and none is larger than this.
        const MOST_BYTES: usize = 256;
        let mut storage = vec![0; MOST_BYTES / size_of::<u64>()];
        let descriptor = Self::within(&mut storage);
        init(&descriptor, MOST_BYTES)?;
        CREATED.lock().insert(descriptor.0.address(), storage);
        Ok(descriptor)
    }

    /// A pointer to a structure of the shim's own, which must outlive its use.
    pub(super) fn within(storage: &mut [u64]) -> Self {
        assert!(size_of_val(storage) >= K::BYTES);
        let address = Address(storage.as_mut_ptr().expose_provenance() as u64);
        Self(Pointer::at(address), PhantomData)
    }

    /// Makes another structure a copy of this one.
    pub(super) fn copy_to(&self, other: &Self) -> Result {
        self.check()?;
        other.0.copy_from(self.0, K::BYTES);
        Ok(())
    }

    /// Frees what [`create`](Self::create) made. Like `free`, it accepts null.
    pub fn destroy(self) -> Result {
        let is_freed = self.is_null() || CREATED.lock().remove(&self.0.address()).is_some();
        is_freed.then_some(()).ok_or(Status::InvalidValue)
    }

    /// Fills a structure of `room` bytes with the defaults, but for the `given` attributes.
    pub fn init(&self, room: usize, given: &[(Attribute<K>, i64)]) -> Result {
        const {
            let (mut used, mut index) = (TAG_BYTES, 0);
            while index < K::ATTRIBUTES.len() {
                used += K::ATTRIBUTES[index].bytes;
                index += 1;
            }
            assert!(used <= K::BYTES);
        }
        if self.is_null() {
            return Err(Status::InvalidValue);
        }
        if room < K::BYTES {
            return Err(Status::AllocFailed);
        }
        let mut bytes = K::TAG.to_vec();
        for attribute in K::ATTRIBUTES {
            let given = given.iter().find(|it| it.0.number == attribute.number);
            let value = given.map_or(attribute.default, |it| it.1);
            bytes.extend(&value.to_le_bytes()[..attribute.bytes]);
        }
        bytes.resize(K::BYTES, 0);
        self.0.copy_from(Pointer::to(&bytes[..]), K::BYTES);
        Ok(())
    }

    /// Whether the program passed none.
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Fails unless this is an initialised descriptor of its kind.
    pub fn check(&self) -> Result {
        let is_ours = !self.is_null() && self.0.bytes(TAG_BYTES) == K::TAG;
        is_ours.then_some(()).ok_or(Status::InvalidValue)
    }

    /// Where an attribute is kept, and its size.
    fn place(&self, number: u32) -> Result<(Pointer, usize)> {
        self.check()?;
        let mut place = self.0.offset(TAG_BYTES as u64);
        for attribute in K::ATTRIBUTES {
            if attribute.number == number {
                return Ok((place, attribute.bytes));
            }
            place = place.offset(attribute.bytes as u64);
        }
        Err(Status::InvalidValue)
    }

    /// Sets an attribute from a buffer of exactly its size. Values are checked when they are used.
    pub fn set(&self, number: u32, from: Pointer, bytes: usize) -> Result {
        let (place, size) = self.place(number)?;
        if from.is_null() || bytes != size {
            return Err(Status::InvalidValue);
        }
        place.copy_from(from, size);
        Ok(())
    }

    /// Answers a query for an attribute; see [`answer`].
    pub fn get(&self, number: u32, to: Pointer, room: usize, size: Pointer) -> Result {
        let (place, bytes) = self.place(number)?;
        answer(place.bytes(bytes), to, room, size)
    }

    /// An attribute's value, with its sign extended.
    pub(super) fn value(&self, attribute: Attribute<K>) -> Result<i64> {
        let (place, bytes) = self.place(attribute.number)?;
        let mut word = [0; 8];
        word[8 - bytes..].copy_from_slice(place.bytes(bytes));
        Ok(i64::from_le_bytes(word) >> (64 - 8 * bytes))
    }
}

/// Writes `value` to a buffer of exactly its size, and that size too if `size` is not null. With
/// no room at all, the program asks for the size alone.
pub(super) fn answer(value: &[u8], to: Pointer, room: usize, size: Pointer) -> Result {
    match room {
        0 if !size.is_null() => {}
        1.. if room == value.len() && !to.is_null() => to.copy_from(Pointer::to(value), room),
        _ => return Err(Status::InvalidValue),
    }
    if !size.is_null() {
        size.copy_from(Pointer::to(&value.len()), size_of::<usize>());
    }
    Ok(())
}
