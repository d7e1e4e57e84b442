//! Hearing of resets from AMD's kernel driver, through its System Management Interface.
//!
//! The driver gives out a file for each GPU. A mask that is written to it chooses events, and each
//! is then a line: its number in hexadecimal, and details. See `linux/kfd_ioctl.h`.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::kfd;

/// `AMDKFD_IOC_SMI_EVENTS`.
const OPEN_EVENTS: libc::Ioctl = libc::_IOWR::<Subscription>(b'K' as u32, 0x1f);

/// `KFD_SMI_EVENT_GPU_PRE_RESET`. The event after a reset never comes if the reset fails.
const BEFORE_RESET: u32 = 3;

/// `kfd_ioctl_smi_events_args`.
#[repr(C)]
struct Subscription {
    gpu_id: u32,
    file: u32,
}

/// Opens the events of the GPU that the driver knows as `gpu_id`.
pub(super) fn subscribe(gpu_id: u32) -> io::Result<File> {
    let driver = File::options().read(true).write(true).open(kfd::DEVICE)?;
    let mut subscription = Subscription { gpu_id, file: 0 };
    // SAFETY: the argument has the layout that the request names, and on success holds a new
    // descriptor that nothing else owns.
    let mut events = unsafe {
        if libc::ioctl(driver.as_raw_fd(), OPEN_EVENTS, &raw mut subscription) != 0 {
            return Err(io::Error::last_os_error());
        }
        File::from_raw_fd(subscription.file as i32)
    };
    // The driver leaves it open across `exec`, and no worker is to have it.
    fcntl(&events, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    events.write_all(&(1u64 << (BEFORE_RESET - 1)).to_ne_bytes())?;
    Ok(events)
}

/// Tells `on_reset` of each reset, for as long as the file can be read.
pub(super) async fn follow(events: File, mut on_reset: impl FnMut(&str)) -> io::Result<Infallible> {
    fcntl(&events, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    // SAFETY: a `File` keeps its one descriptor open for as long as it lives.
    let events = unsafe { AsyncFd::register_with_interest(events, Interest::READABLE) }?;
    let (mut text, mut chunk) = (String::new(), [0; 1024]);
    loop {
        let read = events.async_io(Interest::READABLE, |mut file| file.read(&mut chunk));
        match read.await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => text += &String::from_utf8_lossy(&chunk[..count]),
        }
        while let Some((line, rest)) = text.split_once('\n') {
            reset_in(line).inspect(|reason| on_reset(reason));
            text = rest.into();
        }
    }
}

/// The details are a running number and, from newer drivers, the cause.
fn reset_in(line: &str) -> Option<String> {
    let mut fields = line.trim_matches('\0').splitn(3, ' ');
    (u32::from_str_radix(fields.next()?, 16) == Ok(BEFORE_RESET)).then_some(())?;
    Some(match fields.nth(1).map(str::trim) {
        None | Some("") => "the driver has reset it".into(),
        Some(cause) => format!("the driver has reset it ({cause})"),
    })
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[tokio::test]
    async fn resets_are_picked_from_among_other_events() {
        assert_eq!(OPEN_EVENTS, 0xc008_4b1f);
        let (events, mut driver) = io::pipe().unwrap();
        let faults = "1 3:worker\n".repeat(93);
        write!(driver, "{faults}3 1\n4 1\n3 2 HWS hang\n30 x\n").unwrap();
        drop(driver);
        let mut heard = Vec::new();
        let events = File::from(OwnedFd::from(events));
        let Err(error) = follow(events, |reason| heard.push(reason.to_owned())).await;
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
        let reset = "the driver has reset it";
        assert_eq!(heard, [reset.into(), format!("{reset} (HWS hang)")]);
    }
}
