//! The attributes that streams, launches and kernel nodes have in common.
//!
//! All are hints. Each is checked, kept and reported back, and none changes how work runs: HIP fixes
//! a stream's priority when it is created, and the others tune hardware that AMD's GPUs lack.

use super::Stream;
use crate::device::limits::PRIORITIES;
use crate::{Error, Result};

/// `CUlaunchAttributeID`.
const ACCESS_POLICY_WINDOW: u32 = 1;
const SYNCHRONIZATION_POLICY: u32 = 3;
const PRIORITY: u32 = 8;
const MEM_SYNC_DOMAIN_MAP: u32 = 9;
const MEM_SYNC_DOMAIN: u32 = 10;

/// The attributes of a stream, and how many words of [`Value`] each uses.
const OF_STREAMS: [(u32, usize); 5] = [
    (ACCESS_POLICY_WINDOW, 7),
    (SYNCHRONIZATION_POLICY, 1),
    (PRIORITY, 1),
    (MEM_SYNC_DOMAIN_MAP, 1),
    (MEM_SYNC_DOMAIN, 1),
];

/// `CUsynchronizationPolicy`, of which the first is the default.
const POLICIES: std::ops::RangeInclusive<u32> = 1..=4;
/// `CUaccessProperty`: the last, which a miss cannot have.
const PERSISTING: u32 = 2;
const LAST_DOMAIN: u32 = 1;

/// `CUlaunchAttributeValue`.
pub type Value = [u32; 16];

/// A value for each attribute of a stream.
#[derive(Clone, Copy)]
pub struct Attributes([Value; OF_STREAMS.len()]);

/// Checks a stream attribute's value, and returns it as it is reported.
pub fn checked(id: u32, given: Value) -> Result<Value> {
    let mut value = Value::default();
    let words = OF_STREAMS[position(id)?].1;
    value[..words].copy_from_slice(&given[..words]);
    let valid = match (id, value) {
        (ACCESS_POLICY_WINDOW, [_, _, _, _, ratio, hit, miss, ..]) => {
            (0.0..=1.0).contains(&f32::from_bits(ratio)) && hit <= PERSISTING && miss < PERSISTING
        }
        (SYNCHRONIZATION_POLICY, [policy, ..]) => POLICIES.contains(&policy),
        (MEM_SYNC_DOMAIN, [domain, ..]) => domain <= LAST_DOMAIN,
        (MEM_SYNC_DOMAIN_MAP, [map, ..]) => {
            // Two bytes, each of which must name the one domain that a device has.
            value[0] = 0;
            map as u16 == 0
        }
        (_, [priority, ..]) => {
            value[0] = (priority as i32).clamp(*PRIORITIES.start(), *PRIORITIES.end()) as u32;
            true
        }
    };
    valid.then_some(value).ok_or(Error::InvalidValue)
}

fn position(id: u32) -> Result<usize> {
    let found = OF_STREAMS.iter().position(|&(known, _)| known == id);
    found.ok_or(Error::InvalidValue)
}

impl Attributes {
    pub(super) fn new(priority: i32) -> Self {
        Self(OF_STREAMS.map(|(id, _)| {
            let mut value = Value::default();
            value[0] = match id {
                SYNCHRONIZATION_POLICY => *POLICIES.start(),
                PRIORITY => priority as u32,
                _ => 0,
            };
            value
        }))
    }
}

impl Stream {
    /// An attribute, by its number in `CUstreamAttrID`.
    pub fn attribute(&self, id: u32) -> Result<Value> {
        Ok(self.queue.attributes.lock().0[position(id)?])
    }

    /// Sets an attribute.
    pub fn set_attribute(&self, id: u32, value: Value) -> Result {
        self.queue.attributes.lock().0[position(id)?] = checked(id, value)?;
        Ok(())
    }

    /// Takes all the attributes of another stream of the same context.
    pub fn copy_attributes(&self, from: &Self) -> Result {
        if self.context.id != from.context.id {
            return Err(Error::InvalidValue);
        }
        let attributes = *from.queue.attributes.lock();
        *self.queue.attributes.lock() = attributes;
        Ok(())
    }

    /// Its priority; lower is more urgent.
    pub fn priority(&self) -> i32 {
        self.attribute(PRIORITY).map_or(0, |value| value[0] as i32)
    }
}
