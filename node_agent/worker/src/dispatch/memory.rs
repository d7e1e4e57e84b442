//! Commands that map and unmap memory, and the check that every copy stays inside it. A device's
//! runtime takes an address that it does not know for host memory, so nothing unchecked may pass.

use std::collections::BTreeMap;
use std::ops::Range;

use telewarp_protocol::Failure;
use telewarp_protocol::command::{
    COMMON_ADDRESSES, FreeMemory, Hello, MAPPING_GRANULE, MapMemory, QueryMemory, UnmapMemory,
};
use telewarp_protocol::frame::Done;
use telewarp_protocol::handle::Address;

use super::table::unknown;
use super::{Dispatcher, broken};
use crate::agent::Charged;
use crate::{Backend, Rows};

/// The client's range of addresses, and what is mapped in it.
pub(super) struct Memory<B: Backend> {
    range: Option<Range<Address>>,
    mappings: BTreeMap<Address, Mapping<B>>,
}

/// The memory is dropped first, so that the share never promises what is still taken.
struct Mapping<B: Backend> {
    end: Address,
    _memory: B::Mapping,
    _charge: Charged,
}

impl<B: Backend> Default for Memory<B> {
    fn default() -> Self {
        Self {
            range: None,
            mappings: BTreeMap::new(),
        }
    }
}

impl<B: Backend> Memory<B> {
    /// Returns `rows` if everything from their first byte to their last is mapped.
    pub fn check(&self, rows: Rows) -> Result<Rows, Failure> {
        let outside = || broken(format_args!("a copy at {} leaves its memory", rows.start));
        let end = rows.span().and_then(|span| rows.start.0.checked_add(span));
        let overlapping = rows.count > 1 && rows.pitch < rows.row_bytes.max(1);
        let end = Address(end.filter(|_| !overlapping).ok_or_else(outside)?);
        let mut next = rows.start;
        while next < end {
            let below = self.mappings.range(..=next).next_back();
            let around = below.filter(|(_, mapping)| next < mapping.end);
            next = around.ok_or_else(outside)?.1.end;
        }
        Ok(rows)
    }

    /// Whether `wanted` is inside the client's ranges and not mapped.
    fn is_free(&self, wanted: &Range<Address>) -> bool {
        let inside = |all: &Range<_>| all.start <= wanted.start && wanted.end <= all.end;
        let last_before = self.mappings.range(..wanted.end).next_back();
        (self.range.as_ref()).is_some_and(|own| inside(own) || inside(&COMMON_ADDRESSES))
            && last_before.is_none_or(|(_, mapping)| mapping.end <= wanted.start)
    }
}

/// The range of whole granules at `start`.
fn granules(start: Address, bytes: u64) -> Result<Range<Address>, Failure> {
    let aligned = bytes > 0 && (start.0 | bytes).is_multiple_of(MAPPING_GRANULE);
    let end = start.0.checked_add(bytes).filter(|_| aligned);
    let invalid = || {
        broken(format_args!(
            "{bytes} bytes at {start} are not whole granules"
        ))
    };
    Ok(start..Address(end.ok_or_else(invalid)?))
}

impl<B: Backend> Dispatcher<B> {
    pub(super) fn hello(&mut self, command: Hello) -> Result<(), Failure> {
        if self.memory.range.is_some() {
            return Err(broken("it said hello twice"));
        }
        let range = granules(command.addresses, command.bytes)?;
        let backend = &self.common.backend;
        let outcome = backend.reserve(range.clone());
        if outcome.is_ok() {
            backend.reserve(COMMON_ADDRESSES)?;
        }
        self.memory.range = outcome.is_ok().then_some(range);
        self.answer(outcome.map(|()| Done))
    }

    pub(super) fn map_memory(&mut self, command: MapMemory) -> Result<(), Failure> {
        let MapMemory {
            device,
            address,
            bytes,
        } = command;
        self.check_device(device)?;
        let range = granules(address, bytes)?;
        if !self.memory.is_free(&range) {
            return Err(broken(format_args!("{address} is not free for mapping")));
        }
        let outcome = self.agent.charge(device, bytes).and_then(|charge| {
            let mapping = Mapping {
                end: range.end,
                _memory: self.common.backend.map(device, address, bytes)?,
                _charge: charge,
            };
            self.memory.mappings.insert(address, mapping);
            Ok(Done)
        });
        self.answer(outcome)
    }

    pub(super) fn unmap_memory(&mut self, command: UnmapMemory) -> Result<(), Failure> {
        let mapping = self.memory.mappings.remove(&command.address);
        let mapping = mapping.ok_or_else(|| unknown(command.address))?;
        let answer = self.answerer();
        self.streams.after_all(None, || {
            drop(mapping);
            answer(Ok(Done));
        });
        Ok(())
    }

    pub(super) fn query_memory(&self, command: QueryMemory) -> Result<(), Failure> {
        self.check_device(command.device)?;
        let bytes = self.agent.balance(command.device)?;
        self.answer(Ok(FreeMemory { bytes }))
    }
}
