//! Measuring what a worker really holds. Its own account of that cannot be trusted.

use std::time::Duration;

use parking_lot::Mutex;
use telewarp_protocol::{Failure, FailureKind};

use crate::kfd::Gpu;
use crate::session::Account;

const INTERVAL: Duration = Duration::from_millis(250);

/// The driver frees memory a little after it is asked to, so one reading proves nothing.
const READINGS_OVER: u32 = 2;

/// The device memory that a runtime may take for itself (queues, code, stacks) without that
/// counting against the session.
const RUNTIME_DEVICE_BYTES: u64 = 1 << 30;

/// The lines of a process's status that add up to the host memory that it has written.
const HOST_MEMORY_FIELDS: [&str; 3] = ["RssAnon:", "RssShmem:", "VmSwap:"];

/// The limits of one worker, and where to read its use.
pub(crate) struct Meter {
    /// The session's GPUs, if their use can be read.
    gpus: Vec<Gpu>,
    host_bytes: u64,
}

impl Meter {
    pub fn new(gpus: Vec<Gpu>, host_bytes: u64) -> Self {
        Self { gpus, host_bytes }
    }

    /// Waits until a process holds more than it may.
    pub(super) async fn until_over(&self, process: u32, account: &Mutex<&mut Account>) -> Failure {
        let mut over = 0;
        loop {
            tokio::time::sleep(INTERVAL).await;
            match self.read(process, &mut account.lock()) {
                Ok(()) => over = 0,
                Err(failure) if over + 1 == READINGS_OVER => return failure,
                Err(_) => over += 1,
            }
        }
    }

    fn read(&self, process: u32, account: &mut Account) -> Result<(), Failure> {
        for (device, gpu) in (0..).zip(&self.gpus) {
            let bytes = gpu.memory_of(process).saturating_sub(RUNTIME_DEVICE_BYTES);
            let settled = account.settle(device, bytes);
            settled.map_err(|failure| failure.context("it is over its share of device memory"))?;
        }
        if host_memory(process) > self.host_bytes {
            return Err(FailureKind::OUT_OF_MEMORY.because(format_args!(
                "it took over {} MiB of the node's host memory",
                self.host_bytes >> 20
            )));
        }
        Ok(())
    }
}

fn host_memory(process: u32) -> u64 {
    // A process names itself, in any bytes.
    let status = std::fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    let kibibytes = |line: &str| {
        let value = (HOST_MEMORY_FIELDS.iter()).find_map(|field| line.strip_prefix(field))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    let status = String::from_utf8_lossy(&status);
    status.lines().filter_map(kibibytes).sum::<u64>() << 10
}

#[cfg(test)]
mod tests {
    use telewarp_protocol::credentials::Secret;

    use super::*;
    use crate::kfd::tests::{sysfs, write};
    use crate::session::Sessions;
    use crate::session::tests::terms;

    #[tokio::test]
    async fn undeclared_memory_counts_and_too_much_stops_the_worker() {
        let (sysfs, session) = (
            sysfs(),
            Sessions::default()
                .start(terms(), Secret::random())
                .unwrap(),
        );
        let meter = Meter::new(Gpu::all(sysfs.path())[..1].into(), u64::MAX);
        let mut account = session.open_account().unwrap();
        account.charge(0, 30).unwrap();
        for (held, remaining) in [(30, 70), (90, 10), (40, 60)] {
            write(&sysfs, "proc/77/vram_200", RUNTIME_DEVICE_BYTES + held);
            meter.read(77, &mut account).unwrap();
            assert_eq!(account.remaining(0), Ok(remaining));
        }
        write(&sysfs, "proc/77/vram_200", RUNTIME_DEVICE_BYTES + 101);
        let failure = meter.until_over(77, &Mutex::new(&mut account)).await;
        assert_eq!(failure.kind, FailureKind::OUT_OF_MEMORY);
        drop(account);
        assert_eq!(session.open_account().unwrap().remaining(0), Ok(100));
    }

    #[test]
    fn host_memory_is_bounded() {
        let session = Sessions::default()
            .start(terms(), Secret::random())
            .unwrap();
        let mut account = session.open_account().unwrap();
        let written = std::hint::black_box(vec![1u8; 32 << 20]);
        let mut read = |limit| Meter::new(Vec::new(), limit).read(std::process::id(), &mut account);
        assert!(read(written.len() as u64 / 2).is_err());
        assert!(read(1 << 40).is_ok());
    }
}
