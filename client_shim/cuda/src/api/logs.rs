//! The error log.

use std::ffi::{CString, c_char};

use telewarp_shim::log::journal::{self, Level, Position};
use telewarp_shim::{Error, Result};

use crate::abi::{In, Out, Text};
use crate::export::exports;

type Callback = Option<extern "C" fn(usize, Level, *const c_char, usize)>;

exports!(
    #[since(12090 = "")]
    fn cuLogsRegisterCallback(callback: Callback, data: usize, handle: Out<u64>) {
        let callback = callback.ok_or(Error::InvalidValue)?;
        handle.offer(journal::listen(move |level, message| {
            if let Ok(text) = CString::new(message) {
                callback(data, level, text.as_ptr(), message.len());
            }
        })?);
        Ok(())
    }

    #[since(12090 = "")]
    fn cuLogsUnregisterCallback(handle: u64) {
        journal::stop_listening(handle)
    }

    #[since(12090 = "")]
    fn cuLogsCurrent(position: Out<Position>, flags: u32) {
        no_flags(flags)?;
        position.set(journal::end()?)
    }

    #[since(12090 = "")]
    fn cuLogsDumpToFile(position: In<Position>, path: Text, flags: u32) {
        no_flags(flags)?;
        let end = journal::dump(position.get().ok(), path.path()?)?;
        position.rewrite(0).offer(end);
        Ok(())
    }

    #[since(12090 = "")]
    fn cuLogsDumpToMemory(position: In<Position>, buffer: Out<u8>, size: In<usize>, flags: u32) {
        no_flags(flags)?;
        let (room, written) = (size.get()?, size.rewrite::<usize>(0));
        written.offer(0);
        let (text, end) = journal::read(position.get().ok(), room.saturating_sub(1))?;
        written.offer(buffer.set_text(room, &text)?);
        position.rewrite(0).offer(end);
        Ok(())
    }
);

fn no_flags(flags: u32) -> Result {
    (flags == 0).then_some(()).ok_or(Error::InvalidValue)
}
