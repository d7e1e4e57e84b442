//! The state of HIP in this process, made by the first call, and the state of each thread.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use crate::device::Device;
use crate::error::{Error, Result, require};
use crate::event::Event;
use crate::handle::{Handle, Table};
use crate::memory::Memory;
use crate::module::Modules;
use crate::settings::{BadSetting, MAX_DEVICES, Settings};
use crate::stream::{Kind, Stream};

/// Stream handles with a meaning of their own: null, `hipStreamLegacy` and `hipStreamPerThread`.
const NULL_STREAM: usize = 0;
const LEGACY_STREAM: usize = 1;
const PER_THREAD_STREAM: usize = 2;

static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    let runtime = Runtime::start().map_err(|error| {
        crate::abort::report(error);
        Error::NotInitialized
    })?;
    require(!runtime.devices.is_empty(), Error::NoDevice)?;
    Ok(runtime)
});

thread_local! {
    static CURRENT_DEVICE: Cell<usize> = const { Cell::new(0) };
    static OWN_STREAMS: RefCell<[Option<OwnStream>; MAX_DEVICES]> = RefCell::default();
}

/// The devices and everything that the program has made on them.
pub struct Runtime {
    pub devices: Vec<Device>,
    pub memory: Memory,
    pub modules: Modules,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    /// Where each dispatch is recorded.
    pub log: Option<File>,
}

#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error(transparent)]
    Setting(#[from] BadSetting),
    #[error("TELEWARP_EMULATOR_LOG is {0:?}, which cannot be opened for writing: {1}")]
    Log(PathBuf, io::Error),
}

/// A thread's `hipStreamPerThread`, which ends with the thread.
struct OwnStream(Arc<Stream>);

impl Drop for OwnStream {
    fn drop(&mut self) {
        self.0.destroy();
    }
}

/// Opens the log. `/dev/fd/N` is that descriptor itself, as in a shell: a confined process may
/// have inherited a file that it has no right to open.
fn open_log(path: &Path) -> io::Result<File> {
    let number = path.to_str().and_then(|path| path.strip_prefix("/dev/fd/"));
    let Some(inherited) = number.and_then(|number| number.parse().ok()) else {
        return File::options().create(true).append(true).open(path);
    };
    // SAFETY: the call fails on a number that is not open, and else makes a descriptor for us.
    unsafe {
        match libc::fcntl(inherited, libc::F_DUPFD_CLOEXEC, 0) {
            -1 => Err(io::Error::last_os_error()),
            copy => Ok(File::from_raw_fd(copy)),
        }
    }
}

impl Runtime {
    /// The runtime, or why there is none.
    pub fn get() -> Result<&'static Self> {
        RUNTIME.as_ref().map_err(|&error| error)
    }

    fn start() -> std::result::Result<Self, StartError> {
        let settings = Settings::read(|name| std::env::var_os(name))?;
        let open = |path: PathBuf| open_log(&path).map_err(|error| StartError::Log(path, error));
        let ordinals = 0..settings.gpus.len();
        Ok(Self {
            devices: ordinals.map(|id| Device::new(id, &settings)).collect(),
            memory: Memory::default(),
            modules: Modules::default(),
            streams: Table::default(),
            events: Table::default(),
            log: settings.log.map(open).transpose()?,
        })
    }

    /// The device with this ordinal.
    pub fn device(&self, ordinal: i32) -> Result<&Device> {
        let index = usize::try_from(ordinal).map_err(|_| Error::InvalidDevice)?;
        self.devices.get(index).ok_or(Error::InvalidDevice)
    }

    /// The calling thread's device.
    pub fn current(&self) -> &Device {
        &self.devices[CURRENT_DEVICE.get()]
    }

    /// Chooses the calling thread's device.
    pub fn set_current(&self, ordinal: i32) -> Result {
        CURRENT_DEVICE.set(self.device(ordinal)?.id);
        Ok(())
    }

    /// The current device's null stream.
    pub fn null_stream(&'static self) -> Result<Arc<Stream>> {
        Stream::null(self.current())
    }

    /// The stream that `handle` means on this thread.
    pub fn stream(&'static self, handle: Handle<Stream>) -> Result<Arc<Stream>> {
        match handle.bits() {
            NULL_STREAM | LEGACY_STREAM => self.null_stream(),
            PER_THREAD_STREAM => OWN_STREAMS.with_borrow_mut(|streams| {
                let device = self.current();
                let OwnStream(stream) = match &mut streams[device.id] {
                    Some(stream) => stream,
                    empty => {
                        empty.insert(OwnStream(Stream::create(device, Kind::Blocking, 0, None)?))
                    }
                };
                Ok(Arc::clone(stream))
            }),
            _ => self.streams.get(handle).ok_or(Error::ContextIsDestroyed),
        }
    }

    /// `hipStreamDestroy`.
    pub fn destroy_stream(&self, handle: Handle<Stream>) -> Result {
        require(handle.bits() > PER_THREAD_STREAM, Error::InvalidHandle)?;
        let stream = self.streams.remove(handle);
        stream.ok_or(Error::ContextIsDestroyed)?.destroy();
        Ok(())
    }

    /// The event behind `handle`.
    pub fn event(&self, handle: Handle<Event>) -> Result<Arc<Event>> {
        self.events.get(handle).ok_or(Error::InvalidHandle)
    }
}
