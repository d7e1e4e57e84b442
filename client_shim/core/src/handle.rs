//! The handles that programs hold. Each is a number that is never used again, so a stale or
//! made-up one finds nothing.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Error, Result, driver};

/// A number that nothing else in this process has. It looks like an aligned pointer, because some
/// bindings keep tags in a handle's low bits, and is far from the special stream handles.
pub(crate) fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0x7e1e_0000_0000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

/// The handle of a `T`, with the layout of a C pointer.
#[repr(transparent)]
pub struct Handle<T>(pub u64, PhantomData<fn() -> T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Handle<T> {
    /// The null handle.
    pub const NULL: Self = Self::new(0);

    /// The handle with these bits.
    pub const fn new(value: u64) -> Self {
        Self(value, PhantomData)
    }

    pub(crate) fn fresh() -> Self {
        Self::new(unique())
    }
}

impl<T: Object> Handle<T> {
    /// The object, if it is alive.
    pub fn get(self) -> Result<Arc<T>> {
        driver()?;
        let objects = T::registry().objects.read();
        objects.get(&self.0).cloned().ok_or(T::STALE)
    }

    /// Makes the handle find `object`.
    pub(crate) fn register(self, object: T) -> Arc<T> {
        let object = Arc::new(object);
        T::registry().objects.write().insert(self.0, object.clone());
        object
    }

    /// Makes the handle stale. Of several threads, one gets the object.
    pub(crate) fn take(self) -> Result<Arc<T>> {
        driver()?;
        let object = T::registry().objects.write().remove(&self.0);
        object.inspect(|_| T::registry().revise()).ok_or(T::STALE)
    }
}

/// Something that programs hold handles of.
pub trait Object: Sized + 'static {
    /// What a handle that finds nothing gives.
    const STALE: Error;

    /// All that are alive.
    fn registry() -> &'static Registry<Self>;
}

/// The live objects of one type.
pub struct Registry<T> {
    objects: RwLock<FxHashMap<u64, Arc<T>>>,
    version: AtomicU64,
}

impl<T> Registry<T> {
    pub(crate) const fn new() -> Self {
        Self {
            objects: RwLock::new(FxHashMap::with_hasher(FxBuildHasher)),
            version: AtomicU64::new(0),
        }
    }

    /// A number that grows whenever something that was found here may no longer hold.
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Has threads forget what they found here. This comes after the change that calls for it.
    pub(crate) fn revise(&self) {
        self.version.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        self.objects.read().values().cloned().collect()
    }

    /// Makes the handles of the chosen objects stale.
    pub(crate) fn take_if(&self, chosen: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        let mut objects = self.objects.write();
        let taken = objects.extract_if(|_, object| chosen(object));
        let taken = taken.map(|(_, object)| object).collect();
        self.revise();
        taken
    }
}

macro_rules! object {
    ($type:ty, $stale:ident) => {
        impl $crate::handle::Object for $type {
            const STALE: $crate::Error = $crate::Error::$stale;

            #[inline]
            fn registry() -> &'static $crate::handle::Registry<Self> {
                static ALL: $crate::handle::Registry<$type> = $crate::handle::Registry::new();
                &ALL
            }
        }
    };
}

pub(crate) use object;
