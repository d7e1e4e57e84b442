//! Virtual memory: reserved addresses, physical memory, and mappings of one into the other.
//!
//! Physical memory is nearly always mapped once. So it gets private pages, which cost nothing until
//! they are written, at the place of its first mapping. They stay there when it is unmapped. Only
//! if it is mapped again or exported, or the place is needed, do its contents move to a file,
//! which any number of mappings can share.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use telewarp_gfx942::Access;

use super::pages::memory_file;
use super::{Address, Kind, Memory, PAGE, Pages, Span, State};
use crate::device::{Charge, Device};
use crate::error::{Error, Result, require, valid};
use crate::handle::Handle;
use crate::settings::MAX_DEVICES;

/// How often to look whether the devices have come to rest.
const QUIET_INTERVAL: Duration = Duration::from_micros(200);

/// A `hipMemGenericAllocationHandle_t`. Its memory is free once it is released and unmapped.
pub struct Physical {
    charge: Charge,
    len: u64,
    exportable: bool,
    contents: Mutex<Contents>,
}

enum Contents {
    NeverMapped,
    InPlace(Arc<Pages>, Span),
    Shared(File),
}

/// Physical memory at some addresses of a reservation.
pub(super) struct Mapped {
    pub reservation: Arc<Pages>,
    /// By device ordinal.
    pub access: [Option<Access>; MAX_DEVICES],
    handle: Handle<Physical>,
    physical: Arc<Physical>,
}

impl Physical {
    fn place(&self) -> Option<Span> {
        match *self.contents.lock() {
            Contents::InPlace(_, span) => Some(span),
            _ => None,
        }
    }

    /// Moves the contents to a file. If they are `mapped`, that mapping shares the file.
    fn move_to_file(&self, mapped: bool) -> Result {
        let mut contents = self.contents.lock();
        if let Contents::InPlace(pages, span) = &*contents {
            let file = pages.save(*span, self.len)?;
            match mapped {
                true => pages.share(*span, &file)?,
                false => pages.discard(*span)?,
            }
            *contents = Contents::Shared(file);
        }
        Ok(())
    }
}

impl State {
    pub(super) fn reservation(&self, address: Address) -> Option<&Arc<Pages>> {
        let (_, pages) = self.reservations.range(..=address).next_back()?;
        (address < pages.span().end()).then_some(pages)
    }

    /// Moves to files the parked contents that are `in_the_way`.
    fn unpark(&mut self, in_the_way: impl Fn(&Arc<Physical>) -> bool) -> Result {
        while let Some(index) = self.parked.iter().position(&in_the_way) {
            self.parked[index].move_to_file(false)?;
            self.parked.swap_remove(index);
        }
        Ok(())
    }

    fn vacate(&mut self, span: Span) -> Result {
        self.unpark(|parked| parked.place().is_some_and(|place| place.overlaps(span)))
    }

    fn mapping(&mut self, start: Address) -> Result<(Span, &mut Mapped)> {
        let region = self.regions.get_mut(&start).ok_or(Error::InvalidValue)?;
        match &mut region.kind {
            Kind::Mapped(mapped) => Ok((region.span, mapped)),
            _ => Err(Error::InvalidValue),
        }
    }
}

impl Memory {
    /// `hipMemAddressReserve`.
    pub fn reserve(&self, len: u64, alignment: u64, hint: Address) -> Result<Address> {
        let whole_pages = len > 0 && len.is_multiple_of(PAGE);
        require(
            whole_pages && alignment.count_ones() <= 1,
            Error::OutOfMemory,
        )?;
        let pages = Pages::reserve(len, alignment, hint)?;
        let start = pages.span().start;
        self.change().reservations.insert(start, Arc::new(pages));
        Ok(start)
    }

    /// `hipMemAddressFree`.
    pub fn free_reservation(&self, span: Span) -> Result {
        let mut state = self.change();
        valid(
            state
                .reservation(span.start)
                .is_some_and(|pages| pages.span() == span),
        )?;
        require(state.is_vacant(span), Error::Unknown)?;
        state.vacate(span)?;
        state.reservations.remove(&span.start);
        Ok(())
    }

    /// `hipMemCreate`.
    pub fn create(
        &self,
        device: &'static Device,
        len: u64,
        exportable: bool,
    ) -> Result<Handle<Physical>> {
        let charge = device.charge(len)?;
        valid(len > 0 && len.is_multiple_of(PAGE))?;
        Ok(self.physical.insert(Physical {
            charge,
            len,
            exportable,
            contents: Mutex::new(Contents::NeverMapped),
        }))
    }

    /// `hipMemExportToShareableHandle`.
    pub fn export(&self, handle: Handle<Physical>) -> Result<File> {
        let physical = self.physical.get(handle).ok_or(Error::InvalidValue)?;
        valid(physical.exportable)?;
        let mut state = self.change_around(&physical);
        state.unpark(|parked| Arc::ptr_eq(parked, &physical))?;
        physical.move_to_file(true)?;
        let mut contents = physical.contents.lock();
        let file = match std::mem::replace(&mut *contents, Contents::NeverMapped) {
            Contents::Shared(file) => file,
            _ => memory_file(&[], physical.len)?,
        };
        let copy = file.try_clone().map_err(|_| Error::OutOfMemory);
        *contents = Contents::Shared(file);
        copy
    }

    /// `hipMemImportFromShareableHandle`. The exporter's device has counted the memory.
    pub fn import(&self, device: &'static Device, file: File) -> Result<Handle<Physical>> {
        let len = file.metadata().map_err(|_| Error::InvalidValue)?.len();
        valid(len > 0 && len.is_multiple_of(PAGE))?;
        Ok(self.physical.insert(Physical {
            charge: device.charge(0)?,
            len,
            exportable: true,
            contents: Mutex::new(Contents::Shared(file)),
        }))
    }

    /// Locks the state at a moment when the contents of `physical` can move: while they are being
    /// copied, nothing may write them.
    fn change_around(&self, physical: &Physical) -> MutexGuard<'_, State> {
        loop {
            let state = self.change();
            if physical.place().is_none() || Arc::strong_count(&state.viewers) == 1 {
                return state;
            }
            drop(state);
            std::thread::sleep(QUIET_INTERVAL);
        }
    }

    /// `hipMemRelease`.
    pub fn release(&self, handle: Handle<Physical>) -> Result {
        let mut state = self.state.lock();
        let physical = self.physical.remove(handle).ok_or(Error::InvalidValue)?;
        let parked = state.parked.iter().position(|p| Arc::ptr_eq(p, &physical));
        match (
            parked.map(|index| state.parked.swap_remove(index)),
            &*physical.contents.lock(),
        ) {
            (Some(_), Contents::InPlace(pages, span)) => pages.discard(*span),
            _ => Ok(()),
        }
    }

    /// `hipMemMap`. HIP drops the error of a mapping that does not fit or is not aligned, so that
    /// the caller first hears of it from `hipMemSetAccess`.
    pub fn map(&self, span: Span, handle: Handle<Physical>) -> Result {
        valid(!span.start.is_null() && span.len > 0)?;
        let physical = self.physical.get(handle).ok_or(Error::InvalidValue)?;
        let device = physical.charge.device;
        device.streams.synchronize_blocking();
        let mut state = self.change_around(&physical);
        let fits = span == span.whole_pages() && span.len <= physical.len && state.is_vacant(span);
        let reservation = state.reservation(span.start).cloned();
        let Some(reservation) = reservation.filter(|pages| fits && pages.span().contains(span))
        else {
            return Ok(());
        };
        state.vacate(span)?;
        state.unpark(|parked| Arc::ptr_eq(parked, &physical))?;
        physical.move_to_file(true)?;
        match &mut *physical.contents.lock() {
            Contents::Shared(file) => reservation.share(span, file)?,
            contents => {
                reservation.fill_with_garbage(span)?;
                *contents = Contents::InPlace(Arc::clone(&reservation), span);
            }
        }
        let mapped = Mapped {
            reservation,
            access: [None; MAX_DEVICES],
            handle,
            physical,
        };
        state.insert(span, device, Kind::Mapped(mapped));
        Ok(())
    }

    /// `hipMemUnmap`, which takes exactly one mapping.
    pub fn unmap(&self, span: Span) -> Result {
        let device = self
            .state
            .lock()
            .mapping(span.start)?
            .1
            .physical
            .charge
            .device;
        device.streams.synchronize_blocking();
        let mut state = self.change();
        let (whole, mapped) = state.mapping(span.start)?;
        valid(whole == span)?;
        let physical = self.physical.get(mapped.handle);
        match physical.filter(|physical| physical.place().is_some()) {
            Some(physical) => state.parked.push(physical),
            None => mapped.reservation.discard(span)?,
        }
        state.regions.remove(&span.start);
        Ok(())
    }

    /// `hipMemSetAccess`, for whole mappings that lie side by side in one reservation.
    pub fn set_access(&self, span: Span, device: &Device, access: Option<Access>) -> Result {
        let mut state = self.change();
        let reservation = state.reservation(span.start);
        valid(span.len > 0 && reservation.is_some_and(|pages| pages.span().contains(span)))?;
        let mut starts = Vec::new();
        let mut next = span.start;
        while next < span.end() {
            starts.push(next);
            next = state.mapping(next)?.0.end();
        }
        valid(next == span.end())?;
        for start in starts {
            state.mapping(start)?.1.access[device.id] = access;
        }
        Ok(())
    }

    /// Zeroes `span` by giving its pages back, if it is whole private pages of one mapping.
    pub fn discard(&self, span: Span) -> bool {
        let state = self.state.lock();
        let region = state.region(span.start);
        let region = region.filter(|r| span == span.whole_pages() && r.span.contains(span));
        matches!(region.map(|region| &region.kind), Some(Kind::Mapped(mapped))
            if mapped.physical.place().is_some() && mapped.reservation.discard(span).is_ok())
    }

    /// `hipMemGetAccess`.
    pub fn access(&self, address: Address, device: &Device) -> Result<Option<Access>> {
        match self.state.lock().region(address).map(|region| &region.kind) {
            Some(Kind::Mapped(mapped)) => Ok(mapped.access[device.id]),
            _ => Err(Error::InvalidValue),
        }
    }
}
