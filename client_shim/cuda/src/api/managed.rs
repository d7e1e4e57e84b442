//! Host memory that kernels use: mapped and managed memory, and advice about the latter.

use telewarp_shim::host::Pointer;
use telewarp_shim::memory::host;
use telewarp_shim::memory::host::advice::{self, Location, Managed, NO_DEVICE};
use telewarp_shim::module::Library;
use telewarp_shim::stream::Stream;
use telewarp_shim::{Address, Error, Handle, Result};

use crate::abi::{In, Out, Text};
use crate::export::exports;

exports!(
    #[since(3020 = "_v2")]
    fn cuMemHostGetDevicePointer(device: Out<Address>, pointer: Pointer, flags: u32) {
        none(flags.into())?;
        device.required()?.set(host::device_pointer(pointer)?)
    }

    #[since(6000 = "")]
    fn cuMemAllocManaged(start: Out<Address>, bytes: u64, flags: u32) {
        start.required()?.set(host::allocate_managed(bytes, flags)?)
    }

    #[since(12000 = "")]
    fn cuLibraryGetManaged(
        at: Out<Address>,
        bytes: Out<u64>,
        library: Handle<Library>,
        name: Text,
    ) {
        at.required().map(drop).or(bytes.required().map(drop))?;
        let variable = library.get()?.managed_variable(name.name()?)?;
        at.offer(variable.0);
        bytes.offer(variable.1);
        Ok(())
    }

    #[since(6000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamAttachMemAsync(stream: Handle<Stream>, start: Pointer, bytes: u64, flags: u32) {
        advice::attach(start, bytes, flags, &default.or(stream)?)
    }

    #[since(8000 = "")]
    fn cuMemAdvise(start: Pointer, bytes: u64, advice: u32, device: i32) {
        Managed::at(start, bytes)?.advise(advice, Location::of_device(device))
    }

    #[since(12020 = "_v2")]
    fn cuMemAdvise(start: Pointer, bytes: u64, advice: u32, location: Location) {
        Managed::at(start, bytes)?.advise(advice, location)
    }

    #[since(8000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuMemPrefetchAsync(start: Pointer, bytes: u64, device: i32, stream: Handle<Stream>) {
        let range = (Managed::at(start, bytes)?, Location::of_device(device));
        advice::prefetch(&[range], &default.or(stream)?)
    }

    #[since(12020 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuMemPrefetchAsync(at: Pointer, bytes: u64, to: Location, flags: u32, on: Handle<Stream>) {
        none(flags.into())?;
        advice::prefetch(&[(Managed::at(at, bytes)?, to)], &default.or(on)?)
    }

    #[since(13000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuMemPrefetchBatchAsync(
        starts: In<Pointer>,
        sizes: In<u64>,
        count: usize,
        locations: In<Location>,
        firsts: In<usize>,
        groups: usize,
        flags: u64,
        stream: Handle<Stream>,
    ) {
        let batch = Batch::new(starts, sizes, count, flags, default.or(stream)?)?;
        batch.prefetch(locations, firsts, groups)
    }

    // Discarded memory may hold anything, so it keeps what it has.
    #[since(13000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuMemDiscardBatchAsync(
        starts: In<Pointer>,
        sizes: In<u64>,
        count: usize,
        flags: u64,
        stream: Handle<Stream>,
    ) {
        Batch::new(starts, sizes, count, flags, default.or(stream)?).map(drop)
    }

    #[since(13000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuMemDiscardAndPrefetchBatchAsync(
        starts: In<Pointer>,
        sizes: In<u64>,
        count: usize,
        locations: In<Location>,
        firsts: In<usize>,
        groups: usize,
        flags: u64,
        stream: Handle<Stream>,
    ) {
        let batch = Batch::new(starts, sizes, count, flags, default.or(stream)?)?;
        batch.prefetch(locations, firsts, groups)
    }

    #[since(8000 = "")]
    fn cuMemRangeGetAttribute(value: Out<i32>, size: usize, which: u32, at: Pointer, bytes: u64) {
        describe(&Managed::at(at, bytes)?, which, value, size)
    }

    #[since(8000 = "")]
    fn cuMemRangeGetAttributes(
        values: In<Out<i32>>,
        sizes: In<usize>,
        which: In<u32>,
        count: usize,
        start: Pointer,
        bytes: u64,
    ) {
        let range = Managed::at(start, bytes)?;
        require(count > 0)?;
        (0..count).try_for_each(|n| describe(&range, which.at(n)?, values.at(n)?, sizes.at(n)?))
    }
);

fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(Error::InvalidValue)
}

/// Checks flags of which none is defined yet.
fn none(flags: u64) -> Result {
    require(flags == 0)
}

fn describe(range: &Managed, attribute: u32, out: Out<i32>, size: usize) -> Result {
    require(size.is_multiple_of(size_of::<i32>()))?;
    let room = size / size_of::<i32>();
    let values = range.attribute(attribute, room)?.into_iter();
    out.set_all(room, values.chain(std::iter::repeat(NO_DEVICE)))
}

/// The checked ranges of a call that takes many.
struct Batch {
    ranges: Vec<Managed>,
    stream: Stream,
}

impl Batch {
    fn new(
        starts: In<Pointer>,
        sizes: In<u64>,
        count: usize,
        flags: u64,
        stream: Stream,
    ) -> Result<Self> {
        stream.context.worker.check()?;
        require(count > 0 && flags == 0 && advice::is_specific(&stream))?;
        let ranges = (0..count).map(|n| Managed::at(starts.at(n)?, sizes.at(n)?));
        let ranges = ranges.collect::<Result<_>>()?;
        Ok(Self { ranges, stream })
    }

    /// Each of `groups` locations is for the ranges from its index in `firsts` to the next one's.
    fn prefetch(self, locations: In<Location>, firsts: In<usize>, groups: usize) -> Result {
        let count = self.ranges.len();
        require((1..=count).contains(&groups) && firsts.get()? == 0)?;
        let mut each = Vec::new();
        for group in 1..=groups {
            let end = if group < groups {
                firsts.at(group)?
            } else {
                count
            };
            require((each.len() + 1..=count).contains(&end))?;
            each.resize(end, locations.at(group - 1)?);
        }
        let ranges: Vec<_> = self.ranges.into_iter().zip(each).collect();
        advice::prefetch(&ranges, &self.stream)
    }
}
